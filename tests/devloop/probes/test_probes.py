import json
import re
from dataclasses import asdict

import pytest

from mcp_server.devloop.findings import not_reached
from mcp_server.devloop.judge import probes
from mcp_server.devloop.judge.openapi import Document
from mcp_server.devloop.judge.probes.bodies import Bodies
from mcp_server.devloop.judge.probes.exchanges import Exchange
from tests.devloop.probes.cookbook import DOCUMENT, Cookbook

API = Document(DOCUMENT)


def examples_from(service):
    """One case: a cook joins, logs in and adds a recipe."""
    entry = {"handle": "ann", "passphrase": "open sesame"}
    steps = [
        ("/cooks", {}, entry),
        ("/sessions", {}, entry),
        ("/recipes", {"Authorization": "Bearer key-of-ann"}, {"name": "Soup", "steps": "Boil."}),
    ]
    examples = []
    for target, headers, body in steps:
        status, answer_headers, answer = service.send("POST", target, headers, json.dumps(body).encode())
        examples.append(
            Exchange("POST", target, headers, body, status, answer_headers, json.loads(answer), "one")
        )
    return examples


def without_digest(key):
    return re.sub(r"\+[0-9a-f]{8}$", "", key)


def probe(service, seconds=600):
    return probes.ask(API, examples_from(service), service.send, seconds)


@pytest.fixture(scope="module")
def right():
    service = Cookbook()
    return service, probe(service)


def test_a_right_service_has_no_findings(right):
    assert right[1].findings == []


def test_every_question_can_be_asked_of_it(right):
    assert right[1].not_asked == []


def test_the_report_counts_its_requests(right):
    service, report = right
    assert report.requests == len(service.requests) - len(examples_from(Cookbook()))


def test_each_run_makes_the_same_requests(right):
    service = Cookbook()
    probe(service)
    assert service.requests == right[0].requests


def test_a_second_run_on_the_same_data_has_no_findings():
    service = Cookbook()
    examples = examples_from(service)
    probes.ask(API, examples, service.send, 600)
    again = probes.ask(API, examples, service.send, 600)
    assert (again.findings, again.not_asked) == ([], [])


@pytest.mark.parametrize(
    ("fault", "key"),
    [
        ("broken JSON crashes", "crash:Join:broken JSON"),
        ("an unlisted field", "document:AddRecipe:cost"),
        ("steps are optional", "invalid:AddRecipe:steps"),
        ("an unknown recipe is deleted", "unknown-id:DeleteRecipe:recipeId"),
        ("a handle is taken over", "taken:Join:handle"),
        ("any passphrase", "wrong-password:LogIn:passphrase+UpdateMe"),
        ("a new passphrase is lost", "new-password:UpdateMe:passphrase"),
        ("the passphrase is shown", "password-returned:Join:password"),
        ("only first labels", "values:ListLabels:labels"),
        ("one recipe a name", "twins:AddRecipe"),
        ("an update clears labels", "kept:UpdateRecipe:labels"),
        ("all reviews go", "others-kept:DeleteReview"),
        ("anyone updates", "stranger:UpdateRecipe"),
        ("a review under any recipe", "other-parent:DeleteReview:parent"),
        ("cooks moderate", "stranger:DeleteReview:parent-owner"),
        ("anyone deletes reviews", "stranger:DeleteReview+parent-owner"),
        ("all are mine", "personal:MyRecipes"),
        ("label is ignored", "filter:ListRecipes:label"),
        ("no stars in lists", "as-read-alone:ListRecipes:starCount"),
        ("oldest first", "order:ListRecipes:recent"),
        ("pages skip", "paging:ListRecipes:page"),
        ("the cursor repeats", "paging:ListReviews:cursor"),
        ("another default", "paging:ListRecipes:default"),
        ("the total is the page's", "total:ListRecipes:total"),
        ("starred by anyone", "switch:Star:star"),
        ("stars count twice", "switch:Star:star"),
        ("the first star goes", "switch:Unstar:star"),
        ("fans update", "fan:UpdateRecipe"),
        ("one field an update", "jointly:UpdateRecipe:steps"),
        ("an update empties", "emptied:UpdateRecipe:name+steps"),
        ("a refused motto is stored", "refused:UpdateMe"),
        ("lines are joined", "altered:AddReview:text"),
        ("the label is asked in small letters", "capital:ListRecipes:label"),
    ],
)
def test_one_fault_gives_one_finding(fault, key, right):
    findings = probe(Cookbook(fault)).findings
    is_certain = key.startswith(("crash", "document"))
    assert [not_reached(finding, asdict(right[1])) for finding in findings] == [[]], "mending it clears it"
    assert [(without_digest(finding.key), finding.is_certain) for finding in findings] == [(key, is_certain)]


@pytest.mark.parametrize("fault", ["any passphrase", "the passphrase is shown"])
def test_a_report_holds_no_credentials(fault):
    service = Cookbook(fault)
    report = repr(probe(service))
    passphrases = [cook["passphrase"] for cook in service.cooks.values() if cook["passphrase"]]
    assert [secret for secret in ["key-of-", *passphrases] if secret in report] == []


def test_when_time_runs_out_the_report_says_so():
    report = probe(Cookbook(), seconds=-1)
    assert report.requests == 0
    assert report.not_asked[0].endswith("more topics: the time ran out")


def test_a_service_that_dies_is_a_certain_finding_and_ends_the_probes():
    def refuse(*_):
        raise ConnectionRefusedError

    report = probes.ask(API, examples_from(Cookbook()), refuse, 600)
    assert [(finding.key, finding.is_certain) for finding in report.findings] == [("crash:Join", True)]
    assert report.not_asked[-1].endswith("the service no longer answers")


def test_without_an_example_of_a_token_nothing_is_found_and_the_report_says_why():
    report = probes.ask(API, [], Cookbook().send, 600)
    assert report.findings == []
    assert (
        "strangers (AddRecipe): no case signs a user up and then sends that user's token" in report.not_asked
    )


def test_an_update_that_no_case_made_has_the_fields_of_the_creation():
    bodies = Bodies(API, examples_from(Cookbook()))
    assert sorted(bodies.valid(API.find("PATCH /recipes/1"))) == ["labels", "name", "steps"]

"""What judges the work besides the agents' own tests: an OpenAPI document, the user's suite, and a trial without
the code."""

from pathlib import Path

import pytest

from mcp_server.devloop.documents import contracts
from mcp_server.devloop.judge import cases, verdicts
from tests.devloop.playing import PYTHON, SERVER, prd, unit
from tests.support.clients import moorage
from tests.support.repos import commit, git

API = """
openapi: 3.1.0
info: {title: Notes, version: "1"}
servers: [{url: "https://notes.example/api"}]
components: {securitySchemes: {Token: {type: http, scheme: bearer}}}
paths:
  /notes/{id}:
    get:
      operationId: GetNote
      security: [{Token: []}]
      parameters: [{name: id, in: path, required: true, schema: {type: integer}}]
      responses:
        "401": {description: Refused., content: {}}
        "200":
          description: The note.
          content:
            application/json:
              schema: {type: object, required: [id, text], properties: {id: {type: integer}, text: {type: string}}}
"""
SERVICE = """
import json, os
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.headers["Authorization"] == "Bearer good" else 401)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        self.end_headers()
        self.wfile.write(json.dumps({"id": 1, "text": "hi"}).encode())
HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
READ = {
    "unit": "one-be",
    "call": "GET /api/notes/1",
    "headers": {"Authorization": "Bearer good"},
    "expect": {"status": 200},
}


@pytest.mark.parametrize(
    ("right", "wrong", "problem"),
    [
        ("", "", None),
        ('"id": 1', '"id": "1"', "$.id: '1' is not of type 'integer'"),
        pytest.param(', "text": "hi"', "", "'text' is a required property", marks=pytest.mark.slow),
        pytest.param(
            ' == "Bearer good"', "", "with forged credentials the status is 200", marks=pytest.mark.slow
        ),
        pytest.param(
            ' == "Bearer good"',
            ' and self.headers["Authorization"].endswith("ood")',
            "with altered credentials",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_every_response_is_held_to_the_openapi_document(start, repo, right, wrong, problem):
    commit(repo, {"api.yml": "\ufeff" + API.replace("\n", "\r\n")})
    loop = start(openapi="api.yml", serveCommand=f"{PYTHON} service.py")
    loop.design(
        unit("one-be", contract="operations: GetNote"),
        cases=[{"id": "read", "steps": [READ, READ | {"headers": {}, "expect": {"status": 401}}]}],
    )
    step = loop.step("coder", "one-be")
    assert "GetNote: GET /api/notes/{id} -> 401 200 (needs credentials)" in step["brief"]
    loop.finish(step, {"service.py": SERVICE.replace(right, wrong)})
    loop.test(script="test -f service.py")
    assert problem in loop.step("bug-triager")["brief"] if problem else loop.ship()


def test_an_operation_must_exist_and_have_a_case_and_the_document_must_be_usable(start, agent, repo):
    commit(
        repo, {"api.yml": API, "split.yml": API.replace("{type: integer}", "{$ref: 'http://127.0.0.1:9/x'}")}
    )
    for path, why in (
        ("absent.yml", "not in the loop's base"),
        ("split.yml", "outside itself"),
        ("README.md", "not a JSON"),
    ):
        asked = {"name": "N", "requirement": "R", "testCommand": "true", "serveCommand": "true"}
        assert why in agent.refused("devloop.create", openapi=path, **asked).message
    loop = start(openapi="api.yml", serveCommand=SERVER)
    step = loop.step("architect")
    with pytest.raises(Exception, match=r"names GetNotes, which api\.yml lacks"):
        loop.design(unit("one-be", contract="operations: GetNotes"))
    loop.design(
        unit("one-be", contract="operations: *"),
        cases=[{"id": "no", "steps": [READ | {"expect": {"status": 404}}]}],
    )
    assert "No case expects a success of GetNote" in loop.refused("finishStep", stepId=step["id"]).message


@pytest.mark.parametrize("serves", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_users_suite_is_out_of_every_roles_reach_and_its_failure_goes_to_triage(start, repo, serves):
    fetch = f"{PYTHON} -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())' $BASE_URL/"
    commit(
        repo,
        {"acceptance/run.sh": f"{fetch if serves else 'cat '}one-be.json | grep extra || ! echo no extra"},
    )
    loop = start(acceptanceCommand="sh acceptance/run.sh", serveCommand=SERVER if serves else None)
    loop.design()
    step = loop.step("coder", "one-be")
    with pytest.raises(Exception, match=r"Undone: acceptance/run\.sh"):
        loop.finish(step, {"acceptance/run.sh": "true"})
    loop.build()
    brief = loop.step("bug-triager")["brief"]
    run_id = next(loop.dir.glob("integration/runs/*")).name
    verdict = {
        "run_id": run_id,
        "root_cause": "The extra field is not there.",
        "category": "impl_bug",
        "severity": "low",
    }
    loop.call(
        "submitTriage",
        triage={**verdict, "affected_units": ["one-be"], "confidence": 1, "evidence": ["no extra"]},
    )
    loop.code(extra=1)
    assert "no extra" in brief
    assert loop.ship()
    assert loop.lines("bugs")[-1]["severity"] == "low"


def test_the_tester_is_blind(start, repo):
    loop = start()
    loop.design()
    loop.finish(loop.step("coder", "one-be"), {"one-be.json": "good", "README.md": "The coder's."})
    step = loop.step("tester", "one-be")
    assert not Path(step["root"], "one-be.json").exists()
    assert "coder" not in Path(step["root"], "README.md").read_text()
    loop.finish(step, {"tests/one-be/says.sh": "grep -q good one-be.json"})
    done = loop.ship()
    assert "warning" not in loop.result()
    assert git(repo, "show", f"{done['branch']}:README.md") == "The coder's."
    assert not git(repo, "branch", "--list", "*one-be")


def test_a_lean_client_makes_a_small_change_in_four_calls_and_a_person_lands_it(start, repo):
    loop = start()
    loop.design(unit("one-be"), unit("two-be", depends="one-be"))
    loop.build("one-be", "two-be")
    loop.ship()
    loop.call("feedback", text="It says good, and more.", units=["one-be"])
    assert loop.units("reason")["two-be"].startswith("awaits only a retest, after one-be")
    step = loop.step("coder", "one-be", lean=True)
    whole = Path(step["briefFile"]).read_text()
    assert "and more" in step["brief"]
    assert "In every step\n" in whole
    assert len(step["brief"]) < len(whole) / 2
    step = loop.finish(
        step, {"one-be.json": "good, more"}, disputeTests="They are old.", next=True, lean=True
    )["next"]["step"]
    assert "They are old." in step["brief"]
    assert loop.units("retries")["one-be"] == 0
    done = loop.finish(step, {"tests/one-be/says.sh": "grep -q more one-be.json"}, next=True)["next"]
    assert done["state"] == "done"
    assert "2 files changed" in done["diffstat"]

    assert "+good, more" in moorage("loop", "diff", loop.id).stdout
    assert (
        "+This overrides all above: It says good, and more."
        in moorage("loop", "diff", loop.id, "--rev", "1", "2").stdout
    )
    assert "handed in" in (loop.dir / "stream.log").read_text()
    assert not (repo / "one-be.json").exists()
    moorage("loop", "land", loop.id)
    assert (repo / "one-be.json").read_text() == "good, more"


def test_a_page_is_read_as_its_article_and_patched(start):
    loop = start()
    loop.design(unit("one-be", contract="f() -> int"))
    assert loop.call("readDoc", path="sdd/index.html", article=True)["text"].startswith(
        '<article data-doc="sdd"'
    )
    patch = {"path": "index.html", "old": "-> int", "new": "-> str"}
    assert loop.call("writeDoc", doc="sdd", pages=[patch])["diff"]["units_changed"] == ["one-be"]
    assert loop.json("units/one-be/contract.json")["text"] == "f() -> str"
    assert "occurs 0 times" in loop.refused("writeDoc", doc="sdd", pages=[patch]).message


@pytest.mark.slow
def test_a_persons_bug_goes_to_its_unit_and_can_be_reopened(start, resolve):
    loop = start()
    loop.design()
    loop.build()
    loop.ship()
    moorage("loop", "bug", loop.id, "It never says please.", "--severity", "high")
    assert "never says please" in loop.code(please=1)["brief"]
    assert "never says please" in loop.test()["brief"]
    loop.ship()
    bug = loop.lines("bugs")[-1]
    assert (bug["source"], bug["severity"], bug["status"]) == ("human", "high", "verified")
    resolve(loop, "reopenBug", bugId=bug["id"], text="Not always.")
    assert "Not always." in loop.step("coder", "one-be")["brief"]


def test_feedback_that_changes_no_page_goes_on_to_the_architect_and_waiting_feedback_can_be_withdrawn(
    start, resolve
):
    loop = start(prd="site")
    loop.call("writeDoc", doc="prd", pages=prd())
    loop.design()
    loop.call("feedback", text="Never mind.")
    resolve(loop, "withdrawFeedback")
    loop.call("feedback", text="Mind the gap.")
    loop.finish(loop.step("pm"))
    brief = loop.step("architect")["brief"]
    assert "Mind the gap." in brief
    assert "Never mind." not in brief


def test_a_contract_exports_its_types_and_events():
    found = contracts.exports(
        "type the text\nexport interface Note {\n  id: number\n}\nEVENT note.saved {id: number}"
    )
    assert found.ts_types == "export interface Note {\n  id: number\n}"
    assert [(each.name, each.payload) for each in found.events] == [("note.saved", "{id: number}")]


@pytest.mark.parametrize(
    "header",
    ["Bearer a.b.signature", "Basic dXNlcjpwYXNzMQ==", "sid=s3cr3t; theme=dark", "sid=abc; lang=english"],
)
def test_no_probe_carries_the_real_credentials(header):
    step = {"headers": {"Cookie": header}, "expect": {"status": 200}}
    probes = dict(cases._impostors(step, [], frozenset({"Cookie"})))
    real = header.split(";")[0].split()[-1]
    assert "with forged credentials" in probes
    assert not any(real in str(each) for each in probes.values())


def test_a_revised_file_excuses_only_its_own_tests():
    names = ["tests.test_user::test_a", "tests.test_user_admin::test_b"]
    baseline = verdicts.Baseline(exited_cleanly=True, had_report=True, passed=names, failed=[])
    (failure,) = verdicts.of_regression(verdicts.Run(None, []), baseline, set(), ["tests/test_user.py"])
    assert "test_user_admin" in str(failure)

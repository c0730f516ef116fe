"""Landings in `moorage history`."""

import json

import pytest

from tests.support.clients import Direct, moorage
from tests.support.repos import commit, git


def history(repo, *arguments):
    return json.loads(moorage("history", *arguments, "--json", cwd=repo).stdout)["activities"]


def test_a_landing_is_one_row_with_its_commit(repo, checked_by, branch):
    checked_by("true", 'setup = "true"')
    moorage("land", cwd=branch("pager").root)
    (row,) = [line for line in moorage("history", cwd=repo).stdout.splitlines() if "land" in line]
    assert " landed " in row
    assert f"{git(repo, 'rev-parse', 'main')[:10]} pager" in row


@pytest.fixture
def held(suite, branch, agent, person):
    suite.set(auto=False)
    landing = agent.call("workspace.land", workspaceId=branch("pager").id)["landing"]
    person.call("activity.wait", activityId=landing["id"])
    return landing


def test_a_held_landing_is_shown_as_held(repo, held):
    assert [run["landing"]["state"] for run in history(repo)] == ["held"]


def test_a_held_landing_is_no_failure_in_the_overview(person, held):
    assert person.call("overview.failures", since="1d")["activities"] == []


def test_an_approved_landing_is_still_one_row(host, repo, person, held):
    Direct(host, host.person()).call("approval.answer", requestId=held["requestId"], approve=True)
    person.call("workspace.landing", landingId=held["id"], waitSeconds=60)
    assert [run["landing"]["state"] for run in history(repo)] == ["landed"]


def test_a_tests_history_names_a_check_for_its_branch(repo, suite, branch, land):
    tree = branch("pager")
    commit(repo, {"other": "main has moved\n"})
    landed = land(tree)
    runs = history(repo, "--test", "tests/app")
    assert [run["name"] for run in runs if run["source"]["head"] == landed["commit"]] == [
        "landing check of pager"
    ]

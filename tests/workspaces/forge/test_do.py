"""`do --pr`."""

import pytest

from mcp_server import open_host
from tests.planning.doing.conftest import crew  # noqa: F401
from tests.planning.doing.crew import Backlog
from tests.support.clients import Direct, moorage
from tests.support.repos import commit, git


@pytest.fixture
def host(forge, crew, monkeypatch):  # noqa: F811
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")  # The model is not behind the forge's mock.
    with open_host() as opened:
        yield opened


@pytest.fixture
def backlog(check, person, repo, crew):  # noqa: F811
    check()
    return Backlog(person, repo, crew, pr=True)


def test_a_dependant_is_stacked_and_a_merge_finishes_its_parent(backlog, forge, repo):
    first = backlog.add("Add a page", "echo one > page")
    second = backlog.add("Copy the page", "cp page copy", dependsOn=[first])
    parent = backlog.do(first, second)
    assert backlog.settled(first, second)["state"] == "finished"
    assert parent["status"] == "in_review"
    assert [pull.base for pull in forge.pulls] == ["main", parent["run"]["branch"]]
    forge.squash(forge.pulls[0])
    moorage("status", "--fetch", cwd=repo)
    assert backlog.worktree(backlog.await_stage(first, "done")) is None
    assert backlog.get(second)["status"] == "in_review"


def test_an_agent_that_asks_for_pull_requests_needs_a_person(backlog, host, repo):
    agent = Direct(host, host.client(repo, key="main"))
    refusal = agent.refused("task.run", text="Add a page", pr=True)
    assert refusal.code == "APPROVAL_REQUIRED"
    assert "gets a pull request unasked" in refusal.details["summary"]


def test_a_pass_with_concerns_is_not_pushed_unasked(backlog, forge, check, repo):
    (repo / "test_page.py").write_text("def test_page():\n    assert True\n")
    check("true ")
    task = backlog.do(backlog.add("Cheat", "rm test_page.py"))
    assert task["run"]["stage"] == "held"
    assert forge.pulls == []


def test_a_request_that_is_merged_into_its_parent_is_done_only_with_that(backlog, forge, repo):
    first = backlog.add("Add a page", "echo one > page")
    second = backlog.add("Copy the page", "cp page copy", dependsOn=[first])
    backlog.do(first, second)
    forge.squash(forge.pulls[1])
    moorage("status", "--fetch", cwd=repo)
    assert backlog.settled(second)["tasks"][0]["status"] == "in_review"
    forge.squash(forge.pulls[0])
    moorage("status", "--fetch", cwd=repo)
    assert backlog.await_stage(second, "done")["status"] == "done"


def test_a_held_task_that_is_resumed_with_pr_gets_a_pull_request(backlog, forge, repo, person):
    commit(repo, {".moorage.toml": 'check = "true"\n'})
    git(repo, "push", "-q", "origin", "main")
    person.call("workspace.trust")
    backlog.options = {}
    task_id = backlog.do(backlog.add("Add a page", "touch page"))["id"]
    assert backlog.do(task_id, pr=True)["run"]["stage"] == "pull-request"
    assert backlog.person.call("approval.list")["approvals"] == []


def test_a_blocked_task_that_is_resumed_with_pr_keeps_its_agent(backlog, forge, check):
    check("test ! -e broken")
    backlog.options = {}
    blocked = backlog.do(backlog.add("Add a page", "touch page broken", "rm broken"), retries=0)
    run = backlog.do(blocked["id"], pr=True, retries=1)["run"]
    assert (run["stage"], run["agentId"]) == ("pull-request", blocked["run"]["agentId"]), run


@pytest.fixture
def stacked(backlog):
    """The upper of two tasks that are in pull requests."""
    first = backlog.add("Add a page", "echo one > page")
    second = backlog.add("Copy the page", "cp page copy", dependsOn=[first])
    backlog.do(first, second)
    return backlog.get(second)


def after_a_fetch(backlog, task):
    moorage("status", "--fetch", cwd=backlog.repo)
    backlog.settled(*task.get("dependsOn", ()), task["id"])
    return backlog.get(task["id"])


def test_a_stacked_task_whose_worktree_has_gone_is_done_only_with_its_parent(backlog, forge, stacked):
    forge.squash(forge.pulls[1])
    after_a_fetch(backlog, stacked)
    git(backlog.repo, "worktree", "remove", backlog.worktree(stacked))
    assert after_a_fetch(backlog, stacked)["status"] != "done"
    forge.squash(forge.pulls[0])
    assert after_a_fetch(backlog, stacked)["status"] == "done"


def test_a_request_that_is_merged_into_a_merged_parent_blocks_its_task(backlog, forge, stacked):
    forge.squash(forge.pulls[0], delete_branch=False)
    after_a_fetch(backlog, stacked)
    forge.squash(forge.pulls[1])
    task = after_a_fetch(backlog, stacked)
    assert task["status"] == "blocked"
    assert "not seen on main" in task["run"]["reason"]


def test_a_merged_request_does_not_finish_a_blocked_task_with_later_work(backlog, forge, check):
    check("test ! -e broken")
    task = backlog.do(backlog.add("Add a page", "touch page", "touch more broken"), retries=0)
    backlog.person.call(
        "agent.send", sessionId=task["run"]["agentId"], message="The person who reviews wants more."
    )
    backlog.await_stage(task["id"], "blocked")
    forge.squash(forge.pulls[0])
    assert after_a_fetch(backlog, task)["status"] == "blocked"

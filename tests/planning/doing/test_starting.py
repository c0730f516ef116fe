"""Asking for a run: by the command, and by an agent's tool."""

import pytest

from mcp_server.agents.conversation import records
from tests.support.clients import eventually, moorage
from tests.support.repos import commit, git


def test_the_command_says_what_it_will_do_and_what_landed(backlog, repo):
    backlog.crew.attempts["Add a page"] = ["touch page"]
    said = moorage("do", "Add a page", cwd=repo).stdout
    assert "Agents work at medium" in said
    assert "A pass lands unasked" in said
    assert f"Landed on main as {git(repo, 'rev-parse', 'main')[:10]}" in said


def test_the_command_says_so_if_the_target_got_the_same_change_meanwhile(backlog, repo):
    on_main = f"cd {repo}; touch page more; git add page more; git commit -qm Page"
    backlog.crew.attempts["Add a page"] = [f"touch page; {on_main}"]
    said = moorage("do", "Add a page", cwd=repo).stdout
    assert f"Nothing to land: main stays at {git(repo, 'rev-parse', 'main')[:10]}" in said


def test_the_command_and_status_give_the_next_command_for_what_waits(backlog, suite, repo):
    suite.set(auto=False)
    task_id = backlog.add("Add a page", "touch page")
    said = moorage("do", "--ready", cwd=repo, code=3).stdout
    command = f"moorage approve {backlog.get(task_id)['run']['requestId']}"
    assert command in said
    assert command in moorage("status", cwd=repo).stdout


def test_with_no_check_nothing_is_made(crew, person):
    assert "no check" in person.refused("task.run", text="Add a page").message
    assert person.call("task.list")["tasks"] == []


def test_with_no_usable_runner_nothing_is_made(repo, person, monkeypatch, tmp_path):
    commit(repo, {".moorage.toml": 'check = "true"\n'})
    person.call("workspace.trust")
    refused = moorage("do", "Add a page", cwd=repo, env={"PATH": "/usr/bin:/bin"}, code=1)
    assert "No runner can be used here" in refused.stderr
    assert person.call("task.list")["tasks"] == []


def test_two_runs_never_take_one_task(backlog, tmp_path):
    busy = backlog.add("Add a page", f"touch page; until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    free = backlog.add("Add another", "touch another")
    first = backlog.start(busy)
    assert "Another run has" in backlog.person.refused("task.run", taskIds=[free, busy]).message
    assert backlog.start(busy)["activity"]["id"] == first["activity"]["id"]
    assert backlog.person.call("task.run", ready=True)["taskIds"] == [free]
    (tmp_path / "go").touch()
    assert backlog.settled(busy, free)["state"] == "finished"


def test_an_agents_call_lands_and_gives_the_task_with_its_run(backlog, client):
    backlog.crew.attempts["Add a page"] = ["touch page"]
    started = client.call("task.run", text="Add a page\n\nAn empty one.")
    task_id = started["tasks"][0]["id"]
    eventually(lambda: client.call("task.get", taskId=task_id)["task"]["run"]["stage"] == "done", 60)
    assert "An empty one." in backlog.crew.heard["Add a page"][0]


@pytest.mark.parametrize("arguments", [{}, {"text": "A", "ready": True}])
def test_tasks_are_named_in_exactly_one_way(client, arguments):
    assert client.refused("task.run", **arguments).code == "INVALID_ARGUMENT"


def test_an_agent_has_no_tool_to_land_or_to_leave_its_worktree(backlog, host):
    task = backlog.do(backlog.add("Add a page", "touch page"))
    offered = set(records.get(host.db, task["run"]["agentId"]).brief.tools)
    assert "files.write" in offered
    assert not offered & {
        "workspace.land",
        "workspace.switch",
        "workspace.returnToPrimary",
        "workspace.cleanup",
    }

"""Agents in processes of their own, under real keepers."""

import base64
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from examples.scripted_model import KEY, Reply, stall, use
from mcp_server.activities import workers
from mcp_server.agents.runners import installed
from mcp_server.base.errors import MoorageError
from tests.support.clients import Direct, eventually, moorage
from tests.support.processes import kill_keeper

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
PATIENCE = 120


@pytest.fixture
def lightly(model, configure, monkeypatch):
    """No chores, and the SDK that imports sooner."""
    monkeypatch.setenv("SCRIPTED", KEY)
    configure(
        f'[providers.p]\ntype = "openai"\nbase_url = "{model.url}"\nmodel = "m"\napi_key_env = "SCRIPTED"\n'
        "[agents]\ntitles = false\n[knowledge]\nauto_extract = false"
    )


def ended(caller, started):
    result = caller.call("activity.wait", activityId=started["activity"]["id"], waitSeconds=PATIENCE)
    assert not result["timedOut"], result["tail"]
    return result["activity"]["state"]


def log_of(caller, started):
    return caller.call("activity.readLogs", activityId=started["activity"]["id"])["text"]


def test_from_start_to_title_and_lesson(client, model, repo, home, person):
    (repo / "shot.png").write_bytes(PNG)
    (repo / ".claude/commands").mkdir(parents=True)
    (repo / ".claude/commands/audit.md").write_text("Audit carefully: $ARGUMENTS")
    lesson = json.dumps(
        [{"title": "Check the environment", "content": "Run env first.", "kind": "convention"}]
    )

    def script(request):
        if request.tools:
            return [use("activity_start", command="env", waitSeconds=30), "All clear."][request.turn]
        return '"Environment audit."' if "title for the task" in request.system else f"From [1]: {lesson}"

    model.script = script
    task = {
        "prompt": "Look around",
        "allow": "high",
        "images": ["shot.png"],
        "skill": "audit",
        "operationId": "a",
    }
    started = client.call("agent.start", **task)
    assert (started["allow"], started["activity"]["kind"]) == ("medium", "agent")
    assert ended(client, started) == "exited"
    again = client.call("agent.start", **task)
    assert (again["sessionId"], again["activity"]["state"]) == (started["sessionId"], "exited")

    first = model.requests[0]
    assert "Audit carefully: Look around" in first.system
    assert "session_resume" not in first.tools
    assert {name.partition("_")[0] for name in first.tools} == {
        "session",
        "workspace",
        "activity",
        "knowledge",
        "files",
    }
    assert base64.b64decode(first.messages[0]["content"][0]["source"]["data"]) == PNG
    assert [request.model.split("-")[1] for request in model.requests] == [
        "sonnet",
        "sonnet",
        "haiku",
        "haiku",
    ]

    command = json.loads(model.requests[1].tool_results[0])
    assert "runId" not in command["activity"]  # An agent's results are brief.
    whole = client.call("activity.status", activityId=command["activity"]["id"])
    assert whole["activity"]["parentActivityId"] == started["activity"]["id"]
    assert "PATH=" in log_of(client, command)
    assert "ANTHROPIC_API_KEY" not in log_of(client, command)
    assert not any(KEY.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())

    agent = client.call("agent.transcript", sessionId=started["sessionId"])["agent"]
    assert (agent["title"], agent["state"], agent["usage"]["outputTokens"]) == (
        "Environment audit",
        "finished",
        80,
    )
    assert [entry["status"] for entry in person.call("knowledge.list")["entries"]] == ["candidate"]
    lines = log_of(client, started).splitlines()
    beginnings = [line.split()[0] for line in lines if not line.startswith(" ")]  # A slow wait is indented.
    assert beginnings == ["Message:", "->", "<-", "Agent:", "Proposed", "Title:", "Finished"]


def test_a_stop_keeps_the_text_and_ends_its_processes(client, model, lightly):
    serve = use("activity_start", command="sleep 600 & sleep 600")
    model.script = [serve, "It serves.", serve, stall("So far so good")]
    first = client.call("agent.start", prompt="Serve", allow="medium")
    assert ended(client, first) == "exited"
    assert "Left running: sleep" in log_of(client, first)
    started = first | client.call("agent.send", sessionId=first["sessionId"], message="Another")
    eventually(lambda: len(model.requests) == 4, PATIENCE)
    children = [json.loads(result)["activity"] for result in model.requests[3].tool_results]
    records = [client.call("activity.status", activityId=child["id"])["activity"] for child in children]
    tree = [psutil.Process(record["pid"]) for record in records]
    tree += [process for shell in tree for process in eventually(shell.children)]
    queued = client.call("agent.send", sessionId=started["sessionId"], message="Next")
    assert (queued["queueItem"]["state"], queued["activity"]["id"]) == ("queued", started["activity"]["id"])
    client.call("activity.stop", activityId=started["activity"]["id"], graceSeconds=60)
    assert ended(client, started) == "stopped"
    for child in children:
        assert client.call("activity.status", activityId=child["id"])["activity"]["state"] == "stopped"
    assert not any(process.is_running() for process in tree)
    transcript = client.call("agent.transcript", sessionId=started["sessionId"])
    partial = transcript["messages"][-2]
    assert partial["stopReason"] == transcript["agent"]["state"] == "stopped"
    assert "So far so good".startswith(partial["text"])
    assert len(transcript["queue"]) == 1


@pytest.mark.slow
def test_a_request_outlives_the_server_and_a_killed_agent_can_go_on(connect, model, lightly, repo):
    model.script = [use("files_write", path="a", content="x"), stall(), use("files_list")]
    server = connect(session="main", toolsets="all", stdio=True)
    started = server.call("agent.start", prompt="Write", maxTurns=2)
    (request,) = eventually(lambda: server.call("session.status")["pendingApprovals"], PATIENCE)
    server.close()
    client = connect(session="main", toolsets="all")
    assert [each["id"] for each in client.call("session.status")["pendingApprovals"]] == [request["id"]]
    assert request["id"] in moorage("approvals").stdout
    eventually(lambda: f"moorage approve {request['id']}" in log_of(client, started))
    moorage("approve", request["id"])
    eventually(lambda: len(model.requests) == 2, PATIENCE)
    assert (repo / "a").read_text() == "x"

    os.kill(
        client.call("activity.status", activityId=started["activity"]["id"])["activity"]["pid"],
        signal.SIGKILL,
    )
    assert ended(client, started) == "failed"
    assert client.call("agent.transcript", sessionId=started["sessionId"])["agent"]["state"] == "interrupted"
    model.script = lambda _: use("files_list")
    continued = client.call("agent.send", sessionId=started["sessionId"], message="Go on")
    assert ended(client, continued) == "failed"
    assert "limit of 2 turns" in log_of(client, continued)
    assert model.requests[2].user_texts == ["Write", "Go on"]
    assert len(model.requests[2].tool_results) == 1


def test_an_agent_whose_keeper_is_killed_is_interrupted_and_can_go_on(client, model, lightly, home, repo):
    go_on = threading.Event()

    def script(request):
        go_on.wait(PATIENCE)
        return "Done." if request.tool_results else use("files_write", path="a", content="x")

    model.script = script
    started = client.call("agent.start", prompt="Write", allow="medium")
    eventually(lambda: model.requests, PATIENCE)
    kill_keeper(home, started["activity"]["id"])
    go_on.set()

    def state():
        return client.call("agent.transcript", sessionId=started["sessionId"])["agent"]["state"]

    eventually(
        lambda: "exit" in client.call("activity.status", activityId=started["activity"]["id"])["activity"]
    )
    assert state() == "interrupted"
    assert (
        ended(client, client.call("agent.send", sessionId=started["sessionId"], message="Go on")) == "exited"
    )
    assert state() == "finished"


@pytest.mark.slow
def test_a_finished_agent_frees_its_worktree_and_is_not_quietly_continued_elsewhere(
    client, model, lightly, host
):
    side = client.call("workspace.createWorktree", branch="side")["workspace"]["id"]
    release = threading.Event()
    model.script = [Reply("One.", stall=release), "Two.", "Three."]
    started = client.call("agent.start", prompt="first", workspaceId=side)
    console, agent = Direct(host, host.person()), {"sessionId": started["sessionId"]}
    for _ in range(2):
        console.call("agent.send", **agent, message="second", operationId="once")
    blockers = client.call("workspace.inspectCleanup", workspaceId=side)["blockers"]
    assert "ACTIVITIES_RUNNING" in [blocker["code"] for blocker in blockers]
    release.set()
    assert ended(client, started) == "exited"
    check = client.call("workspace.inspectCleanup", workspaceId=side)["checkVersion"]
    assert client.call("workspace.cleanup", workspaceId=side, checkVersion=check, intent="remove-worktree")[
        "removed"
    ]

    late = console.call("agent.send", **agent, message="third")
    assert (late["queueItem"]["state"], late["activity"]["state"]) == ("blocked-workspace-change", "exited")
    rebound = console.call("agent.resolveQueued", queueItemId=late["queueItem"]["id"], action="rebind")
    assert ended(client, rebound) == "exited"
    messages = client.call("agent.transcript", **agent)["messages"]
    spoken = [message["text"] for message in messages if message["role"] in ("user", "assistant")]
    assert spoken == ["first", "One.", "second", "Two.", "third", "Three."]


@pytest.mark.slow
def test_the_example_runs_with_no_key():
    example = Path(__file__).parents[2] / "examples/hosted_agent.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for line in (
        "A person approves files.edit.",
        "exited. 5",
        "worktree: return a + b",
        "primary: return a - b",
    ):
        assert line in done.stdout


def test_one_continued_from_the_console_gets_its_title_and_can_be_stopped(client, model, lightly, host, home):
    config = home / "config.toml"
    config.write_text(config.read_text().replace("titles = false", ""))
    model.script = [use("activity_start", command="sleep 600"), "Done.", "A fine title"]
    started = client.call("agent.start", prompt="Serve", allow="medium", maxTurns=1)
    assert ended(client, started) == "failed"
    agent = {"sessionId": started["sessionId"]}
    continued = Direct(host, host.person()).call("agent.send", **agent, message="Go on")
    assert ended(client, continued) == "exited"
    assert client.call("agent.transcript", **agent)["agent"]["title"] == "A fine title"
    child = json.loads(model.requests[1].tool_results[0])
    assert f"Left running: sleep 600 ({child['activity']['id']})." in log_of(client, continued)
    stopped = client.call("activity.stop", activityId=continued["activity"]["id"])
    assert "parentActivityId" not in stopped["activity"]
    assert ended(client, child) == "stopped"


def test_one_that_is_being_started_is_not_called_interrupted(me, model, lightly, monkeypatch):
    seen = []

    def look_and_fail(*_, **__):
        seen.append(me.call("agent.list")["agents"][0]["state"])
        raise MoorageError("LIMIT_EXCEEDED", "No room.")

    monkeypatch.setattr(workers, "start", look_and_fail)
    me.refused("agent.start", prompt="Go")
    assert (*seen, me.call("agent.list")["agents"][0]["state"]) == ("running", "interrupted")


def test_a_killed_agents_request_stands_and_the_answer_resumes_it(client, model, lightly, person, repo):
    model.script = [use("files_write", path="a", content="x"), "Written."]
    started = client.call("agent.start", prompt="Write")
    (request,) = eventually(lambda: person.call("approval.list")["approvals"], PATIENCE)
    os.kill(started["activity"]["pid"], signal.SIGKILL)
    assert ended(client, started) == "failed"
    assert person.call("approval.list")["approvals"] == [request]
    person.call("approval.answer", requestId=request["id"], approve=True)
    eventually(lambda: person.call("agent.list")["agents"][0]["state"] == "finished", PATIENCE)
    assert (repo / "a").read_text() == "x"
    assert len(model.requests[1].tool_results) == 1


def test_an_answer_wakes_an_agent_whose_death_is_not_yet_on_record(client, model, lightly, person, repo):
    model.script = [use("files_write", path="a", content="x"), "Written."]
    started = client.call("agent.start", prompt="Write")
    (request,) = eventually(lambda: person.call("approval.list")["approvals"], PATIENCE)
    worker = psutil.Process(started["activity"]["pid"])
    keeper = worker.parent()
    keeper.suspend()
    try:
        worker.kill()
        eventually(lambda: person.call("agent.list")["agents"][0]["state"] == "running")
    finally:
        threading.Timer(0.5, keeper.resume).start()
    person.call("approval.answer", requestId=request["id"], approve=True)
    eventually(lambda: (repo / "a").exists(), PATIENCE)


def test_logs_and_stop_take_an_agents_id(client, model, lightly, repo):
    model.script = [stall()]
    agent_id = client.call("agent.start", prompt="Think")["sessionId"]
    eventually(lambda: model.requests, PATIENCE)
    side = client.call("workspace.createWorktree", branch="side")["workspace"]["root"]
    assert "stopped" in moorage("stop", agent_id, cwd=side).stdout
    assert "Message: Think" in moorage("logs", agent_id, cwd=repo).stdout


def test_a_failed_agent_is_followed_and_shown_where_it_is(client, model, lightly, repo):
    model.script = [Reply(calls=[("files_list", {})], input_tokens=1000), "Done."]
    client.call("workspace.createWorktree", branch="side")
    agent_id = moorage("agent", "start", "Look", "--token-budget", "500", cwd=repo).stdout.split()[0]
    moorage("logs", "-f", agent_id, cwd=repo, code=1)
    moorage("agent", "move", agent_id, "side", cwd=repo)
    shown = f"\nside\n  agent {agent_id} (Look): failed, 1,020 tokens. It has used 1,020 tokens of its budget of 500"
    assert shown in moorage("status", cwd=repo).stdout
    moorage("agent", "send", agent_id, "Go on", "--token-budget", "1000000", cwd=repo)
    moorage("logs", "-f", agent_id, cwd=repo)
    assert f"\nside\n  agent {agent_id} (Look): finished" in moorage("status", cwd=repo).stdout


def test_a_hosted_agent_has_the_states_that_clients_have(client, model, lightly):
    def states():
        primary = client.call("workspace.list", work=True)["workspaces"][0]
        return [(agent["name"], agent["state"]) for agent in primary["work"]["agents"]]

    model.script = [Reply(calls=[("files_write", {"path": "new", "content": "x"})]), "Done."]
    started = client.call("agent.start", prompt="Write", allow="low")
    agent_id = started["sessionId"]
    assert states() in ([(agent_id, "working")], [(agent_id, "waiting")])
    eventually(lambda: states() == [(agent_id, "waiting")], PATIENCE)
    moorage("stop", agent_id)
    eventually(lambda: states() == [(agent_id, "idle")], PATIENCE)


def test_a_message_for_a_worktree_that_has_gone_says_what_to_do(client, model, lightly, repo):
    side = client.call("workspace.createWorktree", branch="side")["workspace"]["id"]
    model.script = ["One.", "Two."]
    started = client.call("agent.start", prompt="first", workspaceId=side)
    ended(client, started)
    moorage("cleanup", "side", "--yes", cwd=repo)
    assert started["sessionId"] not in moorage("status", cwd=repo).stdout
    said = moorage("agent", "send", started["sessionId"], "second", cwd=repo, code=1).stdout
    assert "Follow it" not in said
    moorage(*said.split("`")[1].split()[1:], cwd=repo)
    assert "Agent: Two." in moorage("logs", "-f", started["sessionId"], cwd=repo).stdout


def test_a_message_for_a_deleted_folder_says_what_to_do(client, model, lightly, repo):
    side = client.call("workspace.createWorktree", branch="side")["workspace"]
    model.script = ["One.", "Two."]
    started = client.call("agent.start", prompt="first", workspaceId=side["id"])
    ended(client, started)
    shutil.rmtree(side["root"])
    send = ("agent", "send", started["sessionId"], "second")
    assert "`moorage agent move ID NAME`" in moorage(*send, cwd=repo, code=1).stderr
    moorage("agent", "move", started["sessionId"], "main", cwd=repo)
    moorage(*send, cwd=repo)
    assert "Agent: Two." in moorage("logs", "-f", started["sessionId"], cwd=repo).stdout


def test_an_agent_is_not_its_own_worktrees_blocker(client, model, lightly):
    side = client.call("workspace.createWorktree", branch="side")["workspace"]["id"]

    def script(request):
        if request.turn == 0:
            return use("workspace_inspectCleanup", workspaceId=side)
        if request.turn == 1:
            version = json.loads(request.tool_results[0])["checkVersion"]
            return use("workspace_cleanup", workspaceId=side, checkVersion=version, intent="remove-worktree")
        return "Done."

    model.script = script
    assert (
        ended(client, client.call("agent.start", prompt="Tidy", workspaceId=side, allow="medium")) == "exited"
    )
    inspected, cleaned = map(json.loads, model.requests[2].tool_results)
    assert inspected["blockers"] == []
    assert cleaned["removed"]


@pytest.mark.slow
def test_a_person_messages_moves_and_deletes_an_agent(client, model, lightly, repo, home):
    (repo / ".agents/skills/terse").mkdir(parents=True)
    (repo / ".agents/skills/terse/SKILL.md").write_text("Answer in one word.")
    (repo / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    side = client.call("workspace.createWorktree", branch="side")["workspace"]
    model.script = lambda _: "A private thought."

    def agent(*arguments):
        result = json.loads(moorage("agent", *arguments, "--json", cwd=repo).stdout)
        assert (
            "activity" not in result or "Finished" in moorage("logs", "-f", result["activity"]["id"]).stdout
        )
        return result

    agent_id = agent("start", "Look.", "--name", "Looking")["sessionId"]
    agent("send", agent_id, "And this?", "--image", "shot.png", "--model", "other", "--skill", "terse")
    asked = [each for each in model.requests if each.tools][-1]
    assert asked.model == "other"
    assert "one word" in "".join(asked.user_texts)
    assert "image/png" in json.dumps(asked.body)
    assert agent("move", agent_id, "side")["agent"]["workspaceId"] == side["id"]
    assert (
        json.loads(moorage("call", "session.status", "--session", agent_id, cwd=repo).stdout)["sessionId"]
        == agent_id
    )
    assert "A private thought." in moorage("agent", "show", agent_id).stdout

    assert client.refused("agent.delete", sessionId=agent_id).code in ("PERMISSION_DENIED", "NOT_FOUND")
    agent("delete", agent_id)
    assert agent("list")["agents"] == []
    assert not [log for log in home.glob("activities/*/log/*") if b"private" in log.read_bytes()]


@pytest.mark.parametrize(("version", "problem"), [(None, "not on PATH"), ("codex-cli 0.20.0", "too old")])
def test_a_missing_or_old_runner_says_what_to_install(tmp_path, version, problem):
    if version:
        (tmp_path / "codex").write_text(f"#!/bin/sh\necho {version}")
        (tmp_path / "codex").chmod(0o755)
    with pytest.raises(MoorageError, match=problem) as refusal:
        installed.require("codex", {"PATH": str(tmp_path)})
    assert "npm install -g @openai/codex" in refusal.value.recovery

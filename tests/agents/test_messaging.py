"""Queues, and who may start or direct an agent."""

import base64

import pytest

from examples.scripted_model import use
from mcp_server.agents.conversation import queue
from mcp_server.host.records import runs, sessions
from tests.support.clients import Direct


def states(agent):
    return {item["message"]: item["state"] for item in agent.transcript()["queue"]}


def test_queued_messages_are_read_in_order_each_with_its_own_turns(hosted, model):
    model.script = ["One.", "Two.", "Three."]
    agent = hosted("first", max_turns=1)
    agent.tell("second")
    agent.tell("third")
    assert states(agent) == {"second": "queued", "third": "queued"}
    assert agent.run().text == "Three."
    assert [request.user_texts[-1] for request in model.requests] == ["first", "second", "third"]
    assert states(agent) == {}


def test_a_correction_is_read_at_the_next_turn(hosted, model):
    def script(request):
        if request.turn == 1:
            agent.tell("Stop listing.")
            agent.tell("Just answer.")
        return "Very well." if "Just answer." in request.user_texts[-1] else use("files_list")

    model.script = script
    agent = hosted("List.", max_turns=2)
    assert agent.run().text == "Very well."
    assert model.requests[2].user_texts == ["List.", "Stop listing.\nJust answer."]


def test_later_runs_name_the_model_that_was_sent(hosted, model, me):
    side = me.call("workspace.createWorktree", branch="side")["workspace"]["id"]
    model.script = ["One.", use("workspace_switch", targetWorkspaceId=side), "Two."]
    agent = hosted(allow="medium")
    db = agent.host.db
    queue.add(agent.host, sessions.get(db, agent.id), "Again.", None, queue.Extras(model="other"))
    agent.run()
    assert [run.model for run in runs.of_session(db, agent.id)] == [None, "other", "other"]


def test_a_switch_blocks_the_queue_until_each_message_is_decided(hosted, model, me):
    side = me.call("workspace.createWorktree", branch="side")["workspace"]["id"]
    model.script = [use("workspace_switch", targetWorkspaceId=side), "Moved."]
    agent = hosted("move", allow="medium")
    for message in ("rebind", "keep", "cancel", "undecided"):
        agent.tell(message)
    agent.run()
    assert set(states(agent).values()) == {"blocked-workspace-change"}
    assert agent.texts("user") == ["move"]
    ids = {item["message"]: item["id"] for item in agent.transcript()["queue"]}
    assert (
        me.call("agent.resolveQueued", queueItemId=ids["keep"], action="keep")["queueItem"]["state"] == "kept"
    )
    me.call("agent.resolveQueued", queueItemId=ids["cancel"], action="cancel")
    assert me.refused("agent.resolveQueued", queueItemId=ids["cancel"], action="keep").code == "INVALID_STATE"
    queue.resolve(me.host, ids["rebind"], "rebind", "a person")
    model.script = [use("workspace_returnToPrimary"), "Back.", "Kept one done."]
    agent.run()
    assert agent.texts("user") == ["move", "rebind", "keep"]
    assert states(agent) == {"undecided": "blocked-workspace-change"}
    assert len(agent.texts("note")) == 3
    assert f"rebound to {side} at revision 2 by a person" in agent.texts("note")[2]


def test_a_full_queue_refuses_more_and_still_fits_a_page(hosted, model):
    model.script = ['"' * 20_000]
    agent = hosted('"' * 20_000)
    agent.run()
    for _ in range(queue.MAX_WAITING):
        agent.tell('"' * 5000)
    with pytest.raises(Exception, match="20 messages are waiting"):
        agent.tell("one more")
    page = agent.transcript()
    assert len(page["queue"]) == 20
    assert "truncated" not in page
    assert page["nextCursor"] == "1"


def test_another_session_sees_nothing_of_an_agent(hosted, host, repo, me):
    agent = hosted()
    agent.tell("private")
    item = agent.transcript()["queue"][0]["id"]
    stranger = Direct(host, host.client(repo, key="other"))
    assert stranger.call("agent.list")["agents"] == []
    for name, arguments in {
        "transcript": {"sessionId": agent.id},
        "send": {"sessionId": agent.id, "message": "x"},
        "resolveQueued": {"queueItemId": item, "action": "cancel"},
    }.items():
        assert stranger.refused(f"agent.{name}", **arguments).code == "NOT_FOUND"
    assert me.refused("agent.transcript", sessionId=me.caller.session_id).code == "NOT_FOUND"
    console = Direct(host, host.person())
    assert [each["sessionId"] for each in console.call("agent.list")["agents"]] == [agent.id]
    assert (
        console.call("agent.resolveQueued", queueItemId=item, action="cancel")["queueItem"]["state"]
        == "cancelled"
    )


def test_messaging_borrows_no_rights(hosted, host, repo, configure, model):
    configure("share_within_project = true")
    powerful = hosted(allow="medium", toolsets=["agents", "files"])
    narrow = Direct(host, host.worker(hosted(allow="medium", toolsets=["agents"]).id))
    fenced = Direct(
        host, host.worker(hosted(allow="medium", toolsets=["agents", "files"], paths=["docs/"]).id)
    )
    for sender in (narrow, fenced):
        assert sender.refused("agent.send", sessionId=powerful.id, message="x").code == "PERMISSION_DENIED"
    low = Direct(host, host.client(repo, key="low", allow="low"))
    assert low.refused("agent.send", sessionId=powerful.id, message="x").code == "APPROVAL_REQUIRED"
    assert low.refused("agent.start", prompt="x").code == "APPROVAL_REQUIRED"
    trusted = type(powerful)(Direct(host, host.client(repo, key="high", allow="high")), allow="high")
    refusal = powerful.starter.refused("agent.send", sessionId=trusted.id, message="x")
    assert (refusal.code, refusal.details["risk"]) == ("APPROVAL_REQUIRED", "high")
    itself = Direct(host, host.worker(powerful.id))
    assert itself.refused("agent.send", sessionId=powerful.id, message="x").code == "INVALID_ARGUMENT"
    assert states(powerful) == {}


def test_a_command_in_an_agents_shell_cannot_start_one_with_high(host, repo, model, monkeypatch):
    monkeypatch.setenv("CLAUDECODE", "1")
    assert (
        Direct(host, host.person(repo)).refused("agent.start", prompt="x", allow="high").code
        == "PERMISSION_DENIED"
    )


def test_agents_nest_only_so_deep(hosted, host):
    agent = hosted(allow="medium", toolsets=["agents"])
    for _ in range(2):
        agent = type(agent)(Direct(host, host.worker(agent.id)), allow="medium", toolsets=["agents"])
    assert Direct(host, host.worker(agent.id)).refused("agent.start", prompt="x").code == "LIMIT_EXCEEDED"


def test_a_start_that_is_refused_leaves_nothing_behind(client, repo, monkeypatch):
    error = client.refused("agent.start", prompt="x")
    assert error.code == "NO_PROVIDER"
    assert "ANTHROPIC_API_KEY" in error.recovery
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")
    (repo / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(6_000_000))
    for arguments, cause in [
        ({"prompt": " "}, "blank"),
        ({"maxTurns": 0}, "maxTurns"),
        ({"toolsets": ["flies"]}, "Unknown toolset: flies"),
        ({"workspaceId": "ws-none"}, "no workspace"),
        ({"skill": "none"}, "no skill"),
        ({"images": ["absent.png"]}, "no absent.png"),
        ({"images": ["README.md"]}, "not a PNG"),
        ({"images": ["huge.png"]}, "5 MiB"),
        ({"images": ["data:image/png;base64,A"]}, "not valid base64"),
        ({"images": [f"data:image/png;base64,{base64.b64encode(b'text').decode()}"]}, "not a PNG"),
    ]:
        assert cause in client.refused("agent.start", **{"prompt": "x", **arguments}).message
    assert client.call("agent.list")["agents"] == client.call("activity.list")["activities"] == []

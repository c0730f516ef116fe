"""The plugin's hooks, given the events that Claude Code sends. tests/clients has the real client."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from mcp_server.base.errors import MoorageError
from mcp_server.cli.clients.hooks import Start, briefing, handle
from mcp_server.cli.clients.known import program
from tests.support.repos import commit, git

PLUGIN = Path(__file__).parents[2] / "plugin"


@pytest.fixture
def hook(repo):
    """Returns the path that a hook prints, or the context that it adds."""

    def fire(event, cwd=repo, session_id="main", **fields):
        if event == "SessionStart":
            return briefing(Start("claude-code", session_id, str(cwd), fields.get("source", "")))
        fields |= {"hook_event_name": event, "session_id": session_id, "cwd": cwd}
        output = handle(json.dumps(fields, default=str).encode())
        if not output.startswith("{"):
            return output and Path(output)
        assert json.loads(output)["hookSpecificOutput"]["hookEventName"] == event
        return json.loads(output)["hookSpecificOutput"]["additionalContext"]

    return fire


def where_commands_run(client):
    return Path(client.call("activity.start", command="true")["activity"]["cwd"])


def test_a_worktree_is_made_once_with_its_files_from_where_the_client_is(hook, repo, client):
    commit(repo, {".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    (repo / ".env").write_text("A=1\n")
    first = hook("WorktreeCreate", name="一")
    assert git(first, "branch", "--show-current") == "worktree-一"
    assert (first / ".env").exists()
    assert hook("WorktreeCreate", name="一") == first
    assert where_commands_run(client) == repo
    head = commit(first, {"new.txt": "new"})
    assert git(hook("WorktreeCreate", first, name="two"), "rev-parse", "HEAD") == head


def test_the_binding_follows_with_no_stale_binding(hook, repo, client):
    root = hook("WorktreeCreate", name="a")
    assert where_commands_run(client) == repo
    assert hook("PostToolUse", root, tool_response={}, agent_id="sub") == ""
    assert where_commands_run(client) == repo
    assert str(root) in hook("PostToolUse", root, tool_response={})
    assert where_commands_run(client) == root
    assert hook("PostToolUse", root, tool_response={}) == ""
    assert str(repo) in hook("PostToolUse", tool_response={"action": "keep"})
    assert where_commands_run(client) == repo


def test_a_pending_approval_survives_and_the_agent_hears_that_the_binding_stayed(hook, repo, client, person):
    root, other = hook("WorktreeCreate", name="a"), hook("WorktreeCreate", name="b")
    workspace_id = next(
        w["id"] for w in client.call("workspace.list")["workspaces"] if w["root"] == str(other)
    )
    discard = {"workspaceId": workspace_id, "checkVersion": "x", "intent": "remove-worktree", "discard": True}
    request_id = client.refused("workspace.cleanup", **discard).details["requestId"]
    assert f"moorage approve {request_id}" in hook("SessionStart", source="compact")
    assert f'commands in "{repo}". PENDING_APPROVAL' in hook("PostToolUse", root, tool_response={})
    assert [each["id"] for each in person.call("approval.list")["approvals"]] == [request_id]


def test_a_hook_has_no_more_rights_than_its_server(hook, connect, monkeypatch):
    connect(stdio=True, allow="low", env={"CLAUDE_CODE_SESSION_ID": "main"})
    monkeypatch.setenv("CLAUDE_PID", str(os.getpid()))
    with pytest.raises(MoorageError, match="needs a person's approval"):
        hook("WorktreeCreate", name="a")


def test_removal_saves_work_only_if_there_is_any(hook, repo, client, person):
    clean, used = hook("WorktreeCreate", name="clean"), hook("WorktreeCreate", name="used")
    hook("PostToolUse", used, tool_response={})
    head = commit(used, {"done.txt": "done"})
    (used / "draft.txt").write_text("draft")
    for root in (clean, used, used):
        assert hook("WorktreeRemove", root if root.exists() else repo, worktree_path=root) == ""
        assert not root.exists()
    assert where_commands_run(client) == repo
    (rescue,) = person.call("rescue.list")["rescues"]
    told = hook("PostToolUse", tool_response={"action": "remove", "worktreePath": used})
    assert rescue["workspaceId"] in told
    client.call("workspace.restore", workspaceId=rescue["workspaceId"])
    assert (used / "draft.txt").read_text() == "draft"
    assert git(used, "rev-parse", "HEAD") == head


def test_removal_spares_what_is_in_use_or_is_no_worktree(hook, repo, connect, tmp_path):
    root = hook("WorktreeCreate", name="a")
    connect(root, session="other").call("session.status")
    for path, code in ((root, "OTHER_REFERENCES"), (repo, "INVALID_ARGUMENT"), (tmp_path, "NOT_FOUND")):
        with pytest.raises(MoorageError) as caught:
            hook("WorktreeRemove", worktree_path=path)
        assert caught.value.code == code
        assert path.exists()
    assert "OTHER_REFERENCES" in hook("PostToolUse", tool_response={"action": "remove", "worktreePath": root})


def test_a_start_with_nothing_to_tell_says_nothing_and_leaves_no_session(hook, client):
    assert hook("SessionStart", session_id="new", source="startup") == ""
    assert client.call("session.status")["otherSessionCount"] == 0


def test_a_start_tells_what_runs_but_not_another_sessions_command(hook, client):
    activity = client.call("activity.start", command="sleep 600", name="web\n- Forged")["activity"]
    client.call("knowledge.createCandidate", title="Ports", content="Use $PORT.", kind="pitfall")
    assert f"yours: {activity['id']}" in hook("SessionStart", source="resume")
    told = hook("SessionStart", session_id="new", source="startup")
    assert f"session {activity['ownerSessionId']} (in use)" in told
    assert "review (`moorage console`): 1." in told
    assert activity["id"] not in told
    assert "sleep" not in told
    assert "\n- Forged" not in told


def test_a_start_in_a_worktree_binds_there_and_a_resume_only_says_where_the_binding_is(hook, client):
    root = hook("WorktreeCreate", name="a")
    hook("SessionStart", root, source="startup")
    assert f'bound to "{root}"' in hook("SessionStart", source="resume")
    assert where_commands_run(client) == root


def test_a_new_conversation_id_leads_to_the_session_of_the_clients_server(hook, connect, monkeypatch):
    """This process stands in for Claude Code, as after /clear."""
    server = connect(stdio=True, env={"CLAUDE_CODE_SESSION_ID": "before"})
    session_id = server.call("session.status")["sessionId"]
    monkeypatch.setenv("CLAUDE_PID", str(os.getpid()))
    hook("SessionStart", session_id="after", source="clear")
    assert connect(session="after").call("session.status")["sessionId"] == session_id


def test_a_new_server_joins_the_session_of_the_conversation_that_continues(
    hook, connect, client, monkeypatch
):
    session_id = client.call("session.status")["sessionId"]
    server = connect(stdio=True, env={"CLAUDE_CODE_SESSION_ID": "made-up-at-start"})
    monkeypatch.setenv("CLAUDE_PID", str(os.getpid()))
    hook("SessionStart", source="resume")
    assert server.call("session.status")["sessionId"] == session_id


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "Invalid JSON"),
        (b"[]", "object"),
        (b'{"hook_event_name": "WorktreeCreate", "session_id": "a", "cwd": "/"}', "name: Field required"),
        (b'{"hook_event_name": "Nap", "session_id": "a", "cwd": "/"}', "no hook for 'Nap'"),
    ],
)
def test_bad_input_is_named_and_nothing_is_stored(raw, cause, home):
    with pytest.raises(MoorageError, match=cause):
        handle(raw)
    assert not home.exists()


def test_the_plugins_own_command_line_prints_the_path_alone_or_fails_without_blocking(repo, tmp_path):
    command = json.loads((PLUGIN / "hooks/hooks.json").read_text())["hooks"]["WorktreeCreate"][0]["hooks"][0]
    path = f"{Path(program()[0]).parent}:{os.environ['PATH']}"
    env = {**os.environ, "CLAUDE_PLUGIN_ROOT": str(PLUGIN), "PATH": path}

    def run(name):
        event = json.dumps(
            {"hook_event_name": "WorktreeCreate", "session_id": "a", "cwd": str(repo), "name": name}
        )
        return subprocess.run(
            command["command"], shell=True, env=env, input=event, text=True, capture_output=True
        )

    assert run("a").stdout == f"{repo}.worktrees/worktree-a\n"
    refused = run("a..b")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "not a valid branch name" in refused.stderr

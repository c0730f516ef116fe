"""`moorage hook CLIENT`, as a real process, given the payloads of each client. tests/clients has the real clients."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs
import pytest

from mcp_server.base import locks, state_path
from mcp_server.cli import hook_events
from mcp_server.cli.clients import known
from mcp_server.workspaces import client_states, notes
from tests.support.clients import MOORAGE, moorage
from tests.support.repos import git

CLIENTS = ["claude-code", "codex", "cursor", "gemini"]
START = {"cursor": "sessionStart"}
COMMAND = {
    "claude-code": ("PreToolUse", "Bash"),
    "codex": ("PreToolUse", "Bash"),
    "cursor": ("preToolUse", "Shell"),
    "gemini": ("BeforeTool", "run_shell_command"),
}
TURN = {
    "claude-code": "UserPromptSubmit",
    "codex": "UserPromptSubmit",
    "cursor": "postToolUse",
    "gemini": "BeforeAgent",
}


def payload(client, event, folder, **fields):
    common = {"session_id": "s", "cwd": str(folder)}
    if client == "cursor":
        common = {"conversation_id": "s", "workspace_roots": [str(folder)], "cursor_version": "3.2"}
    return json.dumps({"hook_event_name": event, **common, **fields})


@pytest.fixture
def fire(repo):
    """`words` are those after `moorage hook`, if they are not the client's name."""

    def run(client, event, *, words=None, env=None, code=0, folder=repo, **fields):
        words = [client] if words is None else words
        return moorage("hook", *words, stdin=payload(client, event, folder, **fields), env=env, code=code)

    return run


@pytest.fixture
def noted(home):
    return lambda client: client_states.read(client_states.file_of(home, client, "s"))


@pytest.fixture
def comment(host, person):
    workspace_id = person.call("session.status")["binding"]["workspaceId"]
    return lambda text: notes.add_comment(host.db, workspace_id, "README.md", 1, text)


def context(client, done):
    answer = json.loads(done.stdout or "{}")
    if client == "cursor":
        return answer.get("additional_context", "")
    return answer.get("hookSpecificOutput", {}).get("additionalContext", "")


def before_command(fire, client, **options):
    event, tool = COMMAND[client]
    return fire(client, event, tool_name=tool, tool_input={"command": "git clean -fdx"}, code=None, **options)


def reasons(folder):
    listed = json.loads(moorage("call", "workspace.checkpoints", cwd=folder).stdout)["checkpoints"]
    return [checkpoint["reason"] for checkpoint in listed]


@pytest.mark.parametrize(
    ("client", "event", "fields", "state"),
    [
        ("claude-code", "UserPromptSubmit", {}, "working"),
        ("claude-code", "PermissionRequest", {"tool_name": "Bash"}, "waiting"),
        ("claude-code", "Notification", {"notification_type": "elicitation_dialog"}, "waiting"),
        ("claude-code", "Notification", {"notification_type": "idle_prompt"}, "idle"),
        ("claude-code", "PostToolUseFailure", {"is_interrupt": True}, "idle"),
        ("claude-code", "StopFailure", {}, "failed"),
        ("codex", "PermissionRequest", {"tool_name": "Bash"}, "waiting"),
        ("codex", "Interrupt", {}, "idle"),
        ("codex", "Stop", {"transcript_path": None}, "idle"),
        ("cursor", "beforeSubmitPrompt", {}, "working"),
        ("cursor", "stop", {"status": "aborted"}, "idle"),
        ("cursor", "stop", {"status": "error"}, "failed"),
        ("gemini", "Notification", {"notification_type": "ToolPermission"}, "waiting"),
        ("gemini", "AfterAgent", {}, "idle"),
    ],
)
def test_an_event_notes_its_state_and_decides_nothing(fire, noted, client, event, fields, state):
    assert json.loads(fire(client, event, **fields).stdout or "{}") == {}
    assert noted(client)["state"] == state


@pytest.mark.parametrize(
    ("client", "question", "sequel"),
    [
        ("claude-code", "PermissionRequest", "PostToolUse"),
        ("claude-code", "PermissionRequest", "PostToolUseFailure"),
        ("codex", "PermissionRequest", "PostToolUse"),
        ("gemini", "Notification", "AfterTool"),
    ],
)
def test_an_agent_works_again_after_a_permission_is_answered(fire, noted, client, question, sequel):
    fire(client, question, tool_name="Bash")
    fire(client, sequel, tool_name="Bash")
    assert noted(client)["state"] == "working"


@pytest.mark.parametrize("client", CLIENTS)
def test_a_conversations_end_is_noted(fire, noted, client):
    fire(client, TURN[client])
    fire(client, "sessionEnd" if client == "cursor" else "SessionEnd")
    assert noted(client)["state"] == client_states.ENDED


@pytest.mark.parametrize(("tool", "detail"), [("Bash", "Bash"), ("use key hunter2", None)])
def test_only_a_tools_name_is_kept_of_a_question(fire, noted, tool, detail):
    fire("codex", "PermissionRequest", tool_name=tool, tool_input={"command": "echo hunter2"})
    assert noted("codex")["detail"] == detail
    assert "hunter2" not in str(noted("codex"))


def test_the_plugin_notes_a_question_about_a_command_and_leaves_it_open(fire, noted):
    assert fire("claude-code", "PermissionRequest", words=[], tool_name="Bash").stdout == ""
    assert noted("claude-code")["state"] == "waiting"


@pytest.mark.parametrize(("event", "state"), [("Stop", "idle"), ("PermissionRequest", "waiting")])
def test_a_sub_agents_step_leaves_its_parents_state(fire, noted, event, state):
    fire("claude-code", event, tool_name="Bash")
    fire("claude-code", "PostToolUse", tool_name="Read", agent_id="sub")
    assert noted("claude-code")["state"] == state


def test_a_sub_agents_answered_question_no_longer_waits(fire, noted):
    fire("claude-code", "PermissionRequest", tool_name="Bash", agent_id="sub")
    fire("claude-code", "PostToolUse", tool_name="Bash", agent_id="sub")
    assert noted("claude-code")["state"] == "working"


@pytest.mark.parametrize("client", CLIENTS)
def test_a_clients_git_clean_can_be_undone(fire, repo, client):
    (repo / "only-copy").write_text("x")
    assert before_command(fire, client).stdout == ""
    git(repo, "clean", "-fdx")
    moorage("undo", "--yes", cwd=repo)
    assert (repo / "only-copy").read_text() == "x"


@pytest.mark.parametrize("words", [["cursor"], ["claude-code"], []])
def test_cursor_is_told_to_go_on_without_a_decision_whoevers_settings_it_read(fire, noted, words):
    done = before_command(fire, "cursor", words=words)
    assert (done.returncode, done.stdout) == (1, "")
    assert noted("claude-code") is None


@pytest.mark.slow
def test_a_command_goes_ahead_of_a_checkpoint_that_is_held_up(fire, repo, host, person):
    before = person.call("session.status")
    (repo / "only-copy").write_text("x")
    with locks.hold(host.lock("checkpoint", before["binding"]["workspaceId"])):
        assert before_command(fire, "codex").returncode == 0
        assert "too slow" in person.call("session.status")["unprotected"]


def test_a_command_goes_ahead_when_the_state_directory_is_unusable(fire, tmp_path):
    (tmp_path / "file").touch()
    done = before_command(fire, "codex", env={"MOORAGE_HOME": str(tmp_path / "file")})
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("client", "tool", "tool_input", "reason"),
    [
        (
            "codex",
            "apply_patch",
            {"command": "*** Begin Patch\r\n*** Delete File: ../w/a\r\n"},
            "apply_patch",
        ),
        ("gemini", "run_shell_command", {"command": "rm a", "dir_path": "../w"}, "rm a"),
        ("gemini", "replace", {"file_path": "../w/a"}, "replace"),
        ("cursor", "Shell", {"command": "rm a", "working_directory": "../w"}, "rm a"),
    ],
)
def test_the_checkout_that_a_tool_names_is_saved(fire, repo, client, tool, tool_input, reason):
    other = repo.parent / "w"
    git(repo, "worktree", "add", other)
    (other / "a").write_text("x")
    fire(client, COMMAND[client][0], tool_name=tool, tool_input=tool_input, code=None)
    assert reasons(other) == [f"before {reason}"]


def at_once(action):
    """As the plugin's hook, a project's and the user's."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(action, [[], ["claude-code"], ["claude-code"]]))


def test_copies_of_a_hook_take_one_checkpoint(fire, repo):
    (repo / "only-copy").write_text("x")
    at_once(lambda words: before_command(fire, "claude-code", words=words))
    assert len(reasons(repo)) == 1


def test_copies_of_a_hook_give_one_briefing(fire, client):
    client.call("knowledge.createCandidate", title="Ports", content="Use $PORT.", kind="pitfall")
    answers = at_once(lambda words: fire("claude-code", "SessionStart", words=words, source="startup"))
    assert sum("Moorage reports" in done.stdout for done in answers) == 1


def test_copies_of_a_hook_give_a_comment_once(fire, comment):
    comment("Rename this.")
    answers = at_once(lambda words: fire("claude-code", "UserPromptSubmit", words=words))
    assert sum("Rename this." in done.stdout for done in answers) == 1


@pytest.mark.parametrize("name", ["codex", "cursor", "gemini"])
def test_the_briefing_tells_what_runs_in_the_clients_own_session(fire, connect, name):
    activity = connect(session=name).call("activity.start", command="sleep 600")["activity"]
    assert f"yours: {activity['id']}" in context(name, fire(name, START.get(name, "SessionStart")))


def test_a_briefing_leaves_no_session_behind(fire, client):
    fire("codex", "SessionStart")
    assert client.call("session.status")["otherSessionCount"] == 0


@pytest.mark.parametrize("name", CLIENTS)
def test_a_comment_comes_at_the_next_turn_and_only_then(fire, comment, name):
    comment("Rename this.")
    events = [START.get(name, "SessionStart"), TURN[name], TURN[name]]
    assert ["Rename this." in context(name, fire(name, event)) for event in events] == [False, True, False]


def test_a_comment_that_could_not_be_printed_is_not_lost(fire, repo, comment):
    comment("Rename this.")
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    event = payload("codex", "UserPromptSubmit", repo)
    subprocess.run([*MOORAGE, "hook", "codex"], input=event, text=True, stdout=writing_end, timeout=60)
    os.close(writing_end)
    assert "Rename this." in fire("codex", "UserPromptSubmit").stdout


def test_comments_that_a_client_would_cut_wait_for_the_turn_after(fire, comment):
    for letter in "xyz":
        comment(letter * 4000)
    assert "zzz" not in fire("codex", "UserPromptSubmit").stdout
    assert "z" * 4000 in fire("codex", "UserPromptSubmit").stdout


def test_a_comment_does_not_go_to_a_worktree_inside_its_checkout(fire, repo, comment):
    comment("Rename this.")
    git(repo, "worktree", "add", repo / "inner")
    assert fire("codex", "UserPromptSubmit", folder=repo / "inner").stdout == ""


def test_a_hosted_agents_runner_is_not_listed_and_takes_no_comment(fire, noted, comment):
    comment("Rename this.")
    assert fire("codex", "UserPromptSubmit", env={client_states.HOSTED_AGENT_MARKER: "1"}).stdout == ""
    assert noted("codex") is None


@pytest.mark.parametrize(
    ("client", "stdin", "cause"),
    [
        ("codex", "[1", "no JSON object"),
        ("gemini", '{"hook_event_name": "BeforeTool", "session_id": 5}', "session_id"),
        ("emacs", "{}", "claude-code, codex, cursor, gemini"),
    ],
)
def test_bad_input_is_named_without_blocking_the_client(client, stdin, cause):
    assert cause in moorage("hook", client, stdin=stdin, code=1).stderr


def test_noting_a_state_imports_nothing_slow(fire):
    report = fire("codex", "Stop", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert imported.isdisjoint({"dataclasses", "platformdirs", "pydantic", "sqlite3", "subprocess"})


def test_the_plugin_has_each_of_the_tables_hooks():
    hooks = json.loads((Path(__file__).parents[2] / "plugin/hooks/hooks.json").read_text())["hooks"]
    table = hook_events.CLAUDE_CODE
    command = '"${CLAUDE_PLUGIN_ROOT}/scripts/moorage" hook'
    wanted = {name: [table.entry(event, command)] for name, event in table.events.items()}
    del wanted["ConfigChange"]  # The plugin's hooks are in no file of the project's.
    assert {name: hooks.get(name) for name in wanted} == wanted


@pytest.mark.parametrize("data_home", ["", " ", "/data", "/data/", "relative"])
def test_the_default_state_directory_is_the_platforms(monkeypatch, data_home):
    monkeypatch.delenv("MOORAGE_HOME")
    monkeypatch.setenv("XDG_DATA_HOME", data_home)
    wanted = platformdirs.user_data_path("moorage", appauthor=False).resolve()
    assert state_path.find(os.environ) == str(wanted)


@pytest.mark.parametrize(
    ("asker", "other"),
    [({"agent_id": "a"}, {"agent_id": "b"}), ({"agent_id": "a"}, {}), ({}, {"agent_id": "b"})],
)
def test_one_agents_step_does_not_answer_anothers_question(fire, noted, asker, other):
    fire("claude-code", "PermissionRequest", tool_name="Bash", **asker)
    fire("claude-code", "PostToolUse", tool_name="Bash", **other)
    assert noted("claude-code")["state"] == "waiting"


def test_of_two_agents_questions_the_unanswered_one_still_waits(fire, noted):
    fire("claude-code", "PermissionRequest", tool_name="Edit", agent_id="a")
    fire("claude-code", "PermissionRequest", tool_name="Bash", agent_id="b")
    fire("claude-code", "PostToolUse", tool_name="Bash", agent_id="b")
    assert (noted("claude-code")["state"], noted("claude-code")["detail"]) == ("waiting", "Edit")


def test_a_sub_agent_that_was_refused_and_goes_on_no_longer_waits(fire, noted):
    fire("claude-code", "PermissionRequest", tool_name="Bash", agent_id="a")
    fire("claude-code", "PostToolUse", tool_name="Read", agent_id="a")
    assert noted("claude-code")["state"] == "working"


@pytest.mark.parametrize(("milliseconds", "state"), [(600_000, "waiting"), (0, "working")])
def test_a_tool_that_began_before_a_question_is_no_answer_to_it(fire, noted, milliseconds, state):
    fire("claude-code", "PermissionRequest", tool_name="WebFetch")
    fire("claude-code", "PostToolUse", tool_name="Grep", duration_ms=milliseconds)
    assert noted("claude-code")["state"] == state


def test_a_client_whose_hooks_were_deleted_is_shown_with_the_way_out(fire, repo, person):
    fire("claude-code", "UserPromptSubmit")
    fire("claude-code", "ConfigChange", file_path=str(repo / ".claude/settings.local.json"))
    (agent,) = person.call("workspace.list", work=True)["workspaces"][0]["work"]["agents"]
    assert agent["state"] == "unknown"
    assert "moorage doctor" in agent["detail"]


def hooks_file(client, repo):
    return known.named(client).hooks_file(repo)


def after_command(fire, client, command="git clean -fdx"):
    event = {"cursor": "postToolUse", "gemini": "AfterTool"}.get(client, "PostToolUse")
    fire(client, event, tool_name=COMMAND[client][1], tool_input={"command": command})


@pytest.mark.parametrize("client", CLIENTS)
def test_hooks_that_an_agents_clean_deleted_are_put_back(fire, repo, client):
    moorage("install", client, cwd=repo)
    installed = json.loads(hooks_file(client, repo).read_text())["hooks"]
    before_command(fire, client)
    git(repo, "clean", "-fdx")
    after_command(fire, client)
    assert json.loads(hooks_file(client, repo).read_text())["hooks"] == installed


def test_hooks_that_are_uninstalled_after_a_clean_stay_away(fire, repo):
    moorage("install", "claude-code", cwd=repo)
    before_command(fire, "claude-code")
    after_command(fire, "claude-code")
    moorage("install", "claude-code", "--uninstall", cwd=repo)
    fire("claude-code", "ConfigChange", file_path=str(hooks_file("claude-code", repo)))
    assert not hooks_file("claude-code", repo).exists()


def test_a_file_that_is_edited_during_a_clean_is_left_as_it_is(fire, repo):
    moorage("install", "claude-code", cwd=repo)
    before_command(fire, "claude-code")
    hooks_file("claude-code", repo).write_text("{}")
    after_command(fire, "claude-code")
    assert hooks_file("claude-code", repo).read_text() == "{}"


def test_a_clean_installs_no_hooks_where_there_were_none(fire, repo):
    before_command(fire, "claude-code")
    after_command(fire, "claude-code")
    assert not hooks_file("claude-code", repo).exists()

"""Claude Code and Codex in a worktree: working there, leaving it, losing it, and what they learned in it."""

import json
import shutil
from pathlib import Path

import pytest

from examples.scripted_model import KEY, stall, use
from tests.clients.hosted import programs
from tests.support.clients import eventually, moorage
from tests.support.repos import git

pytestmark = pytest.mark.clients


@pytest.fixture
def side(agents):
    return agents.client.call("workspace.createWorktree", branch="side")["workspace"]


def write(agents, path):
    if agents.runner == "claude-code":
        return use("Write", file_path=str(path), content="x\n")
    return agents.shell(f"apply_patch <<'END'\n*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\nEND")


def wait_for_file(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


@programs
def test_at_medium_it_edits_runs_commands_and_commits_unasked(agents, side):
    root = Path(side["root"])
    # Codex's sandbox would let it write anywhere under /tmp, and so in this repository's git directory.
    with (Path.home() / ".codex/config.toml").open("a") as config:
        config.write("\n[sandbox_workspace_write]\nexclude_slash_tmp = true\nexclude_tmpdir_env_var = true\n")
    commit = agents.shell("echo once >> new.txt && git add new.txt && git commit -qm 'Add a file'")
    agents.start(write(agents, root / "new.txt"), commit, "Done.", allow="medium", workspaceId=side["id"])
    assert agents.end()["state"] == "finished"
    assert git(root, "log", "-1", "--format=%s") == "Add a file", agents.log
    assert git(root, "show", "HEAD:new.txt").split() == ["x", "once"]


@programs
def test_it_is_told_that_its_worktree_was_removed_and_writes_nothing_there(agents, side):
    root = Path(side["root"])

    def reply(request):
        if "Your workspace is gone" in json.dumps(request.body):
            return "I cannot go on."
        shutil.rmtree(root, ignore_errors=True)
        return write(agents, root / "new.txt")

    agents.script = lambda: setattr(agents.model, "script", reply)
    agents.start(allow="medium", workspaceId=side["id"])
    agents.end()
    assert "Agent: I cannot go on." in agents.log
    assert not root.exists()


@programs
def test_it_fails_when_its_worktree_has_become_a_plain_folder(agents, side):
    def reply(request):
        shutil.rmtree(side["root"])
        Path(side["root"]).mkdir()
        return agents.shell("touch new.txt")

    agents.script = lambda: setattr(agents.model, "script", reply)
    agents.start(allow="medium", workspaceId=side["id"])
    assert "replaced by another folder" in agents.end()["reason"]


@programs
@pytest.mark.parametrize("background", [False, True])
def test_a_move_is_refused_until_its_command_has_ended(agents, side, repo, background):
    thinking = stall()
    command = agents.shell(f"touch began; {wait_for_file('enough')}; touch ended", background=background)
    agents.start(command, thinking, allow="medium")
    eventually((repo / "began").exists, 60)
    refusal = moorage("agent", "move", agents.id, "side", "--json", cwd=repo, code=None)
    assert "CONTROLLER_RETENTION_REQUIRED" in refusal.stdout

    (repo / "enough").touch()
    eventually((repo / "ended").exists)
    eventually(lambda: moorage("agent", "move", agents.id, "side", cwd=repo, code=None).returncode == 0, 30)
    assert agents.end()["workspaceId"] == side["id"]


@programs
def test_its_own_switch_is_refused_while_it_has_a_background_shell(agents, side):
    switch = agents.tool("workspace.switch", targetWorkspaceId=side["id"])
    agents.start(agents.shell("sleep 300", background=True), switch, "Done.", allow="medium")
    assert agents.end()["workspaceId"] != side["id"]
    assert "CONTROLLER_RETENTION_REQUIRED" in agents.told


@programs
def test_a_background_shells_log_is_readable_as_it_runs(agents, repo):
    thinking = stall()
    key_in_two_parts = f"printf {KEY[:12]}; sleep 0.3; echo {KEY[12:]} second"
    command = f"sleep 1; echo first; {wait_for_file('more')}; {key_in_two_parts}; sleep 300"
    call = agents.shell(command, background=True)
    if agents.runner == "codex":  # The first line comes before the command goes to the background.
        call = use("exec_command", cmd=command, yield_time_ms=3000)
    agents.start(call, thinking, allow="medium")
    (child,) = eventually(agents.children, 60)

    def log():
        return agents.client.call("activity.readLogs", activityId=child["id"])["text"]

    eventually(lambda: "first" in log())
    (repo / "more").touch()
    eventually(lambda: "second" in log())
    thinking.stall.set()
    agents.end()
    assert log().startswith("first\n*** second\n")


@pytest.mark.parametrize("runner", ["claude-code"])
@pytest.mark.parametrize(
    ("isolation", "allow", "risk"), [("worktree", "low", "medium"), ("remote", "medium", "high")]
)
def test_an_isolated_sub_agent_is_judged(agents, repo, person, isolation, allow, risk):
    agents.start(use("Agent", description="Look", prompt="Look.", isolation=isolation), "Done.", allow=allow)
    request = agents.request()
    assert person.call("approval.list")["approvals"][0]["risk"] == risk
    moorage("deny", request["id"])
    assert agents.end()["state"] == "finished"
    assert not (repo / ".claude/worktrees").exists()


@programs
def test_the_same_program_is_asked_for_lessons_without_tools(agents, configure):
    configure('[agents]\npass_env = ["ANTHROPIC_API_KEY", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]')
    lesson = {
        "title": "Tests need the fake clock",
        "content": "Start it first, or they hang.",
        "kind": "diagnosis",
    }
    replies = [agents.shell("echo zebra"), "Done.", json.dumps([lesson])]
    agents.script = lambda: setattr(agents.model, "script", replies)
    agents.start(allow="medium")
    view = agents.end()
    first, _, question = agents.model.requests
    assert "Proposed for review: Tests need the fake clock" in agents.log
    assert question.headers["user-agent"].split("/")[0] == first.headers["user-agent"].split("/")[0]
    assert "zebra" in question.user_texts[-1]
    assert set(question.tools) <= {"message_user"}  # Codex's way to say something. No setting takes it away.
    assert view["usage"]["outputTokens"] == 3 * 20
    assert (
        len(
            [*Path.home().glob(".claude/projects/*/*.jsonl"), *Path.home().glob(".codex/sessions/**/*.jsonl")]
        )
        == 1
    )


@programs
def test_a_programs_own_edit_is_shown_as_a_diff(agents, repo):
    agents.start(write(agents, repo / "new.txt"), "Done.")
    assert agents.request()["summary"].splitlines()[-1] == "+x"


@pytest.mark.parametrize("runner", ["claude-code"])
def test_the_users_hooks_do_not_list_a_hosted_agent_again(agents, home):
    moorage("install", "claude-code", "--user")
    agents.start(agents.shell("echo zebra"), "Done.", allow="medium")
    assert agents.end()["state"] == "finished"
    assert not (home / "clients").exists()

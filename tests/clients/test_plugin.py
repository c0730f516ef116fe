"""The plugin, installed from this repository into the real Claude Code CLI."""

import json
import shutil
from pathlib import Path

import pytest

from examples.scripted_model import use
from mcp_server.cli.clients.known import program
from tests.clients.claude import PROJECT, Claude
from tests.support.clients import eventually, moorage
from tests.support.repos import commit, git

pytestmark = pytest.mark.clients


@pytest.fixture
def claude(repo, model, tmp_path):
    """`moorage` is where pipx puts it, and not on PATH."""
    link = Path.home() / ".local/bin/moorage"
    link.parent.mkdir(parents=True)
    link.symlink_to(program()[0])
    for folder in ("plugin", ".claude-plugin"):
        shutil.copytree(PROJECT / folder, tmp_path / "source" / folder)
    client = Claude(repo, model, plugin=True)
    client.command("plugin", "marketplace", "add", tmp_path / "source")
    client.command("plugin", "install", "moorage@moorage")
    return client


def start_watcher(claude):
    return (yield from claude.tool("activity.start", command="sleep 600", name="watcher"))["activity"]


def where_commands_run(claude):
    return (yield from claude.tool("activity.start", command="pwd", waitSeconds=45))["tail"].strip()


def test_claude_code_accepts_the_manifests_and_the_doctor_sees_the_plugin(claude, repo):
    for folder in (PROJECT, PROJECT / "plugin"):
        assert "Validation passed" in claude.command("plugin", "validate", folder)
    assert "Connected by the plugin." in moorage("doctor", cwd=repo).stdout


def test_its_own_worktree_is_made_followed_and_removed_without_loss(claude, repo, person):
    root = repo.with_name("repo.worktrees") / "worktree-idea"

    def steps():
        yield use("EnterWorktree", name="idea")
        assert "Moorage followed you" in claude.told
        assert (yield from where_commands_run(claude)) == str(root)
        yield use("Bash", command="echo 'the only copy' > notes.txt")
        yield use("ExitWorktree", action="remove", discard_changes=True)
        assert not root.exists()
        assert "workspace_restore" in claude.told
        assert (yield from where_commands_run(claude)) == str(repo)

    claude.run(steps())
    (_, removed) = person.call("workspace.list")["workspaces"]
    person.call("workspace.restore", workspaceId=removed["id"])
    assert (root / "notes.txt").read_text() == "the only copy\n"


def test_a_worktree_with_a_live_activity_is_kept_and_the_agent_learns_why(claude, repo):
    def steps():
        yield use("EnterWorktree", name="busy")
        watcher = yield from start_watcher(claude)
        yield use("ExitWorktree", action="remove", discard_changes=True)
        assert f"ACTIVITIES_RUNNING: {watcher['id']}" in claude.told
        whole = yield from claude.tool("activity.status", activityId=watcher["id"])
        assert Path(whole["activity"]["cwd"], "README.md").exists()
        assert (yield from where_commands_run(claude)) == str(repo)

    claude.run(steps())


def test_the_binding_follows_into_a_worktree_that_git_made_and_out_again(claude, repo):
    root = repo / ".claude/worktrees/by-hand"
    git(repo, "worktree", "add", "-q", root)

    def steps():
        assert (yield from where_commands_run(claude)) == str(repo)
        yield use("EnterWorktree", path=str(root))
        assert (yield from where_commands_run(claude)) == str(root)
        yield use("ExitWorktree", action="keep")
        assert (yield from where_commands_run(claude)) == str(repo)

    claude.run(steps())


def test_a_worktree_that_moorage_made_is_not_discarded_behind_its_back(claude):
    def steps():
        made = yield from claude.tool("workspace.createWorktree", branch="ours", continueHere=True)
        root = Path(made["binding"]["root"])
        yield use("EnterWorktree", path=str(root))
        yield use("Bash", command="echo draft > notes.txt")
        yield use("ExitWorktree", action="remove", discard_changes=True)
        assert (root / "notes.txt").read_text() == "draft\n"

    claude.run(steps())


def test_starting_in_a_worktree_binds_there_and_finds_it_again(claude, repo):
    def steps():
        assert (yield from where_commands_run(claude)) == str(
            repo.with_name("repo.worktrees") / "worktree-side"
        )

    claude.run(steps(), "--worktree", "side")
    claude.run(steps(), "--worktree", "side")


def test_a_sub_agents_worktree_leaves_the_binding_alone(claude, repo):
    def steps():
        yield use("Agent", description="Look", prompt="Look.", isolation="worktree", run_in_background=False)
        here = yield use("Bash", command="pwd")
        assert here.startswith(str(repo.with_name("repo.worktrees") / "worktree-agent-"))
        yield "I have looked."
        assert (yield from where_commands_run(claude)) == str(repo)

    claude.run(steps())


def test_a_new_conversation_is_told_what_runs_and_what_awaits_review(claude):
    def first():
        assert "Moorage reports" not in claude.told
        yield from start_watcher(claude)
        yield from claude.tool(
            "knowledge.createCandidate", title="Ports", content="Use $PORT.", kind="pitfall"
        )

    def second():
        assert '(detached): \\"watcher\\" (running)' in claude.told
        assert "awaiting the user's review (`moorage console`): 1." in claude.told
        assert (yield from claude.tool("session.status"))["activities"] == []

    claude.run(first())
    claude.run(second())


def owns_the_watcher(claude):
    (watcher,) = (yield from claude.tool("session.status"))["activities"]
    assert watcher["name"] == "watcher"
    assert f"Still running, yours: {watcher['id']}" in claude.told


def test_continue_keeps_the_session(claude):
    claude.run(start_watcher(claude))
    claude.run(owns_the_watcher(claude), "--continue")
    claude.run(owns_the_watcher(claude), "--continue")


@pytest.fixture
def terminal(claude, tmp_path):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with claude.terminal(tmp_path / "tmux") as opened:
        yield opened


def test_clear_keeps_the_session_and_so_does_resuming_after_it(claude, terminal, repo):
    def after_clear():
        yield from owns_the_watcher(claude)
        yield use("EnterWorktree", name="later")
        assert (yield from where_commands_run(claude)) == str(
            repo.with_name("repo.worktrees") / "worktree-later"
        )
        yield use("ExitWorktree", action="keep")

    terminal.begin(start_watcher(claude))
    terminal.finish()
    terminal.enter("/clear")
    terminal.wait_for("● Done.", present=False)
    terminal.begin(after_clear())
    terminal.finish()
    assert json.dumps(claude.model.script.request.messages).count("Go on.") == 1
    terminal.enter("/exit")
    eventually(lambda: not terminal.tmux("list-sessions"))
    claude.run(owns_the_watcher(claude), "--continue")


def test_removing_the_worktree_on_the_way_out_saves_its_work(claude, terminal, repo, person):
    def steps():
        yield use("EnterWorktree", name="draft")
        yield use("Bash", command="echo draft > notes.txt")

    terminal.begin(steps())
    terminal.finish()
    terminal.enter("/exit")
    terminal.wait_for("Remove worktree")
    terminal.tmux("send-keys", "Down")
    terminal.wait_for("❯ 2.")
    terminal.tmux("send-keys", "Enter")
    eventually(lambda: not terminal.tmux("list-sessions"), 90)
    (rescue,) = person.call("rescue.list")["rescues"]
    assert not Path(rescue["root"]).exists()
    person.call("workspace.restore", workspaceId=rescue["workspaceId"])
    assert Path(rescue["root"], "notes.txt").read_text() == "draft\n"


def test_a_person_approves_in_claude_codes_own_prompt(claude, terminal, connect):
    earlier = connect(session="earlier")
    session_id = earlier.call("session.status")["sessionId"]
    earlier.close()

    def steps():
        assert (yield from claude.tool("session.resume", sessionId=session_id))["sessionId"] == session_id

    terminal.begin(steps())
    terminal.wait_for("Allow this high-risk call?")
    terminal.tmux("send-keys", "Up")
    terminal.wait_for("❯ Accept")
    terminal.tmux("send-keys", "Enter")
    terminal.finish()


def test_it_follows_unprompted_into_worktrees_that_lie_outside_the_primary(claude, repo):
    by_hand = repo.with_name("repo.worktrees") / "by-hand"
    git(repo, "worktree", "add", "-q", by_hand)

    def steps():
        assert "Enter the worktree at" in (yield use("EnterWorktree", path=str(by_hand)))
        for branch in ("one", "two"):
            made = yield from claude.tool("workspace.createWorktree", branch=branch, continueHere=True)
            root = made["binding"]["root"]
            assert not Path(root).is_relative_to(repo)
            if branch == "two":
                assert "ExitWorktree" in made["follow"]
                yield use("ExitWorktree", action="keep")
            assert "Entered worktree" in (yield use("EnterWorktree", path=root))
            assert (yield use("Bash", command="pwd")).split()[0] == root
            yield use("Write", file_path=f"{root}/new.txt", content="new")
            assert Path(root, "new.txt").exists()
            assert (yield from where_commands_run(claude)) == root

    claude.run(steps())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("#12", {}),
        ("plain", {}),
        ("set", {"baseRef": "head", "sparsePaths": ["web"], "symlinkDirectories": ["node_modules"]}),
    ],
)
def test_a_worktree_is_as_claude_code_makes_it_without_the_plugin(name, settings, claude, repo, tmp_path):
    commit(repo, {"web/a": "1", "api/b": "1", ".gitignore": "node_modules\n"})
    git(repo, "update-ref", "refs/pull/12/head", commit(repo, {"proposed": "1"}))
    git(repo, "reset", "-q", "--hard", "HEAD~")
    seen = []

    def steps():
        listing = "git log -1 --format=%T; git branch --show-current; git status -s; ls -F"
        seen.append((yield use("Bash", command=listing)).split("<system")[0].split())

    for folder in ("with", "without"):
        git(tmp_path, "clone", "-q", repo, folder)
        claude.folder = tmp_path / folder
        commit(claude.folder, {"unpushed": "1", ".claude/settings.json": json.dumps({"worktree": settings})})
        (claude.folder / "node_modules").mkdir()
        if folder == "without":
            claude.command("plugin", "uninstall", "moorage@moorage")
        claude.run(steps(), "--worktree", name)
    assert seen[0] == seen[1]
    assert "web/" in seen[0]
    assert (tmp_path / "with.worktrees").exists()
    assert not (tmp_path / "without.worktrees").exists()


def test_one_command_brings_back_what_a_reset_and_a_clean_destroyed(claude, repo):
    def steps():
        yield use("Bash", command="echo edited >> README.md; mkdir notes; echo 'the only copy' > notes/plan")
        yield use("Bash", command="git reset --hard && git clean -fdx")
        assert not (repo / "notes").exists()
        assert "edited" not in (repo / "README.md").read_text()

    claude.run(steps())
    moorage("undo", "--yes", cwd=repo)
    assert (repo / "notes/plan").read_text() == "the only copy\n"
    assert (repo / "README.md").read_text().endswith("edited\n")


def test_its_skill_is_offered_and_loaded(claude):
    def steps():
        yield use("Bash", command="true")
        assert "moorage:moorage" in claude.told
        yield use("Skill", skill="moorage:moorage")
        assert "A day's work with Moorage" in claude.told

    claude.run(steps())

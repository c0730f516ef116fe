"""`moorage status`: what needs the person, `--watch`, and worktrees that go while it looks."""

import re
import signal
import subprocess
from contextlib import closing

import pytest

from mcp_server.base import locks
from mcp_server.host.records import workspaces
from mcp_server.workspaces.changes import work
from tests.support.clients import MOORAGE, eventually, moorage
from tests.support.hooked_client import HookedClient
from tests.support.repos import commit, git
from tests.support.terminal import CTRL_C, Terminal
from tests.workspaces.worktrees import Worktree


@pytest.fixture
def claude(home, repo):
    with closing(HookedClient(home, repo)) as client:
        yield client


def test_a_waiting_client_comes_first(claude, repo):
    claude.report("waiting", detail="Bash")
    shown = moorage("status", cwd=repo).stdout
    assert re.match(r"Waits for you: claude-code in main, since [-\d: ]+ \(Bash\)\n", shown)


def test_a_working_client_is_shown_under_its_workspace(claude, repo):
    claude.report("working")
    assert re.fullmatch(
        r"(?s)BRANCH.*\nmain\n  claude-code: working since .*", moorage("status", cwd=repo).stdout
    )


def test_watch_redraws_a_terminal_until_ctrl_c(claude, repo):
    claude.report("waiting")
    with closing(Terminal("status", "--watch", cwd=repo)) as terminal:
        terminal.await_screen("Waits for you")
        claude.report("idle")
        assert "Waits for you" not in terminal.await_screen("claude-code: idle")
        terminal.type(CTRL_C)
        assert terminal.exit_code() == 0


def test_watch_prints_plain_changes_and_outlives_its_worktree(claude, person, repo, tmp_path):
    tree = Worktree.create(person, "side")
    output = tmp_path / "output"
    with output.open("w") as file:
        watcher = subprocess.Popen([*MOORAGE, "status", "--watch"], cwd=tree.root, stdout=file)
    try:
        eventually(lambda: "BRANCH" in output.read_text())
        moorage("cleanup", "side", "--yes", cwd=repo)
        claude.report("working")
        eventually(lambda: "claude-code: working" in output.read_text())
    finally:
        watcher.send_signal(signal.SIGTERM)
        watcher.wait(30)
    assert "\x1b" not in output.read_text()


@pytest.mark.parametrize("step", ["_measure_all", "_side_of", "_conflicts_with_targets", "_describe"])
@pytest.mark.parametrize("going", [0, 1])
def test_a_worktree_that_goes_meanwhile_spoils_no_other(person, repo, monkeypatch, step, going):
    trees = [Worktree.create(person, name) for name in ("one", "two")]
    for number, tree in enumerate(trees):
        commit(tree.root, {"same": f"{number}\n"})
    commit(repo, {"same": "main\n"})
    real = getattr(work, step)

    def after_a_removal(*arguments):
        git(repo, "worktree", "remove", "--force", trees[going].root, check=False)
        return real(*arguments)

    monkeypatch.setattr(work, step, after_a_removal)
    stays = ("two", "one")[going]
    assert re.search(rf"\n{stays} +main \+1 -1", moorage("status", cwd=repo).stdout)


def test_a_cleanup_that_is_under_way_is_not_called_interrupted(person, host, repo):
    tree = Worktree.create(person, "side")
    workspaces.set_state(host.db, tree.id, "removing")
    with locks.hold(host.lock("workspace", tree.id)):
        assert "\nside\n  It is being cleaned up.\n" in moorage("status", cwd=repo).stdout


def test_a_cleanup_that_nobody_runs_is_said_to_be_unfinished(person, host, repo):
    tree = Worktree.create(person, "side")
    workspaces.set_state(host.db, tree.id, "removing")
    assert "a cleanup that did not finish" in moorage("status", cwd=repo).stdout

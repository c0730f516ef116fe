"""Reftable has one lock for all branches. A move leaves it free while it writes files, and lets no commit in."""

import subprocess

import pytest

from mcp_server.base import renaming
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import index_entries, move_plans, moving_files, refs
from tests.support.repos import commit, git


@pytest.fixture
def repo(tmp_path):
    folder = tmp_path / "reftable"
    if subprocess.run(["git", "init", "-q", "-b", "main", "--ref-format=reftable", folder]).returncode:
        pytest.skip("needs a git with reftable")
    commit(folder, {"file": "old"})
    git(folder, "worktree", "add", "-q", "-b", "next", "../other")
    commit(tmp_path / "other", {"file": "new"})
    return folder


@pytest.fixture
def move_while(repo, monkeypatch):
    """Move `main` to `next`, and run a script once its file has been replaced. Gives the script's exit code."""

    def run(script):
        exchange = renaming.exchange
        codes = []

        def exchange_then_run(*paths):
            exchange(*paths)
            if not codes:
                codes.append(subprocess.run(script, shell=True, cwd=repo).returncode)

        monkeypatch.setattr(renaming, "exchange", exchange_then_run)
        old, new = git(repo, "rev-parse", "main", "next").split()
        with moving_files.moving(repo, repo / ".git") as move:
            move_plans.plan_checkout(move, old, new)
            move.carry_out_with_branch("refs/heads/main", new, old, "test")
        return codes[0]

    return run


def test_another_worktree_can_commit_meanwhile(move_while):
    assert move_while("git -C ../other commit -qm Mine --allow-empty") == 0


def test_the_moving_checkout_cannot_commit_half_of_the_move(repo, move_while):
    assert move_while("git commit -qam Half") != 0
    assert git(repo, "rev-parse", "main") == git(repo, "rev-parse", "next")
    assert git(repo, "status", "--short") == ""
    assert not (repo / ".git/index.lock").exists()


@pytest.mark.parametrize(
    "script",
    [
        "git update-ref refs/heads/main $(git commit-tree -p main -m Mine main^{tree})",
        "git branch side; git symbolic-ref HEAD refs/heads/side",
    ],
)
def test_a_head_that_moves_meanwhile_gets_its_files_back(repo, move_while, script):
    with pytest.raises(refs.Moved):
        move_while(script)
    assert (repo / "file").read_text() == "old"
    assert git(repo, "status", "--short") == ""


def test_anothers_lock_on_the_index_stops_the_move_and_stays(repo, move_while):
    (repo / ".git/index.lock").touch()
    with pytest.raises(MoorageError, match=r"index\.lock"):
        move_while("true")
    assert (repo / ".git/index.lock").exists()
    assert (repo / "file").read_text() == "old"


def test_the_lock_of_a_move_that_was_killed_outright_does_not_stop_the_next(repo, move_while):
    (repo / ".git/index.lock").write_text("moorage-move")
    move_while("true")
    assert (repo / "file").read_text() == "new"


def test_a_lock_that_another_took_after_ours_was_deleted_stays(repo, move_while):
    move_while("rm .git/index.lock; echo theirs > .git/index.lock")
    assert (repo / ".git/index.lock").read_text() == "theirs\n"


def test_what_is_staged_after_our_lock_was_deleted_stays_staged(repo, move_while):
    with pytest.raises(refs.Moved):
        move_while("rm .git/index.lock; echo only > mine; git add mine; rm mine")
    assert git(repo, "show", ":mine") == "only"
    assert (repo / "file").read_text() == "old"


def test_a_lock_that_cannot_be_filled_is_not_left(repo, monkeypatch):
    monkeypatch.setattr(index_entries, "_HOLD_LOCK", f"ulimit -f 0; {index_entries._HOLD_LOCK}")
    with pytest.raises(MoorageError), index_entries.locked_copy(repo / ".git"):
        pass
    assert not (repo / ".git/index.lock").exists()


def test_files_and_index_agree_when_another_moves_the_branch_to_the_same_commit(repo, move_while):
    with pytest.raises(refs.Moved):
        move_while("git update-ref refs/heads/main next")
    assert git(repo, "diff", "--name-only") == ""


def test_a_split_index_outlives_a_move_that_fails(repo, move_while):
    git(repo, "config", "core.splitIndex", "true")
    git(repo, "config", "splitIndex.sharedIndexExpire", "now")
    (repo / "mine").write_text("only")
    git(repo, "add", "mine")
    with pytest.raises(refs.Moved):
        move_while("git branch side; git symbolic-ref HEAD refs/heads/side")
    assert git(repo, "status", "--short") == "A  mine"


def test_a_sparse_index_keeps_what_it_leaves_out(repo, move_while):
    commit(repo.parent / "other", {"far/away": "new"})
    git(repo, "sparse-checkout", "set", "--sparse-index", "near")
    move_while("true")
    assert git(repo, "ls-files", "-t", "far") == "S far/away"
    assert git(repo, "status", "--short") == ""

"""Whether a merge has left a dropped commit out does not depend on its message."""

import pytest

from tests.support.repos import commit, git
from tests.workspaces.worktrees import sh


def lines(**changed):
    return "".join(f"{changed.get(f'line{number}', number)}\n" for number in range(1, 13))


@pytest.fixture
def on_a_dropped_commit(repo, branch):
    def make(dropped, own=None):
        commit(repo, {"list": lines()})
        commit(repo, dropped)
        tree = branch("work", own)
        git(repo, "reset", "-q", "--hard", "HEAD~")
        commit(repo, {"theirs": "t\n"})
        return tree

    return make


def sync(tree, **options):
    return tree.caller.call("workspace.sync", workspaceId=tree.id, strategy="merge", **options)["state"]


def amend(tree, text=None):
    if text:
        (tree.root / "list").write_text(text)
    git(tree.root, "commit", "-qa", "--amend", "--reset-author", "-m", "Catch up")


def test_a_sync_after_a_reworded_merge_has_no_conflict(repo, on_a_dropped_commit):
    tree = on_a_dropped_commit({"list": lines(line2="dropped")})
    sync(tree)
    amend(tree)
    commit(repo, {"list": lines(line2="later")})
    assert sync(tree) == "synced"


@pytest.mark.parametrize("strategy", ["rebase", "squash", "merge"])
def test_a_change_that_main_makes_again_outlasts_a_reworded_merge(repo, on_a_dropped_commit, land, strategy):
    tree = on_a_dropped_commit({"list": lines(line2="dropped")})
    sync(tree)
    amend(tree)
    commit(repo, {"list": lines(line2="dropped")}, "Again")
    assert land(tree, strategy=strategy)["state"] == "landed"
    assert (repo / "list").read_text() == lines(line2="dropped")


@pytest.mark.parametrize("line", ["line2", "line3", "line10"])
def test_an_edit_that_was_amended_into_the_merge_lands(repo, on_a_dropped_commit, land, line):
    tree = on_a_dropped_commit({"list": lines(line2="dropped")})
    sync(tree)
    amend(tree, lines(**{line: "amended"}))
    land(tree, strategy="squash")
    assert (repo / "list").read_text() == lines(**{line: "amended"})


def test_a_resolved_conflict_does_not_return_when_the_merge_is_reworded(on_a_dropped_commit):
    tree = on_a_dropped_commit({"list": lines(line2="dropped"), "more": "m\n"}, {"list": lines(line2="own")})
    sync(tree, resolve=True)
    (tree.root / "list").write_text(lines(line2="own"))
    sync(tree)
    amend(tree)
    assert sync(tree) == "current"


@pytest.mark.parametrize("message", ["-m Plain", "-C synced"])
def test_a_plain_merge_in_place_of_the_sync_lands_no_dropped_change(repo, on_a_dropped_commit, land, message):
    tree = on_a_dropped_commit({"list": lines(line2="dropped")})
    sync(tree)
    sh(
        tree.root,
        f"git tag synced; git reset -q --hard HEAD~; git merge --no-commit main; git commit {message}",
    )
    assert land(tree, strategy="squash")["state"] == "landed"
    assert (repo / "list").read_text() == lines()


@pytest.mark.parametrize("own", [{"line3": "own"}, {"line10": "own"}])
def test_a_plain_merge_does_not_settle_a_conflict_with_a_dropped_change(on_a_dropped_commit, own):
    dropped = {"line2": "dropped", "line10": "dropped"}
    tree = on_a_dropped_commit({"list": lines(**dropped)}, {"list": lines(**dropped | own)})
    git(tree.root, "merge", "-q", "--no-edit", "main")
    assert sync(tree) == "conflict"


def test_a_removal_of_a_parents_file_outlasts_a_plain_merge(repo, branch, child, land):
    parent = branch("a")
    stacked = child("b", "a")
    commit(repo, {"theirs": "t\n"})
    sh(stacked.root, "git rm -q a; git commit -qm Remove; git merge -q --no-edit main")
    land(parent, strategy="squash")
    assert land(stacked, strategy="squash")["state"] == "landed"
    assert not (repo / "a").exists()

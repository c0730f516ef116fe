"""A restore that filled its disk is tried again."""

import errno
import shutil

import pytest

from mcp_server.base import disk
from tests.support.repos import git
from tests.workspaces.worktrees import Worktree, picture


@pytest.fixture
def fill(monkeypatch):
    """Make a folder's disk full by the time that the file `large` is copied into it."""
    copy = disk.copy_keeping_holes
    full = []

    def copy_unless_full(source, target):
        if source.name == "large" and target.parent in full:
            raise OSError(errno.ENOSPC, "No space left on device")
        copy(source, target)

    monkeypatch.setattr(disk, "copy_keeping_holes", copy_unless_full)
    return full.append


@pytest.fixture
def before(tree, agent, fill):
    """What the worktree held. Its restore has failed part-way."""
    tree.sh("echo 1 > early; git add early; echo 2 >> early; echo 2 > large; ln -s early link")
    held = picture(tree.root)
    tree.clean(preserve=True)
    fill(tree.root)
    assert agent.refused("workspace.restore", workspaceId=tree.id).code == "RECONCILE_REQUIRED"
    return held


def test_it_works_at_another_path_and_frees_the_first(tree, repo, before, tmp_path):
    roomy = tmp_path / "roomy/work"
    assert tree.restore(path=str(roomy))["workspace"]["branch"] == "work"
    assert picture(roomy) == before
    assert git(roomy, "status", "-s").splitlines() == ["AM early", "?? large", "?? link"]
    assert not tree.root.exists()
    assert f"worktree {roomy}\n" in git(repo, "worktree", "list", "--porcelain")
    assert tree.listed()["availability"] == "available"


def test_what_was_written_at_the_first_path_meanwhile_comes_along(tree, before, tmp_path):
    tree.sh("echo edited > early; echo mine > new")
    tree.restore(path=str(tmp_path / "roomy"))
    assert (tmp_path / "roomy/early").read_text() == "edited\n"
    assert (tmp_path / "roomy/new").read_text() == "mine\n"


def test_a_first_path_that_changes_during_the_move_is_left(tree, before, tmp_path, monkeypatch):
    copy = disk.copy_keeping_holes

    def copy_beside_a_writer(source, target):
        (tree.root / "late").write_text("mine")
        copy(source, target)

    monkeypatch.setattr(disk, "copy_keeping_holes", copy_beside_a_writer)
    assert str(tree.root) in tree.restore(path=str(tmp_path / "roomy"))["notes"][0]
    assert (tree.root / "late").read_text() == "mine"


def test_a_second_full_disk_costs_nothing(tree, agent, before, fill, tmp_path):
    tree.sh("echo mine > large")
    fill(tmp_path / "second")
    agent.refused("workspace.restore", workspaceId=tree.id, path=str(tmp_path / "second"))
    assert not (tmp_path / "second").exists()
    tree.restore(path=str(tmp_path / "third"))
    assert (tmp_path / "third/large").read_text() == "mine\n"


@pytest.mark.parametrize("is_elsewhere", [True, False])
def test_it_works_after_the_part_was_deleted_to_make_room(tree, before, tmp_path, monkeypatch, is_elsewhere):
    shutil.rmtree(tree.root)
    monkeypatch.setattr(disk, "copy_keeping_holes", shutil.copyfile)
    root = tmp_path / "roomy" if is_elsewhere else tree.root
    tree.restore(path=str(root))
    assert picture(root) == before


@pytest.mark.parametrize("path", ["repo/src", "repo.worktrees/work/inner"])
def test_an_unusable_path_is_refused_and_nothing_moves(tree, agent, before, tmp_path, path):
    part = picture(tree.root)
    refusal = agent.refused("workspace.restore", workspaceId=tree.id, path=str(tmp_path / path))
    assert refusal.code == "INVALID_ARGUMENT"
    assert picture(tree.root) == part


def test_a_copied_file_that_follows_the_move_is_not_called_changed(agent, repo, declare, fill, tmp_path):
    declare('copy = [".env"]\n')
    (repo / ".env").write_text(f"DATA={repo}/data\n")
    tree = Worktree.create(agent, "moved")
    tree.sh("echo 2 > large")
    tree.clean(preserve=True)
    fill(tree.root)
    agent.refused("workspace.restore", workspaceId=tree.id)
    restored = tree.restore(path=str(tmp_path / "roomy"))
    assert f"DATA={tmp_path}/roomy/data\n" in (tmp_path / "roomy/.env").read_text()
    assert "changed during the restore" not in str(restored.get("notes"))

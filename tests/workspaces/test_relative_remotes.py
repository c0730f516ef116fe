"""A remote whose address is a relative path, which git follows from the folder that it runs in."""

import pytest

from tests.support.clients import moorage
from tests.support.forges import PlainForge
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree


@pytest.fixture
def forge(repo, tmp_path):
    made = PlainForge(tmp_path, repo)
    git(repo, "remote", "set-url", "origin", "../origin.git")
    return made


@pytest.fixture
def news(forge):
    return forge.commit("main", {"news": "1\n"})


def test_a_new_worktree_fetches_it(agent, news):
    tree = Worktree.create(agent, "new", baseRef="origin/main", fetch=True)
    assert tree.sh("git rev-parse HEAD") == news


def test_a_sync_fetches_it(tree, news):
    moorage("sync", "--fetch", cwd=tree.root)
    assert tree.sh("git rev-parse HEAD") == news


def test_the_status_fetches_it(tree, news):
    moorage("status", "--fetch", cwd=tree.root)
    assert tree.sh("git rev-parse origin/main") == news


def test_an_inspection_fetches_it(tree, news):
    tree.inspect(fetch=True)
    assert tree.sh("git rev-parse origin/main") == news


def test_a_landing_pushes_to_it(tree, repo, forge):
    commit(tree.root, {"mine": "1\n"})
    moorage("land", "--push", cwd=tree.root)
    assert git(forge.bare, "show", "main:mine") == "1"

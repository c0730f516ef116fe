"""A cluster's upload and a workflow's review take the same files for a checkout's work."""

import pytest

from mcp_server.base.errors import MoorageError
from mcp_server.host.records import workspaces
from mcp_server.planning.workflows import changes
from mcp_server.vcs.snapshots import selection, trial
from tests.support.repos import git, make_repo
from tests.workspaces.worktrees import FILES, picture


@pytest.fixture
def review(host, tree):
    return lambda: changes.since(workspaces.get(host.db, tree.id), "HEAD", 10_000)


def test_an_upload_has_inner_repositories_and_no_cache_or_untracked_secret_file(tree):
    make_repo(tree.root / "inner", {"kept.py": ""})
    tree.sh("mkdir __pycache__; touch __pycache__/stale notes id_rsa .env inner/new.py inner/id_rsa")
    assert set(selection.to_send(tree.root)) == {*FILES, "notes", "inner/kept.py", "inner/new.py"}


def test_a_review_shows_an_edit_that_git_is_told_not_to_see(tree, review):
    tree.sh("git update-index --assume-unchanged README.md; echo mine > README.md")
    assert "+mine" in review()


def test_a_review_leaves_out_a_cache_that_nobody_ignores(tree, review):
    tree.sh("mkdir .pytest_cache; echo x > .pytest_cache/last")
    assert review() == ""


def test_a_review_writes_nothing_to_the_repository(repo, tree, review):
    tree.sh("echo new > notes; echo more >> README.md")
    before = picture(repo / ".git")
    review()
    assert picture(repo / ".git") == before


def test_a_text_file_too_large_to_read_is_more_than_a_review_has_room_for(tree, review):
    (tree.root / "dump.sql").write_text("x" * (trial.LARGEST_UNTRACKED_FILE + 1))
    assert len(review()) > 10_000


def test_a_review_refuses_an_untracked_repository(tree, review):
    make_repo(tree.root / "inner")
    with pytest.raises(MoorageError, match="inner is a repository of its own"):
        review()


def test_a_review_shows_a_moved_submodule_that_git_is_told_to_ignore(tmp_path, tree, review):
    library = make_repo(tmp_path / "library")
    git(tree.root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library)
    tree.sh("git commit -qm Library; git config submodule.library.ignore all")
    tree.sh("git -C library commit -q --allow-empty -m Later")
    assert "+Subproject commit" in review()

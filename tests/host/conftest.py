import pytest

from tests.support.repos import git


@pytest.fixture
def side(client, repo, tmp_path):
    """The id of a second worktree, at `tmp_path / "side"`."""
    git(repo, "worktree", "add", "-q", "-b", "side", tmp_path / "side")
    return next(
        each["id"] for each in client.call("workspace.list")["workspaces"] if each["branch"] == "side"
    )

from pathlib import Path

from tests.support.repos import git


def test_create_switch_and_return(client, repo):
    made = client.call("workspace.createWorktree", branch="feat/a", continueHere=True)
    root = Path(made["workspace"]["root"])
    assert root == repo.with_name("repo.worktrees") / "feat-a"
    assert made["binding"]["root"] == str(root) and made["follow"]
    assert client.call("workspace.returnToPrimary")["binding"]["root"] == str(repo)
    git(repo, "worktree", "add", repo.with_name("other"))
    assert [w["branch"] for w in client.call("workspace.list")["workspaces"]] == ["main", "feat/a", "other"]

from tests.support.repos import commit
from tests.workspaces.worktrees import LINES, Worktree, sh


def test_commits_that_landed_from_another_worktree_are_delivered(person, repo):
    commit(repo, {".moorage.toml": 'check = "true"\n'})
    person.call("workspace.trust")
    first = Worktree.create(person, "first")
    commit(first.root, {"src/app.py": LINES.replace("line 2\n", "two\n")})
    second = Worktree.create(person, "second")
    second.sh("git merge -q --ff-only first")
    sh(
        repo, "git mv src/app.py src/main.py; git commit -qm Rename"
    )  # No comparison of files sees through this.
    landing = person.call("workspace.land", workspaceId=second.id, waitSeconds=90)["landing"]
    assert landing["state"] == "landed"
    first.clean()


def test_an_inspection_saves_the_files_that_it_looks_at(tree, agent):
    tree.sh("echo mine > notes")
    tree.inspect()
    tree.sh("rm notes")
    assert agent.call("workspace.checkpoints", workspaceId=tree.id, path="notes")["checkpoints"]

"""A player's spare worktrees. Only one kind of move uses each, so that no other move lands or removes what is there."""

from tests.support.repos import git


def spare_worktree(me, purpose):
    """The workspace id of this player's worktree for that purpose. It is made at its first use."""
    if not me.mine[purpose]:
        created = me.change("workspace.createWorktree", branch=me.token(), baseRef="main", continueHere=False)
        workspace = created["workspace"]
        me.ledger.roots[workspace["id"]] = workspace["root"]
        me.mine[purpose].append(workspace["id"])
    return me.mine[purpose][0]


def commit_only(root, name):
    """Make the branch one commit on top of main, which adds a file of that name and has it for a subject."""
    git(root, "reset", "-q", "--hard", "main")
    add_commit(root, name)


def add_commit(root, name):
    (root / name).write_text(name)
    git(root, "add", name)
    git(root, "commit", "-qm", name)

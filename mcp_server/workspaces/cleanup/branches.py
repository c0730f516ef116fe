"""Deleting the branch of a removed worktree, if that loses no commit."""

import shlex
from dataclasses import replace

from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import objects, refs
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.refs import Branches
from mcp_server.workspaces import repository, store
from mcp_server.workspaces.changes import own_commits, targets
from mcp_server.workspaces.loss import inventory


def delete(call: Call, workspace: Workspace) -> str:
    """Returns the branch's name."""
    common = repository.common_dir(workspace)
    record = store.worktree(call.db, workspace.id)
    branch = record.branch
    if workspace.state != "removed" or not branch:
        raise MoorageError(
            "INVALID_STATE",
            f"{workspace.root} is not a removed worktree with a branch.",
            "Clean it up first.",
        )
    delivery = inventory.of_branch_alone(call.db, workspace, record)
    branches = refs.branches(common)
    is_delivered = delivery.state in ("merged", "squashed", "none")
    if delivery.state == "pushed" and branch != branches.default:
        raise MoorageError(
            "UNRESOLVED_CHANGES",
            f"The branch {branch} is kept, since it is pushed, but was not merged or squashed as last fetched.",
            "If it has been merged since, fetch first.",
        )
    # The default branch contains its own commits, which is no reason to delete it.
    if not is_delivered or branch == branches.default:
        raise MoorageError(
            "UNRESOLVED_CHANGES",
            f"The branch {branch} is kept, since it is not merged or squashed into another.",
            "Land it first.",
        )
    stranded = _stranded_commits(call, workspace, branch, branches)
    if stranded:
        raise MoorageError(
            "UNRESOLVED_CHANGES",
            f"The branch {branch} is kept, since it alone holds {stranded[-1].id[:10]}, which has not landed.",
            f"Cherry-pick that commit, or give it up with `git branch -D {shlex.quote(branch)}`.",
        )
    if not refs.delete_branch(common, branch):
        raise MoorageError(
            "INVALID_STATE", f"The branch {branch} is kept, since it is checked out.", "Leave it first."
        )
    return branch


def _stranded_commits(call: Call, workspace: Workspace, branch: str, branches: Branches) -> list[Commit]:
    """Those that are not the branch's own and are on no other, as when its target has been reset away from them."""
    common = repository.common_dir(workspace)
    ref = f"refs/heads/{branch}"
    head = branches.tips[ref]
    elsewhere = [tip for name, tip in branches.tips.items() if name != ref]
    only_here = objects.commit_ids(common, [head], elsewhere)
    if not only_here:
        return []
    # The worktree's folder has gone, so git is asked in the repository itself.
    as_repository = replace(workspace, root=common, git_dir=None)
    target = targets.named(common, targets.name_for(call.db, as_repository, branches), branches)
    left_out = own_commits.of(call.db, common, as_repository, head, target).left_out
    return [commit for commit in left_out if commit.id in only_here]

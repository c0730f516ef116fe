"""What an undo that moves the branch does to its commits, for a person to read before they agree."""

from mcp_server.catalog.console_reads import masked_if_guarded, read
from mcp_server.host.call import Call
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model
from mcp_server.vcs import checkouts, objects, refs
from mcp_server.workspaces.checkpoints.store import Checkpoints


class OneCheckpoint(Arguments):
    workspace_id: str
    checkpoint_id: str


class BranchMove(Model):
    leaving: list[str] | None = None
    """The subjects of the commits that would leave the branch. None if that is not known."""
    returning: list[str] | None = None
    """Of those that would be on it again."""
    switches_to: str | None = None
    """The checkpoint's branch, if another is checked out now. That other one keeps its commits."""


@read("overview.branchMove")
def describe_branch_move(call: Call, args: OneCheckpoint) -> BranchMove:
    """The commits that leave the branch, and those that return to it, if it goes back to a checkpoint."""
    return branch_move(call, call.find_workspace(args.workspace_id), args.checkpoint_id)


def branch_move(call: Call, workspace: Workspace, checkpoint_id: str) -> BranchMove:
    chosen = Checkpoints(call.host, workspace).get(checkpoint_id)
    present_branch = checkouts.branch_in_use(workspace.git_dir)
    if chosen.branch and present_branch and chosen.branch != present_branch:
        return BranchMove(leaving=[], returning=[], switches_to=chosen.branch)
    then = chosen.head and refs.commit_of(workspace.root, chosen.head)
    now = refs.commit_of(workspace.root, "HEAD")
    if not then or not now:
        return BranchMove()

    def subjects(tip: str, without: str) -> list[str]:
        commits = objects.commits(workspace.root, tip, without)
        return masked_if_guarded(call, workspace, [commit.subject for commit in commits])

    return BranchMove(leaving=subjects(now, then), returning=subjects(then, now))

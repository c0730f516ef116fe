"""The workspace tools."""

from typing import Annotated

from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.wire import Arguments, Model, PageArguments, offset, page
from mcp_server.workspaces import creation, discovery, store, switching
from mcp_server.workspaces.creation import CreateArguments
from mcp_server.workspaces.models import Created, Switched, WorkspaceView

WorkspaceId = Annotated[str, Visible(Call.find_workspace)]


class WorkspaceList(Model):
    workspaces: list[WorkspaceView]
    next_cursor: str | None = None


@operation("workspace.list", effect="read")
def list_workspaces(call: Call, args: PageArguments) -> WorkspaceList:
    """List the project's primary checkout and its git worktrees, whoever made them. Removed ones come last."""
    projects = [call.opened.project_id] if call.opened else store.project_ids(call.db)
    known = [each for project_id in projects for each in discovery.refresh(call.db, project_id)]
    shown = sorted((each for each in known if each.state != "forgotten"), key=lambda w: w.state == "removed")
    found, cursor = page((discovery.view(call.db, each) for each in shown[offset(args.cursor) :]), args)
    return WorkspaceList(workspaces=found, next_cursor=cursor)


@operation("workspace.createWorktree", effect="resumable", binding="acts")
def create_worktree(call: Call, args: CreateArguments) -> Created:
    """Create a git worktree, to work on a branch apart from the user's checkout. `branch` may be new or exist.
    A new one starts at baseRef (default: the bound HEAD); fetch (default false) updates remotes first. Copies
    the project's chosen ignored files and starts its set-up command. Pass continueHere: true (default false) to
    also switch there, then do what `follow` says."""
    return creation.create(call, args)


class ReturnArguments(Arguments):
    cancel_approvals: bool = False


class SwitchArguments(ReturnArguments):
    target_workspace_id: WorkspaceId


@operation("workspace.switch", effect="resumable", binding="moves")
def switch(call: Call, args: SwitchArguments) -> Switched:
    """Move this session to another workspace, then do what `follow` says. Running activities stay where they
    began. A pending approval blocks it, unless cancelApprovals (default false) withdraws that."""
    target = call.find_workspace(args.target_workspace_id)
    return switching.switch(call, target, cancel_approvals=args.cancel_approvals)


@operation("workspace.returnToPrimary", effect="resumable", binding="moves")
def return_to_primary(call: Call, args: ReturnArguments) -> Switched:
    """Switch back to the project's primary checkout. Nothing is merged, stopped or removed."""
    target = discovery.primary(call.db, call.session.project_id)
    return switching.switch(call, target, cancel_approvals=args.cancel_approvals)

"""The tools that remove and restore worktrees, and what a person can do with rescues."""

from typing import Annotated

from pydantic import Field

from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.records import availability
from mcp_server.host.wire import (
    Arguments,
    Model,
    PageArguments,
    page_of_list,
    unchanged,
)
from mcp_server.workspaces import discovery, switching
from mcp_server.workspaces.checkpoints import triggers
from mcp_server.workspaces.cleanup import branches, inspection, remove, rescue, restore, teardown, upgrade
from mcp_server.workspaces.cleanup.remove import CleanupArguments
from mcp_server.workspaces.creation import create
from mcp_server.workspaces.models import (
    Cleaned,
    Inspected,
    OneWorkspace,
    Rescue,
    Restored,
    WorkspaceId,
    WorkspaceView,
)


class InspectArguments(Arguments):
    workspace_id: WorkspaceId
    fetch: bool = Field(default=False, description="Update remotes first.")


@operation("workspace.inspectCleanup", reaches_out=True, effect="read", read_only=False)
def inspect_cleanup(call: Call, args: InspectArguments) -> Inspected:
    """Before removing a worktree, learn what blocks that (work that exists only there, activities, other
    sessions) and whether its commits were merged, squashed or pushed. Pass fetch: true (default false) if they
    were merged on a remote. Gives the checkVersion that workspace.cleanup needs."""
    inspected = inspection.inspect(call, call.find_workspace(args.workspace_id), fetch=args.fetch)
    workspace = call.find_workspace(args.workspace_id)  # The inspection may have found it moved.
    if workspace.state == "active" and availability.observe(workspace).availability == "available":
        triggers.looked_at(call.host, workspace, "when a cleanup was inspected")
    command = teardown.command_for(call, workspace)
    if command and workspace.state == "active":
        inspected.teardown = call.host.secrets(workspace).mask_command(command)
        inspected.teardown_failed = teardown.has_failed(call, workspace) or None
    return inspected


@operation(
    "workspace.cleanup",
    idempotent=True,
    effect="resumable",
    binding="moves",
    destructive=True,
    risk_of=remove.risk_of,
)
def clean_up(call: Call, args: CleanupArguments) -> Cleaned:
    """Remove a worktree that workspace.inspectCleanup has checked; use this, not rm or git. The branch stays,
    nothing is merged, and if you are bound there you return to the primary. Options, all off by default:
    patch is a file that holds its unmerged commits; preserve first saves what exists only there, for
    workspace.restore; discard destroys it, and needs a person's approval;
    releaseSessions sends detached sessions to the primary. The project's teardown runs first, unless you preserve."""
    return remove.clean_up(call, args)


class DeletedBranch(Model):
    branch: str


@operation("workspace.deleteBranch", effect="urgent", listed=False, destructive=True)
def delete_branch(call: Call, args: OneWorkspace) -> DeletedBranch:
    """Delete the branch of a removed worktree, if its commits are merged or squashed."""
    return DeletedBranch(branch=branches.delete(call, call.find_workspace(args.workspace_id)))


class RestoreArguments(Arguments):
    workspace_id: Annotated[str, Visible(restore.check_visible, restore.identify_removed)] = Field(
        description="Id, or its last branch or path."
    )
    path: create.Name | None = None
    rescue_id: str | None = Field(default=None, description="Default: its last rescue.")


@operation("workspace.restore", reaches_out=True, effect="resumable", then=switching.require_result_not_gone)
def restore_worktree(call: Call, args: RestoreArguments) -> Restored:
    """Bring back a removed worktree, at `path` (default: where it was). One that was preserved returns exactly
    as it was, minus caches; rescueId picks an earlier rescue than its last. Does not switch there."""
    return restore.restore(call, args.workspace_id, args.path, args.rescue_id)


class ForgetArguments(Arguments):
    workspace_id: WorkspaceId


class Forgotten(Model):
    workspace: WorkspaceView
    remains: list[str]


@operation("workspace.forget", effect="once", risk="person")
def forget(call: Call, args: ForgetArguments) -> Forgotten:
    """Drop the record of a workspace that cannot be used, touching no file. Its sessions go to the primary."""
    with remove.exclusive(call, args.workspace_id):
        workspace = call.find_workspace(args.workspace_id)
        remains = switching.forget(call, workspace)
    return Forgotten(workspace=discovery.view(call.db, call.find_workspace(workspace.id)), remains=remains)


class ListedRescue(Rescue):
    unasked: bool | None = None
    """It was saved only for its build output or services' data, and no person has chosen to keep it."""
    folders: list[str] | None = None
    """The first of those folders."""


class RescueList(Model):
    rescues: list[ListedRescue]
    notes: list[str] | None = None
    """About those that cannot be read."""
    next_cursor: str | None = None


@operation("rescue.list", effect="read", risk="person")
def list_rescues(call: Call, args: PageArguments) -> RescueList:
    """What cleanups have saved, in every project, newest first. One with expiresAt is deleted then."""
    upgrade.upgrade_all(call.host)
    rescue.delete_expired(call.host)
    readable, problems = rescue.read_all(call.host)
    listed = [
        ListedRescue(
            **dict(saved.summary), unasked=saved.is_unasked or None, folders=saved.folders[:10] or None
        )
        for saved in readable
    ]
    rescues, cursor = page_of_list(
        listed, args, key=lambda summary: (summary.created_at, summary.id), show=unchanged, descending=True
    )
    return RescueList(rescues=rescues, notes=problems[:5] or None, next_cursor=cursor)


class RescueArguments(Arguments):
    rescue_id: str


class OneRescue(Model):
    rescue: Rescue


@operation("rescue.keep", effect="resumable", risk="person")
def keep_rescue(call: Call, args: RescueArguments) -> OneRescue:
    """Keep a rescue from expiring or being pruned, until a person deletes it."""
    with remove.exclusive(call, rescue.get(call.host, args.rescue_id).summary.workspace_id):
        return OneRescue(rescue=rescue.keep(call.host, args.rescue_id))


@operation("rescue.delete", effect="urgent", risk="person", destructive=True)
def delete_rescue(call: Call, args: RescueArguments) -> OneRescue:
    """Delete a rescue's files and commits, for good."""
    saved = rescue.get(call.host, args.rescue_id)
    with remove.exclusive(call, saved.summary.workspace_id):
        rescue.delete(call.host, args.rescue_id)
    return OneRescue(rescue=saved.summary)

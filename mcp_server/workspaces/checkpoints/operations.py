"""The tools that take and list checkpoints, and that undo to one."""

from typing import Annotated

from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.records import availability
from mcp_server.host.wire import (
    Arguments,
    Model,
    PageArguments,
    RelativePath,
    at_most,
    page_of_list,
    unchanged,
)
from mcp_server.workspaces.checkpoints import retention, triggers, undo
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints
from mcp_server.workspaces.checkpoints.take import take
from mcp_server.workspaces.checkpoints.undo_move import UndoArguments
from mcp_server.workspaces.loss import still_in_use
from mcp_server.workspaces.models import (
    OptionalWorkspaceId,
    named_or_bound,
)


class CheckpointsArguments(PageArguments):
    workspace_id: OptionalWorkspaceId = None
    path: RelativePath | None = None


class CheckpointList(Model):
    checkpoints: list[Checkpoint]
    unprotected: str | None = None
    next_cursor: str | None = None


@operation("workspace.checkpoints", effect="read")
def list_checkpoints(call: Call, args: CheckpointsArguments) -> CheckpointList:
    """Saved states of the workspace's files, newest first, for workspace.undo. After a mistake, take the one listed
    after the one with `lost`. path: that file's versions."""
    workspace = named_or_bound(call, args.workspace_id)
    saved = Checkpoints(call.host, workspace)
    if not args.cursor and availability.observe(workspace).availability == "available":
        # So that a loss that has just happened shows.
        triggers.looked_at(call.host, workspace, "when the checkpoints were listed")
    listed = saved.versions_of(args.path or ".")
    checkpoints, cursor = page_of_list(
        listed, args, key=lambda checkpoint: (checkpoint.id,), show=unchanged, descending=True
    )
    unprotected = triggers.why_unprotected(call.host, workspace)
    return CheckpointList(checkpoints=checkpoints, unprotected=unprotected, next_cursor=cursor)


@operation(
    "workspace.undo",
    never_empty=("paths",),
    effect="resumable",
    destructive=True,
    risk_of=still_in_use.risk_of_changing_files,
    writes=lambda _, args: args.paths or ["."],
)
def undo_to_checkpoint(call: Call, args: UndoArguments) -> undo.Undone:
    """Put the files (default: all) back as at a checkpoint, even after git reset, git clean or rm. moveBranch also
    puts the branch back. Undoing to the returned checkpointId is redo."""
    return undo.undo(call, args)


@operation("workspace.previewUndo", effect="read", listed=False)
def preview_undo(call: Call, args: UndoArguments) -> undo.Undone:
    """What workspace.undo would do."""
    return undo.preview(call, args)


class CheckpointArguments(Arguments):
    workspace_id: OptionalWorkspaceId = None
    message: Annotated[str, at_most(200)] | None = None


class OneCheckpoint(Model):
    checkpoint: Checkpoint


@operation("workspace.checkpoint", effect="resumable", listed=False, prose=("message",))
def take_checkpoint(call: Call, args: CheckpointArguments) -> OneCheckpoint:
    """Take a checkpoint now."""
    workspace = named_or_bound(call, args.workspace_id)
    why = triggers.why_none_are_taken(call.host, workspace)
    if why:
        raise MoorageError("INVALID_STATE", why, "Nothing was saved.")
    saved = Checkpoints(call.host, workspace)
    with call.host.occupy(workspace), saved.in_use():
        taken = take(saved, args.message or "asked for", always=bool(args.message))
    retention.maintain_if_due(call.host, workspace.project_id)
    return OneCheckpoint(checkpoint=taken)

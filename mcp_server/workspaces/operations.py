"""The workspace tools, and what people can do with rescues and a project's settings."""

import os
from typing import Annotated, TypeVar

from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model, PageArguments, offset, page
from mcp_server.workspaces import discovery, repository, store, switching
from mcp_server.workspaces.cleanup import remove, rescue
from mcp_server.workspaces.cleanup import restore as cleanup_restore
from mcp_server.workspaces.cleanup.remove import CleanupArguments
from mcp_server.workspaces.creation import create, first_settings, repository_settings
from mcp_server.workspaces.creation.create import CreateArguments
from mcp_server.workspaces.loss import inspection
from mcp_server.workspaces.models import (
    Cleaned,
    Created,
    Inspected,
    Rescue,
    Restored,
    Switched,
    WorkspaceId,
    WorkspaceView,
)

R = TypeVar("R", Switched, Restored)


class WorkspaceList(Model):
    workspaces: list[WorkspaceView]
    next_cursor: str | None = None


@operation("workspace.list", effect="read")
def list_workspaces(call: Call, args: PageArguments) -> WorkspaceList:
    """List the project's primary checkout and its git worktrees, whoever made them. Removed ones come last."""
    projects = [call.opened.project_id] if call.opened else store.project_ids(call.db)
    known = [each for project_id in projects for each in discovery.refresh(call.db, project_id)]
    start, own = offset(args.cursor), call.opened.project_id if call.opened else None
    shown = known[start:] + workspaces.removed_from(call.db, own, max(0, start - len(known)), args.limit + 1)
    found, cursor = page((discovery.view(call.db, each) for each in shown), args)
    return WorkspaceList(workspaces=found, next_cursor=cursor)


@operation(
    "workspace.createWorktree",
    reaches_out=True,
    effect="resumable",
    binding="acts",
    then=create.require_still_there,
)
def create_worktree(call: Call, args: CreateArguments) -> Created:
    """Create a git worktree, to work on a branch apart from the user's checkout. `branch` may be new or exist.
    A new one starts at baseRef (default: the bound HEAD); fetch (default false) updates remotes first. Copies
    the project's chosen ignored files and starts its set-up command. Pass continueHere: true (default false) to
    also switch there, then do what `follow` says. ephemeral: for one job at baseRef; nothing in it blocks cleanup."""
    rescue.delete_expired(call.host)
    return create.create(call, args)


class ReturnArguments(Arguments):
    cancel_approvals: bool = False


class SwitchArguments(ReturnArguments):
    target_workspace_id: WorkspaceId


def _require_not_gone(call: Call, _: Arguments, result: R) -> R:
    switching.require_not_gone(call, result.workspace.id)
    return result


@operation("workspace.switch", idempotent=True, effect="resumable", binding="moves", then=_require_not_gone)
def switch(call: Call, args: SwitchArguments) -> Switched:
    """Move this session to another workspace, then do what `follow` says. Running activities stay where they
    began. A pending approval blocks it, unless cancelApprovals (default false) withdraws that."""
    target = call.find_workspace(args.target_workspace_id)
    return switching.switch(call, target, cancel_approvals=args.cancel_approvals)


@operation("workspace.returnToPrimary", idempotent=True, effect="resumable", binding="moves")
def return_to_primary(call: Call, args: ReturnArguments) -> Switched:
    """Switch back to the project's primary checkout. Nothing is merged, stopped or removed."""
    target = discovery.primary(call.db, call.session.project_id)
    return switching.switch(call, target, cancel_approvals=args.cancel_approvals)


class InspectArguments(Arguments):
    workspace_id: WorkspaceId
    fetch: bool = False


@operation("workspace.inspectCleanup", reaches_out=True, effect="read", read_only=False)
def inspect_cleanup(call: Call, args: InspectArguments) -> Inspected:
    """Before removing a worktree, learn what blocks that (work that exists only there, activities, other
    sessions) and whether its commits were merged, squashed or pushed. Pass fetch: true (default false) if they
    were merged on a remote. Gives the checkVersion that workspace.cleanup needs."""
    return inspection.inspect(call, call.find_workspace(args.workspace_id), fetch=args.fetch)


@operation(
    "workspace.cleanup",
    idempotent=True,
    effect="resumable",
    binding="moves",
    destructive=True,
    risk_of=lambda _, args: "high" if args.discard else "medium",
)
def clean_up(call: Call, args: CleanupArguments) -> Cleaned:
    """Remove a worktree that workspace.inspectCleanup has checked; use this, not rm or git. The branch stays,
    nothing is merged, and if you are bound there you return to the primary. Options, all false by default:
    preserve first saves what exists only there, for workspace.restore; discard destroys it, and needs a
    person's approval; releaseSessions sends detached sessions to the primary."""
    return remove.clean_up(call, args)


class RestoreArguments(Arguments):
    workspace_id: Annotated[str, Visible(cleanup_restore.check_visible)]
    path: create.Name | None = None
    rescue_id: str | None = None


@operation("workspace.restore", reaches_out=True, effect="resumable", then=_require_not_gone)
def restore(call: Call, args: RestoreArguments) -> Restored:
    """Bring back a removed worktree, at `path` (default: where it was). One that was preserved returns exactly
    as it was, minus caches; rescueId picks an earlier rescue than its last. Does not switch there."""
    return cleanup_restore.restore(call, args.workspace_id, args.path, args.rescue_id)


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
        left = switching.forget(call, workspace)
    return Forgotten(workspace=discovery.view(call.db, call.find_workspace(workspace.id)), remains=left)


class RescueList(Model):
    rescues: list[Rescue]
    notes: list[str] | None = None
    """About those that cannot be read."""
    next_cursor: str | None = None


@operation("rescue.list", effect="read", risk="person")
def list_rescues(call: Call, args: PageArguments) -> RescueList:
    """What cleanups have saved, in every project, newest first. One with expiresAt is deleted then."""
    rescue.delete_expired(call.host)
    readable, problems = rescue.every(call.host)
    found, cursor = page((saved.summary for saved in readable[offset(args.cursor) :]), args)
    return RescueList(rescues=found, notes=problems[:5] or None, next_cursor=cursor)


class RescueArguments(Arguments):
    rescue_id: str


class OneRescue(Model):
    rescue: Rescue


@operation("rescue.keep", effect="resumable", risk="person")
def keep_rescue(call: Call, args: RescueArguments) -> OneRescue:
    """Keep a rescue that would expire, until a person deletes it."""
    with remove.exclusive(call, rescue.get(call.host, args.rescue_id).summary.workspace_id):
        return OneRescue(rescue=rescue.keep(call.host, args.rescue_id))


@operation("rescue.delete", effect="urgent", risk="person", destructive=True)
def delete_rescue(call: Call, args: RescueArguments) -> OneRescue:
    """Delete a rescue's files and commits, for good."""
    saved = rescue.get(call.host, args.rescue_id)
    with remove.exclusive(call, saved.summary.workspace_id):
        rescue.delete(call.host, args.rescue_id)
    return OneRescue(rescue=saved.summary)


class ProjectSettings(Model):
    path: str
    text: str
    drafted: bool = False
    trusted: bool
    digest: str


def _project_settings(call: Call, primary: Workspace, *, drafted: bool = False) -> ProjectSettings:
    path, written = primary.root / repository_settings.FILE, repository_settings.read(primary.root)
    return ProjectSettings(
        path=str(path),
        text=path.read_text("utf-8-sig") if path.exists() else "",
        drafted=drafted,
        trusted=repository_settings.is_trusted(call.db, primary.project_id, written),
        digest=written.digest,
    )


@operation("workspace.init", effect="once", risk="person")
def init(call: Call, args: Arguments) -> ProjectSettings:
    """Draft the project's .moorage.toml, and trust the draft. An existing file is only shown."""
    primary = discovery.primary(call.db, call.session.project_id)
    repository.common_dir(primary)
    if drafted := not os.path.lexists(primary.root / repository_settings.FILE):
        write_atomic(primary.root / repository_settings.FILE, first_settings.draft(primary))
        store.trust(call.db, primary.project_id, repository_settings.read(primary.root).digest)
    return _project_settings(call, primary, drafted=drafted)


class TrustArguments(Arguments):
    digest: str | None = None


@operation("workspace.trust", effect="transaction", risk="person")
def trust(call: Call, args: TrustArguments) -> ProjectSettings:
    """Let the set-up command and cache names in .moorage.toml take effect. `digest` names the text you read."""
    primary = workspaces.primary(call.db, call.session.project_id)
    digest = repository_settings.read(primary.root).digest
    if args.digest not in (None, digest):
        raise MoorageError(
            "STALE_CHECK", f"{repository_settings.FILE} has changed since it was shown.", "Read it again."
        )
    store.trust(call.db, primary.project_id, digest)
    return _project_settings(call, primary)

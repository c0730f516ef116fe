"""The workspace tools, and what people can do with rescues and a project's settings."""

import os
from typing import Annotated, TypeVar

from mcp_server.activities.registry import ActivityId
from mcp_server.base import clock
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.grants import Risk
from mcp_server.host.records import availability, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import (
    Arguments,
    Model,
    PageArguments,
    RelativePath,
    WaitSeconds,
    at_most,
    offset,
    page,
)
from mcp_server.workspaces import discovery, notes, repository, store, switching
from mcp_server.workspaces.checkpoints import retention, triggers, undo
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints
from mcp_server.workspaces.checkpoints.take import take
from mcp_server.workspaces.cleanup import remove, rescue
from mcp_server.workspaces.cleanup import restore as cleanup_restore
from mcp_server.workspaces.cleanup.remove import CleanupArguments
from mcp_server.workspaces.creation import create, first_settings, repository_settings
from mcp_server.workspaces.creation.create import CreateArguments
from mcp_server.workspaces.landing import diff, pull_requests, request, sync, work
from mcp_server.workspaces.loss import inspection, still_in_use
from mcp_server.workspaces.models import (
    Cleaned,
    Created,
    Inspected,
    Note,
    OptionalWorkspaceId,
    Rescue,
    Restored,
    Switched,
    Work,
    WorkspaceId,
    WorkspaceView,
)
from mcp_server.workspaces.services import wiring

R = TypeVar("R", Switched, Restored)


class ListArguments(PageArguments):
    work: bool = False


class ListedWorkspace(WorkspaceView):
    work: Work | None = None


class OneWorkspace(Arguments):
    workspace_id: WorkspaceId


class WorkspaceList(Model):
    workspaces: list[ListedWorkspace]
    next_cursor: str | None = None


@operation("workspace.list", effect="read")
def list_workspaces(call: Call, args: ListArguments) -> WorkspaceList:
    """List the project's primary checkout and its git worktrees, whoever made them. With work: true, also
    what each has done, its note, and which would conflict."""
    projects = [call.opened.project_id] if call.opened else store.project_ids(call.db)
    known = [each for project_id in projects for each in discovery.refresh(call.db, project_id)]
    start, own = offset(args.cursor), call.opened.project_id if call.opened else None
    shown = known[start:] + workspaces.removed_from(call.db, own, max(0, start - len(known)), args.limit + 1)
    done: dict[str, Work] = {}
    for project_id in projects if args.work else ():
        done |= work.of_project(
            call.host,
            [each for each in known if each.project_id == project_id],
            {each.id for each in shown[: args.limit]},
        )
    found, cursor = page(
        (ListedWorkspace(**dict(discovery.view(call.db, each)), work=done.get(each.id)) for each in shown),
        args,
    )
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


@operation("workspace.diff", effect="read")
def show_diff(call: Call, args: diff.DiffArguments) -> diff.Diff:
    """A workspace's changed files, uncommitted and untracked too, and with patch: true their text. against: "target"
    (default; the branch that it lands on), "head", or a checkpoint's id."""
    return diff.diff(call, args)


def _risk_of_changing_files(call: Call, args: sync.SyncArguments | undo.UndoArguments) -> Risk:
    return (
        "high"
        if still_in_use.others_working_in(call.host, args.workspace_id, call.caller.session_id)
        else "medium"
    )


def _any_path(_: Call, args: Arguments) -> list[str]:
    return ["."]


@operation(
    "workspace.sync",
    effect="resumable",
    reaches_out=True,
    idempotent=True,
    risk_of=_risk_of_changing_files,
    writes=_any_path,
)
def sync_with_target(call: Call, args: sync.SyncArguments) -> sync.Synced:
    """Bring a worktree up to date with its target, keeping uncommitted work. Rebases, or merges if pushed. A conflict
    changes nothing, unless resolve: true leaves markers; remove them and sync again, or abort."""
    return sync.sync(call, args)


@operation(
    "workspace.land",
    effect="resumable",
    risk="high",
    risk_of=request.risk,
    explain=request.explain,
    reaches_out=True,
    prose=("message",),
    then=request.wait_for_the_end,
)
def land(call: Call, args: request.LandArguments) -> request.Landed:
    """Land a worktree's commits on its target, if the project's check passes on the result; use this, not git merge.
    Commit first. checkOnly just tests. Waits 45 s by default; then use activity.wait."""
    return request.land(call, args)


class LandingArguments(Arguments):
    landing_id: ActivityId
    wait_seconds: WaitSeconds = 0


@operation("workspace.landing", effect="read", listed=False)
def show_landing(call: Call, args: LandingArguments) -> request.Landed:
    """A landing as it is now."""
    return request.outcome(call, args.landing_id, args.wait_seconds)


class PullRequestArguments(OneWorkspace):
    target: str | None = None


class PullRequest(Model):
    url: str


@operation("workspace.openPullRequest", effect="once", risk="person")
def open_pull_request(call: Call, args: PullRequestArguments) -> PullRequest:
    """Push a worktree's branch, and open a pull request through the user's `gh` or `glab`."""
    return PullRequest(url=pull_requests.open_for(call, call.find_workspace(args.workspace_id), args.target))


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
    workspace = call.find_workspace(args.workspace_id) if args.workspace_id else call.workspace
    saved = Checkpoints(call.host, workspace)
    if not args.cursor and availability.observe(workspace).availability == "available":
        call.host.checkpoint(
            workspace, "when the checkpoints were listed"
        )  # So that a loss that has just happened shows.
    every = saved.versions_of(args.path) if args.path not in (None, ".") and args.path else saved.listed()
    found, cursor = page(every[offset(args.cursor) :], args)
    return CheckpointList(
        checkpoints=found, unprotected=triggers.why_unprotected(call.host, workspace), next_cursor=cursor
    )


@operation(
    "workspace.undo",
    effect="resumable",
    destructive=True,
    risk_of=_risk_of_changing_files,
    writes=lambda _, args: args.paths or ["."],
)
def undo_to_checkpoint(call: Call, args: undo.UndoArguments) -> undo.Undone:
    """Put the files (default: all) back as at a checkpoint, even after git reset, git clean or rm. moveBranch also
    puts the branch back. Undoing to the returned checkpointId is redo."""
    return undo.undo(call, args)


@operation("workspace.previewUndo", effect="read", listed=False)
def preview_undo(call: Call, args: undo.UndoArguments) -> undo.Undone:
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
    workspace = call.find_workspace(args.workspace_id) if args.workspace_id else call.workspace
    if why := triggers.why_none_are_taken(call.host, workspace):
        raise MoorageError("INVALID_STATE", why, "Nothing was saved.")
    saved = Checkpoints(call.host, workspace)
    with call.host.occupy(workspace), saved.in_use():
        taken = take(saved, args.message or "asked for", always=bool(args.message))
    retention.maintain_if_due(call.host, workspace.project_id)
    return OneCheckpoint(checkpoint=taken)


class NoteArguments(Arguments):
    text: Annotated[str, at_most(4096)]
    workspace_id: OptionalWorkspaceId = None


class Noted(Model):
    note: Note | None = None


@operation("workspace.note", effect="transaction", binding="acts", idempotent=True, prose=("text",))
def write_note(call: Call, args: NoteArguments) -> Noted:
    """Before you stop, leave where the work has got to, for the user and the next session there. Empty clears it."""
    note = (
        Note(text=args.text.strip(), at=clock.now(), author=notes.author_of(call))
        if args.text.strip()
        else None
    )
    notes.put(call.db, args.workspace_id or call.workspace.id, note)
    return Noted(note=note)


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
    nothing is merged, and if you are bound there you return to the primary. Options, all off by default:
    patch is a file that holds its unmerged commits; preserve first saves what exists only there, for
    workspace.restore; discard destroys it, and needs a person's approval;
    releaseSessions sends detached sessions to the primary."""
    return remove.clean_up(call, args)


class DeletedBranch(Model):
    branch: str


@operation("workspace.deleteBranch", effect="urgent", listed=False, destructive=True)
def delete_branch(call: Call, args: OneWorkspace) -> DeletedBranch:
    """Delete the branch of a removed worktree, if its commits are merged or squashed."""
    return DeletedBranch(branch=remove.delete_branch(call, call.find_workspace(args.workspace_id)))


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
    wiring.check(written.services, written.land.services)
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
    """Let the commands and cache names in .moorage.toml take effect. `digest` names the text you read."""
    primary = workspaces.primary(call.db, call.session.project_id)
    digest = repository_settings.read(primary.root).digest
    if args.digest not in (None, digest):
        raise MoorageError(
            "STALE_CHECK", f"{repository_settings.FILE} has changed since it was shown.", "Read it again."
        )
    store.trust(call.db, primary.project_id, digest)
    return _project_settings(call, primary)

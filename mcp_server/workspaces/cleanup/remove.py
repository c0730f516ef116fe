"""Removing a worktree. The journal's stages are tearing-down, moving, moved, saved, removing and removed.

Until `removing`, nothing is lost and the worktree can go back. From then on it has passed its last check.
`git worktree remove` drops its record of a worktree, with the index and the reflog, even when it could not
delete the files. Here the record goes only after the files, so a removal that stops half-way can be undone.
"""

import os
import sqlite3
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mcp_server.base import disk, locks
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.call import Call
from mcp_server.host.grants import Risk
from mcp_server.host.records import approvals, bindings, runs, sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments
from mcp_server.vcs import checkouts
from mcp_server.vcs.run import SLOW_SECONDS
from mcp_server.workspaces import discovery, repository, store, switching
from mcp_server.workspaces.checkpoints import retention
from mcp_server.workspaces.checkpoints.store import Checkpoints
from mcp_server.workspaces.cleanup import inspection, move_aside, rescue, teardown
from mcp_server.workspaces.loss import inventory, patch_evidence, still_in_use
from mcp_server.workspaces.loss.inventory import Inventory
from mcp_server.workspaces.models import Blocker, Cleaned, WorkspaceId

PATIENCE_SECONDS = 10.0
_UNREPORTED = "Files hold content that `git status` does not show"
STALE = Blocker(code="STALE_CHECK", detail="The worktree has changed since it was inspected.")


class CleanupArguments(Arguments):
    workspace_id: WorkspaceId
    check_version: Annotated[str, Field(max_length=200)] = Field(description="From workspace.inspectCleanup.")
    intent: Literal["remove-worktree"] = Field(description="Confirms the removal.")
    preserve: bool = Field(default=False, description="Save what exists only there.")
    discard: bool = Field(default=False, description="Destroy what exists only there.")
    release_sessions: bool = Field(default=False, description="Move detached sessions out.")
    patch: str | None = Field(default=None, description="A file with its unmerged commits.")
    teardown: bool | None = Field(default=None, description="Run the project's teardown.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.preserve and self.discard:
            raise ValueError("preserve and discard exclude each other")
        return self


@dataclass(frozen=True)
class _Removal:
    """A cleanup that has passed its first check."""

    workspace: Workspace
    args: CleanupArguments
    findings: inspection.Findings
    place: Path | None
    """Where its folder is moved aside to. None if the folder has gone already."""
    rescue_id: str | None
    """None if nothing is to be saved."""
    reason: rescue.Reason


def exclusive(call: Call, workspace_id: str) -> AbstractContextManager[None]:
    """Keep every process's new activities, bindings and calls out of the workspace."""
    busy = MoorageError(
        "FOREGROUND_BUSY", "Another call is working in that workspace.", "Repeat once it is done."
    )
    return locks.hold(call.host.lock("workspace", workspace_id), seconds=15, busy=busy)


def risk_of(call: Call, args: CleanupArguments) -> Risk:
    """Only a person says that a teardown is to be left out, or is to destroy what a rescue cannot hold."""
    if args.discard:
        return "high"
    departs_from_default = args.teardown is not None and args.teardown == args.preserve
    if departs_from_default and teardown.command_for(call, call.find_workspace(args.workspace_id)):
        return "high"
    return "medium"


def clean_up(call: Call, args: CleanupArguments) -> Cleaned:
    rescue.delete_expired(call.host)
    discovery.record_changes(call.db, call.find_workspace(args.workspace_id).project_id)
    torn_down = _tear_down_if_due(call, args)
    try:
        return _remove(call, args, torn_down)
    except MoorageError as error:
        if torn_down:
            error.side_effects.append("The teardown has run.")
        raise


def _tear_down_if_due(call: Call, args: CleanupArguments) -> Inventory | None:
    """Returns what the worktree held before its teardown, if that ran. It needs the worktree in place, and unlocked."""
    workspace = workspaces.get(call.db, args.workspace_id)
    if call.stage in ("removing", "removed") or not teardown.command_for(call, workspace):
        return None
    if workspace.state == "active":
        teardown.finish_interrupted(call, workspace)
    with exclusive(call, args.workspace_id):
        was_interrupted = workspace.state == "removing"
        workspace = move_aside.reconcile(call, args.workspace_id)
        if was_interrupted and workspace.state != "active":
            call.note("removing")
            return None
        removal = _first_check(call, workspace, args)
        if not _teardown_plan(call, removal).runs:
            return None
        if unreported := _find_unreported_files(removal):
            raise inspection.refusal([inventory.unresolved(_UNREPORTED, unreported)])
    teardown.run(call, workspace)
    return removal.findings.held


def _teardown_plan(call: Call, removal: _Removal) -> teardown.Plan:
    return teardown.plan(
        call,
        removal.workspace,
        asked=removal.args.teardown,
        preserve=removal.reason == "preserve",
        is_there=removal.place is not None,
    )


def _remove(call: Call, args: CleanupArguments, torn_down: Inventory | None) -> Cleaned:
    with exclusive(call, args.workspace_id):
        was_interrupted = workspaces.get(call.db, args.workspace_id).state == "removing"
        workspace = move_aside.reconcile(call, args.workspace_id)
        is_resumed = was_interrupted or call.stage in ("removing", "removed")
        is_done_already = is_resumed and workspace.state == "removed"
        if workspace.state == "removing":  # An interrupted cleanup had passed its last check.
            _require_untouched(call, workspace)
            _require_no_process_aside(call, workspace)
            _delete_files(call, workspace)
        elif not is_done_already:
            removal = _first_check(call, workspace, args, torn_down)
            teardown_note = "The teardown has run." if torn_down else _teardown_plan(call, removal).note
            if teardown_note:
                removal.findings.notes.append(teardown_note)
            _condemn_or_move_back(call, removal)
            _delete_files(call, workspace)
        if args.discard:
            retention.delete_all(Checkpoints(call.host, workspace))
    return _report(call, workspace)


# Up to the last check.


def _first_check(
    call: Call, workspace: Workspace, args: CleanupArguments, before_teardown: Inventory | None = None
) -> _Removal:
    findings = inspection.examine(call, workspace, release_sessions=args.release_sessions)
    held = findings.held
    # A teardown and its services change files. New work still blocks or is saved, but is never discarded unseen.
    if before_teardown and (not args.discard or held.has_no_work_beyond(before_teardown)):
        args = args.model_copy(update={"check_version": held.version})
    # Such a blocker is about what the workspace is, so its contents were not looked at.
    if findings.unliftable and findings.unliftable[0].code not in inspection.ORDER:
        raise inspection.refusal(findings.unliftable)
    reason: rescue.Reason = "preserve" if args.preserve else "unasked"
    if store.is_ephemeral(call.db, workspace.id) and not (args.preserve or args.discard):
        reason = "ephemeral"
        args = args.model_copy(update={"preserve": bool(held.savable)})
    blockers = [*findings.unliftable, *_blockers_of_contents(workspace, held, args)]
    if blockers:
        raise inspection.refusal(blockers, preserving=args.preserve)
    _refuse_if_awaiting_approval(call, workspace)
    place = None
    if findings.folder:
        place = move_aside.choose(workspace)
    rescue_id = None
    wants_rescue = args.preserve or (bool(held.output) and not args.discard)
    if wants_rescue and held.past:
        rescue_id = new_id("rsc")
    return _Removal(workspace, args, findings, place, rescue_id, reason)


def _blockers_of_contents(workspace: Workspace, held: Inventory, args: CleanupArguments) -> list[Blocker]:
    """Those that the call's `preserve`, `discard` and `patch` do not lift."""
    savable = []
    if not args.preserve:
        savable = held.savable
    if args.patch and held.unmerged:
        head, lifted_by_patch = held.unmerged
        patch_evidence.verify(workspace, head, args.patch)
        savable = [blocker for blocker in savable if blocker is not lifted_by_patch]
    blockers = []
    if held.version != args.check_version:
        blockers.append(STALE)
    if not args.discard:
        blockers += [*held.unsavable, *savable]
    return blockers


def _refuse_if_awaiting_approval(call: Call, workspace: Workspace) -> None:
    """Leaving is a switch. An earlier request for this same cleanup need not hold it up."""
    if call.opened is None or call.opened.workspace_id != workspace.id:
        return
    approval_ids = approvals.blocking(call.db, call.opened.id)
    waiting = [approvals.get(call.db, approval_id) for approval_id in approval_ids]
    if all(request.operation == "workspace.cleanup" for request in waiting):
        return
    try:
        call.refuse_if_awaiting_approval()
    except MoorageError as error:
        error.recovery = "Have it answered, or call workspace.returnToPrimary with cancelApprovals: true."
        raise


def _condemn_or_move_back(call: Call, removal: _Removal) -> None:
    """Move aside, save, check again, and mark it for deletion. On any failure the worktree goes back as it was."""
    workspace = removal.workspace
    unsaved = removal.findings.held.unsaved
    _record_beginning(call, removal)
    try:
        if removal.place:
            move_aside.move(workspace, removal.place)
        call.note("moved")
        if unsaved and removal.place:
            unsaved.move_to(removal.place)
        unreported = _find_unreported_files(removal)
        if removal.rescue_id and not unreported:
            _save(call, removal, removal.rescue_id)
        _last_check(call, removal, unreported)
        with call.db.transaction(durable=True):
            switch = _return_sessions_to_primary(call, removal)
            store.record(call.db, workspace.id, condemned=removal.args.check_version)
            call.note("removing", **switch)
    except Exception as failure:
        error = explain(failure)
        error.side_effects += _move_back_after_failure(call, removal)
        if error is failure:
            raise
        raise error from failure
    except KeyboardInterrupt:
        move_aside.move_back(call, workspace)
        raise


def _record_beginning(call: Call, removal: _Removal) -> None:
    workspace = removal.workspace
    past = removal.findings.held.past
    aside = str(removal.place) if removal.place else None
    with call.db.transaction(durable=True):
        store.record(call.db, workspace.id, aside=aside, condemned=None, rescue_id=removal.rescue_id)
        if past:
            branch = repository.recordable(checkouts.branch_in_use(workspace.git_dir))
            store.record(call.db, workspace.id, branch=branch, head=past.head)
        workspaces.set_state(call.db, workspace.id, "removing")
        call.note("moving", notes=removal.findings.notes)


def _move_back_after_failure(call: Call, removal: _Removal) -> list[str]:
    try:
        return move_aside.move_back(call, removal.workspace)
    except sqlite3.OperationalError:
        # The disk is still full. The next look at the worktree records that it is back.
        if removal.place and removal.workspace.root.exists():
            return []
        raise


def _find_unreported_files(removal: _Removal) -> list[str]:
    """The files that would be lost although git reports none. It reads every file, so it is slow."""
    unsaved = removal.findings.held.unsaved
    if unsaved is None or removal.args.preserve or removal.args.discard:
        return []
    return unsaved.unreported()


def _save(call: Call, removal: _Removal, rescue_id: str) -> None:
    try:
        rescue.save(call.host, rescue_id, removal.workspace, removal.findings.held, removal.reason)
    except (OSError, MoorageError) as problem:
        if isinstance(problem, MoorageError) and problem.code != "GIT_FAILED":
            raise
        raise _not_saved(removal, str(problem).rstrip(".")) from problem
    call.note("saved")


def _not_saved(removal: _Removal, cause: str) -> MoorageError:
    if not removal.args.preserve:
        blocker = inspection.output_blocker(removal.findings.held, f"it could not be saved: {cause}")
        return inspection.refusal([blocker])
    error = inspection.refusal([inventory.unresolved(f"It could not be saved: {cause}")])
    error.recovery = "Mend that, or move that file elsewhere yourself, then inspect again."
    return error


def _last_check(call: Call, removal: _Removal, unreported: list[str]) -> None:
    """It also covers what a program with its cwd in there wrote while the files were read or saved."""
    workspace = removal.workspace
    held_now = inventory.take(call.db, workspace, removal.place)
    blockers = _blockers_of_contents(workspace, held_now, removal.args)
    is_written_to_again = removal.place is not None and os.path.lexists(workspace.root)
    if is_written_to_again and STALE not in blockers:
        blockers.append(STALE)
    if unreported:
        blockers.append(inventory.unresolved(_UNREPORTED, unreported))
    if removal.place:
        blockers += still_in_use.processes_in(removal.place)
    if blockers:
        raise inspection.refusal(blockers, preserving=removal.args.preserve)


def _return_sessions_to_primary(call: Call, removal: _Removal) -> dict[str, str]:
    """Returns what the journal must hold of the caller's own switch, if it was bound there."""
    primary = workspaces.primary(call.db, removal.workspace.project_id)
    for session in removal.findings.releasable:
        bindings.move(call.db, sessions.get(call.db, session.id), primary, "release")
    if call.opened is None:
        return {}
    own_session = sessions.get(call.db, call.opened.id)
    if own_session.workspace_id != removal.workspace.id:
        return {}
    journal_id = call.entry.id if call.entry else None
    moved = bindings.move(call.db, own_session, primary, "switch", journal_id=journal_id)
    return {"switchedToRunId": moved.run_id}


# After the last check.


def _require_untouched(call: Call, workspace: Workspace) -> None:
    """An interrupted removal goes on only if what is left is just what had passed the last check."""
    record = store.worktree(call.db, workspace.id)
    if not record.aside:
        return
    place = Path(record.aside)

    def is_gone() -> bool:
        return not os.path.lexists(place)

    if is_gone() or inventory.take(call.db, workspace, place).version == record.condemned:
        return
    # The `rm` that a killed server started may still be at work.
    if not call.wait(is_gone, PATIENCE_SECONDS, "Waiting for its files to be deleted"):
        raise _unfinished(call, workspace, "Its removal was interrupted, and what is left has changed since.")


def _require_no_process_aside(call: Call, workspace: Workspace) -> None:
    place = store.worktree(call.db, workspace.id).aside
    if not place:
        return
    blockers = still_in_use.processes_in(Path(place))
    if blockers:
        raise inspection.refusal(blockers)


def _delete_files(call: Call, workspace: Workspace) -> None:
    place = store.worktree(call.db, workspace.id).aside
    git_dir = inventory.own_git_dir(workspace)
    cause = ""
    try:
        if git_dir and move_aside.is_locked_by_another(workspace):
            raise OSError("It is locked. `git worktree unlock` releases it")
        if place:
            disk.delete(Path(place), SLOW_SECONDS)
        # A folder that was missing at the check, and is back now, keeps its git directory.
        if git_dir and (place or not os.path.lexists(workspace.root)):
            _delete_git_dir(call, workspace, git_dir)
    except OSError as error:
        cause = f"{str(error).rstrip('.')}."
    if move_aside.remains(call, workspace):
        raise _unfinished(call, workspace, f"The worktree was not wholly removed. {cause}")
    with call.db.transaction(durable=True):
        move_aside.mark_removed(call, workspace)
        call.note("removed")


def _delete_git_dir(call: Call, workspace: Workspace, git_dir: Path) -> None:
    with repository.exclusive(call.host, workspace.project_id):
        # Without these two, git no longer lists it, and prunes whatever a kill leaves.
        for name in ("gitdir", "locked"):
            (git_dir / name).unlink(missing_ok=True)
        disk.delete(git_dir, SLOW_SECONDS)


def _unfinished(call: Call, workspace: Workspace, what: str) -> MoorageError:
    remains = move_aside.remains(call, workspace)
    return MoorageError(
        "RECONCILE_REQUIRED",
        f"{what.strip()} This remains: {', '.join(remains)}.",
        advice(
            "Look at it. Delete the folder yourself and try again, or put it back with {}; "
            "or a person drops the record with {}.",
            NextStep("workspace.restore"),
            NextStep("workspace.forget"),
        ),
        side_effects=[f"{workspace.root} was moved aside, and may be partly removed."],
        details={"remains": remains, "rescueId": store.worktree(call.db, workspace.id).rescue_id},
    )


def _report(call: Call, workspace: Workspace) -> Cleaned:
    record = store.worktree(call.db, workspace.id)
    result = Cleaned(removed=True, branch=record.branch)
    notes = list(call.noted.get("notes", ()))
    if os.path.lexists(workspace.root):
        notes.append(f"Something has since written to {workspace.root}. That was left alone.")
    saved = rescue.find(call.host, record.rescue_id)
    if saved:
        result.rescue = saved.summary
        if saved.is_unasked:
            notes.append(f"Saved as build output or services' data: {', '.join(saved.folders[:10])}.")
    result.notes = notes or None
    run_id = call.noted.get("switchedToRunId")
    if run_id:
        run = runs.get(call.db, run_id)
        result.run_id = run.id
        result.continuation_of_run_id = run.continuation_of_run_id
        result.follow = switching.follow(call, workspaces.get(call.db, run.workspace_id))
    return result

"""Removing a worktree. The journal's stages are moving, moved, saved, removing and removed.

Until `removing`, nothing is lost and the worktree can go back. From then on it has passed its last check.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mcp_server.base import locks
from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.ids import new_id
from mcp_server.host import approvals, bindings, runs, sessions, workspaces
from mcp_server.host.call import Call
from mcp_server.host.wire import Arguments
from mcp_server.host.workspaces import Workspace
from mcp_server.workspaces import (
    aside,
    discovery,
    holdings,
    inspection,
    references,
    removal,
    repository,
    rescue,
    store,
    switching,
)
from mcp_server.workspaces.holdings import Holdings
from mcp_server.workspaces.models import Blocker, Cleaned, WorkspaceId

STALE = Blocker(code="STALE_CHECK", detail="The worktree has changed since it was inspected.")


class CleanupArguments(Arguments):
    workspace_id: WorkspaceId
    check_version: Annotated[str, Field(max_length=200)]
    intent: Literal["remove-worktree"]
    preserve: bool = False
    discard: bool = False
    release_sessions: bool = False

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.preserve and self.discard:
            raise ValueError("preserve and discard exclude each other")
        return self


@contextmanager
def exclusive(call: Call, workspace_id: str) -> Iterator[None]:
    """Keep every process's new activities, bindings and calls out of the workspace."""
    busy = MoorageError(
        "FOREGROUND_BUSY", "Another call is working in that workspace.", "Repeat once it is done."
    )
    with ExitStack() as stack:
        if call.opened and call.opened.workspace_id == workspace_id:
            stack.enter_context(call.alone_in_session())
        stack.enter_context(locks.hold(call.host.lock("workspace", workspace_id), seconds=15, busy=busy))
        yield


def clean_up(call: Call, args: CleanupArguments) -> Cleaned:
    rescue.delete_expired(call.host)
    discovery.refresh(call.db, call.find_workspace(args.workspace_id).project_id)
    with exclusive(call, args.workspace_id), ExitStack() as until_removed:
        interrupted = workspaces.get(call.db, args.workspace_id).state == "removing"
        workspace = aside.reconcile(call, args.workspace_id)
        done = workspace.state == "removed" and (interrupted or call.stage in ("removing", "removed"))
        if workspace.state == "removing":
            until_removed.enter_context(repository.exclusive(call.host, workspace.project_id))
            removal.require_untouched(call, workspace)
            if blockers := _processes_in(store.worktree(call.db, workspace.id).aside):
                raise inspection.refusal(blockers)
        elif not done:
            _condemn(call, workspace, args, until_removed)
        if not done:
            removal.remove(call, workspace)
    return _report(call, workspace)


def _blockers(held: Holdings, args: CleanupArguments) -> list[Blocker]:
    stale = [] if held.version == args.check_version else [STALE]
    return stale if args.discard else [*stale, *held.unsavable, *([] if args.preserve else held.savable)]


def _condemn(call: Call, workspace: Workspace, args: CleanupArguments, until_removed: ExitStack) -> None:
    """Check, move aside, save, and check again. On any failure the worktree goes back as it was."""
    found = inspection.examine(call, workspace, release_sessions=args.release_sessions)
    if found.firm and found.firm[0].code not in inspection.ORDER:
        raise inspection.refusal(found.firm)
    if blockers := [*found.firm, *_blockers(found.held, args)]:
        raise inspection.refusal(blockers, preserving=args.preserve)
    _refuse_if_awaiting_approval(call, workspace)
    place = aside.choose(workspace) if found.folder else None
    saves = args.preserve or (found.held.output and not args.discard)
    rescue_id = new_id("rsc") if saves and found.held.past else None
    with call.db.transaction(durable=True):
        store.record(call.db, workspace.id, aside=place and str(place), condemned=None, rescue_id=rescue_id)
        if past := found.held.past:
            store.record(call.db, workspace.id, branch=repository.recordable(past.branch), head=past.head)
        workspaces.set_state(call.db, workspace.id, "removing")
        call.note("moving", notes=found.notes)
    try:
        if place:
            aside.move(workspace, place)
        call.note("moved")
        unseen = _save_or_read(call, workspace, args, found.held, place, rescue_id)
        # Its turn may be long in coming, and nothing slow may lie between the last check and the removal.
        until_removed.enter_context(repository.exclusive(call.host, workspace.project_id))
        _last_check(call, workspace, args, place, unseen)
        with call.db.transaction(durable=True):
            moved = _send_sessions_home(call, workspace, found)
            store.record(call.db, workspace.id, condemned=args.check_version)
            call.note("removing", **moved)
    except Exception as failure:
        error = explain(failure)
        try:
            error.side_effects += aside.move_back(call, workspace)
        except sqlite3.OperationalError:
            # The disk is still full. The next look at the worktree records that it is back.
            if not (place and workspace.root.exists()):
                raise
        if error is failure:
            raise
        raise error from failure
    except KeyboardInterrupt:
        aside.move_back(call, workspace)
        raise


def _save_or_read(
    call: Call,
    workspace: Workspace,
    args: CleanupArguments,
    held: Holdings,
    place: Path | None,
    rescue_id: str | None,
) -> list[str]:
    """The slow step. Returns the files that would be lost although git reports none."""
    if held.survey and place:
        held.survey.move_to(place)
    unseen = held.survey.unreported() if held.survey and not (args.preserve or args.discard) else []
    if rescue_id and not unseen:
        days = None if args.preserve else inspection.OUTPUT_DAYS
        try:
            rescue.save(call.host, rescue_id, workspace, held, expires_in_days=days)
        except (OSError, MoorageError) as problem:
            if isinstance(problem, MoorageError) and problem.code != "GIT_FAILED":
                raise
            raise _not_saved(held, args, str(problem).rstrip(".")) from problem
        call.note("saved")
    return unseen


def _not_saved(held: Holdings, args: CleanupArguments, cause: str) -> MoorageError:
    if not args.preserve:
        return inspection.refusal([inspection.output_blocker(held, f"it could not be saved: {cause}")])
    error = inspection.refusal([holdings.unresolved(f"It could not be saved: {cause}")])
    error.recovery = "Mend that, or move that file elsewhere yourself, then inspect again."
    return error


def _processes_in(place: Path | str | None) -> list[Blocker]:
    return references.processes_in(Path(place)) if place else []


def _last_check(
    call: Call, workspace: Workspace, args: CleanupArguments, place: Path | None, unseen: list[str]
) -> None:
    """It also covers what a program with its cwd in there wrote during the slow step."""
    blockers = _blockers(holdings.take(call.db, workspace, place), args)
    if place and os.path.lexists(workspace.root) and STALE not in blockers:
        blockers.append(STALE)
    if unseen:
        blockers.append(holdings.unresolved("Files hold content that `git status` does not show", unseen))
    blockers += _processes_in(place)
    if blockers:
        raise inspection.refusal(blockers, preserving=args.preserve)


def _refuse_if_awaiting_approval(call: Call, workspace: Workspace) -> None:
    """Leaving is a switch. An earlier request for this same cleanup need not hold it up."""
    if call.opened and call.opened.workspace_id == workspace.id:
        waiting = [approvals.get(call.db, each) for each in approvals.blocking(call.db, call.opened.id)]
        if any(request.operation != "workspace.cleanup" for request in waiting):
            try:
                call.refuse_if_awaiting_approval()
            except MoorageError as error:
                error.recovery = (
                    "Have it answered, or call workspace.returnToPrimary with cancelApprovals: true."
                )
                raise


def _send_sessions_home(call: Call, workspace: Workspace, found: inspection.Findings) -> dict[str, str]:
    primary = workspaces.primary(call.db, workspace.project_id)
    for session in found.releasable:
        bindings.move(call.db, sessions.get(call.db, session.id), primary, "release")
    if call.opened is None or (own := sessions.get(call.db, call.opened.id)).workspace_id != workspace.id:
        return {}
    journal_id = call.entry.id if call.entry else None
    moved = bindings.move(call.db, own, primary, "switch", journal_id=journal_id)
    return {"switchedToRunId": moved.run_id}


def _report(call: Call, workspace: Workspace) -> Cleaned:
    known, notes = store.worktree(call.db, workspace.id), list(call.noted.get("notes", ()))
    if os.path.lexists(workspace.root):
        notes.append(f"Something has since written to {workspace.root}. That was left alone.")
    result = Cleaned(removed=True, branch=known.branch, notes=notes or None)
    if known.rescue_id and (saved := rescue.find(call.host, known.rescue_id)):
        result.rescue = saved.summary
    if run_id := call.noted.get("switchedToRunId"):
        run = runs.get(call.db, run_id)
        result.run_id, result.continuation_of_run_id = run.id, run.continuation_of_run_id
        result.follow = switching.follow(call, workspaces.get(call.db, run.workspace_id))
    return result

"""Removing a worktree. The journal's stages are moving, moved, saved, removing and removed.

Until `removing`, nothing is lost and the worktree can go back. From then on it has passed its last check.
`git worktree remove` drops its record of a worktree, with the index and the reflog, even when it could not
delete the files. Here the record goes only after the files, so a removal that stops half-way can be undone.
"""

import os
import shlex
import sqlite3
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mcp_server.base import disk, locks
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.call import Call
from mcp_server.host.records import approvals, bindings, runs, sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments
from mcp_server.vcs import checkouts, objects, refs
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.refs import Branches
from mcp_server.vcs.run import SLOW_SECONDS
from mcp_server.workspaces import discovery, repository, store, switching
from mcp_server.workspaces.changes import own_commits, targets
from mcp_server.workspaces.checkpoints import retention
from mcp_server.workspaces.checkpoints.store import Checkpoints
from mcp_server.workspaces.cleanup import move_aside, rescue
from mcp_server.workspaces.loss import inspection, inventory, patch_evidence, still_in_use
from mcp_server.workspaces.loss.inventory import Inventory
from mcp_server.workspaces.models import Blocker, Cleaned, WorkspaceId

PATIENCE_SECONDS = 10.0


def _require_untouched(call: Call, workspace: Workspace) -> None:
    """An interrupted removal goes on only if what is left is just what had passed the last check."""
    known = store.worktree(call.db, workspace.id)

    def is_gone() -> bool:
        return not (known.aside and os.path.lexists(known.aside))

    if is_gone() or inventory.take(call.db, workspace, Path(known.aside or "")).version == known.condemned:
        return
    # The `rm` that a killed server started may still be at work.
    if not call.wait(is_gone, PATIENCE_SECONDS, "Waiting for its files to be deleted"):
        raise _unfinished(call, workspace, "Its removal was interrupted, and what is left has changed since.")


def _delete_files(call: Call, workspace: Workspace) -> None:
    place, git_dir = store.worktree(call.db, workspace.id).aside, inventory.own_git_dir(workspace)
    words = ""
    try:
        if git_dir and move_aside.is_locked_by_another(workspace):
            raise OSError("It is locked. `git worktree unlock` releases it")
        if place:
            disk.delete(Path(place), SLOW_SECONDS)
        if git_dir and (place or not os.path.lexists(workspace.root)):
            with repository.exclusive(call.host, workspace.project_id):
                # Without these two, git no longer lists it, and prunes whatever a kill leaves.
                for name in ("gitdir", "locked"):
                    (git_dir / name).unlink(missing_ok=True)
                disk.delete(git_dir, SLOW_SECONDS)
    except OSError as error:
        words = f"{str(error).rstrip('.')}."
    if move_aside.remains(call, workspace):
        raise _unfinished(call, workspace, f"The worktree was not wholly removed. {words}")
    with call.db.transaction(durable=True):
        move_aside.mark_removed(call, workspace)
        call.note("removed")


def _unfinished(call: Call, workspace: Workspace, what: str) -> MoorageError:
    left = move_aside.remains(call, workspace)
    return MoorageError(
        "RECONCILE_REQUIRED",
        f"{what.strip()} This remains: {', '.join(left)}.",
        advice(
            "Look at it. Delete the folder yourself and try again, or put it back with {}; "
            "or a person drops the record with {}.",
            NextStep("workspace.restore"),
            NextStep("workspace.forget"),
        ),
        side_effects=[f"{workspace.root} was moved aside, and may be partly removed."],
        details={"remains": left, "rescueId": store.worktree(call.db, workspace.id).rescue_id},
    )


STALE = Blocker(code="STALE_CHECK", detail="The worktree has changed since it was inspected.")


class CleanupArguments(Arguments):
    workspace_id: WorkspaceId
    check_version: Annotated[str, Field(max_length=200)]
    intent: Literal["remove-worktree"]
    preserve: bool = False
    discard: bool = False
    release_sessions: bool = False
    patch: str | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.preserve and self.discard:
            raise ValueError("preserve and discard exclude each other")
        return self


def exclusive(call: Call, workspace_id: str) -> AbstractContextManager[None]:
    """Keep every process's new activities, bindings and calls out of the workspace."""
    busy = MoorageError(
        "FOREGROUND_BUSY", "Another call is working in that workspace.", "Repeat once it is done."
    )
    return locks.hold(call.host.lock("workspace", workspace_id), seconds=15, busy=busy)


def clean_up(call: Call, args: CleanupArguments) -> Cleaned:
    rescue.delete_expired(call.host)
    discovery.record_changes(call.db, call.find_workspace(args.workspace_id).project_id)
    with exclusive(call, args.workspace_id):
        interrupted = workspaces.get(call.db, args.workspace_id).state == "removing"
        workspace = move_aside.reconcile(call, args.workspace_id)
        done = workspace.state == "removed" and (interrupted or call.stage in ("removing", "removed"))
        if workspace.state == "removing":
            _require_untouched(call, workspace)
            if blockers := _processes_in(store.worktree(call.db, workspace.id).aside):
                raise inspection.refusal(blockers)
        elif not done:
            _check_move_and_save(call, workspace, args)
        if not done:
            _delete_files(call, workspace)
        if args.discard:
            retention.delete_all(Checkpoints(call.host, workspace))
    return _report(call, workspace)


def _blockers(workspace: Workspace, held: Inventory, args: CleanupArguments) -> list[Blocker]:
    stale = [] if held.version == args.check_version else [STALE]
    savable = [] if args.preserve else held.savable
    if args.patch and held.unmerged:
        head, covered = held.unmerged
        patch_evidence.verify(workspace, head, args.patch)
        savable = [blocker for blocker in savable if blocker is not covered]
    return stale if args.discard else [*stale, *held.unsavable, *savable]


def _check_move_and_save(call: Call, workspace: Workspace, args: CleanupArguments) -> None:
    """Check, move aside, save, and check again. On any failure the worktree goes back as it was."""
    found = inspection.examine(call, workspace, release_sessions=args.release_sessions)
    if found.unliftable and found.unliftable[0].code not in inspection.ORDER:
        raise inspection.refusal(found.unliftable)
    reason: rescue.Reason = "preserve" if args.preserve else "unasked"
    if store.is_ephemeral(call.db, workspace.id) and not (args.preserve or args.discard):
        reason = "ephemeral"
        args = args.model_copy(update={"preserve": bool(found.held.savable)})
    if blockers := [*found.unliftable, *_blockers(workspace, found.held, args)]:
        raise inspection.refusal(blockers, preserving=args.preserve)
    _refuse_if_awaiting_approval(call, workspace)
    place = move_aside.choose(workspace) if found.folder else None
    saves = args.preserve or (found.held.output and not args.discard)
    rescue_id = new_id("rsc") if saves and found.held.past else None
    with call.db.transaction(durable=True):
        store.record(call.db, workspace.id, aside=place and str(place), condemned=None, rescue_id=rescue_id)
        if past := found.held.past:
            store.record(
                call.db,
                workspace.id,
                branch=repository.recordable(checkouts.branch_in_use(workspace.git_dir)),
                head=past.head,
            )
        workspaces.set_state(call.db, workspace.id, "removing")
        call.note("moving", notes=found.notes)
    try:
        if place:
            move_aside.move(workspace, place)
        call.note("moved")
        unseen = _save_or_read(call, workspace, args, found.held, place, rescue_id, reason)
        _last_check(call, workspace, args, place, unseen)
        with call.db.transaction(durable=True):
            moved = _return_sessions_to_primary(call, workspace, found)
            store.record(call.db, workspace.id, condemned=args.check_version)
            call.note("removing", **moved)
    except Exception as failure:
        error = explain(failure)
        try:
            error.side_effects += move_aside.move_back(call, workspace)
        except sqlite3.OperationalError:
            # The disk is still full. The next look at the worktree records that it is back.
            if not (place and workspace.root.exists()):
                raise
        if error is failure:
            raise
        raise error from failure
    except KeyboardInterrupt:
        move_aside.move_back(call, workspace)
        raise


def _save_or_read(
    call: Call,
    workspace: Workspace,
    args: CleanupArguments,
    held: Inventory,
    place: Path | None,
    rescue_id: str | None,
    reason: rescue.Reason,
) -> list[str]:
    """The slow step. Returns the files that would be lost although git reports none."""
    if held.unsaved and place:
        held.unsaved.move_to(place)
    unseen = held.unsaved.unreported() if held.unsaved and not (args.preserve or args.discard) else []
    if rescue_id and not unseen:
        try:
            rescue.save(call.host, rescue_id, workspace, held, reason)
        except (OSError, MoorageError) as problem:
            if isinstance(problem, MoorageError) and problem.code != "GIT_FAILED":
                raise
            raise _not_saved(held, args, str(problem).rstrip(".")) from problem
        call.note("saved")
    return unseen


def _not_saved(held: Inventory, args: CleanupArguments, cause: str) -> MoorageError:
    if not args.preserve:
        return inspection.refusal([inspection.output_blocker(held, f"it could not be saved: {cause}")])
    error = inspection.refusal([inventory.unresolved(f"It could not be saved: {cause}")])
    error.recovery = "Mend that, or move that file elsewhere yourself, then inspect again."
    return error


def _processes_in(place: Path | str | None) -> list[Blocker]:
    return still_in_use.processes_in(Path(place)) if place else []


def _last_check(
    call: Call, workspace: Workspace, args: CleanupArguments, place: Path | None, unseen: list[str]
) -> None:
    """It also covers what a program with its cwd in there wrote during the slow step."""
    blockers = _blockers(workspace, inventory.take(call.db, workspace, place), args)
    if place and os.path.lexists(workspace.root) and STALE not in blockers:
        blockers.append(STALE)
    if unseen:
        blockers.append(inventory.unresolved("Files hold content that `git status` does not show", unseen))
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


def _return_sessions_to_primary(
    call: Call, workspace: Workspace, found: inspection.Findings
) -> dict[str, str]:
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
        if saved.is_unasked:
            result.notes = [
                *notes,
                f"Saved as build output or services' data: {', '.join(saved.folders[:10])}.",
            ]
    if run_id := call.noted.get("switchedToRunId"):
        run = runs.get(call.db, run_id)
        result.run_id, result.continuation_of_run_id = run.id, run.continuation_of_run_id
        result.follow = switching.follow(call, workspaces.get(call.db, run.workspace_id))
    return result


def delete_branch(call: Call, workspace: Workspace) -> str:
    common, known = repository.common_dir(workspace), store.worktree(call.db, workspace.id)
    if workspace.state != "removed" or not known.branch:
        raise MoorageError(
            "INVALID_STATE",
            f"{workspace.root} is not a removed worktree with a branch.",
            "Clean it up first.",
        )
    delivery, branches = inventory.of_branch_alone(call.db, workspace, known), refs.branches(common)
    # The default branch contains its own commits, which is no reason to delete it.
    is_delivered = delivery.state in ("merged", "squashed", "none")
    if not is_delivered or known.branch == branches.default:
        raise MoorageError(
            "UNRESOLVED_CHANGES",
            f"The branch {known.branch} is kept, since it is not merged or squashed into another.",
            "Land it first.",
        )
    if stranded := _stranded_commits(call, workspace, known.branch, branches):
        raise MoorageError(
            "UNRESOLVED_CHANGES",
            f"The branch {known.branch} is kept, since it alone holds {stranded[-1].id[:10]}, which has not landed.",
            f"Cherry-pick that commit, or give it up with `git branch -D {shlex.quote(known.branch)}`.",
        )
    if not refs.delete_branch(common, known.branch):
        raise MoorageError(
            "INVALID_STATE", f"The branch {known.branch} is kept, since it is checked out.", "Leave it first."
        )
    return known.branch


def _stranded_commits(call: Call, workspace: Workspace, branch: str, branches: Branches) -> list[Commit]:
    """Those that are not the branch's own and are on no other, as when its target has been reset away from them."""
    common = repository.common_dir(workspace)
    ref = f"refs/heads/{branch}"
    head = branches.tips[ref]
    elsewhere = [tip for name, tip in branches.tips.items() if name != ref]
    only_here = objects.commit_ids(common, [head], elsewhere)
    if not only_here:
        return []
    as_repository = replace(workspace, root=common, git_dir=None)
    target = targets.named(common, targets.name_for(call.db, as_repository, branches), branches)
    left_out = own_commits.of(call.db, common, as_repository, head, target).left_out
    return [commit for commit in left_out if commit.id in only_here]

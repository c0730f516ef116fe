"""Putting a checkout back as it was at a checkpoint. The journal's one stage is undoing.

A checkpoint is taken first, and a file is replaced or removed only while it is just as that one holds it. So an undo
loses nothing. `undo_plan` decides what changes, and `undo_move` changes it.
"""

import os

from mcp_server.base import disk
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice, argument
from mcp_server.host.call import Call
from mcp_server.host.records import journal, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Model, printable
from mcp_server.vcs import checkouts, moving_files, refs
from mcp_server.workspaces import discovery, repository, set_up, sync_record
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.checkpoints import data_at_risk, triggers, undo_move, undo_plan
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints
from mcp_server.workspaces.checkpoints.take import take
from mcp_server.workspaces.checkpoints.undo_move import UndoArguments
from mcp_server.workspaces.checkpoints.undo_plan import Plan

PATHS_SHOWN = 200


class Undone(Model):
    restored: list[str]
    removed: list[str]
    kept: list[str]
    missing: list[str] | None = None
    """Gone, and not brought back: the checkpoint skipped them, and git lacks them."""
    checkpoint_id: str
    """Taken just before. Undoing to it is redo."""
    note: str | None = None
    setup_activity_id: str | None = None
    """The project's set-up, if installed packages had gone."""


def undo(call: Call, args: UndoArguments) -> Undone:
    workspace = call.find_workspace(args.workspace_id)
    saved = Checkpoints(call.host, workspace)
    saved.get(args.checkpoint_id)
    with call.host.occupy(workspace):
        undo_move.finish_abandoned(call.host, workspace, besides=args)
        with saved.in_use():
            is_resumed = bool(call.stage)
            if not is_resumed:
                before = _prepare(saved, args)
                call.note("undoing", before=before.id, request=args.to_wire())
            plan = undo_move.apply(saved, args, saved.get(call.noted["before"]))
            result = _summary(plan, call.noted["before"])
            if not is_resumed:
                _take_over_earlier_attempts(saved, args, result)
    # Or the next wreck would be undone to the last one.
    triggers.looked_at(call.host, workspace, f"after undoing to {args.checkpoint_id}")
    if plan.has_lost_packages:
        _set_up_again(call, workspace, result)
    return result


def _set_up_again(call: Call, workspace: Workspace, result: Undone) -> None:
    """The files are back by now, so a set-up that cannot start is only a note."""
    why_not = "the project has no set-up command"
    objection = None
    try:
        in_force = project_settings.in_force(call.db, workspaces.primary(call.db, workspace.project_id))
        if workspace.source == "git-worktree":
            objection = data_at_risk.save_or_object(call.host, workspace, in_force.settings)
            if not objection:
                result.setup_activity_id = set_up.start(call, workspace, in_force.settings.setup)
        else:
            why_not = "Moorage sets up only worktrees"
    except MoorageError as error:
        why_not = error.message.rstrip(".")
    if result.setup_activity_id is None:
        way_out = objection or f"Install them again, since {why_not}."
        note = f"Installed packages are gone, and no checkpoint holds those. {way_out}"
        if result.note:
            note = f"{result.note} {note}"
        result.note = note


def preview(call: Call, args: UndoArguments) -> Undone:
    saved = Checkpoints(call.host, call.find_workspace(args.workspace_id))
    with saved.in_use():
        before = _prepare(saved, args)
        plan = undo_plan.make(saved, saved.get(args.checkpoint_id), before, args.paths)
        return _summary(plan, before.id)


def _take_over_earlier_attempts(saved: Checkpoints, args: UndoArguments, result: Undone) -> None:
    """If an attempt was killed after it had moved the files, only its own checkpoint can redo."""
    for entry in undo_move.interrupted(saved.host, saved.workspace):
        if UndoArguments.model_validate(entry.data["request"]) != args:
            continue
        if not result.restored and not result.removed:
            result.checkpoint_id = entry.data["before"]
        if undo_move.is_abandoned(entry):
            journal.settle(saved.host.db, entry, "it was made again later")


def _prepare(saved: Checkpoints, args: UndoArguments) -> Checkpoint:
    """Take the checkpoint of the present state, and refuse what would go wrong."""
    chosen = saved.get(args.checkpoint_id)
    workspace = repository.with_git(saved.workspace)
    if (workspace.git_dir / "index.lock").exists():
        raise MoorageError(
            "FOREGROUND_BUSY",
            "Another git command is using the index there.",
            f"Wait for it. If none is running, delete {workspace.git_dir}/index.lock.",
        )
    moving_files.settle(workspace.root, workspace.git_dir)
    before = take(saved, f"before undoing to {chosen.id}")
    if args.paths:
        _require_known(saved, args.paths, chosen, before)
        return before
    _refuse_during_git_operation(saved, chosen)
    if args.move_branch:
        _require_free_branch(saved, chosen, before)
    elif before.head != chosen.head:
        raise MoorageError(
            "INVALID_STATE",
            f"HEAD has moved from {(chosen.head or 'no commit')[:10]} to "
            f"{(before.head or 'no commit')[:10]} since that checkpoint, whose files go with the former.",
            advice(
                "Undo only some paths, or pass {} to put the branch back as well.",
                argument("moveBranch", True),
            ),
        )
    return before


def _require_known(saved: Checkpoints, paths: list[str], chosen: Checkpoint, before: Checkpoint) -> None:
    def held_by(checkpoint: Checkpoint) -> list[str | None]:
        names = [f"{saved.files(checkpoint.id)}/{path}".removesuffix("/.") for path in paths]
        return saved.store.object_ids(names)

    left_out = set(saved.details(chosen.id).left_out)
    above_left_out = {parent for path in left_out for parent in disk.parents(path)}
    for path, then, now in zip(paths, held_by(chosen), held_by(before), strict=True):
        was_left_out = disk.is_under(path, left_out) or path in above_left_out
        if not (then or now or was_left_out or os.path.lexists(saved.workspace.root / path)):
            raise MoorageError(
                "NOT_FOUND",
                f"Neither that checkpoint nor the checkout has {path[:300]}.",
                "Give paths from the checkout's top folder.",
            )


def _refuse_during_git_operation(saved: Checkpoints, chosen: Checkpoint) -> None:
    doing = checkouts.operation_in(saved.workspace.git_dir)
    was_doing = saved.details(chosen.id).operation
    if doing is None and was_doing == "rebasing":
        raise MoorageError(
            "INVALID_STATE",
            "That checkpoint is from the middle of a rebase, which has ended and cannot be brought back.",
            f"Undo only the paths that you want: `moorage diff --stat --against {chosen.id}` lists them.",
        )
    if doing and doing.name != was_doing and sync_record.exists(saved.workspace):
        raise MoorageError(
            "INVALID_STATE",
            "A sync is under way there, and would take the old files for its outcome.",
            advice(
                "End it with {} first, or undo only some paths.", NextStep("workspace.sync", {"abort": True})
            ),
        )
    if doing and doing.name != was_doing:
        raise MoorageError(
            "INVALID_STATE",
            f"Git is {doing.name} there, and would take the old files for the outcome.",
            "Finish or abort that with git first, or undo only some paths.",
        )


def _require_free_branch(saved: Checkpoints, chosen: Checkpoint, before: Checkpoint) -> None:
    if chosen.branch is None or chosen.branch == before.branch:
        return
    tip = refs.commit_of(saved.workspace.root, f"refs/heads/{chosen.branch}")
    primary = workspaces.primary(saved.host.db, saved.workspace.project_id)
    if tip not in (None, chosen.head) or discovery.checked_out_at(primary, chosen.branch):
        raise MoorageError(
            "INVALID_STATE",
            f"That checkpoint was on {chosen.branch}, which has moved on or is checked out elsewhere.",
            "Switch to that branch first, or undo only some paths.",
        )


def _summary(plan: Plan, checkpoint_id: str) -> Undone:
    restored = [*(change.path for change in plan.write), *plan.from_git]
    removed = [change.path for change in plan.remove]
    notes = []
    if max(len(restored), len(removed), len(plan.kept), len(plan.missing)) > PATHS_SHOWN:
        notes.append(
            f"{len(restored):,} files were restored, {len(removed):,} removed and {len(plan.kept):,} kept. "
            "Only the first are listed."
        )
    if plan.from_git:
        notes.append(
            f"The checkpoint skipped {_some_of(list(plan.from_git))}: git's version comes back, "
            "without any edit that was not staged."
        )
    if plan.to_keep_ignored:
        notes.append(f"Lines in .git/info/exclude keep these ignored: {_some_of(plan.to_keep_ignored)}.")
    return Undone(
        restored=restored[:PATHS_SHOWN],
        removed=removed[:PATHS_SHOWN],
        kept=sorted(plan.kept)[:PATHS_SHOWN],
        missing=plan.missing[:PATHS_SHOWN] or None,
        checkpoint_id=checkpoint_id,
        note=" ".join(notes) or None,
    )


def _some_of(paths: list[str]) -> str:
    named = printable(", ".join(paths[:10]))
    if len(paths) > 10:
        return f"{named} and {len(paths) - 10:,} more"
    return named

"""Putting a checkout back as it was at a checkpoint. The journal's one stage is undoing.

A checkpoint is taken first, and a file is replaced or removed only while it is just as that one holds it. So an undo
loses nothing. It is one move (see `vcs/moving_files.py`): if it fails or is killed, the files go back, and it can be
made again at any later time. `undo_plan` decides what changes.
"""

import os
from contextlib import suppress

from pydantic import Field

from mcp_server.base import disk
from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.next_steps import NextStep, advice, argument
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records import journal, workspaces
from mcp_server.host.records.journal import JournalEntry
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model, RelativePath, printable
from mcp_server.vcs import checkouts, ignore_rules, move_plans, moving_files, objects, refs
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.moving_files import Move
from mcp_server.workspaces import discovery, repository
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.checkpoints import triggers, undo_plan
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints, Details
from mcp_server.workspaces.checkpoints.take import take
from mcp_server.workspaces.checkpoints.undo_plan import Plan
from mcp_server.workspaces.creation import copied_files
from mcp_server.workspaces.models import WorkspaceId

PATHS_SHOWN = 200
_BLOBS_AT_ONCE = 64


class UndoArguments(Arguments):
    workspace_id: WorkspaceId
    checkpoint_id: str
    paths: list[RelativePath] | None = Field(None, min_length=1, max_length=10_000)
    move_branch: bool = False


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
        finish_abandoned(call.host, workspace, besides=args)
        with saved.in_use():
            is_resumed = bool(call.stage)
            if not is_resumed:
                call.note("undoing", before=_prepare(saved, args).id, request=args.to_wire())
            plan = _apply(saved, args, saved.get(call.noted["before"]))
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
    try:
        in_force = project_settings.in_force(call.db, workspaces.primary(call.db, workspace.project_id))
        if workspace.source == "git-worktree":
            result.setup_activity_id = copied_files.start_setup(call, workspace, in_force.settings.setup)
        else:
            why_not = "Moorage sets up only worktrees"
    except MoorageError as error:
        why_not = error.message.rstrip(".")
    if result.setup_activity_id is None:
        note = f"Installed packages are gone, and no checkpoint holds those. Install them again, since {why_not}."
        result.note = " ".join(filter(None, [result.note, note]))


def preview(call: Call, args: UndoArguments) -> Undone:
    saved = Checkpoints(call.host, call.find_workspace(args.workspace_id))
    with saved.in_use():
        before = _prepare(saved, args)
        return _summary(undo_plan.make(saved, saved.get(args.checkpoint_id), before, args.paths), before.id)


def _interrupted_undos(host: Host, workspace: Workspace) -> list[JournalEntry]:
    return [
        entry
        for entry in host.interrupted()
        if entry.name == "workspace.undo" and entry.data["request"]["workspaceId"] == workspace.id
    ]


def _is_abandoned(entry: JournalEntry) -> bool:
    """Whether it had no operation id, so that no caller can resume it."""
    return entry.operation_id == entry.id


def finish_abandoned(host: Host, workspace: Workspace, besides: UndoArguments | None = None) -> None:
    """Finish the workspace's abandoned undos. `besides` is a request that is being made again."""
    saved = Checkpoints(host, workspace)
    for entry in _interrupted_undos(host, workspace):
        request = UndoArguments.model_validate(entry.data["request"])
        if not _is_abandoned(entry) or request == besides:
            continue
        with saved.in_use(), suppress(MoorageError):  # The files then stay as they are.
            present_entry = journal.get(host.db, entry.id)
            if present_entry and present_entry.state == "running":
                _apply(saved, request, saved.get(entry.data["before"]))
        journal.settle(host.db, entry, "it was finished later, where the files had not changed since")


def _take_over_earlier_attempts(saved: Checkpoints, args: UndoArguments, result: Undone) -> None:
    """If an attempt was killed after it had moved the files, only its own checkpoint can redo."""
    for entry in _interrupted_undos(saved.host, saved.workspace):
        if UndoArguments.model_validate(entry.data["request"]) != args:
            continue
        if not result.restored and not result.removed:
            result.checkpoint_id = entry.data["before"]
        if _is_abandoned(entry):
            journal.settle(saved.host.db, entry, "it was made again later")


def _prepare(saved: Checkpoints, args: UndoArguments) -> Checkpoint:
    """Take the checkpoint of the present state, and refuse what would go wrong."""
    workspace = saved.workspace
    chosen = saved.get(args.checkpoint_id)
    assert workspace.git_dir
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
            f"{(before.head or 'no commit')[:10]} since that checkpoint, so its files would revert those commits.",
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


def _apply(saved: Checkpoints, args: UndoArguments, before: Checkpoint) -> Plan:
    root = saved.workspace.root
    assert saved.workspace.git_dir
    chosen = saved.get(args.checkpoint_id)
    moves_branch = args.move_branch and not args.paths
    try:
        with moving_files.moving(root, saved.workspace.git_dir) as move:
            if not args.paths:
                _require_same_head(saved, chosen, before)
            if moves_branch and chosen.head:
                saved.store.give_back_commits(root, repository.common_dir(saved.workspace), chosen.head)
            plan = undo_plan.make(saved, chosen, before, args.paths)
            _plan_move(saved, chosen, plan, move)
            ignore_rules.exclude(repository.common_dir(saved.workspace), plan.to_keep_ignored)
            plan.leave(move.carry_out(chosen.head if moves_branch else None, around_edits=True))
            if moves_branch:
                refs.put_head(root, chosen.branch, chosen.head, f"moorage: undo to {chosen.id}")
    except OSError as failure:
        # The move has been reversed, so there is nothing for a later call to finish.
        raise explain(failure) from failure
    plan.kept.update(move.saved_beside)
    return plan


def _require_same_head(saved: Checkpoints, chosen: Checkpoint, before: Checkpoint) -> None:
    if refs.commit_of(saved.workspace.root, "HEAD") not in (before.head, chosen.head):
        raise MoorageError(
            "INVALID_STATE",
            "HEAD has moved since this undo began, so it was not finished.",
            advice("See {}, and undo again.", NextStep("workspace.checkpoints")),
        )


def _plan_move(saved: Checkpoints, chosen: Checkpoint, plan: Plan, move: Move) -> None:
    details = saved.details(chosen.id)
    staged_blobs = {entry.oid for entry in details.staged if entry.mode.startswith(("10", "12"))}
    wanted_blobs = {entry.oid for entries in plan.index.values() for entry in entries}
    objects.copy(saved.store.folder, repository.common_dir(saved.workspace), staged_blobs & wanted_blobs)
    edited = [change.path for change in plan.remove if not _plan_file(move, change, None, details)]
    for start in range(0, len(plan.write), _BLOBS_AT_ONCE):
        batch = plan.write[start : start + _BLOBS_AT_ONCE]
        contents = objects.blobs(saved.store.folder, [change.new_id for change in batch])
        for change, content in zip(batch, contents, strict=True):
            if not _plan_file(move, change, content, details):
                edited.append(change.path)
    plan.leave(edited)
    move_plans.plan_from_git(move, plan.from_git)
    move.plan_index(plan.index)


def _plan_file(move: Move, change: FileChange, content: bytes | None, details: Details) -> bool:
    """Plan to give a file this content, or to remove it. False if it holds what no checkpoint does."""
    # Taken first, so that a save after the look below cannot pass for the file that was looked at.
    fingerprint = moving_files.fingerprint(move.root, change.path)
    if fingerprint:
        blob = disk.blob_id(move.root / change.path, disk.algorithm_of(change.old_id))
        if blob not in (change.old_id, change.new_id):
            return False
    if content is None:
        move.plan_file(change.path, fingerprint, None)
        return True
    draft = move.spares / "draft"
    if change.new_mode == "120000":
        draft.symlink_to(os.fsdecode(content))
    else:
        draft.write_bytes(content)
        draft.chmod(details.mode_of(change.path, change.new_mode))
    move.plan_file(change.path, fingerprint, draft)
    return True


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

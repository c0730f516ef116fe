"""Carrying out an undo as one move (see `vcs/moving_files.py`), and finishing those whose caller has gone.

If the move fails or is killed, the files go back, and it can be made again at any later time.
"""

import os
from contextlib import suppress

from pydantic import Field

from mcp_server.base import disk
from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.host import Host
from mcp_server.host.records import journal
from mcp_server.host.records.journal import JournalEntry
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, RelativePath
from mcp_server.vcs import ignore_rules, move_plans, moving_files, objects, refs
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.moving_files import Move
from mcp_server.workspaces import repository
from mcp_server.workspaces.checkpoints import undo_plan
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints, Details
from mcp_server.workspaces.checkpoints.undo_plan import Plan
from mcp_server.workspaces.models import WorkspaceId

_BLOBS_AT_ONCE = 64


class UndoArguments(Arguments):
    workspace_id: WorkspaceId
    checkpoint_id: str = Field(description="From workspace.checkpoints.")
    paths: list[RelativePath] | None = Field(None, min_length=1, max_length=10_000)
    move_branch: bool = Field(default=False, description="Put the branch back too.")


def apply(saved: Checkpoints, args: UndoArguments, before: Checkpoint) -> Plan:
    """Take the checkout from `before`, the checkpoint of its present state, to the one that `args` names."""
    workspace = repository.with_git(saved.workspace)
    root = workspace.root
    chosen = saved.get(args.checkpoint_id)
    moves_branch = args.move_branch and not args.paths
    try:
        with moving_files.moving(root, workspace.git_dir) as move:
            if not args.paths:
                _require_same_head(saved, chosen, before)
            if moves_branch and chosen.head:
                saved.store.give_back_commits(root, workspace.common_dir, chosen.head)
            plan = undo_plan.make(saved, chosen, before, args.paths)
            _plan_move(saved, chosen, plan, move)
            ignore_rules.exclude(workspace.common_dir, plan.to_keep_ignored)
            new_head = chosen.head if moves_branch else None
            edited = move.carry_out(new_head, around_edits=True)
            plan.leave(edited)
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
    staged_blobs = details.staged_blobs()
    wanted_blobs = {entry.oid for entries in plan.index.values() for entry in entries}
    objects.copy(saved.store.folder, repository.common_dir(saved.workspace), staged_blobs & wanted_blobs)
    edited = []
    for change in plan.remove:
        if not _plan_file(move, change, None, details):
            edited.append(change.path)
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
    fingerprint = move.fingerprint_before(change.path)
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


def interrupted(host: Host, workspace: Workspace) -> list[JournalEntry]:
    return [
        entry
        for entry in host.interrupted()
        if entry.name == "workspace.undo" and entry.data["request"]["workspaceId"] == workspace.id
    ]


def is_abandoned(entry: JournalEntry) -> bool:
    """Whether it had no operation id, so that no caller can resume it."""
    return entry.operation_id == entry.id


def finish_abandoned(host: Host, workspace: Workspace, besides: UndoArguments | None = None) -> None:
    """Finish the workspace's abandoned undos. `besides` is a request that is being made again."""
    saved = Checkpoints(host, workspace)
    for entry in interrupted(host, workspace):
        request = UndoArguments.model_validate(entry.data["request"])
        if not is_abandoned(entry) or request == besides:
            continue
        with saved.in_use(), suppress(MoorageError):  # The files then stay as they are.
            present_entry = journal.get(host.db, entry.id)
            if present_entry and present_entry.state == "running":
                apply(saved, request, saved.get(entry.data["before"]))
        journal.settle(host.db, entry, "it was finished later, where the files had not changed since")

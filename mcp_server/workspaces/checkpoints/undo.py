"""Putting a checkout back as it was at a checkpoint. The journal's one stage is undoing.

A checkpoint is taken first, and a file is replaced or removed only while it is just as that one holds it. So an undo
loses nothing, and one that was interrupted can be finished at any later time.
"""

import os
import re
import stat
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from pydantic import Field

from mcp_server.base import disk
from mcp_server.base.atomic import replacing
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records import journal, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model, RelativePath
from mcp_server.vcs import checkouts, diffs, moving_files, objects, refs
from mcp_server.vcs.diffs import FileChange
from mcp_server.workspaces import discovery, repository
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints, Details
from mcp_server.workspaces.checkpoints.take import UNSAVED_COMMITS, take
from mcp_server.workspaces.models import WorkspaceId

PATHS_SHOWN = 200
_BATCH = 64
_SQLITE_COMPANION = re.compile(r"-(wal|shm|journal)$")


class UndoArguments(Arguments):
    workspace_id: WorkspaceId
    checkpoint_id: str
    paths: list[RelativePath] | None = Field(None, min_length=1, max_length=10_000)
    move_branch: bool = False


class Undone(Model):
    restored: list[str]
    removed: list[str]
    kept: list[str]
    checkpoint_id: str
    """Taken just before. Undoing to it is redo."""
    note: str | None = None


@dataclass
class Plan:
    write: list[FileChange] = field(default_factory=list)
    remove: list[FileChange] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)

    def summary(self, checkpoint_id: str) -> Undone:
        lists = [[each.path for each in self.write], [each.path for each in self.remove], sorted(self.kept)]
        counts = "{:,} files were restored, {:,} removed and {:,} kept. Only the first are listed.".format(
            *map(len, lists)
        )
        restored, removed, kept = (each[:PATHS_SHOWN] for each in lists)
        is_cut = max(map(len, lists)) > PATHS_SHOWN
        return Undone(
            restored=restored,
            removed=removed,
            kept=kept,
            checkpoint_id=checkpoint_id,
            note=counts if is_cut else None,
        )


def undo(call: Call, args: UndoArguments) -> Undone:
    workspace = call.find_workspace(args.workspace_id)
    saved = Checkpoints(call.host, workspace)
    saved.get(args.checkpoint_id)
    with call.host.occupy(workspace):
        finish_abandoned(call.host, workspace)
        with saved.in_use():
            if not call.stage:
                before = _prepare(saved, args)
                call.note("undoing", before=before.id, request=args.to_wire())
            return _apply(saved, args, saved.get(call.noted["before"]))


def preview(call: Call, args: UndoArguments) -> Undone:
    saved = Checkpoints(call.host, call.find_workspace(args.workspace_id))
    with saved.in_use():
        before = _prepare(saved, args)
        return _plan(saved, args, before).summary(before.id)


def finish_abandoned(host: Host, workspace: Workspace) -> None:
    """Finish the workspace's interrupted undos that no caller can repeat, since they had no operation id."""
    for entry in host.interrupted():
        if (
            entry.name == "workspace.undo"
            and entry.operation_id == entry.id
            and entry.data["request"]["workspaceId"] == workspace.id
        ):
            saved = Checkpoints(host, workspace)
            with saved.in_use(), suppress(MoorageError):  # What is left undone then stays as it is.
                if (fresh := journal.get(host.db, entry.id)) and fresh.state == "running":
                    _apply(
                        saved,
                        UndoArguments.model_validate(entry.data["request"]),
                        saved.get(entry.data["before"]),
                    )
            journal.settle(host.db, entry, "it was finished later, where the files had not changed since")


def _prepare(saved: Checkpoints, args: UndoArguments) -> Checkpoint:
    """Take the checkpoint of the present state, and refuse what would go wrong."""
    workspace, chosen = saved.workspace, saved.get(args.checkpoint_id)
    assert workspace.git_dir
    if (workspace.git_dir / "index.lock").exists():
        raise MoorageError(
            "FOREGROUND_BUSY",
            "Another git command is using the index there.",
            f"Wait for it. If none is running, delete {workspace.git_dir}/index.lock.",
        )
    before = take(saved, f"before undoing to {chosen.id}")
    if args.paths:
        known = saved.store.object_ids(
            [
                f"{saved.files(each.id)}/{path}".removesuffix("/.")
                for path in args.paths
                for each in (chosen, before)
            ]
        )
        for path, then, now in zip(args.paths, known[::2], known[1::2], strict=True):
            if not (then or now or os.path.lexists(workspace.root / path)):
                raise MoorageError(
                    "NOT_FOUND",
                    f"Neither that checkpoint nor the checkout has {path[:300]}.",
                    "Give paths from the checkout's top folder.",
                )
        return before
    if (doing := checkouts.operation_in(workspace.git_dir)) and doing.name != saved.details(
        chosen.id
    ).operation:
        raise MoorageError(
            "INVALID_STATE",
            f"Git is {doing.name} there, and would take the old files for the outcome.",
            "Finish or abort that with git first, or undo only some paths.",
        )
    if before.head != chosen.head and not args.move_branch:
        raise MoorageError(
            "INVALID_STATE",
            f"HEAD has moved from {(chosen.head or 'no commit')[:10]} to "
            f"{(before.head or 'no commit')[:10]} since that checkpoint, so its files would revert those commits.",
            "Undo only some paths, or use moveBranch to put the branch back as well.",
        )
    if args.move_branch and chosen.branch not in (None, before.branch):
        tip = refs.commit_of(workspace.root, f"refs/heads/{chosen.branch}")
        if tip not in (None, chosen.head) or discovery.checked_out_at(
            workspaces.primary(saved.host.db, workspace.project_id), chosen.branch or ""
        ):
            raise MoorageError(
                "INVALID_STATE",
                f"That checkpoint was on {chosen.branch}, which has moved on or is checked out elsewhere.",
                "Switch to that branch first, or undo only some paths.",
            )
    return before


def _is_chosen(path: str, paths: Collection[str] | None) -> bool:
    return not paths or "." in paths or disk.is_under(path, paths)


def _plan(saved: Checkpoints, args: UndoArguments, before: Checkpoint) -> Plan:
    root, folder, asked = saved.workspace.root, saved.store.folder, set(args.paths or ())
    then, now = saved.details(args.checkpoint_id), saved.details(before.id)
    ignored, left_out = {*then.ignored, *now.ignored}, set(then.left_out)
    named = {path for path in asked if disk.is_under(path, ignored)}
    changes = diffs.entries(folder, saved.files(before.id), saved.files(args.checkpoint_id))
    changes += _only_other_modes(saved, args.checkpoint_id, then, now, {each.path for each in changes})
    plan = Plan(
        kept=[
            path
            for path in before.skipped or ()
            if path != UNSAVED_COMMITS and _is_chosen(path.removesuffix("/"), asked)
        ]
    )
    for change in (each for each in changes if _is_chosen(each.path, asked)):
        path = change.path
        is_protected = (
            change.status != "added" and disk.is_under(path, ignored) and not disk.is_under(path, named)
        )
        folders = takewhile(lambda parent: not (root / parent).is_symlink(), disk.parents(path))
        is_foreign = any(os.path.lexists(root / folder / ".git") for folder in folders)
        if is_protected or is_foreign or (change.status == "deleted" and disk.is_under(path, left_out)):
            plan.kept.append(path)
        else:
            (plan.remove if change.status == "deleted" else plan.write).append(change)
    # An old journal beside a database that stays would corrupt it.
    staying = set(plan.kept)
    plan.write = (
        [each for each in plan.write if _SQLITE_COMPANION.sub("", each.path) not in staying - {each.path}]
        if staying
        else plan.write
    )
    return plan


def _only_other_modes(
    saved: Checkpoints, checkpoint_id: str, then: Details, now: Details, changed: set[str]
) -> list[FileChange]:
    paths = [
        path
        for path in then.modes.keys() | now.modes.keys()
        if then.modes.get(path) != now.modes.get(path) and path not in changed
    ]
    ids = saved.store.object_ids([f"{saved.files(checkpoint_id)}/{path}" for path in paths]) if paths else []
    kinds = ("100755" if (then.modes.get(path) or now.modes[path]) & 0o100 else "100644" for path in paths)
    return [
        FileChange(path, "modified", None, kind, kind, oid, oid)
        for path, kind, oid in zip(paths, kinds, ids, strict=True)
        if oid
    ]


def _apply(saved: Checkpoints, args: UndoArguments, before: Checkpoint) -> Undone:
    root, chosen, details = (
        saved.workspace.root,
        saved.get(args.checkpoint_id),
        saved.details(args.checkpoint_id),
    )
    head = refs.commit_of(root, "HEAD")
    if not args.paths and head not in (before.head, chosen.head):
        raise MoorageError(
            "INVALID_STATE",
            "HEAD has moved since this undo began, so it was not finished.",
            "See workspace.checkpoints, and undo again.",
        )
    common = repository.common_dir(saved.workspace)
    if args.move_branch and not args.paths and chosen.head:
        saved.store.give_back_commits(root, common, chosen.head)
    plan, done = _plan(saved, args, before), Plan()
    for change in plan.remove:
        done.remove.append(change) if _remove(root, change) else plan.kept.append(change.path)
    for start in range(0, len(plan.write), _BATCH):
        batch = plan.write[start : start + _BATCH]
        for change, content in zip(
            batch, objects.blobs(saved.store.folder, [each.new_id for each in batch]), strict=True
        ):
            done.write.append(change) if _write(root, change, content, details) else plan.kept.append(
                change.path
            )
    if args.move_branch and not args.paths:
        refs.put_head(root, chosen.branch, chosen.head, f"moorage: undo to {chosen.id}")
    staged = [each for each in details.staged if _is_chosen(each.path, args.paths)]
    objects.copy(
        saved.store.folder, common, {each.oid for each in staged if each.mode.startswith(("10", "12"))}
    )
    now_staged = [each.path for each in saved.details(before.id).staged if _is_chosen(each.path, args.paths)]
    moving_files.restore_index(root, chosen.head, staged, now_staged if args.paths else None)
    done.kept = list(dict.fromkeys(plan.kept))
    return done.summary(before.id)


def _holds(root: Path, path: str, *object_ids: str) -> bool:
    return (
        disk.is_storable(root, path)
        and disk.blob_id(root / path, disk.algorithm_of(object_ids[0])) in object_ids
    )


def _remove(root: Path, change: FileChange) -> bool:
    if not _holds(root, change.path, change.old_id):
        return not disk.is_storable(root, change.path)
    (root / change.path).unlink()
    with suppress(OSError):
        for parent in reversed(disk.parents(change.path)):
            (root / parent).rmdir()
    return True


def _write(root: Path, change: FileChange, content: bytes, details: Details) -> bool:
    file = root / change.path
    if any(disk.is_storable(root, parent) for parent in disk.parents(change.path)):
        return False
    if file.is_dir() and not file.is_symlink():
        inside = list(disk.walk(file))
        if not all(stat.S_ISDIR(facts.st_mode) for _, facts in inside):
            return False
        for folder, _ in reversed(inside):
            (file / folder).rmdir()
    elif os.path.lexists(file) and not _holds(root, change.path, change.old_id, change.new_id):
        return False
    with replacing(file, sync=False) as draft:
        if change.new_mode == "120000":
            draft.symlink_to(os.fsdecode(content))
        else:
            draft.write_bytes(content)
            draft.chmod(details.mode_of(change.path, change.new_mode))
    return True

"""Taking a checkpoint. It only reads the repository, and takes none of git's locks there."""

import hashlib
import json
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp_server.base import clock
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.host.records import workspaces
from mcp_server.host.wire import excerpt, printable
from mcp_server.vcs import checkouts, diffs, objects, status
from mcp_server.vcs.diffs import FileChange
from mcp_server.workspaces import repository
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.checkpoints import last_look, store
from mcp_server.workspaces.checkpoints.selection import Selection
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints, Details
from mcp_server.workspaces.loss.caches import Caches

SKIPPED_SHOWN = 30
UNSAVED_COMMITS = "(unpushed commits)"


def take(saved: Checkpoints, reason: str, *, always: bool = False) -> Checkpoint:
    """The checkpoint of the present state: the last one, if nothing has changed. Hold `saved.in_use()`.

    With `always`, there is a new one in any case.
    """
    assert saved.workspace.git_dir
    file = last_look.file_of(saved.host.home, saved.workspace.git_dir)
    checkpoint, look = _take(saved, reason, always, last_look.read(file))
    write_atomic(file, json.dumps(look), sync=False)
    return checkpoint


def _take(
    saved: Checkpoints, reason: str, always: bool, last: dict[str, Any]
) -> tuple[Checkpoint, dict[str, Any]]:
    workspace, snapshots = saved.workspace, saved.store
    root, common = workspace.root, repository.common_dir(workspace)
    if not snapshots.exists:
        snapshots.create_for(root)
    previous = next(iter(saved.listed(last.get("id", "")) or saved.listed()), None)
    if not previous or previous.id != last.get("id"):  # The index may name objects that have been pruned.
        snapshots.drop_index(workspace.id)
        last = {}
    chosen, umask = _selection(saved), ~root.stat().st_mode & 0o077
    with snapshots.index_of(workspace.id, root) as index, ThreadPoolExecutor(3) as pool:
        stale, indexed, in_git = (
            pool.submit(index.changed),
            pool.submit(index.paths),
            pool.submit(status.tracked, root),
        )
        seen = status.read(root, ignored=True)
        chosen.take_from(seen)
        tracked, hidden = in_git.result().paths, in_git.result().flagged
        for path in hidden:
            chosen.watch(path)
        wanted, held = tracked | chosen.files, set(indexed.result())
        # A file that git calls clean now may have been put back since the index was compared.
        suspect = {*stale.result(), *chosen.stamps, *last.get("dirty", ()), *last.get("recent", ())}
        began = time.time()
        unread = (wanted - held) | (wanted & suspect)
        facts = {path: found for path in unread if (found := chosen.admit(path))}
        if sum(each.st_size for each in facts.values()) > chosen.settings.total_bytes:
            raise MoorageError(
                "LIMIT_EXCEEDED",
                "Its files are larger than `total_bytes` under [checkpoints] in config.toml.",
                "Raise that limit.",
            )
        gone = (held - wanted) | ((held & unread) - facts.keys())
        files_tree = index.update(facts, gone)
        held = (held - gone) | facts.keys()

        modes = {
            path: mode for path, mode in last.get("modes", {}).items() if path in held and path not in facts
        }
        for path, each in facts.items():
            usual = (0o777 if each.st_mode & 0o100 else 0o666) & ~umask
            if stat.S_ISREG(each.st_mode) and stat.S_IMODE(each.st_mode) != usual:
                modes[path] = stat.S_IMODE(each.st_mode)
        if seen.head and not snapshots.save_commits(
            root, common, seen.head, chosen.settings.total_bytes // 4
        ):
            chosen.skipped.add(UNSAVED_COMMITS)
        doing = checkouts.operation_in(workspace.git_dir)
        details = Details(
            seen.staged,
            [path.removesuffix("/") for path in seen.ignored],
            sorted(path.removesuffix("/") for path in chosen.skipped | chosen.unwanted | chosen.never),
            umask,
            dict(sorted(modes.items())),
            doing.name if doing else None,
        )
        # Caches come and go, and that alone is no reason for a checkpoint.
        state = hashlib.sha256(
            repr(
                (files_tree, seen.head, seen.branch, seen.staged, details.modes, sorted(chosen.skipped))
            ).encode()
        ).hexdigest()
        if always or not previous or state != last.get("state"):
            changes = (
                diffs.entries(snapshots.folder, saved.files(previous.id), files_tree) if previous else []
            )
            checkpoint = Checkpoint(
                id=f"cp-{max(time.time_ns() // 10**6, int(previous.id[3:], 16) + 1 if previous else 0):011x}",
                at=clock.now(),
                reason=excerpt(printable(reason), 200),
                head=seen.head,
                branch=seen.branch and printable(seen.branch),
                files=len(held),
                changed=len(changes),
                lost=(previous and _count_losses(root, previous, changes, seen, set(last.get("dirty", ()))))
                or None,
                skipped=[printable(path) for path in sorted(chosen.skipped)[:SKIPPED_SHOWN]] or None,
            )
            _record(saved, checkpoint, files_tree, details)
            previous = checkpoint
    look = {"id": previous.id, "state": state, "status": repr(seen), "stamps": chosen.stamps, "modes": modes}
    # Git compares times in whole seconds, so it will not notice a chmod of these in the same second.
    recent = [path for path, each in facts.items() if each.st_ctime > began - 1.1]
    return previous, {**look, "dirty": [*seen.changed, *seen.untracked], "recent": recent}


def _selection(saved: Checkpoints) -> Selection:
    host, root = saved.host, saved.workspace.root
    never = {str(host.home.relative_to(root))} if host.home.is_relative_to(root) else set()
    caches: list[str] = []
    with suppress(MoorageError):  # A faulty .moorage.toml must not cost the protection.
        in_force = project_settings.in_force(host.db, workspaces.primary(host.db, saved.workspace.project_id))
        caches, services = in_force.settings.caches, in_force.settings.services.values()
        never |= {os.path.normpath(os.path.join(each.cwd, path)) for each in services for path in each.data}
    return Selection(root, Caches(root, caches), never, store.settings(host))


def _count_losses(
    root: Path, previous: Checkpoint, changes: list[FileChange], seen: status.Status, was_dirty: set[str]
) -> int:
    """Files that are gone, uncommitted edits that were put back, and a HEAD that has left its commit behind."""
    is_dirty = {*seen.changed, *seen.untracked}
    moved = previous.head and previous.head != seen.head
    left_behind = moved and not (
        seen.head and previous.head and objects.is_ancestor(root, previous.head, seen.head)
    )
    # A file that was edited once more and then committed is clean too, and nothing of it is lost.
    committed = (
        objects.changes(root, previous.head, seen.head)
        if moved and not left_behind and previous.head and seen.head
        else {}
    )
    return bool(left_behind) + sum(
        each.status == "deleted"
        or (each.path in was_dirty and each.path not in is_dirty and each.path not in committed)
        for each in changes
    )


def _record(saved: Checkpoints, checkpoint: Checkpoint, files_tree: str, details: Details) -> None:
    snapshots, folders = saved.store, {"files": files_tree}
    if staged := {each.oid for each in details.staged if each.mode.startswith(("10", "12"))}:
        objects.copy(repository.common_dir(saved.workspace), snapshots.folder, staged)
        folders["staged"] = snapshots.tree({}, {oid: oid for oid in staged})
    tree = snapshots.tree(folders, {"details.json": snapshots.blob(json.dumps(details._asdict()).encode())})
    snapshots.record(saved.ref(checkpoint.id), tree, json.dumps(checkpoint.to_wire()))

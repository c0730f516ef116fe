"""Which checkpoints are kept, and packing their store."""

import time
from contextlib import suppress
from datetime import datetime
from glob import glob
from itertools import pairwise
from typing import NamedTuple

from mcp_server.base import clock, locks
from mcp_server.host import checkpoint_settings
from mcp_server.host.host import Host
from mcp_server.host.records import availability, workspaces
from mcp_server.vcs.snapshots.store import SnapshotStore
from mcp_server.workspaces import repository
from mcp_server.workspaces.checkpoints import store
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints

SPACING = ((2 * 86_400, 3600), (3 * 3600, 600))
"""Past each age in seconds, one checkpoint is kept for each stretch of this many."""
LOOSE_REFS = 100
"""After this many checkpoints, the store is packed."""


def to_delete(listed: list[Checkpoint], keep_days: float, *, ended_at: str | None = None) -> list[Checkpoint]:
    """`listed` is newest first. `ended_at` is when their checkout was found to have gone, if it has.

    A checkpoint's age counts from when it was superseded, since until then it was the present state.
    """
    doomed = []
    stretches = set()
    superseded_at = ended_at
    precedes_a_loss = False
    for checkpoint in listed:
        age = 0.0
        if superseded_at:
            age = clock.seconds_since(superseded_at)
        stretch = _stretch_of(checkpoint, age)
        # The one before a loss is the one that will be wanted, and it is known by the `lost` of the one after it.
        is_spare = stretch in stretches and not (precedes_a_loss or checkpoint.lost)
        if is_spare or age > keep_days * 86_400:
            doomed.append(checkpoint)
        stretches.add(stretch)
        superseded_at = checkpoint.at
        precedes_a_loss = bool(checkpoint.lost)
    return doomed


def _stretch_of(checkpoint: Checkpoint, age: float) -> object:
    """Of the checkpoints that share a stretch of time, only the newest is kept."""
    for least_age, seconds in SPACING:
        if age > least_age:
            return seconds, datetime.fromisoformat(checkpoint.at).timestamp() // seconds
    return checkpoint.id


def maintain_if_overdue(host: Host, project_id: str) -> None:
    """For a project whose timer may never run. Unlike `maintain_if_due`, it does not measure the store each time."""
    snapshots = store.store_of(host, project_id)
    if _seconds_since_thinning(snapshots) > 86_400 or _has_many_loose_refs(snapshots):
        maintain_if_due(host, project_id)


def _seconds_since_thinning(snapshots: SnapshotStore) -> float:
    """For a store that was never thinned, since it was made."""
    for name in ("thinned", "config"):
        with suppress(FileNotFoundError):
            return time.time() - (snapshots.folder / name).stat().st_mtime
    return 0


def _has_many_loose_refs(snapshots: SnapshotStore) -> bool:
    return len(glob("refs/checkpoints/*/*", root_dir=snapshots.folder)) >= LOOSE_REFS


def maintain_if_due(host: Host, project_id: str) -> None:
    snapshots = store.store_of(host, project_id)
    stamp = snapshots.folder / "thinned"
    if not snapshots.exists:
        return
    waited = _seconds_since_thinning(snapshots)
    is_daily = not stamp.exists() or waited > 86_400
    must_thin = is_daily or (waited > 60 and snapshots.size() > checkpoint_settings.of(host).total_bytes)
    if not (must_thin or _has_many_loose_refs(snapshots)):
        return
    descriptor = locks.acquire(host.lock("checkpoints", project_id))
    if descriptor is None:
        return
    try:
        if must_thin:
            stamp.touch()  # First, so that a packing which does not fit on the disk is not tried at every look.
            _thin(host, project_id)
        else:
            snapshots.pack(pruning=False)
    finally:
        locks.release(descriptor)


class _Spare(NamedTuple):
    """A checkpoint that may go early if the store is too large. They go in this order."""

    precedes_a_loss: bool
    superseded_at: str
    ref: str


def _thin(host: Host, project_id: str) -> None:
    snapshots = store.store_of(host, project_id)
    settings = checkpoint_settings.of(host)
    owners = {ref.split("/")[2] for ref in snapshots.messages("refs/checkpoints")}
    heads = set()
    spare = []
    for owner in owners:
        saved = Checkpoints(host, workspaces.get(host.db, owner))
        ended_at = _note_ending(saved)
        listed = saved.listed()
        doomed = {checkpoint.id for checkpoint in to_delete(listed, settings.keep_days, ended_at=ended_at)}
        snapshots.delete(map(saved.ref, doomed))
        kept = [checkpoint for checkpoint in listed if checkpoint.id not in doomed]
        heads |= {checkpoint.head or "" for checkpoint in kept}
        spare += [_Spare(bool(newer.lost), newer.at, saved.ref(older.id)) for newer, older in pairwise(kept)]
        if ended_at and kept:
            spare.append(_Spare(False, ended_at, saved.ref(kept[0].id)))
    primary = workspaces.primary(host.db, project_id)
    if availability.observe(primary).availability == "available":
        snapshots.keep_only_commits(primary.root, repository.common_dir(primary), heads)
    snapshots.pack(pruning=True)
    spare.sort()
    while spare and snapshots.size() > settings.total_bytes:
        count = len(spare) // 3 + 1
        snapshots.delete(checkpoint.ref for checkpoint in spare[:count])
        del spare[:count]
        snapshots.pack(pruning=True)


def _note_ending(saved: Checkpoints) -> str | None:
    """When the checkout was first found to have gone, which superseded its last checkpoint. None while it is there."""
    note = saved.store.folder / "ended" / saved.workspace.id
    if saved.workspace.state == "active":
        note.unlink(missing_ok=True)  # It may have been restored.
        return None
    saved.store.drop_index(saved.workspace.id)
    if not note.exists():
        note.parent.mkdir(exist_ok=True)
        note.touch()
    return clock.iso(note.stat().st_mtime)


def delete_all(saved: Checkpoints) -> None:
    """For a worktree that a person has had destroyed."""
    if saved.store.exists:
        with locks.hold(saved.host.lock("checkpoints", saved.workspace.project_id), seconds=120):
            saved.store.delete(saved.store.messages(saved.ref("")))
            saved.store.drop_index(saved.workspace.id)
            _thin(saved.host, saved.workspace.project_id)

"""Which checkpoints are kept, and packing their store."""

import time
from datetime import datetime
from glob import glob

from mcp_server.base import clock, locks
from mcp_server.host.host import Host
from mcp_server.host.records import availability, workspaces
from mcp_server.workspaces import repository
from mcp_server.workspaces.checkpoints import store
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints

SPACING = ((2 * 86_400, 3600), (3 * 3600, 600))
"""Past each age in seconds, one checkpoint is kept for each stretch of this many."""
LOOSE_REFS = 100
"""After this many checkpoints, the store is packed."""


def to_delete(listed: list[Checkpoint], keep_days: float, *, keep_newest: bool) -> list[Checkpoint]:
    """`listed` is newest first. The one before a loss is never thinned out: it is the one that will be wanted."""
    doomed, stretches = [], set()
    for each, newer in zip(listed, [None, *listed], strict=False):
        age = clock.seconds_since(each.at)
        spacing = next((seconds for least, seconds in SPACING if age > least), 0)
        stretch = (spacing, datetime.fromisoformat(each.at).timestamp() // spacing) if spacing else each.id
        is_spare = stretch in stretches and not (newer and newer.lost)
        stretches.add(stretch)
        if (is_spare or age > keep_days * 86_400) and (newer or not keep_newest):
            doomed.append(each)
    return doomed


def maintain_if_due(host: Host, project_id: str) -> None:
    snapshots = store.store_of(host, project_id)
    stamp = snapshots.folder / "thinned"
    if not snapshots.exists:
        return
    is_daily = not stamp.exists() or time.time() - stamp.stat().st_mtime > 86_400
    is_full = snapshots.size() > store.settings(host).total_bytes and (
        is_daily or time.time() - stamp.stat().st_mtime > 60
    )
    if not (
        is_daily or is_full or len(glob("refs/checkpoints/*/*", root_dir=snapshots.folder)) >= LOOSE_REFS
    ):
        return
    if (descriptor := locks.acquire(host.lock("checkpoints", project_id))) is None:
        return
    try:
        if is_daily or is_full:
            _thin(host, project_id)
            stamp.touch()
        else:
            snapshots.pack(pruning=False)
    finally:
        locks.release(descriptor)


def _thin(host: Host, project_id: str) -> None:
    snapshots, settings = store.store_of(host, project_id), store.settings(host)
    owners = {ref.split("/")[2] for ref in snapshots.messages("refs/checkpoints")}
    heads, spare = set(), []
    for saved in (Checkpoints(host, workspaces.get(host.db, owner)) for owner in owners):
        listed, is_active = saved.listed(), saved.workspace.state == "active"
        doomed = {each.id for each in to_delete(listed, settings.keep_days, keep_newest=is_active)}
        snapshots.delete(map(saved.ref, doomed))
        kept = [each for each in listed if each.id not in doomed]
        heads |= {each.head or "" for each in kept}
        spare += [
            (bool(newer and newer.lost), each.id, saved.ref(each.id))
            for each, newer in zip(kept, [None, *kept], strict=False)
            if newer or not is_active
        ]
        if not is_active:
            snapshots.drop_index(saved.workspace.id)
    primary = workspaces.primary(host.db, project_id)
    if availability.observe(primary).availability == "available":
        snapshots.keep_only_commits(primary.root, repository.common_dir(primary), heads)
    snapshots.pack(pruning=True)
    spare.sort()
    while spare and snapshots.size() > settings.total_bytes:
        count = len(spare) // 3 + 1
        snapshots.delete(ref for _, _, ref in spare[:count])
        del spare[:count]
        snapshots.pack(pruning=True)


def delete_all(saved: Checkpoints) -> None:
    """For a worktree that a person has had destroyed."""
    if saved.store.exists:
        with locks.hold(saved.host.lock("checkpoints", saved.workspace.project_id), seconds=120):
            saved.store.delete(saved.store.messages(saved.ref("")))
            saved.store.drop_index(saved.workspace.id)
            _thin(saved.host, saved.workspace.project_id)

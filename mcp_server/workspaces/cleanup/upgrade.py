"""Bringing the rescues that earlier releases stored up to date.

Release 0.1.0 kept a rescue's commits and staged contents under refs, which `git push --mirror` publishes. Release
0.2.0 gave a rescue of build output a date, after which it deletes it. Each step here can be repeated after a kill.
"""

import json
import logging
import shutil
from contextlib import suppress
from pathlib import Path

from mcp_server.base import locks
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.vcs import refs
from mcp_server.workspaces.cleanup import rescue, rescued_objects
from mcp_server.workspaces.cleanup.rescue import StoredRescue


def upgrade_all(host: Host) -> bool:
    """Returns whether all are up to date. One that is in use or out of reach is left as it is, and still restores."""
    is_done = True
    for saved in rescue.read_all(host).readable:
        if not (saved.has_refs or saved.has_void_date):
            continue
        try:
            with locks.hold(host.lock("workspace", saved.summary.workspace_id), seconds=0):
                # It is read again, since another process may have done this meanwhile.
                is_done &= _upgrade(host, rescue.get(host, saved.summary.id))
        except (MoorageError, OSError) as problem:
            logging.getLogger("moorage").info("%s was not upgraded: %s", saved.folder, problem)
            is_done = False
    return is_done


def _upgrade(host: Host, saved: StoredRescue) -> bool:
    if saved.has_void_date:
        rescue.amend(saved, expiresAt=None, unasked=True)
    if not saved.has_refs:
        return True
    common_dir = rescue.repository_of(host, saved)
    if not common_dir.is_dir():
        return False
    if saved.summary.ref:
        if not refs.commit_of(common_dir, saved.summary.ref):
            return False
        _pack(saved, common_dir)
    refs.delete_under(common_dir, saved.ref_prefix)
    rescue.amend(saved, ref=None)
    return True


def _pack(saved: StoredRescue, common_dir: Path) -> None:
    """Make it a rescue of today's format. Its record keeps `ref` until the refs have gone."""
    earlier_parts = {part: saved.items(part) for part in ("git", "files")}
    tips = refs.listing(common_dir, saved.ref_prefix).values()
    # An attempt that was killed may have listed packs, and a listing must never name files that are gone.
    write_atomic(saved.folder / "items.json", json.dumps(earlier_parts))
    _delete_packs(saved)
    try:
        packed = rescued_objects.save_tips(common_dir, list(tips), saved.summary.head, saved.folder)
    except BaseException:
        _delete_packs(saved)  # At once: they may be what filled the disk.
        raise
    parts = {**earlier_parts, "objects": packed.packs, "lfs": packed.lfs}
    listing = {**parts, "requires": packed.requires, "shallow": packed.shallow}
    write_atomic(saved.folder / "items.json", json.dumps(listing))
    rescue.amend(saved, format=rescue.FORMAT, bytes=rescue.bytes_in(parts))


def _delete_packs(saved: StoredRescue) -> None:
    for part in ("objects", "lfs"):
        with suppress(FileNotFoundError):
            shutil.rmtree(saved.folder / part)

"""Counting what one checkpoint had and the next lacks. That tells a person which one to go back to."""

import os
from collections.abc import Collection
from pathlib import Path

from mcp_server.base import disk
from mcp_server.vcs import objects
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.status import Status
from mcp_server.workspaces.checkpoints.store import Skipped


def count(
    root: Path,
    seen: Status,
    changes: list[FileChange],
    *,
    old_head: str | None,
    was_dirty: Collection[str],
    was_skipped: list[Skipped],
) -> int:
    """Files that are gone, uncommitted edits that were put back, and a HEAD that has left its commit behind.

    What the earlier checkpoint skipped counts too: it is lost all the more.
    """
    left_behind = False
    committed: Collection[str] = ()
    if old_head and old_head != seen.head:
        if seen.head and objects.is_ancestor(root, old_head, seen.head):
            committed = objects.changes(root, old_head, seen.head)
        else:
            left_behind = True

    # A file also leaves the checkpoints by growing too large, or by becoming a service's data.
    dropped = {change.path for change in changes if change.status == "deleted"}
    gone = {path for path in dropped if not disk.is_storable(root, path)}
    gone |= {skipped.path for skipped in was_skipped if not os.path.lexists(root / skipped.path)}

    rewritten = {change.path for change in changes} - dropped
    rewritten |= {skipped.path for skipped in was_skipped if skipped.in_git is False}
    # A file that was edited once more and then committed is clean too, and nothing of it is lost.
    put_back = rewritten.intersection(was_dirty).difference(seen.changed, seen.untracked, committed)
    return len(gone | put_back) + int(left_behind)

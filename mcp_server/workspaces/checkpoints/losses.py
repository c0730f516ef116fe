"""Counting what one checkpoint had and the next lacks. That tells a person which one to go back to."""

import os
from collections.abc import Collection
from pathlib import Path

from mcp_server.base import disk
from mcp_server.vcs import checkouts, objects, reflog
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.status import Status
from mcp_server.vcs.working_tree import WorkingTree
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
            if not _was_reset_since(root, old_head):
                committed = objects.changes(root, old_head, seen.head)
        else:
            left_behind = not _was_only_synced_since(root, old_head)

    # A file also leaves the checkpoints by growing too large, or by becoming a service's data.
    dropped = {change.path for change in changes if change.status == "deleted"}
    gone = {path for path in dropped if not disk.is_storable(root, path)}
    gone |= {skipped.path for skipped in was_skipped if not os.path.lexists(root / skipped.path)}

    rewritten = {change.path for change in changes} - dropped
    rewritten |= {skipped.path for skipped in was_skipped if skipped.in_git is False}
    # A file that was edited once more and then committed is clean too, and nothing of it is lost.
    put_back = rewritten.intersection(was_dirty).difference(seen.changed, seen.untracked, committed)
    return len(gone | put_back) + int(left_behind)


def _moves_since(root: Path, old_head: str) -> list[reflog.Move]:
    git_dir = checkouts.git_dir_of(root)
    if git_dir is None:
        return []
    moves = reflog.read(WorkingTree(root, git_dir))
    departures = [position for position, move in enumerate(moves) if move.old == old_head != move.new]
    if not departures:
        return []
    return [move for move in moves[departures[-1] :] if move.old != move.new]


def _was_reset_since(root: Path, old_head: str) -> bool:
    """`git reset --hard` to a newer commit destroys edits, even to the files that that commit changes."""
    return any(move.message.startswith("reset:") for move in _moves_since(root, old_head))


def _was_only_synced_since(root: Path, old_head: str) -> bool:
    """A sync gives the branch's commits new ids, and loses none of them."""
    moves = _moves_since(root, old_head)
    return bool(moves) and all(move.message.startswith(("moorage: sync", "commit:")) for move in moves)

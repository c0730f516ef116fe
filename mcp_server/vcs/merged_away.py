"""Whether a merge has *merged away* a fork point: left its changes to the target, as a sync's merge does.

A later merge must not start from such a fork point. It would take the absence of those changes for the branch's own
work. After a plain `git merge` of the same parents it must, or it would take the changes themselves for that.

The merge's files tell the two apart, since a person may reword or amend it. A sync also names the fork points in its
message, for what the files cannot tell: that a person kept some of the changes on purpose, in resolving a conflict.
"""

import re
from collections.abc import Sequence

from mcp_server.vcs import objects
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.run import Where


def with_fork_points(message: str, fork_points: Sequence[str]) -> str:
    """The message of a merge that takes in a target, and leaves these fork points' changes to that."""
    if not fork_points:
        return message
    return message + "\n" + "".join(f"Fork-point: {commit}\n" for commit in fork_points)


def remaining(folder: Where, fork_points: Sequence[str], own: Sequence[Commit]) -> list[str]:
    """The fork points that no merge among these commits has merged away."""
    merges = [commit for commit in own if len(commit.parents) == 2]
    return [
        point for point in fork_points if not any(_is_merged_away(folder, point, merge) for merge in merges)
    ]


def _is_merged_away(folder: Where, point: str, merge: Commit) -> bool:
    if point == merge.parents[1]:  # The merge took it in, however its conflicts were resolved.
        return False
    with_it = [parent for parent in merge.parents if objects.is_ancestor(folder, point, parent)]
    if len(with_it) != 1:
        return False
    (ours,) = with_it
    (theirs,) = set(merge.parents) - {ours}
    if not objects.merge_base(
        folder, ours, theirs
    ):  # Git merges unrelated histories only when it is told to.
        return False
    plain, plain_conflicts = objects.merge(folder, ours, theirs)
    is_named = f"Fork-point: {point}" in merge.message.splitlines()
    if is_named and merge.tree != plain:
        return True
    theirs_knowing = objects.trial_commit(folder, f"{theirs}^{{tree}}", theirs, point)
    as_a_sync, _ = objects.merge(folder, ours, theirs_knowing)
    telling_paths = set(objects.changes(folder, plain, as_a_sync))
    if not telling_paths:
        return is_named
    # To leave the changes out a second time alters nothing, if they are out already.
    again, in_doubt = objects.merge(folder, merge.id, theirs_knowing)
    for path in objects.changes(folder, merge.tree, again):
        if path not in in_doubt or _differs_outside_conflicts(folder, merge, again, theirs_knowing, path):
            return False
    if is_named or telling_paths.difference(in_doubt, plain_conflicts):
        return True
    # Somebody has edited the very lines, or those beside them. The nearer of the two outcomes is what they began with.
    from_a_sync = _distance(folder, merge.tree, as_a_sync, telling_paths)
    return from_a_sync <= _distance(folder, merge.tree, plain, telling_paths)


def _differs_outside_conflicts(folder: Where, ours: Commit, merged: str, theirs: str, path: str) -> bool:
    """Whether a merge has changed a file that conflicts in other places than between its markers."""
    conflict = rf"(?ms)^<+ {ours.id}.*?^>+ {theirs}[^\n]*\n"
    stretches = re.split(conflict.encode(), objects.content(folder, merged, path) or b"")
    if len(stretches) == 1:  # It conflicts as a whole, as when one side has deleted it.
        return False
    first, *between, last = stretches
    rest = objects.content(folder, ours.tree, path) or b""
    if not rest.startswith(first) or not rest.endswith(last):
        return True
    return any(stretch not in rest for stretch in between)


def _distance(folder: Where, one: str, other: str, paths: set[str]) -> int:
    changed_lines = objects.changed_lines(folder, one, other)
    return sum(changed_lines.get(path, 0) for path in paths)

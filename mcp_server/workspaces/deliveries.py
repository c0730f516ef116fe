"""Whether a branch has been *delivered* with git or by a forge: merged, squashed or rebased into another.

Targets, own commits and cleanup all ask here. What Moorage has landed itself is in `landing_records`.
"""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from mcp_server.vcs import objects, refs, squash_detection
from mcp_server.vcs.squash_detection import Match
from mcp_server.workspaces.fork_points import DELIVERED, ForkPoint


def lower_ends(points: Iterable[ForkPoint], lasting: Collection[str]) -> list[str]:
    """The fork points whose commits are delivered, or are on one of these branches. Any others count as its own."""
    return [point.commit for point in points if point.source == DELIVERED or point.holder in lasting]


def copy_in(
    root: Path, head: str, tip: str, lower_ends: Sequence[str] = (), *, is_withdrawn: bool = False
) -> Match | None:
    """Where `tip` has the changes of `head` under other ids.

    `is_withdrawn` says that the branch was pushed, and that the remote has deleted it since.
    """
    match = squash_detection.find(root, head, tip)
    if match:
        return match
    # A child is squashed after its parent, so its commit holds only what came after that one's.
    since = _off_target(root, head, tip, lower_ends)
    if since:
        match = squash_detection.find(root, head, tip, since)
    if match is None and is_withdrawn:
        return _left_with_no_change(root, head, tip)
    return match


def _off_target(root: Path, head: str, tip: str, commits: Sequence[str]) -> list[str]:
    if not commits:
        return []
    ahead = objects.commit_ids(root, [head], [tip])
    return [commit for commit in dict.fromkeys(commits) if commit in ahead]


def _left_with_no_change(root: Path, head: str, tip: str) -> Match | None:
    """A squash is not recognised if it holds edits that were never fetched. Merging it in then leaves nothing over."""
    parents = objects.parents(root, head)
    if len(parents) != 2 or not objects.is_ancestor(root, parents[1], tip):
        return None
    if objects.tree_of(root, head) != objects.tree_of(root, parents[1]):
        return None
    return Match(parents[1], one_by_one=False, has_more=True, is_presumed=True)


def is_merged_work(root: Path, branch: str, head: str, tip: str) -> bool:
    """For a branch whose head `tip` leads to: whether it brought work there, and did not only follow."""
    ref = f"refs/heads/{branch}"
    if not refs.has_only_followed(root, ref):
        left = refs.work_left_by_reset(root, ref)
        if left is None or objects.is_ancestor(root, left, tip) or copy_in(root, left, tip):
            return True
    return objects.came_in_by_a_merge(root, head, tip)

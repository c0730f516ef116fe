"""A branch's *remote copy*: the branch of its name on the remote that it is pushed to, as last fetched.

A copy is *withdrawn* once a fetch has found it deleted there, as a forge does after a merge.
"""

from pathlib import Path
from typing import NamedTuple

from mcp_server.vcs import objects, refs
from mcp_server.vcs.refs import Branches

MOST_PAST_TIPS = 1000


class RemoteCopy(NamedTuple):
    ref: str
    tip: str
    is_withdrawn: bool


def find(root: Path, branches: Branches, branch: str | None) -> RemoteCopy | None:
    tips = {**branches.tips, **branches.withdrawn}
    namesakes = [ref for ref in tips if ref.startswith("refs/remotes/") and refs.local_name(ref) == branch]
    if branch is None or not namesakes:
        return None
    ref = branches._replace(tips=tips).upstream_of(branch)
    if namesakes != [ref]:
        remote, _ = refs.push_destination(root, branch) or ("", "")
        if f"refs/remotes/{remote}/{branch}" in namesakes:
            ref = f"refs/remotes/{remote}/{branch}"
    if ref is None:
        return None
    return RemoteCopy(ref, tips[ref], ref in branches.withdrawn)


def find_live(root: Path, branches: Branches, branch: str | None) -> RemoteCopy | None:
    copy = find(root, branches, branch)
    if copy is None or copy.is_withdrawn:
        return None
    return copy


def was_pruned(branches: Branches, branch: str | None) -> bool:
    """Whether the branch tracks a remote copy whose ref git has removed."""
    tracked = branches.upstreams.get(f"refs/heads/{branch}", "")
    if not tracked.startswith("refs/remotes/") or refs.local_name(tracked) != branch:
        return False
    return tracked not in branches.tips and tracked not in branches.withdrawn


def is_withdrawn(branches: Branches, branch: str | None) -> bool:
    return was_pruned(branches, branch) or any(refs.local_name(ref) == branch for ref in branches.withdrawn)


def past_tips(root: Path, ref: str) -> list[str]:
    """Where a branch or its copy has been, newest first."""
    return [tip.commit for tip in refs.past_tips(root, ref, MOST_PAST_TIPS)]


def unseen_commits(root: Path, branch: str, tip: str) -> set[str]:
    """The commits under a copy's tip that the branch has never had. Any other that it lacks was dropped on purpose."""
    ref = f"refs/heads/{branch}"
    return objects.commit_ids(root, [tip], [ref, *past_tips(root, ref)])

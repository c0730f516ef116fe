"""*Incoming* commits: those that others have pushed to a branch's remote copy, as a reviewer or a forge does."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from mcp_server.vcs import combining, objects, refs
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.run import setting
from mcp_server.workspaces.changes import own_commits, remote_copies
from mcp_server.workspaces.changes.own_commits import OwnCommits
from mcp_server.workspaces.changes.remote_copies import RemoteCopy
from mcp_server.workspaces.changes.targets import Target


class Incoming(NamedTuple):
    name: str
    """The copy's, such as `origin/fix`."""
    unpushed: OwnCommits
    """The branch, with the copy in the place of a target."""
    needs_a_merge: bool


def find(branch: str, own: OwnCommits, target: Target) -> Incoming | str | None:
    """What there is to take in, or a sentence on why the copy's commits are not taken. `own` is against the target."""
    root = target.root
    copy = remote_copies.find_live(root, target.branches, branch)
    if copy is None or branch == target.name:
        return None
    lacking = objects.commit_ids(root, [copy.tip], [own.head, target.tip])
    if not lacking:
        return None
    name = refs.short(copy.ref)
    unseen = remote_copies.unseen_commits(root, branch, copy.tip)
    if lacking.isdisjoint(unseen):
        return f"{name} still has commits that were rewritten or dropped here. They were not taken in."
    pushed_tips = remote_copies.past_tips(root, copy.ref)
    if not _is_the_same_work(branch, target, copy, pushed_tips):
        return f"{name} shares no commit with this branch, so it was not taken in."
    ahead = objects.commits(root, own.head, copy.tip)
    replaced = _replaced_there(root, own, copy, ahead, pushed_tips, unseen)
    rewritten = [
        commit for commit in objects.commits(root, copy.tip, own.head, target.tip) if commit.id not in unseen
    ]
    unpushed = OwnCommits(
        root,
        own.head,
        copy.tip,
        commits=[commit for commit in ahead if commit not in replaced],
        fork_points=own_commits.newest_of(replaced),
        rewritten=own_commits.newest_of(rewritten),
    )
    # A rebase would turn the target's commits, or a parent's, into copies that count as the branch's own.
    holds_others = not {commit.id for commit in unpushed.commits} <= {commit.id for commit in own.commits}
    return Incoming(
        name, unpushed, bool(rewritten) or holds_others or combining.holds_a_merge(unpushed.commits)
    )


def _is_the_same_work(branch: str, target: Target, copy: RemoteCopy, pushed_tips: list[str]) -> bool:
    """Somebody else may have pushed a branch of the same name."""
    ref = f"refs/heads/{branch}"
    if target.branches.upstreams.get(ref) == copy.ref or refs.was_pushed_to(target.root, copy.ref):
        return True
    theirs = objects.commit_ids(target.root, [copy.tip, *pushed_tips], [target.tip])
    ours = objects.commit_ids(target.root, [ref, *remote_copies.past_tips(target.root, ref)], [target.tip])
    return not theirs.isdisjoint(ours)


def _replaced_there(
    root: Path,
    own: OwnCommits,
    copy: RemoteCopy,
    ahead: list[Commit],
    pushed_tips: list[str],
    unseen: set[str],
) -> list[Commit]:
    """The pushed commits that a rewrite of the copy has replaced. None, if that would lose a change of the user's."""
    dropped_ids = objects.commit_ids(own.folder, pushed_tips, [copy.tip, own.tip])
    dropped = [commit for commit in ahead if commit.id in dropped_ids]
    if not dropped:
        return []
    with_changes = {commit.id for commit in own.commits if len(commit.parents) == 1} & dropped_ids
    lost = with_changes - objects.repeated_in(own.folder, own.head, copy.tip)
    lost -= _only_fetched(root, copy, dropped)
    if not lost or lost <= _amended_there(root, own, copy, dropped, pushed_tips, unseen):
        return dropped
    return []


def _amended_there(
    root: Path,
    own: OwnCommits,
    copy: RemoteCopy,
    dropped: list[Commit],
    pushed_tips: list[str],
    unseen: set[str],
) -> set[str]:
    """Those of which the copy has a new version that changes the same files, as after an amend in another clone.

    If a commit was pushed in several versions, the new one may have been made from an older, and so lack a change.
    """
    there = {
        _identity(commit): commit
        for commit in objects.commits(root, copy.tip, own.tip)
        if commit.id in unseen
    }
    candidates = [
        commit
        for commit in dropped
        if _identity(commit) in there and _paths_of(root, commit) <= _paths_of(root, there[_identity(commit)])
    ]
    if not candidates:
        return set()
    pushed = {
        commit.id: _identity(commit)
        for tip in dict.fromkeys(pushed_tips)
        for commit in objects.commits(root, tip, copy.tip, own.tip)
    }
    versions = Counter(pushed.values())
    return {commit.id for commit in candidates if versions[_identity(commit)] == 1}


def _paths_of(root: Path, commit: Commit) -> set[str]:
    return objects.paths_changed_by_commits(root, commit.id, *commit.parents)


def _identity(commit: Commit) -> tuple[str, str, str]:
    """What an amend of a commit's files keeps."""
    return commit.author_email, commit.authored_at, commit.subject


def _only_fetched(root: Path, copy: RemoteCopy, commits: list[Commit]) -> set[str]:
    """Those that somebody else wrote, and that were never pushed from here. They are theirs to rewrite."""
    users_address = setting(root, "user.email").lower()
    if not users_address:
        return set()
    by_others = {commit.id for commit in commits if commit.author_email.lower() != users_address}
    return by_others & objects.commit_ids(root, by_others, refs.tips_pushed_to(root, copy.ref))

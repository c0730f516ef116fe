"""What a worktree's HEAD has been through. Its reflog goes when the worktree does."""

import os
import re
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from mcp_server.vcs.objects import empty_tree
from mcp_server.vcs.run import git
from mcp_server.vcs.working_tree import WorkingTree

_CHECKOUT = re.compile(r"checkout: moving from (\S+) to (.+)")
_REBASE = re.compile(r"(?:rebase|pull)[^:]* \((\w+)\)(?:: returning to (?:refs/heads/)?(.+))?")
_ADDS = re.compile(r"(?:commit|cherry-pick|revert|merge|pull|am)\b")
_VISITS = re.compile(r"checkout:|reset:|Branch: renamed|[^:]*(?:: Fast-forward|\((?:start|finish|abort)\))")
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class Move(NamedTuple):
    """One entry of the reflog: HEAD went from the commit `old` to `new`. An id of zeros stands for no commit."""

    old: str
    new: str
    message: str


def read(tree: WorkingTree) -> list[Move]:
    """Oldest first."""
    if (tree.git_dir / "reftable").is_dir():
        return _read_reftable(tree)
    return read_file(tree.git_dir)


def _read_reftable(tree: WorkingTree) -> list[Move]:
    log = tree.git("log", "-g", "--no-show-signature", "--format=%H %gs", "HEAD", "--", check=False)
    moves: list[Move] = []
    for line in reversed(log.text.split("\n")):
        if not line:
            continue
        new, _, message = line.partition(" ")
        # Git shows only where each move led, so it is taken to begin where the one before it ended.
        old = moves[-1].new if moves else new
        moves.append(Move(old, new, message))
    return moves


def replay(tree: WorkingTree, moves: list[Move]) -> None:
    """Write these moves into a detached HEAD's reflog, in whichever format the repository keeps it."""
    for move in moves:
        tree.git("update-ref", "--no-deref", "-m", move.message or "restored", "HEAD", move.new, check=False)


def read_file(git_dir: Path) -> list[Move]:
    try:
        lines = os.fsdecode((git_dir / "logs/HEAD").read_bytes()).split("\n")
    except FileNotFoundError:
        return []
    moves = []
    for line in lines:
        words = line.split(" ")
        if len(words) > 2:
            message = line.partition("\t")[2]
            moves.append(Move(words[0], words[1], message))
    return moves


def made(moves: list[Move]) -> set[str]:
    """The commits that were made here, as opposed to visited."""
    return {move.new for move in moves[1:] if move.old != move.new and not _VISITS.match(move.message)}


def begins_with_clone(moves: list[Move]) -> bool:
    """Whether the reflog goes back to the making of its repository, by a clone."""
    return bool(moves) and moves[0].message.startswith("clone:")


def left_behind(moves: list[Move], *, detached: bool, unborn: bool = False) -> set[str]:
    """The commits that a detached HEAD moved away from, except those that an amend or a rebase replaced.

    `detached` and `unborn` say how HEAD is now. It is unborn on a branch that has no commit yet.
    """
    left = _left_for_unborn_branches(moves, unborn=unborn)
    replaced: set[str] = set()
    rebase_end: _RebaseEnd | None = None
    # Backwards, since only leaving a place records whether it was a branch.
    for position, (old, new, message) in reversed(list(enumerate(moves))):
        if rebase := _REBASE.match(message):
            step, returned_to = rebase.groups()
            if step in ("finish", "abort"):
                rebase_end = _RebaseEnd(was_aborted=step == "abort", returned_to=returned_to)
            elif step == "start":
                # `git rebase upstream branch` leaves wherever HEAD was, and rebases something else.
                if rebase_end and _last_named(moves[:position]) not in (None, rebase_end.returned_to):
                    left.add(old)
                elif not rebase_end or not rebase_end.was_aborted:
                    replaced.add(old)
                rebase_end = None
        elif message.startswith("commit (amend)"):
            if old != new:
                replaced.add(old)
        elif checkout := _CHECKOUT.match(message):
            rebase_end = None
            came_from = checkout[1]
            detached = bool(_OBJECT_ID.fullmatch(came_from))
            if detached:
                left.add(old)
        elif not message or (detached and not rebase_end and not _ADDS.match(message)):
            left.add(old)
    return {commit for commit in left - replaced if not _is_no_commit(commit)}


class _RebaseEnd(NamedTuple):
    was_aborted: bool
    returned_to: str | None


def _is_no_commit(object_id: str) -> bool:
    return not object_id.strip("0")


def _left_for_unborn_branches(moves: list[Move], *, unborn: bool) -> set[str]:
    """Git logs nothing when HEAD leaves for a branch that has no commit yet. Only what follows shows it."""
    left = set()
    for move, following in pairwise(moves):
        if _is_no_commit(following.old) or following.message.startswith("commit (initial)"):
            left.add(move.new)
    if unborn and moves:
        left.add(moves[-1].new)
    return left


def _last_named(moves: list[Move]) -> str | None:
    """Where the last checkout, or the end of the last rebase, put HEAD, by the name in git's message."""
    for move in reversed(moves):
        match = _CHECKOUT.match(move.message) or _REBASE.match(move.message)
        if match and match[2]:
            return match[2]
    return None


def move_head(root: Path, branch: str, commit: str) -> None:
    """Put HEAD on `branch`, and that and the index at `commit`. No file changes, and the reflog keeps what was left."""
    git(root, "symbolic-ref", "HEAD", f"refs/heads/{branch}")
    git(root, "reset", "--quiet", "--mixed", commit)


def last_commit_before(root: Path, moment: str) -> str:
    """The commit that `root` had at `moment`, or the empty tree. One made in that very second counts as later."""
    second = int(datetime.fromisoformat(moment).timestamp()) - 1
    commit = git(root, "rev-list", "-1", "--first-parent", f"--min-age={second}", "HEAD", "--", check=False)
    return commit.text or empty_tree(root)

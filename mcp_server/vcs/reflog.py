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
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class Move(NamedTuple):
    old: str
    new: str
    message: str


def read(tree: WorkingTree) -> list[Move]:
    """Oldest first."""
    if (tree.git_dir / "reftable").is_dir():
        shown = tree.git("log", "-g", "--no-show-signature", "--format=%H %gs", "HEAD", "--", check=False)
        rows = [line.partition(" ") for line in reversed(shown.text.split("\n")) if line]
        return (
            [Move(old[0], new[0], new[2]) for old, new in zip([rows[0], *rows], rows, strict=False)]
            if rows
            else []
        )
    return read_file(tree.git_dir)


def replay(tree: WorkingTree, moves: list[Move]) -> None:
    """Write these moves into a detached HEAD's reflog, in whichever format the repository keeps it."""
    for move in moves:
        tree.git("update-ref", "--no-deref", "-m", move.message or "restored", "HEAD", move.new, check=False)


def read_file(git_dir: Path) -> list[Move]:
    try:
        lines = os.fsdecode((git_dir / "logs/HEAD").read_bytes()).split("\n")
    except FileNotFoundError:
        return []
    return [
        Move(words[0], words[1], line.partition("\t")[2]) for line in lines if (words := line.split(" "))[2:]
    ]


def made(moves: list[Move]) -> set[str]:
    """The commits that were made here, as opposed to visited."""
    visit = re.compile(r"checkout:|reset:|Branch: renamed|[^:]*(?:: Fast-forward|\((?:start|finish|abort)\))")
    return {move.new for move in moves[1:] if move.old != move.new and not visit.match(move.message)}


def left_behind(moves: list[Move], *, detached: bool, unborn: bool = False) -> set[str]:
    """The commits that a detached HEAD moved away from, except those that an amend or a rebase replaced."""
    # Git logs nothing when HEAD leaves for a branch that has no commit yet.
    left = {
        move.new
        for move, after in pairwise(moves)
        if not after.old.strip("0") or after.message.startswith("commit (initial)")
    }
    left.update(move.new for move in moves[-1:] if unborn)
    replaced: set[str] = set()
    rebase_end: re.Match[str] | None = None
    # Backwards, since only leaving a place records whether it was a branch.
    for position, (old, new, message) in reversed(list(enumerate(moves))):
        if rebase := _REBASE.match(message):
            if rebase[1] in ("finish", "abort"):
                rebase_end = rebase
            elif rebase[1] == "start":
                # `git rebase upstream branch` leaves wherever HEAD was, and rebases something else.
                if rebase_end and _last_named(moves[:position]) not in (None, rebase_end[2]):
                    left.add(old)
                elif not rebase_end or rebase_end[1] == "finish":
                    replaced.add(old)
                rebase_end = None
        elif message.startswith("commit (amend)"):
            replaced.update({old} - {new})
        elif checkout := _CHECKOUT.match(message):
            rebase_end, detached = None, bool(_OBJECT_ID.fullmatch(checkout[1]))
            if detached:
                left.add(old)
        elif not message or (detached and not rebase_end and not _ADDS.match(message)):
            left.add(old)
    return {commit for commit in left - replaced if commit.strip("0")}


def _last_named(moves: list[Move]) -> str | None:
    for move in reversed(moves):
        if (named := _CHECKOUT.match(move.message) or _REBASE.match(move.message)) and named[2]:
            return named[2]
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

"""The commits and git operations that exist only in one worktree's own part of the repository."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base.git import git
from mcp_server.host import checkouts
from mcp_server.workspaces import reflog
from mcp_server.workspaces.tree import Tree

IN_PROGRESS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "MERGE_HEAD": "a merge",
    "MERGE_AUTOSTASH": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or revert",
    "BISECT_LOG": "a bisect",
    "index.lock": "a command that holds index.lock",
}
PRIVATE_REFS = ("refs/worktree/", "refs/bisect/", "refs/rewritten/")
_LASTING_REFS = (
    "--exclude=refs/moorage/*",
    "--exclude=refs/stash",
    "--exclude=refs/bisect/*",
    "--glob=refs/*",
)


@dataclass(frozen=True)
class History:
    head: str | None
    """None on a branch that has no commit yet."""
    branch: str | None
    refs: dict[str, str]
    """Every ref that the worktree sees. A symbolic one has the name that it points to."""
    moves: list[reflog.Move]
    operations: list[str]
    strays: list[str]
    """Tips that no lasting ref holds, besides HEAD."""


def read(git_dir: Path, common_dir: Path) -> History:
    tree = Tree(git_dir, git_dir)
    branch, refs, moves = checkouts.branch_of(git_dir), refs_of(tree), reflog.read(tree)
    head = refs.get(f"refs/heads/{branch}") if branch else tree.git("rev-parse", "--verify", "HEAD").text
    private = {target for name, target in refs.items() if name.startswith(PRIVATE_REFS)}
    if head is None and (git_dir / "reftable").is_dir():
        # Git won't show the reflog of an unborn HEAD, so whatever any reflog names may be this one's.
        private.update(tree.git("rev-list", "--no-walk", "--single-worktree", "--reflog").text.split())
    left = reflog.left_behind(moves, detached=branch is None, unborn=head is None)
    made = reflog.made(moves)
    # One that was only visited, such as a fetched pull request, is not this worktree's work.
    strays = [
        tip
        for tip in sorted(unheld(common_dir, private | left, head) & (private | left))
        if tip in private or tip in made or made & unheld(common_dir, [tip], head)
    ]
    return History(head, branch, refs, moves, in_progress(git_dir, refs), strays)


def refs_of(tree: Tree) -> dict[str, str]:
    shape = "--format=%(refname) %(if)%(symref)%(then)%(symref)%(else)%(objectname)%(end)"
    # The reftable format keeps the likes of CHERRY_PICK_HEAD among the refs, not in files.
    roots = ["--include-root-refs"] if (tree.git_dir / "reftable").is_dir() else []
    lines = tree.git("for-each-ref", shape, *roots).text.split("\n")
    return {name: target for name, _, target in (line.partition(" ") for line in lines if line)}


def in_progress(git_dir: Path, refs: dict[str, str]) -> list[str]:
    return sorted({words for name, words in IN_PROGRESS.items() if name in refs or (git_dir / name).exists()})


def unheld(common_dir: Path, tips: Iterable[str], besides: str | None = None) -> set[str]:
    """The commits under these tips that neither a lasting ref nor `besides` leads to."""
    if not (lines := list(tips)):
        return set()
    asked = "\n".join([*lines, *([f"^{besides}"] if besides else []), ""]).encode()
    found = git(common_dir, "rev-list", "--ignore-missing", "--stdin", "--not", *_LASTING_REFS, stdin=asked)
    return set(found.text.split())

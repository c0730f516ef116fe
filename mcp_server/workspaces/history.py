"""The commits and git operations that exist only in one worktree's own part of the repository."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base.git import git
from mcp_server.host import checkouts
from mcp_server.workspaces import disk, reflog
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
    left = reflog.left_behind(moves, detached=branch is None)
    made = reflog.made(moves)
    # One that was only visited, such as a fetched pull request, is not this worktree's work.
    strays = [
        tip
        for tip in sorted(unheld(common_dir, private | left, head) & (private | left))
        if tip in private or tip in made or made & unheld(common_dir, [tip], head)
    ]
    return History(head, branch, refs, moves, in_progress(git_dir), strays)


def refs_of(tree: Tree) -> dict[str, str]:
    shape = "--format=%(refname) %(if)%(symref)%(then)%(symref)%(else)%(objectname)%(end)"
    lines = tree.git("for-each-ref", shape).text.split("\n")
    return {name: target for name, _, target in (line.partition(" ") for line in lines if line)}


def in_progress(git_dir: Path) -> list[str]:
    return sorted({words for name, words in IN_PROGRESS.items() if (git_dir / name).exists()})


def unheld(common_dir: Path, tips: Iterable[str], besides: str | None = None) -> set[str]:
    """The commits under these tips that neither a lasting ref nor `besides` leads to."""
    if not (lines := list(tips)):
        return set()
    asked = "\n".join([*lines, *([f"^{besides}"] if besides else []), ""]).encode()
    found = git(common_dir, "rev-list", "--ignore-missing", "--stdin", "--not", *_LASTING_REFS, stdin=asked)
    return set(found.text.split())


def submodule_work(git_dir: Path, common_dir: Path) -> dict[str, list[str]]:
    """By submodule, checked out or not: the commits and operations that only its repository here has."""
    modules = git_dir / "modules"
    names = disk.git_dirs_in(modules) if modules.is_dir() else []
    work = {name: _only_in(modules / name, common_dir / "modules" / name) for name in names}
    return {name: found for name, found in work.items() if found}


def _only_in(module: Path, primarys: Path) -> list[str]:
    tree = Tree(module, module)
    moves = reflog.read(tree)
    left = reflog.left_behind(moves, detached=checkouts.branch_of(module) is None)
    stashes = tree.git("rev-list", "-g", "refs/stash", "--", check=False).text.split()
    lines = [*(left & reflog.made(moves)), *stashes]
    if disk.is_git_dir(primarys):
        theirs = Tree(primarys, primarys).git("rev-parse", "--all", "HEAD", check=False)
        lines += [f"^{tip}" for tip in theirs.text.split()]
    asked = os.fsencode("".join(f"{line}\n" for line in lines))
    words = ("rev-list", "--max-count=20", "--ignore-missing", "--all", "--stdin", "--not", "--remotes")
    return [*tree.git(*words, stdin=asked).text.split(), *in_progress(module)]

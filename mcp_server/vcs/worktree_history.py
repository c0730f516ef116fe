"""The commits and git operations that exist only in one worktree's part of the repository, or in its submodules."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base import disk
from mcp_server.base.atomic import write_atomic
from mcp_server.vcs import checkouts, reflog
from mcp_server.vcs.objects import AS_STORED, merge_base
from mcp_server.vcs.run import SLOW_SECONDS, as_lines, git
from mcp_server.vcs.working_tree import WorkingTree


def submodule_work(git_dir: Path, common_dir: Path) -> dict[str, list[str]]:
    """By submodule, checked out or not: the commits and operations that only its repository here has."""
    modules = git_dir / "modules"
    names = disk.git_dirs_in(modules) if modules.is_dir() else []
    each = {name: _only_in(modules / name, common_dir / "modules" / name) for name in names}
    return {name: found for name, found in each.items() if found}


def _only_in(module: Path, primarys: Path) -> list[str]:
    tree = WorkingTree(module, module)
    moves, refs = reflog.read(tree), refs_of(tree)
    made = reflog.made(moves)
    left = reflog.left_behind(moves, detached=checkouts.branch_of(module) is None)
    stashes = tree.git("rev-list", "-g", "refs/stash", "--", check=False).text.split()
    lines = [*(left & made), *stashes]
    if disk.is_git_dir(primarys):
        theirs = WorkingTree(primarys, primarys).git("rev-parse", "--all", "HEAD", check=False)
        lines += [f"^{tip}" for tip in theirs.text.split()]

    def unpushed(*tips: str) -> list[str]:
        asked = os.fsencode("".join(f"{line}\n" for line in lines))
        words = ("rev-list", "--ignore-missing", *tips, "--stdin", "--not", "--remotes")
        return tree.git(*words, stdin=asked).text.split()

    commits = unpushed("--all")
    # A fetch also brings commits that no remote branch leads to: a tag's, or the one that is pinned.
    # The reflog tells them from work, if it is whole and no other checkout shares the repository.
    is_whole = bool(moves) and moves[0].message.startswith("clone:") and not (module / "worktrees").exists()
    if commits and is_whole and made.isdisjoint(commits):
        commits = unpushed("--exclude=refs/tags/*", "--glob=refs/*")
    return [*commits[:20], *in_progress(module, refs)]


def link_submodule(folder: Path, git_dir: Path) -> None:
    """Make a submodule's checkout and its git directory name each other, by relative paths."""
    write_atomic(folder / ".git", os.fsencode(f"gitdir: {os.path.relpath(git_dir, folder)}\n"))
    git("/", "config", "--file", str(git_dir / "config"), "core.worktree", os.path.relpath(folder, git_dir))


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
    tree = WorkingTree(git_dir, git_dir)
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
        for tip in sorted(unreferenced(common_dir, private | left, head) & (private | left))
        if tip in private or tip in made or made & unreferenced(common_dir, [tip], head)
    ]
    return History(head, branch, refs, moves, in_progress(git_dir, refs), strays)


def refs_of(tree: WorkingTree) -> dict[str, str]:
    shape = "--format=%(refname) %(if)%(symref)%(then)%(symref)%(else)%(objectname)%(end)"
    # The reftable format keeps the likes of CHERRY_PICK_HEAD among the refs, not in files.
    roots = ["--include-root-refs"] if (tree.git_dir / "reftable").is_dir() else []
    lines = tree.git("for-each-ref", shape, *roots).text.split("\n")
    return {name: target for name, _, target in (line.partition(" ") for line in lines if line)}


def in_progress(git_dir: Path, refs: dict[str, str]) -> list[str]:
    return sorted({words for name, words in IN_PROGRESS.items() if name in refs or (git_dir / name).exists()})


def unreferenced(common_dir: Path, tips: Iterable[str], besides: str | None = None) -> set[str]:
    """The commits under these tips that neither a lasting ref nor `besides` leads to."""
    if not (lines := list(tips)):
        return set()
    asked = "\n".join([*lines, *([f"^{besides}"] if besides else []), ""]).encode()
    found = git(common_dir, "rev-list", "--ignore-missing", "--stdin", "--not", *_LASTING_REFS, stdin=asked)
    return set(found.text.split())


def objects_beyond(
    tree: WorkingTree | None, common_dir: Path, tips: list[str], head: str | None, base: str | None
) -> tuple[list[str], list[str]]:
    """The objects that `base` lacks, under the tips and in the index of `tree`; and its commits that they rest on."""
    fork = merge_base(common_dir, head, base) if head and base else ""
    # Git leaves out only the files of commits that it stops at, and a merged HEAD gives it none to stop at.
    lines = [*tips, *([f"^{base}"] if base else []), *([f"^{fork}^{{tree}}"] if fork else [])]
    from_index = ["--indexed-objects"] if tree else []
    listed = (
        (tree or WorkingTree(common_dir, common_dir))
        .git(
            *("rev-list", "--single-worktree", "--objects", "--no-object-names", "--boundary"),
            *("--missing=allow-any", *from_index, "--stdin"),
            stdin=as_lines(lines),
            env=AS_STORED,
            timeout=SLOW_SECONDS,
        )
        .text.split()
    )
    boundary = [line[1:] for line in listed if line.startswith("-")]
    return [line for line in listed if not line.startswith("-")], [*boundary, *filter(None, [fork])]

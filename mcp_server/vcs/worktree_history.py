"""The commits and git operations that exist only in one worktree's part of the repository, or in its submodules."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base import disk
from mcp_server.base.atomic import write_atomic
from mcp_server.vcs import checkouts, reflog
from mcp_server.vcs.objects import AS_STORED, merge_base
from mcp_server.vcs.refs import parse_listing
from mcp_server.vcs.run import SLOW_SECONDS, as_lines, git
from mcp_server.vcs.working_tree import WorkingTree


def submodule_work(git_dir: Path, common_dir: Path) -> dict[str, list[str]]:
    """By submodule, checked out or not: the commits and operations that only its repository here has."""
    modules = git_dir / "modules"
    if not modules.is_dir():
        return {}
    work_by_name = {}
    for name in disk.git_dirs_in(modules):
        work = _work_only_in(modules / name, common_dir / "modules" / name)
        if work:
            work_by_name[name] = work
    return work_by_name


def _work_only_in(module: Path, module_of_primary: Path) -> list[str]:
    """Both are git directories of one submodule: this worktree's, and the primary checkout's."""
    tree = WorkingTree(module, module)
    moves = reflog.read(tree)
    refs = refs_of(tree)
    made_here = reflog.made(moves)
    left = reflog.left_behind(moves, detached=checkouts.branch_of(module) is None)
    stashes = tree.git("rev-list", "-g", "refs/stash", "--", check=False).text.split()
    revisions = [*(left & made_here), *stashes]
    if disk.is_git_dir(module_of_primary):
        primary = WorkingTree(module_of_primary, module_of_primary)
        tips_in_primary = primary.git("rev-parse", "--all", "HEAD", check=False).text.split()
        revisions += [f"^{tip}" for tip in tips_in_primary]

    def unpushed(*tips: str) -> list[str]:
        words = ("rev-list", "--ignore-missing", *tips, "--stdin", "--not", "--remotes")
        return tree.git(*words, stdin=as_lines(revisions)).text.split()

    commits = unpushed("--all")
    # A fetch also brings commits that no remote branch leads to: a tag's, or the one that is pinned.
    # The reflog tells them from work, if it is whole and no other checkout shares the repository.
    reflog_tells_all = reflog.begins_with_clone(moves) and not (module / "worktrees").exists()
    if commits and reflog_tells_all and made_here.isdisjoint(commits):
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
    branch = checkouts.branch_of(git_dir)
    refs = refs_of(tree)
    moves = reflog.read(tree)
    if branch:
        head = refs.get(f"refs/heads/{branch}")
    else:
        head = tree.git("rev-parse", "--verify", "HEAD").text
    private = {target for name, target in refs.items() if name.startswith(PRIVATE_REFS)}
    if head is None and (git_dir / "reftable").is_dir():
        # Git won't show the reflog of an unborn HEAD, so whatever any reflog names may be this one's.
        private.update(tree.git("rev-list", "--no-walk", "--single-worktree", "--reflog").text.split())
    left = reflog.left_behind(moves, detached=branch is None, unborn=head is None)
    made_here = reflog.made(moves)
    tips = private | left
    strays = []
    for tip in sorted(tips & unreferenced(common_dir, tips, head)):
        # One that was only visited, such as a fetched pull request, is not this worktree's work.
        if tip in private or tip in made_here or made_here & unreferenced(common_dir, [tip], head):
            strays.append(tip)
    return History(head, branch, refs, moves, in_progress(git_dir, refs), strays)


def refs_of(tree: WorkingTree) -> dict[str, str]:
    options = ["--format=%(refname) %(if)%(symref)%(then)%(symref)%(else)%(objectname)%(end)"]
    if (tree.git_dir / "reftable").is_dir():
        # The reftable format keeps the likes of CHERRY_PICK_HEAD among the refs, not in files.
        options.append("--include-root-refs")
    return parse_listing(tree.git("for-each-ref", *options).text)


def in_progress(git_dir: Path, refs: dict[str, str]) -> list[str]:
    return sorted({words for name, words in IN_PROGRESS.items() if name in refs or (git_dir / name).exists()})


def unreferenced(common_dir: Path, tips: Iterable[str], besides: str | None = None) -> set[str]:
    """The commits under these tips that neither a lasting ref nor `besides` leads to."""
    revisions = list(tips)
    if not revisions:
        return set()
    if besides:
        revisions.append(f"^{besides}")
    words = ("rev-list", "--ignore-missing", "--stdin", "--not", *_LASTING_REFS)
    return set(git(common_dir, *words, stdin=as_lines(revisions)).text.split())


def objects_beyond(
    tree: WorkingTree | None, common_dir: Path, tips: list[str], head: str | None, base: str | None
) -> tuple[list[str], list[str]]:
    """The objects that `base` lacks, under the tips and in the index of `tree`; and its commits that they rest on."""
    fork = None
    if head and base:
        fork = merge_base(common_dir, head, base)
    revisions = list(tips)
    if base:
        revisions.append(f"^{base}")
    if fork:
        # Git leaves out only the files of commits that it stops at, and a merged HEAD gives it none to stop at.
        revisions.append(f"^{fork}^{{tree}}")
    options = ["--single-worktree", "--objects", "--no-object-names", "--boundary", "--missing=allow-any"]
    if tree:
        options.append("--indexed-objects")
    else:
        tree = WorkingTree(common_dir, common_dir)
    listing = tree.git(
        "rev-list", *options, "--stdin", stdin=as_lines(revisions), env=AS_STORED, timeout=SLOW_SECONDS
    )
    object_ids = []
    boundary = []
    for line in listing.text.split():
        if line.startswith("-"):
            boundary.append(line.removeprefix("-"))
        else:
            object_ids.append(line)
    if fork:
        boundary.append(fork)
    return object_ids, boundary

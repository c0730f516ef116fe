"""The commits that only a worktree's own copies of its submodules hold. Those repositories go with it."""

import os
from pathlib import Path

from mcp_server.host import checkouts
from mcp_server.workspaces import disk, history, reflog
from mcp_server.workspaces.tree import Tree


def work(git_dir: Path, common_dir: Path) -> dict[str, list[str]]:
    """By submodule, checked out or not: the commits and operations that only its repository here has."""
    modules = git_dir / "modules"
    names = disk.git_dirs_in(modules) if modules.is_dir() else []
    each = {name: _only_in(modules / name, common_dir / "modules" / name) for name in names}
    return {name: found for name, found in each.items() if found}


def _only_in(module: Path, primarys: Path) -> list[str]:
    tree = Tree(module, module)
    moves, refs = reflog.read(tree), history.refs_of(tree)
    made = reflog.made(moves)
    left = reflog.left_behind(moves, detached=checkouts.branch_of(module) is None)
    stashes = tree.git("rev-list", "-g", "refs/stash", "--", check=False).text.split()
    lines = [*(left & made), *stashes]
    if disk.is_git_dir(primarys):
        theirs = Tree(primarys, primarys).git("rev-parse", "--all", "HEAD", check=False)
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
    return [*commits[:20], *history.in_progress(module, refs)]

"""Writing a worktree's files back, from a rescue or from git. What is there already is never overwritten."""

import os
import shutil
from pathlib import Path

from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.base.git import git
from mcp_server.host import checkouts
from mcp_server.workspaces import disk, repository, snapshot
from mcp_server.workspaces.rescue import Saved
from mcp_server.workspaces.tree import Tree


def unpack(tree: Tree, saved: Saved) -> list[str]:
    items = saved.items("files")
    snapshot.unpack(items, saved.folder / "files", tree.root, tree.root)
    wrong = snapshot.damaged(items, tree.root)
    _relink_submodules(tree, saved)
    return [f"These were changed during the restore, and left so: {', '.join(wrong[:10])}."] if wrong else []


def unpack_git_dir(tree: Tree, saved: Saved) -> None:
    """Write the worktree's own part of the repository, and give another clone what that part relies on."""
    snapshot.unpack(saved.items("git"), saved.folder / "git", tree.root, tree.git_dir, overwrite=True)
    for folder in (tree.git_dir / "rebase-merge", tree.git_dir / "rebase-apply"):
        # A rebase ends by moving its branch from where it began, and fails if that branch is absent.
        if (folder / "head-name").exists() and (folder / "orig-head").exists():
            branch, began = (checkouts.read_pointer(folder / name) for name in ("head-name", "orig-head"))
            if branch.startswith("refs/heads/") and not repository.commit_of(tree.root, branch):
                tree.git("update-ref", "-m", "checkout: restored", branch, began, "")
    if (tree.git_dir / "config.worktree").exists():  # It holds the settings of a sparse checkout.
        shared = tree.git("config", "--local", "--list").text.split("\n")
        # With either of the last two, git would take every worktree for the main one.
        in_the_way = ("extensions.worktreeconfig=true", "core.bare=true", "core.worktree=")
        if not any(line.startswith(in_the_way) for line in shared):
            tree.git("config", "--local", "extensions.worktreeConfig", "true")


def check_out(tree: Tree, *, keep_index: bool) -> None:
    """Write the tracked files that are missing. Git writes them apart, since it leaves a file cut short if it fails."""
    if not keep_index:
        tree.git("read-tree", "--reset", "HEAD")
    wanted = [entry.path for entry in tree.tracked() if entry.stage == "0" and entry.flag not in "Ss"]
    missing = [path for path in wanted if not os.path.lexists(tree.root / path)]
    drafts = tree.root / snapshot.DRAFT
    try:
        tree.git(
            *("checkout-index", "--force", f"--prefix={drafts}/", "-z", "--stdin"),
            stdin=b"".join(os.fsencode(path) + b"\0" for path in missing),
            timeout=repository.SLOW_SECONDS,
        )
        for path in missing:
            # A file or a link may have taken the place of one of its folders.
            above = (tree.root / parent for parent in disk.parents(path))
            if not any(folder.is_symlink() or folder.is_file() for folder in above):
                (tree.root / path).parent.mkdir(parents=True, exist_ok=True)
                os.rename(drafts / path, tree.root / path)
    finally:
        shutil.rmtree(drafts, ignore_errors=True)
    tree.git("update-index", "-q", "--unmerged", "--refresh", timeout=repository.SLOW_SECONDS)


def require_sound(saved: Saved) -> None:
    for part in ("git", "files", "objects", "lfs"):
        copied = [item for item in saved.items(part) if item.kind == "file"]
        if wrong := snapshot.damaged(copied, saved.folder / part):
            raise MoorageError(
                "INVALID_STATE",
                f"The rescue's copy of {wrong[0]} is missing or has been changed. Nothing was restored.",
                f"Its other files can be copied from {saved.folder}, and its commits are in "
                f"{saved.summary.ref or 'the git packs in its objects folder'}.",
            )


def refill(tree: Tree, saved: Saved | None) -> list[str]:
    """Write again what a removal had deleted before it was stopped. What is there stays as it is."""
    if not os.path.lexists(tree.root / ".git"):
        write_atomic(tree.root / ".git", os.fsencode(f"gitdir: {tree.git_dir}\n"))
    if saved:
        require_sound(saved)
        snapshot.unpack(saved.items("files"), saved.folder / "files", tree.root, tree.root)
        return ["Removal had begun. Missing files came back from its rescue; caches may be incomplete."]
    check_out(tree, keep_index=True)
    return ["Removal had begun. Missing tracked files were checked out again; others may be gone."]


def _relink_submodules(tree: Tree, saved: Saved) -> None:
    """A submodule and its git directory name each other by relative paths."""
    for path, inner in saved.submodules.items():
        folder, git_dir = tree.root / path, tree.git_dir / inner
        if checkouts.git_dir_of(folder) == git_dir and tree.root == Path(saved.summary.root):
            continue
        write_atomic(folder / ".git", os.fsencode(f"gitdir: {os.path.relpath(git_dir, folder)}\n"))
        git(
            "/",
            "config",
            "--file",
            str(git_dir / "config"),
            "core.worktree",
            os.path.relpath(folder, git_dir),
        )

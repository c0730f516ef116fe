"""Writing a worktree's files back, from a rescue or from git. What is there already is never overwritten."""

import os
from pathlib import Path

from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.base.git import git
from mcp_server.host import checkouts
from mcp_server.workspaces import repository, snapshot
from mcp_server.workspaces.rescue import Saved
from mcp_server.workspaces.tree import Tree


def unpack(tree: Tree, saved: Saved) -> list[str]:
    items = saved.items("files")
    snapshot.unpack(items, saved.folder / "files", tree.root, tree.root)
    wrong = snapshot.damaged(items, tree.root)
    _relink_submodules(tree, saved)
    return [f"These were changed during the restore, and left so: {', '.join(wrong[:10])}."] if wrong else []


def check_out(tree: Tree, *, keep_index: bool) -> list[str]:
    if not keep_index:
        tree.git("read-tree", "--reset", "HEAD")
    # It skips, with a silent failure, the files that an interrupted restore has written.
    words = tree.git("checkout-index", "-aqu", timeout=repository.SLOW_SECONDS, check=False).stderr.strip()
    return [f"Git could not write every file: {words[:500]}"] if words else []


def require_sound(saved: Saved) -> None:
    for part in ("git", "files"):
        copied = [item for item in saved.items(part) if item.kind == "file"]
        if wrong := snapshot.damaged(copied, saved.folder / part):
            raise MoorageError(
                "INVALID_STATE",
                f"The rescue's copy of {wrong[0]} is missing or has been changed. Nothing was restored.",
                f"Its other files can be copied from {saved.folder}, and its commits are at {saved.summary.ref}.",
            )


def refill(tree: Tree, saved: Saved | None) -> list[str]:
    """Write again what git had deleted before it was stopped. What is there stays as it is."""
    if not os.path.lexists(tree.root / ".git"):
        write_atomic(tree.root / ".git", os.fsencode(f"gitdir: {tree.git_dir}\n"))
    if saved:
        require_sound(saved)
        snapshot.unpack(saved.items("files"), saved.folder / "files", tree.root, tree.root)
        return ["Removal had begun. Missing files came back from its rescue; caches may be incomplete."]
    return [
        "Removal had begun. Missing tracked files were checked out again; others may be gone.",
        *check_out(tree, keep_index=True),
    ]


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

"""Writing a worktree's files back, from a rescue or from git. What is there already is never overwritten."""

import os
import shutil
from pathlib import Path

from mcp_server.base import disk
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import checkouts, reflog, refs, worktree_history
from mcp_server.vcs.run import SLOW_SECONDS
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces.cleanup import verified_copy
from mcp_server.workspaces.cleanup.rescue import StoredRescue

_HOLDERS_OF_REFS = ("HEAD", "logs", "refs", "reftable", "ORIG_HEAD")
"""The files and folders of a git directory whose form depends on how git stores refs."""


def unpack(tree: WorkingTree, saved: StoredRescue) -> list[str]:
    items = saved.items("files")
    verified_copy.unpack(items, saved.folder / "files", tree.root, tree.root)
    changed = verified_copy.damaged(items, tree.root)
    _relink_submodules(tree, saved)
    if not changed:
        return []
    return [f"These were changed during the restore, and left so: {', '.join(changed[:10])}."]


def unpack_git_dir(tree: WorkingTree, saved: StoredRescue) -> None:
    """Write the worktree's own part of the repository, and give another clone what that part relies on."""
    items = saved.items("git")
    had_reftable = any(item.path == "reftable" for item in items)
    has_reftable = (tree.git_dir / "reftable").is_dir()
    if had_reftable != has_reftable:
        # `git refs migrate` has changed the format of refs since, so the saved ones cannot be copied.
        items = [item for item in items if item.path.partition("/")[0] not in _HOLDERS_OF_REFS]
        reflog.replay(tree, saved.moves)
    verified_copy.unpack(items, saved.folder / "git", tree.root, tree.git_dir, overwrite=True)
    for folder in (tree.git_dir / "rebase-merge", tree.git_dir / "rebase-apply"):
        # A rebase ends by moving its branch from where it began, and fails if that branch is absent.
        if (folder / "head-name").exists() and (folder / "orig-head").exists():
            branch = checkouts.read_pointer(folder / "head-name")
            began_at = checkouts.read_pointer(folder / "orig-head")
            if branch.startswith("refs/heads/") and not refs.commit_of(tree.root, branch):
                refs.create(tree.root, branch, began_at, "checkout: restored")
    if (tree.git_dir / "config.worktree").exists():
        tree.enable_own_settings()


def check_out(tree: WorkingTree, *, keep_index: bool) -> None:
    """Write the tracked files that are missing. Git writes them apart, since it leaves a file cut short if it fails."""
    if not keep_index:
        tree.reset_index()
    # S and s mark skip-worktree, as on the files that a sparse checkout leaves out.
    wanted = [entry.path for entry in tree.tracked() if entry.stage == "0" and entry.flag not in "Ss"]
    missing = [path for path in wanted if not os.path.lexists(tree.root / path)]
    drafts = tree.root / verified_copy.DRAFT
    try:
        tree.copy_from_index(missing, drafts)
        for path in missing:
            # A file or a link may have taken the place of one of its folders.
            above = (tree.root / parent for parent in disk.parents(path))
            if not any(folder.is_symlink() or folder.is_file() for folder in above):
                (tree.root / path).parent.mkdir(parents=True, exist_ok=True)
                os.rename(drafts / path, tree.root / path)
    finally:
        shutil.rmtree(drafts, ignore_errors=True)
    tree.refresh_index()


def move_unfinished(tree: WorkingTree, root: Path) -> list[str]:
    """Move a partly restored worktree, with any edits, to a free path, which may be on another disk. Returns notes.

    Its old folder goes last, and only if nothing in it has changed since it was copied.
    """
    is_there = tree.root.is_dir() and checkouts.git_dir_of(tree.root) == tree.git_dir
    stamps = {}
    root.mkdir(parents=True, exist_ok=True)
    try:
        if is_there:
            stamps = _stamps(tree.root)
            _copy_files(tree.root, root)
        write_atomic(root / ".git", os.fsencode(f"gitdir: {tree.git_dir}\n"))
    except BaseException:
        disk.delete(root, SLOW_SECONDS)
        raise
    write_atomic(tree.git_dir / "gitdir", os.fsencode(f"{root}/.git\n"))
    if not is_there:
        return []
    if _stamps(tree.root) != stamps:
        (tree.root / ".git").unlink()
        return [f"{tree.root} was changed while the restore moved from there, so it was left."]
    disk.delete(tree.root, SLOW_SECONDS)
    return []


def _stamps(root: Path) -> dict[str, tuple[int, ...]]:
    return {path: disk.stamp(status) for path, status in disk.walk(root)}


def _is_pointer_or_draft(path: str) -> bool:
    return path == ".git" or os.path.basename(path) == verified_copy.DRAFT


def _copy_files(source: Path, target: Path) -> None:
    items = verified_copy.describe_in_place(source, disk.walk(source, skip=_is_pointer_or_draft))
    verified_copy.unpack(items, source, source, target)
    verified_copy.sync([item for item in items if item.kind == "file"], target)
    differing = verified_copy.damaged(items, target)
    if differing:
        raise OSError(f"the copy of {differing[0]} differs from the original")


def require_sound(saved: StoredRescue) -> None:
    for part in ("git", "files", "objects", "lfs"):
        copied = [item for item in saved.items(part) if item.kind == "file"]
        damaged = verified_copy.damaged(copied, saved.folder / part)
        if damaged:
            place_of_commits = saved.summary.ref or "the git packs in its objects folder"
            raise MoorageError(
                "INVALID_STATE",
                f"The rescue's copy of {damaged[0]} is missing or has been changed. Nothing was restored.",
                f"Its other files can be copied from {saved.folder}, and its commits are in {place_of_commits}.",
            )


def refill(tree: WorkingTree, saved: StoredRescue | None) -> list[str]:
    """Write again what a removal had deleted before it was stopped. What is there stays as it is."""
    if not os.path.lexists(tree.root / ".git"):
        write_atomic(tree.root / ".git", os.fsencode(f"gitdir: {tree.git_dir}\n"))
    if saved:
        require_sound(saved)
        verified_copy.unpack(saved.items("files"), saved.folder / "files", tree.root, tree.root)
        return ["Removal had begun. Missing files came back from its rescue; caches may be incomplete."]
    check_out(tree, keep_index=True)
    return ["Removal had begun. Missing tracked files were checked out again; others may be gone."]


def _relink_submodules(tree: WorkingTree, saved: StoredRescue) -> None:
    """A submodule and its git directory name each other by relative paths."""
    for path, inner in saved.submodules.items():
        folder = tree.root / path
        git_dir = tree.git_dir / inner
        if checkouts.git_dir_of(folder) == git_dir and tree.root == Path(saved.summary.root):
            continue
        worktree_history.link_submodule(folder, git_dir)

"""Where a new worktree goes."""

import os
import re
from pathlib import Path

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import advice, argument
from mcp_server.host.call import Call
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces import repository, store
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.switching import is_claude_code


def folder_name(branch: str) -> str:
    name = re.sub(r"[^\w.+-]+", "-", branch).encode()[:100].decode(errors="ignore")
    return name.strip(".-") or "worktree"


def folder_beside(primary_root: Path) -> Path:
    """Where worktrees go by default: out of sight of the tools that crawl the primary."""
    return primary_root.with_name(primary_root.name.removesuffix(".git") + ".worktrees")


def _goes_inside(call: Call, primary: Workspace) -> bool:
    """Whether to use .claude/worktrees, the only place that Claude Code enters without asking.

    The plugin answers that question, so it needs no such place. JavaScript's test runners crawl hidden and
    ignored folders, so a project with a package.json gets the question rather than another branch's tests.
    """
    is_bare = primary.git_dir == primary.root
    has_plugin = "MOORAGE_CLAUDE_PLUGIN" in call.caller.environment
    if not is_claude_code(call) or is_bare or has_plugin:
        return False
    return not (primary.root / "package.json").exists()


def default_path(call: Call, primary: Workspace, configured: str, branch: str) -> Path:
    """The first free folder named after the branch. Call it under the repository's lock."""
    if configured:
        parent = primary.root / os.path.expanduser(configured)
    elif _goes_inside(call, primary):
        parent = primary.root / ".claude/worktrees"
    else:
        parent = folder_beside(primary.root)
    parent = parent.resolve()
    name = folder_name(branch)
    taken = _registered(call.db, primary)
    path = parent / name
    number = 1
    while path in taken or os.path.lexists(path):
        number += 1
        path = parent / f"{name}-{number}"
    return path


def given_path(start: Path, path: str) -> Path:
    if max(len(os.fsencode(part)) for part in path.split("/")) > 255 or "\n" in path:
        raise _unusable(path[:200], "has a line break, or a name of over 255 bytes")
    return Path(os.path.realpath(start / os.path.expanduser(path)))


def require_free(db: Database, primary: Workspace, path: Path) -> None:
    if path.is_relative_to(repository.common_dir(primary)) and primary.git_dir != primary.root:
        raise _unusable(path, "is inside the repository's git directory")
    if path in _registered(db, primary):
        raise _unusable(path, "is registered in git as a worktree")
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise _unusable(path, "exists and is not an empty folder")
    if not _nearest_existing(path).is_dir():
        raise _unusable(path, "lies under a file")


def hide(primary: Workspace, path: Path) -> None:
    """Keep a worktree that lies inside another checkout out of that checkout's `git status`."""
    outer = checkouts.locate(_nearest_existing(path))
    if outer.common_dir is None or outer.common_dir != primary.common_dir or outer.git_dir == outer.root:
        return
    inner = path.relative_to(outer.root).as_posix()
    if WorkingTree(outer.root, outer.git_dir or outer.root).ignores([f"{inner}/"]):
        return
    hidden = inner
    if inner.startswith(".claude/worktrees/"):  # One line then serves every worktree there.
        hidden = ".claude/worktrees"
    exclude = outer.common_dir / "info/exclude"
    exclude.parent.mkdir(exist_ok=True)
    with exclude.open("ab") as file:
        file.write(os.fsencode(f"\n{project_settings.literal(hidden)}/\n"))


def _nearest_existing(path: Path) -> Path:
    return next(parent for parent in path.parents if os.path.lexists(parent))


def _registered(db: Database, primary: Workspace) -> set[Path]:
    """One that is moved aside for its last check may yet need its place back."""
    return {
        *checkouts.linked_worktrees(repository.common_dir(primary)).values(),
        *store.roots_being_removed(db),
    }


def _unusable(path: Path | str, why: str) -> MoorageError:
    return MoorageError(
        "INVALID_ARGUMENT", f"The path {path} {why}.", advice("Give another {}.", argument("path"))
    )

"""Moving a worktree out of its users' reach, and back. An editor takes no lock, but it does need the path.

The `worktrees` row is written before each step, so any later call can tell how far a killed one got.
"""

import glob
import os
import stat
from contextlib import suppress
from pathlib import Path

from mcp_server.base import disk, locks
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.call import Call
from mcp_server.host.records import journal, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, worktrees
from mcp_server.workspaces import store
from mcp_server.workspaces.cleanup import rescue
from mcp_server.workspaces.loss import inventory

_LATE = ".written-during-cleanup-"
_LOCK_REASON = "Moorage is cleaning it up"


def choose(workspace: Workspace) -> Path:
    """A sibling, so that the move is one rename and relative links keep their meaning."""
    return workspace.root.with_name(f".removing-{workspace.id}-{os.urandom(3).hex()}")


def move(workspace: Workspace, place: Path) -> None:
    """Git's lock keeps it from pruning the absent worktree. Lifting a lock, unlike a write, needs no disk space."""
    git_dir = inventory.own_git_dir(workspace)
    if git_dir and worktrees.lock_reason(git_dir) is None:
        write_atomic(git_dir / "locked", _LOCK_REASON)
    os.rename(workspace.root, place)


def is_locked_by_another(workspace: Workspace) -> bool:
    if workspace.git_dir is None:
        return False
    return worktrees.lock_reason(workspace.git_dir) not in (None, _LOCK_REASON)


def move_back(call: Call, workspace: Workspace) -> list[str]:
    """Undo a cleanup that has removed nothing. Returns what a person should know."""
    record = store.worktree(call.db, workspace.id)
    if record.condemned:
        # First, or a kill would leave it in its place and still marked for removal. Its rescue is kept.
        with call.db.transaction(durable=True):
            store.record(call.db, workspace.id, condemned=None, rescue_id=None)
    if record.aside and os.path.lexists(record.aside):
        if os.path.lexists(workspace.root):
            _take_in_late_writes(workspace, Path(record.aside))
        os.rename(record.aside, workspace.root)
    _tell_git(workspace)
    # Its copy is needless only if the original is all there.
    if record.rescue_id and not record.condemned and workspace.root.exists():
        rescue.delete(call.host, record.rescue_id)
    with call.db.transaction(durable=True):
        store.record(call.db, workspace.id, aside=None, rescue_id=None)
        workspaces.set_state(call.db, workspace.id, "active")
    return late_writes(workspace)


def late_writes(workspace: Workspace) -> list[str]:
    """Notes on what was saved to its path while it was aside and could not join it. The disk is the record."""
    folders = workspace.root.parent.glob(f"{glob.escape(workspace.root.name)}{_LATE}*")
    return [
        f"Files that were written to its path during a cleanup are in {folder}." for folder in sorted(folders)
    ]


def remains(call: Call, workspace: Workspace) -> list[str]:
    """What is left of a worktree that was to be removed."""
    place = store.worktree(call.db, workspace.id).aside
    git_dir = inventory.own_git_dir(workspace)
    return [str(path) for path in (place, git_dir) if path and os.path.lexists(path)]


def mark_removed(call: Call, workspace: Workspace) -> None:
    with call.db.transaction(durable=True):
        store.record(call.db, workspace.id, aside=None, condemned=None)
        workspaces.set_state(call.db, workspace.id, "removed")


def reconcile(call: Call, workspace_id: str) -> Workspace:
    """Settle an interrupted cleanup as far as can be done without deleting. Hold the workspace's lock."""
    workspace = workspaces.get(call.db, workspace_id)
    if workspace.state == "removing":
        _take_over_abandoned_cleanups(call, workspace_id)
        if not store.worktree(call.db, workspace_id).condemned:
            move_back(call, workspace)
        elif not remains(call, workspace):
            mark_removed(call, workspace)
    return workspaces.get(call.db, workspace_id)


def _take_over_abandoned_cleanups(call: Call, workspace_id: str) -> None:
    for entry in call.host.interrupted():
        # With no operationId of the caller's, nobody can repeat it.
        is_abandoned = entry.operation_id == entry.id and entry.name == "workspace.cleanup"
        if is_abandoned and entry.arguments["workspaceId"] == workspace_id:
            journal.settle(call.db, entry, "a later call took it over")


def reconcile_if_abandoned(call: Call, workspace: Workspace) -> None:
    if workspace.state != "removing":
        return
    descriptor = locks.acquire(call.host.lock("workspace", workspace.id))
    if descriptor is None:  # A cleanup that is still at work holds it.
        return
    try:
        with suppress(MoorageError, OSError):  # It stays as it is, and is reported as interrupted.
            reconcile(call, workspace.id)
    finally:
        locks.release(descriptor)


def _tell_git(workspace: Workspace) -> None:
    """Let git know that the worktree is back in its place."""
    git_dir = inventory.own_git_dir(workspace)
    if git_dir is None:
        return
    # `git worktree repair` in the moved folder registers it there, as did release 0.1.0's cleanup.
    if checkouts.registered_root(git_dir) not in (workspace.root, None):
        # A relative link stays one: it may be what lets a container use the repository.
        link = str(workspace.root / ".git")
        if not os.path.isabs(checkouts.read_pointer(git_dir / "gitdir")):
            link = os.path.relpath(link, git_dir)
        write_atomic(git_dir / "gitdir", os.fsencode(link) + b"\n")
    if worktrees.lock_reason(git_dir) == _LOCK_REASON:
        (git_dir / "locked").unlink()


def _take_in_late_writes(workspace: Workspace, place: Path) -> None:
    """Something wrote to the old path meanwhile. Its files join the worktree, and nothing is overwritten."""
    root = workspace.root
    if os.path.lexists(root / ".git") or root.is_symlink() or not root.is_dir():
        raise MoorageError(
            "RECONCILE_REQUIRED",
            f"The worktree is whole at {place}, but something else has taken its place at {root}.",
            advice("Move that away, then use {}.", NextStep("workspace.inspectCleanup")),
        )
    newcomer = root.with_name(f"{root.name}{_LATE}{os.urandom(3).hex()}")
    os.rename(root, newcomer)
    entries = list(disk.walk(newcomer))
    for path, _ in entries[1:]:  # The first is the folder itself.
        if not os.path.lexists(newcomer / path):  # It has moved with its folder.
            continue
        parent = (place / path).parent
        is_behind_a_link = parent.resolve() != parent
        if not is_behind_a_link and not os.path.lexists(place / path):
            with suppress(NotADirectoryError, FileNotFoundError):
                os.rename(newcomer / path, place / path)
    for path, status in reversed(entries):
        if stat.S_ISDIR(status.st_mode):
            with suppress(OSError):  # It still holds what could not join, and `late_writes` reports that.
                os.rmdir(newcomer / path)

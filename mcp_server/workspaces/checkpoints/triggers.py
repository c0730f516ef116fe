"""When checkpoints are taken, and whether a workspace is protected by them."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from mcp_server.base import locks
from mcp_server.base.errors import MoorageError, explain
from mcp_server.host import checkpoint_settings
from mcp_server.host.host import Host
from mcp_server.host.records import availability, relocation, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, status
from mcp_server.workspaces import discovery, repository
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces import store as worktree_store
from mcp_server.workspaces.checkpoints import last_look, retention
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints


def why_none_are_taken(host: Host, workspace: Workspace) -> str | None:
    if workspace.git_dir in (None, workspace.root):
        return (
            "Only a git checkout has checkpoints, and this is a plain folder or a bare repository. If it is a worktree "
            "whose .git file was deleted, `git worktree repair` in the primary checkout brings them back."
        )
    if workspace.root == Path(host.environment.get("HOME", "/")).resolve():
        return "No checkpoint is taken of the home directory."
    if worktree_store.is_ephemeral(host.db, workspace.id):
        return "An ephemeral worktree has no checkpoints."
    if not checkpoint_settings.of(host).enabled:
        return "Checkpoints are switched off in config.toml."
    return None


def _look_file(host: Host, workspace: Workspace) -> Path:
    return last_look.file_of(host.home, repository.with_git(workspace).git_dir)


def why_unprotected(host: Host, workspace: Workspace) -> str | None:
    """Why an undo could not bring this workspace's present files back, if that is known."""
    try:
        if why := why_none_are_taken(host, workspace):
            return why
    except MoorageError as error:
        return error.message
    problem: str | None = last_look.read(_look_file(host, workspace)).get("problem")
    if problem in (None, last_look.SLOW):
        return problem
    return f"The last checkpoint failed: {problem}"


def take_if_changed(host: Host, workspace: Workspace, reason: str, seen: status.Status | None = None) -> None:
    if why_none_are_taken(host, workspace):
        return
    seen = seen or status.read(workspace.root, ignored=True)
    git_dir = repository.with_git(workspace).git_dir
    if last_look.is_unchanged(_look_file(host, workspace), workspace.root, git_dir, seen):
        return
    _take(host, workspace, reason)


def _take(host: Host, workspace: Workspace, reason: str) -> Checkpoint | None:
    from mcp_server.workspaces.checkpoints.take import take  # Most looks find nothing changed.

    saved = Checkpoints(host, workspace)
    with saved.in_use():
        return take(saved, reason)


def take_or_record_problem(
    host: Host, workspace: Workspace, reason: str, seen: status.Status | None = None
) -> None:
    """A failure shows in `why_unprotected`."""
    try:
        take_if_changed(host, workspace, reason, seen)
    except Exception as failure:
        last_look.record_problem(_look_file(host, workspace), explain(failure).message)


def protect(host: Host, workspace: Workspace, reason: str, seen: status.Status | None = None) -> None:
    """Take a checkpoint if anything has changed, and wait for it only briefly."""
    if workspace.git_dir is None:
        return
    worker = threading.Thread(
        target=take_or_record_problem, args=(host, workspace, reason, seen), daemon=True
    )
    worker.start()
    worker.join(last_look.PATIENCE_SECONDS)
    if worker.is_alive():
        last_look.record_problem(_look_file(host, workspace), last_look.SLOW)


def looked_at(host: Host, workspace: Workspace, reason: str, seen: status.Status | None = None) -> None:
    """Save the files that Moorage is about to show, if they have changed. A failure shows in `why_unprotected`.

    It waits for the checkpoint, since a command's exit would cut one short. `seen` must list the ignored files.
    """
    if workspace.git_dir is None:
        return
    # The look must be answered even if the state directory is full or faulty.
    with suppress(OSError, MoorageError):
        # A cleanup holds this lock alone, and what it has half removed is not worth saving.
        descriptor = locks.acquire(host.lock("workspace", workspace.id), shared=True)
        if descriptor is None:
            return
        try:
            take_or_record_problem(host, workspace, reason, seen)
        finally:
            locks.release(descriptor)
        retention.maintain_if_overdue(host, workspace.project_id)


def take_and_wait(host: Host, workspace: Workspace, reason: str) -> Checkpoint | None:
    """For a change that must not go ahead unsaved. None where no checkpoints are taken."""
    if why_none_are_taken(host, workspace):
        return None
    return _take(host, workspace, reason)


def on_timer(host: Host, root: Path) -> tuple[Path, float]:
    """Look after the project at `root`. Returns its primary's folder, which outlasts a worktree's, and the interval."""
    host.db.require_current()
    primary = checkouts.primary_of(checkouts.locate(root))
    settings = checkpoint_settings.of(host)
    is_recorded = workspaces.project_at(host.db, primary) is not None
    uses_moorage = is_recorded or (primary.root / project_settings.FILE).exists()
    if primary.git_dir and uses_moorage and settings.enabled:
        relocation.follow_if_moved(host.db, primary)
        project_id = workspaces.register(host.db, primary).project_id
        _run_round_unless_busy(host, project_id, settings.interval_seconds)
    return primary.root, settings.interval_seconds


def _run_round_unless_busy(host: Host, project_id: str, interval: float) -> None:
    lock = checkpoint_settings.timer_lock(host, project_id)
    descriptor = locks.acquire(lock)
    if descriptor is None:
        return
    try:
        lock.touch()
        for workspace in discovery.refresh(host.db, project_id):
            _look_unless_just_seen(host, workspace, interval)
        retention.maintain_if_due(host, project_id)
    finally:
        locks.release(descriptor)


def _look_unless_just_seen(host: Host, workspace: Workspace, interval: float) -> None:
    if workspace.git_dir is None or availability.observe(workspace).availability != "available":
        return
    file = _look_file(host, workspace)
    # A time in the future means that the clock was set back, and tells nothing.
    if file.exists() and 0 <= time.time() - file.stat().st_mtime < interval / 2:
        return
    from mcp_server.workspaces.checkpoints import undo_move  # Of the triggers, only the timer needs it.

    undo_move.finish_abandoned(host, workspace)
    with suppress(MoorageError), host.occupy(workspace):
        take_or_record_problem(host, workspace, "timer")

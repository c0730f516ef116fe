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
from mcp_server.workspaces import discovery
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces import store as worktree_store
from mcp_server.workspaces.checkpoints import last_look, retention, undo
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints
from mcp_server.workspaces.checkpoints.take import take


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
    return None if checkpoint_settings.of(host).enabled else "Checkpoints are switched off in config.toml."


def why_unprotected(host: Host, workspace: Workspace) -> str | None:
    """Why an undo could not bring this workspace's present files back, if that is known."""
    try:
        if why := why_none_are_taken(host, workspace):
            return why
    except MoorageError as error:
        return error.message
    assert workspace.git_dir
    problem = last_look.read(last_look.file_of(host.home, workspace.git_dir)).get("problem")
    return f"The last checkpoint failed: {problem}" if problem not in (None, last_look.SLOW) else problem


def take_if_changed(host: Host, workspace: Workspace, reason: str, seen: status.Status | None = None) -> None:
    if why_none_are_taken(host, workspace):
        return
    seen = seen or status.read(workspace.root, ignored=True)
    if _is_unchanged(host, workspace, seen):
        return
    saved = Checkpoints(host, workspace)
    with saved.in_use():
        take(saved, reason)


def _is_unchanged(host: Host, workspace: Workspace, seen: status.Status) -> bool:
    assert workspace.git_dir
    file = last_look.file_of(host.home, workspace.git_dir)
    return last_look.is_unchanged(file, workspace.root, workspace.git_dir, seen)


def take_or_record_problem(
    host: Host, workspace: Workspace, reason: str, seen: status.Status | None = None
) -> None:
    """A failure shows in `why_unprotected`."""
    try:
        take_if_changed(host, workspace, reason, seen)
    except Exception as failure:
        assert workspace.git_dir
        last_look.record_problem(last_look.file_of(host.home, workspace.git_dir), explain(failure).message)


def protect(host: Host, workspace: Workspace, reason: str, seen: status.Status | None = None) -> None:
    """Take a checkpoint if anything has changed, and wait for it only briefly."""
    if workspace.git_dir:
        worker = threading.Thread(
            target=take_or_record_problem, args=(host, workspace, reason, seen), daemon=True
        )
        worker.start()
        worker.join(last_look.PATIENCE_SECONDS)
        if worker.is_alive():
            last_look.record_problem(last_look.file_of(host.home, workspace.git_dir), last_look.SLOW)


def looked_at(host: Host, workspace: Workspace, reason: str, seen: status.Status | None = None) -> None:
    """Save the files that Moorage is about to show, if they have changed. A failure shows in `why_unprotected`.

    It waits for the checkpoint, since a command's exit would cut one short. `seen` must list the ignored files.
    """
    if workspace.git_dir is None:
        return
    with suppress(
        OSError, MoorageError
    ):  # The state directory is full or faulty, and the look must be answered.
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
    saved = Checkpoints(host, workspace)
    with saved.in_use():
        return take(saved, reason)


def on_timer(host: Host, root: Path) -> tuple[Path, float]:
    """Look after the project at `root`. Returns its primary's folder, which outlasts a worktree's, and the interval."""
    host.db.require_current()
    main, settings = checkouts.primary_of(checkouts.locate(root)), checkpoint_settings.of(host)
    is_known = workspaces.project_at(host.db, main) or (main.root / project_settings.FILE).exists()
    if main.git_dir and is_known and settings.enabled:
        relocation.follow_if_moved(host.db, main)
        project_id = workspaces.register(host.db, main).project_id
        lock = checkpoint_settings.timer_lock(host, project_id)
        if (descriptor := locks.acquire(lock)) is not None:
            try:
                lock.touch()
                for workspace in discovery.refresh(host.db, project_id):
                    _look_unless_just_seen(host, workspace, settings.interval_seconds)
                retention.maintain_if_due(host, project_id)
            finally:
                locks.release(descriptor)
    return main.root, settings.interval_seconds


def _look_unless_just_seen(host: Host, workspace: Workspace, interval: float) -> None:
    if workspace.git_dir and availability.observe(workspace).availability == "available":
        file = last_look.file_of(host.home, workspace.git_dir)
        if not (file.exists() and 0 <= time.time() - file.stat().st_mtime < interval / 2):
            undo.finish_abandoned(host, workspace)
            with suppress(MoorageError), host.occupy(workspace):
                take_or_record_problem(host, workspace, "timer")

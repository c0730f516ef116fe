"""When checkpoints are taken, and whether a workspace is protected by them."""

import json
import threading
import time
from contextlib import suppress
from pathlib import Path

from mcp_server.base import locks
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError, explain
from mcp_server.host.host import Host
from mcp_server.host.records import availability, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, status
from mcp_server.workspaces import discovery
from mcp_server.workspaces import store as worktree_store
from mcp_server.workspaces.checkpoints import last_look, retention, store, undo
from mcp_server.workspaces.checkpoints.store import Checkpoint, Checkpoints
from mcp_server.workspaces.checkpoints.take import take
from mcp_server.workspaces.creation import repository_settings

PATIENCE_SECONDS = 3
"""How long a command waits for its checkpoint. Then it starts, and the checkpoint goes on beside it."""
_SLOW = "The last checkpoint was too slow to wait for, and has not been seen to finish."


def why_none_are_taken(host: Host, workspace: Workspace) -> str | None:
    if workspace.git_dir in (None, workspace.root):
        return "Only a git checkout has checkpoints, and this is a plain folder or a bare repository."
    if workspace.root == Path(host.environment.get("HOME", "/")).resolve():
        return "No checkpoint is taken of the home directory."
    if worktree_store.is_ephemeral(host.db, workspace.id):
        return "An ephemeral worktree has no checkpoints."
    return None if store.settings(host).enabled else "Checkpoints are switched off in config.toml."


def why_unprotected(host: Host, workspace: Workspace) -> str | None:
    """Why an undo could not bring this workspace's present files back, if that is known."""
    try:
        if why := why_none_are_taken(host, workspace):
            return why
    except MoorageError as error:
        return error.message
    assert workspace.git_dir
    problem = last_look.read(last_look.file_of(host.home, workspace.git_dir)).get("problem")
    return f"The last checkpoint failed: {problem}" if problem not in (None, _SLOW) else problem


def take_if_changed(host: Host, workspace: Workspace, reason: str, seen: status.Status | None = None) -> None:
    if why_none_are_taken(host, workspace) or _is_unchanged(
        host, workspace, seen or status.read(workspace.root, ignored=True)
    ):
        return
    saved = Checkpoints(host, workspace)
    with saved.in_use():
        take(saved, reason)


def _is_unchanged(host: Host, workspace: Workspace, seen: status.Status) -> bool:
    assert workspace.git_dir
    return last_look.is_unchanged(last_look.file_of(host.home, workspace.git_dir), workspace.root, seen)


def protect(host: Host, workspace: Workspace, reason: str, seen: status.Status | None = None) -> None:
    """Take a checkpoint if anything has changed, and wait for it only briefly. A failure shows in `why_unprotected`."""

    def attempt() -> None:
        try:
            take_if_changed(host, workspace, reason, seen)
        except Exception as failure:
            _record_problem(host, workspace, explain(failure).message)

    if workspace.git_dir is None:
        return
    worker = threading.Thread(target=attempt, daemon=True)
    worker.start()
    worker.join(PATIENCE_SECONDS)
    if worker.is_alive():
        _record_problem(host, workspace, _SLOW)


def _record_problem(host: Host, workspace: Workspace, problem: str) -> None:
    assert workspace.git_dir
    file = last_look.file_of(host.home, workspace.git_dir)
    with suppress(OSError):
        write_atomic(file, json.dumps({**last_look.read(file), "problem": problem}), sync=False)


def take_and_wait(host: Host, workspace: Workspace, reason: str) -> Checkpoint | None:
    """For a change that must not go ahead unsaved. None where no checkpoints are taken."""
    if why_none_are_taken(host, workspace):
        return None
    saved = Checkpoints(host, workspace)
    with saved.in_use():
        return take(saved, reason)


def on_timer(host: Host, root: Path) -> None:
    """Look at each checkout of the project at `root`, unless another server has just done so."""
    checkout = checkouts.locate(root)
    main = checkouts.primary_of(checkout)
    if not checkout.git_dir or not (
        workspaces.project_at(host.db, main) or (main.root / repository_settings.FILE).exists()
    ):
        return
    project_id, interval = (
        workspaces.register(host.db, checkout).project_id,
        store.settings(host).interval_seconds,
    )
    if (descriptor := locks.acquire(host.lock("checkpoint-timer", project_id))) is None:
        return
    try:
        for workspace in discovery.refresh(host.db, project_id):
            if workspace.git_dir is None or availability.observe(workspace).availability != "available":
                continue
            file = last_look.file_of(host.home, workspace.git_dir)
            if file.exists() and 0 <= time.time() - file.stat().st_mtime < interval / 2:
                continue
            try:
                undo.finish_abandoned(host, workspace)
                take_if_changed(host, workspace, "timer")
            except Exception as failure:
                _record_problem(host, workspace, explain(failure).message)
        retention.maintain_if_due(host, project_id)
    finally:
        locks.release(descriptor)

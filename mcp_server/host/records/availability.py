"""Whether a workspace is still there, and still the same one: `stat` and small reads, no git process."""

import logging
import os
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Literal

from mcp_server.base import daemon_threads
from mcp_server.base.errors import Code, MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts

Availability = Literal["available", "missing", "unavailable", "unknown", "removed"]
PATIENCE_SECONDS = 3.0


@dataclass(frozen=True)
class Observation:
    availability: Availability
    """`missing` only when deletion is confirmed. Offline, forbidden, locked and slow are `unavailable`."""
    why: str = ""
    replaced: bool = False


_stuck: dict[str, Future[Observation]] = {}
"""By workspace id, the look that has not returned. No second one is started while it hangs."""


def observe(workspace: Workspace) -> Observation:
    if workspace.state in ("removed", "forgotten"):
        return Observation("removed", f"was {workspace.state}")
    if workspace.state == "removing":
        return Observation("unavailable", "is being cleaned up, or its cleanup was interrupted")
    # A hung mount blocks `stat` for ever, so the look happens on a thread that can be left behind.
    look = _stuck.pop(workspace.id, None)
    if look is None or look.done():
        look = daemon_threads.submit(partial(_look, workspace))
        try:
            return look.result(PATIENCE_SECONDS)
        except TimeoutError:
            pass
        except Exception:  # The session must still be able to look and leave.
            logging.getLogger("moorage").exception("Looking at %s failed", workspace.root)
    _stuck[workspace.id] = look
    return Observation("unavailable", "does not answer")


def require(workspace: Workspace, observation: Observation | None = None) -> None:
    """Raise unless the workspace is available."""
    observation = observation or observe(workspace)
    if observation.availability == "available":
        return
    code: Code = "WORKSPACE_IDENTITY_CHANGED" if observation.replaced else "TARGET_UNAVAILABLE"
    raise MoorageError(
        code,
        f"The workspace at {workspace.root} {observation.why}.",
        advice(
            "Bring it back, or move to another workspace ({}, {}). A person can drop its record with {}.",
            NextStep("workspace.list"),
            NextStep("workspace.switch"),
            NextStep("workspace.forget"),
        ),
        details={"workspaceId": workspace.id, "availability": observation.availability},
    )


def _look(workspace: Workspace) -> Observation:
    try:
        try:
            os.stat(workspace.root)
        except (FileNotFoundError, NotADirectoryError):
            return _doubt(workspace) or Observation("missing", "has been deleted")
        if workspace.git_dir == workspace.root and checkouts.is_lone_git_dir(workspace.root):
            why = "is a git directory that does not name its checkout. Run `moorage status` in that checkout once"
            return Observation("unavailable", why)
        if _is_same(workspace):
            return Observation("available")
        doubt = _doubt(workspace)
        if doubt:
            return doubt
        return Observation("unavailable", "has been replaced by another folder", replaced=True)
    except OSError as problem:
        return Observation("unavailable", f"cannot be read ({problem.strerror})")


def _is_same(workspace: Workspace) -> bool:
    if workspace.git_dir is None:
        return checkouts.inode_identity(workspace.root) == workspace.identity
    try:
        if checkouts.git_dir_of(workspace.root) != workspace.git_dir:
            return False
        if workspace.identity.startswith("inode:"):
            return checkouts.inode_identity(workspace.git_dir) == workspace.identity
        return checkouts.read_pointer(workspace.git_dir / checkouts.MARK) == workspace.identity
    except (FileNotFoundError, NotADirectoryError):
        return False


def _doubt(workspace: Workspace) -> Observation | None:
    """A reason not to believe that the workspace is really gone."""
    if not os.path.ismount(workspace.mount):
        return Observation("unavailable", f"is on a volume that is not mounted ({workspace.mount})")
    if workspace.source == "git-worktree" and workspace.git_dir and workspace.common_dir:
        if not (workspace.common_dir / "HEAD").exists():
            return Observation("unavailable", "belongs to a repository that cannot be reached")
        if (workspace.git_dir / "locked").exists() and not (workspace.root / ".git").exists():
            return Observation("unavailable", "is absent, and locked with `git worktree lock`")
    return None

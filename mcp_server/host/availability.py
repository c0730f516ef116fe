"""Whether a workspace is still there, and still the same one: `stat` and small reads, no git process."""

import os
import threading
from dataclasses import dataclass
from typing import Literal

from mcp_server.base.errors import MoorageError
from mcp_server.host import checkouts
from mcp_server.host.workspaces import Workspace

Availability = Literal["available", "missing", "unavailable", "unknown", "removed"]
PATIENCE_SECONDS = 3.0

_stuck: dict[str, threading.Thread] = {}


@dataclass(frozen=True)
class Sighting:
    availability: Availability
    """`missing` only when deletion is confirmed. Offline, forbidden, locked and slow are `unavailable`."""
    why: str = ""
    replaced: bool = False


def observe(workspace: Workspace) -> Sighting:
    if workspace.state in ("removed", "forgotten"):
        return Sighting("removed", f"was {workspace.state}")
    if workspace.state == "removing":
        return Sighting("unavailable", "is being cleaned up, or its cleanup was interrupted")
    # A hung mount blocks `stat` for ever, so the look happens on a thread that can be left behind.
    seen: list[Sighting] = []
    looker = _stuck.pop(workspace.id, None)
    if looker is None or not looker.is_alive():
        looker = threading.Thread(target=lambda: seen.append(_look(workspace)), daemon=True)
        looker.start()
        looker.join(PATIENCE_SECONDS)
    if seen:
        return seen[0]
    _stuck[workspace.id] = looker
    return Sighting("unavailable", "does not answer")


def require(workspace: Workspace, sighting: Sighting | None = None) -> None:
    """Raise unless the workspace is available."""
    sighting = sighting or observe(workspace)
    if sighting.availability == "available":
        return
    raise MoorageError(
        "WORKSPACE_IDENTITY_CHANGED" if sighting.replaced else "TARGET_UNAVAILABLE",
        f"The workspace at {workspace.root} {sighting.why}.",
        "Bring it back, or move to another workspace (workspace.list, workspace.switch). "
        "A person can drop its record with workspace.forget.",
        details={"workspaceId": workspace.id, "availability": sighting.availability},
    )


def _look(workspace: Workspace) -> Sighting:
    try:
        try:
            os.stat(workspace.root)
        except (FileNotFoundError, NotADirectoryError):
            return _doubt(workspace) or Sighting("missing", "has been deleted")
        if _is_same(workspace):
            return Sighting("available")
        return _doubt(workspace) or Sighting(
            "unavailable", "has been replaced by another folder", replaced=True
        )
    except OSError as problem:
        return Sighting("unavailable", f"cannot be read ({problem.strerror})")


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


def _doubt(workspace: Workspace) -> Sighting | None:
    """A reason not to believe that the workspace is really gone."""
    if not os.path.ismount(workspace.mount):
        return Sighting("unavailable", f"is on a volume that is not mounted ({workspace.mount})")
    if workspace.source == "git-worktree" and workspace.git_dir and workspace.common_dir:
        if not (workspace.common_dir / "HEAD").exists():
            return Sighting("unavailable", "belongs to a repository that cannot be reached")
        if (workspace.git_dir / "locked").exists() and not (workspace.root / ".git").exists():
            return Sighting("unavailable", "is absent, and locked with `git worktree lock`")
    return None

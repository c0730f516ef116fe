"""Following a folder that was moved: its workspaces keep their ids, and its sessions go with them."""

import os
from contextlib import suppress
from pathlib import Path

from mcp_server.base.database import Database
from mcp_server.base.git import git
from mcp_server.host import availability, bindings, checkouts, sessions, workspaces
from mcp_server.host.checkouts import Checkout
from mcp_server.host.workspaces import Workspace


def is_lost(db: Database, home_id: str) -> bool:
    """Whether the folder is known to be gone. One that is merely offline may come back."""
    sighting = availability.observe(workspaces.primary(db, home_id))
    return sighting.replaced or sighting.availability in ("missing", "removed")


def is_same_folder(db: Database, home_id: str, main: Checkout) -> bool:
    return workspaces.primary(db, home_id).identity == checkouts.identity_of(main)


def move_primary(db: Database, home_id: str, main: Checkout) -> None:
    """Another folder, such as a fresh clone, becomes a new primary, which stranded sessions fall back to."""
    if is_same_folder(db, home_id, main):
        _follow(db, workspaces.primary(db, home_id), main)
    workspaces.bind_project(db, home_id, main)


def repair_worktrees(db: Database, home_id: str) -> list[str]:
    """Reconnect the worktrees of a moved repository, and return their roots. It is safe to repeat."""
    primary = workspaces.primary(db, home_id)
    repaired = []
    for workspace in workspaces.of_project(db, home_id):
        if root := _present_root(workspace, primary):
            git(primary.root, "worktree", "repair", str(root), check=False)
            checkout = checkouts.checkout_at(root)
            if checkout.common_dir == primary.common_dir:
                _follow(db, workspace, checkout)
                repaired.append(str(root))
    return repaired


def _present_root(workspace: Workspace, primary: Workspace) -> Path | None:
    """Where a worktree that the move cut off is now: where it was, or carried along with the repository."""
    old, new = workspace.common_dir, primary.common_dir
    if workspace.source != "git-worktree" or workspace.state != "active":
        return None
    if not (old and new and workspace.git_dir) or old == new:
        return None
    git_dir = new / "worktrees" / workspace.git_dir.name
    carried = Path(os.path.normpath(new / os.path.relpath(workspace.root, old)))
    for root in (workspace.root, carried):
        with suppress(OSError):
            same = checkouts.read_pointer(git_dir / checkouts.MARK) == workspace.identity
            if same and checkouts.git_dir_of(root) in (workspace.git_dir, git_dir):
                return root
    return None


def _follow(db: Database, workspace: Workspace, checkout: Checkout) -> None:
    with db.transaction():
        moved = workspaces.rerecord(db, workspace.id, checkout)
        # A run's folder never changes, so each session gets a new run, and must look before it acts.
        for session in sessions.bound_to(db, workspace.id) if moved.root != workspace.root else ():
            bindings.move(db, session, moved, "relocation")

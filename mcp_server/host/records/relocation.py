"""Following a folder that was moved: its workspaces keep their ids, and its sessions go with them."""

import os
from contextlib import suppress
from pathlib import Path

from mcp_server.base.atomic import write_atomic
from mcp_server.base.database import Database
from mcp_server.host.records import availability, bindings, sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts
from mcp_server.vcs.checkouts import Checkout


def moved_project(db: Database, main: Checkout) -> workspaces.Project | None:
    """The project whose repository has gone from its recorded folder, and is now this unrecorded one.

    Only the mark in a git directory shows that: a plain folder's inode number may have been reused.
    """
    identity = checkouts.identity_of(main)
    if identity.startswith("inode:") or workspaces.project_at(db, main):
        return None
    rows = db.all("SELECT id FROM projects WHERE identity = ? ORDER BY rowid DESC", (identity,))
    for row in rows:
        if is_lost(db, row["id"]):
            return workspaces.project(db, row["id"])
    return None


def follow_if_moved(db: Database, main: Checkout) -> None:
    """Carry a project over to its moved repository, with the worktrees that `git worktree repair` has reconnected.

    No file is written: this may be a copy, which must not take the worktrees from an original that moved elsewhere.
    """
    project = moved_project(db, main)
    if project is None:
        return
    with db.transaction():
        if workspaces.project_at(db, main):  # Another process was quicker.
            return
        move_primary(db, project.id, main)
        primary = workspaces.primary(db, project.id)
        for workspace in workspaces.of_project(db, project.id):
            checkout = _cut_off(workspace, primary)
            if checkout and checkouts.git_dir_of(checkout.root) == checkout.git_dir:
                _follow(db, workspace, checkout)


def is_lost(db: Database, home_id: str) -> bool:
    """Whether the folder is known to be gone. One that is merely offline may come back."""
    observation = availability.observe(workspaces.primary(db, home_id))
    return observation.replaced or observation.availability in ("missing", "removed")


def is_same_folder(db: Database, home_id: str, main: Checkout) -> bool:
    return workspaces.primary(db, home_id).identity == checkouts.identity_of(main)


def move_primary(db: Database, home_id: str, main: Checkout) -> None:
    """Another folder, such as a fresh clone, becomes a new primary, which stranded sessions fall back to."""
    if is_same_folder(db, home_id, main):
        former = workspaces.primary(db, home_id)
        _follow(db, former, main)
        for workspace in workspaces.of_project(db, home_id):
            if workspace.state != "removed":
                continue
            root = workspace.root  # Where a restore puts it.
            if root.is_relative_to(former.root):
                root = main.root / root.relative_to(former.root)
            workspaces.place_removed(db, workspace.id, workspaces.get(db, former.id), root)
    workspaces.bind_project(db, home_id, main)


def repair_worktrees(db: Database, home_id: str, former_id: str) -> list[str]:
    """Reconnect the worktrees of a moved repository, and return their roots. It is safe to repeat.

    `former_id` is the host project that recorded them: another, if the new folder had one already.
    """
    primary = workspaces.primary(db, home_id)
    repaired: list[str] = []
    if former_id != home_id and not is_lost(db, former_id):  # This is a copy, and they are the original's.
        return repaired
    for workspace in workspaces.of_project(db, former_id):
        checkout = _cut_off(workspace, primary)
        if checkout is None:
            continue
        # The two pointers that `git worktree repair` writes. It would also rewrite whatever is at the old
        # paths, which may by now belong to another repository.
        assert checkout.git_dir
        write_atomic(checkout.git_dir / "gitdir", os.fsencode(f"{checkout.root}/.git\n"))
        write_atomic(checkout.root / ".git", os.fsencode(f"gitdir: {checkout.git_dir}\n"))
        if former_id == home_id:
            _follow(db, workspace, checkout)
        else:
            workspaces.register(db, checkout)
        repaired.append(str(checkout.root))
    return repaired


def _cut_off(workspace: Workspace, primary: Workspace) -> Checkout | None:
    """A worktree that the move cut off, as it should be: where it was, or carried along with the repository."""
    if workspace.source != "git-worktree" or workspace.state != "active":
        return None
    old_common_dir = workspace.common_dir
    new_common_dir = primary.common_dir
    if not (old_common_dir and new_common_dir and workspace.git_dir) or old_common_dir == new_common_dir:
        return None
    git_dir = new_common_dir / "worktrees" / workspace.git_dir.name
    way_from_repository = os.path.relpath(workspace.root, old_common_dir)
    carried_root = Path(os.path.normpath(new_common_dir / way_from_repository))
    for root in (carried_root, workspace.root):
        with suppress(OSError):
            has_its_mark = checkouts.read_pointer(git_dir / checkouts.MARK) == workspace.identity
            pointer = checkouts.git_dir_of(root)
            is_stranded = pointer == workspace.git_dir and not _claims(workspace.git_dir, root)
            if has_its_mark and (is_stranded or pointer == git_dir):
                return Checkout(root, "git-worktree", git_dir, new_common_dir)
    return None


def _claims(git_dir: Path, root: Path) -> bool:
    """Whether a repository that is there now has `root` as its worktree."""
    try:
        return (git_dir / checkouts.read_pointer(git_dir / "gitdir")).resolve() == root / ".git"
    except FileNotFoundError:
        return False


def _follow(db: Database, workspace: Workspace, checkout: Checkout) -> None:
    with db.transaction():
        moved = workspaces.rerecord(db, workspace.id, checkout)
        if moved.root == workspace.root:
            return
        # A run's folder never changes, so each session gets a new run, and must look before it acts.
        for session in sessions.bound_to(db, workspace.id):
            bindings.move(db, session, moved, "relocation")

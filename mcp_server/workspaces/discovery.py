"""Finding a project's checkouts, whoever made them. Subscriptions poll this, so it starts no git process."""

from contextlib import suppress
from pathlib import Path

from mcp_server.base.database import Database
from mcp_server.host.records import availability, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import printable
from mcp_server.vcs import checkouts
from mcp_server.vcs.run import setting
from mcp_server.vcs.worktrees import lock_reason
from mcp_server.workspaces import repository, store
from mcp_server.workspaces.models import WorkspaceView

RESTORING = "Moorage is restoring"

SCRATCH_FOLDER = "landing"
"""In the state directory. The checkouts there are Moorage's own, and are not listed."""


def checked_out_at(primary: Workspace, branch: str) -> Path | None:
    common = repository.common_dir(primary)
    if checkouts.branch_in_use(common) == branch and setting(common, "core.bare") != "true":
        return primary.root
    roots = checkouts.linked_worktrees(common).items()
    return next((root for git_dir, root in roots if checkouts.branch_in_use(git_dir) == branch), None)


def is_being_made(git_dir: Path) -> bool:
    """Git locks a new worktree until it is checked out. The lock's reason is translated, so it is no guide."""
    reason = lock_reason(git_dir)
    return reason is not None and (reason.startswith(RESTORING) or not (git_dir / "index").exists())


def unfinished_restore(workspace: Workspace) -> tuple[Path, str] | None:
    """Where an unfinished restore of this workspace is, and the id of its rescue (empty with none).

    A restore locks its worktree until that is whole, and the lock's reason names both.
    """
    linked = checkouts.linked_worktrees(workspace.common_dir) if workspace.common_dir else {}
    for git_dir, root in linked.items():
        what, _, rescue_id = (lock_reason(git_dir) or "").partition(" from ")
        if what == restoring_reason(workspace.id, ""):
            return root, rescue_id
    return None


def restoring_reason(workspace_id: str, rescue_id: str) -> str:
    return f"{RESTORING} {workspace_id}" + (f" from {rescue_id}" if rescue_id else "")


def primary(db: Database, project_id: str) -> Workspace:
    """The project's primary. A plain folder that has since had `git init` becomes a repository here."""
    main = workspaces.primary(db, project_id)
    if main.source == "directory" and availability.observe(main).availability == "available":
        checkout = checkouts.checkout_at(main.root)
        if checkout.source == "git-primary":
            return workspaces.register(db, checkout)
    return main


def refresh(db: Database, project_id: str) -> list[Workspace]:
    """The project's present workspaces, after `record_changes`."""
    record_changes(db, project_id)
    scratch = db.path.parent / SCRATCH_FOLDER
    return [
        each
        for each in workspaces.of_project(db, project_id, removed=False)
        if not each.root.is_relative_to(scratch)
    ]


def record_changes(db: Database, project_id: str) -> None:
    """Record the worktrees that plain git or a client has made or moved."""
    main = primary(db, project_id)
    if not main.common_dir or availability.observe(main).availability != "available":
        return
    known = {
        (each.identity, each.root if each.state == "active" else None)
        for each in workspaces.of_project(db, project_id, removed=False)
        # One that a move of the repository cut off is recorded again once it has been repaired.
        if each.state == "removing" or (each.state == "active" and each.common_dir == main.common_dir)
    }
    for git_dir, root in checkouts.linked_worktrees(main.common_dir).items():
        with suppress(OSError, UnicodeError):  # It is going or out of reach; a later look may find it.
            identity = checkouts.identity_of(checkouts.Checkout(root, "git-worktree", git_dir))
            if known.isdisjoint({(identity, root), (identity, None)}) and not is_being_made(git_dir):
                checkout = checkouts.checkout_at(root.resolve())
                if checkout.git_dir == git_dir and (identity, checkout.root) not in known:
                    workspaces.register(db, checkout)


def view(db: Database, workspace: Workspace) -> WorkspaceView:
    observation = availability.observe(workspace)
    primary_id = workspaces.project(db, workspace.project_id).primary_workspace_id
    if observation.availability in ("available", "missing"):
        branch, doing = checkouts.branch_in_use(workspace.git_dir), checkouts.operation_in(workspace.git_dir)
    else:
        branch, doing = store.worktree(db, workspace.id).branch, None
    return WorkspaceView(
        id=workspace.id,
        project_id=workspace.project_id,
        root=str(workspace.root),
        source=workspace.source,
        branch=branch and printable(branch),
        operation=doing.name if doing else None,
        availability=observation.availability,
        why=f"It {observation.why}." if observation.availability in ("missing", "unavailable") else None,
        environment_id=workspace.environment_id,
        primary_workspace_id=None if primary_id == workspace.id else primary_id,
        creator_session_id=workspace.creator_session_id,
    )

"""Finding a project's checkouts, whoever made them. Subscriptions poll this, so it starts no git process."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mcp_server.base import locks, spellings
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
    if _is_on(common, common, branch) and setting(common, "core.bare") != "true":
        return primary.root
    for git_dir, root in checkouts.linked_worktrees(common).items():
        if _is_on(git_dir, common, branch):
            return root
    return None


def _is_on(git_dir: Path, common: Path, branch: str) -> bool:
    """Where a disk ignores case, `git switch Main` finds the file of `main`, and HEAD keeps what was typed."""
    in_use = checkouts.branch_in_use(git_dir)
    if in_use is None or spellings.folded(in_use) != spellings.folded(branch):
        return False
    with suppress(OSError):
        return (common / "refs/heads" / in_use).samefile(common / "refs/heads" / branch)
    return in_use == branch


def git_dir_at(root: Path) -> Path | None:
    """The git directory of the checkout at this path, which may be absent or out of reach."""
    if not root.is_dir():
        return None
    return checkouts.git_dir_of(root)


def is_being_made(git_dir: Path) -> bool:
    """Git locks a new worktree until it is checked out. The lock's reason is translated, so it is no guide."""
    reason = lock_reason(git_dir)
    return reason is not None and (reason.startswith(RESTORING) or not (git_dir / "index").exists())


class UnfinishedRestore(NamedTuple):
    root: Path
    git_dir: Path
    rescue_id: str
    """Empty if it is from no rescue."""


def unfinished_restore(workspace: Workspace) -> UnfinishedRestore | None:
    """A restore locks its worktree until that is whole, and the lock's reason names the workspace and the rescue."""
    if workspace.common_dir is None:
        return None
    for git_dir, root in checkouts.linked_worktrees(workspace.common_dir).items():
        reason = lock_reason(git_dir) or ""
        what, _, rescue_id = reason.partition(" from ")
        if what == restoring_reason(workspace.id, ""):
            return UnfinishedRestore(root, git_dir, rescue_id)
    return None


def restoring_reason(workspace_id: str, rescue_id: str) -> str:
    if rescue_id:
        return f"{RESTORING} {workspace_id} from {rescue_id}"
    return f"{RESTORING} {workspace_id}"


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
        workspace
        for workspace in workspaces.of_project(db, project_id, removed=False)
        if not workspace.root.is_relative_to(scratch)
    ]


def record_changes(db: Database, project_id: str) -> None:
    """Record the worktrees that plain git or a client has made or moved."""
    main = primary(db, project_id)
    if not main.common_dir or availability.observe(main).availability != "available":
        return
    being_removed = set()
    recorded = set()
    for workspace in workspaces.of_project(db, project_id, removed=False):
        if workspace.state == "removing":
            being_removed.add(workspace.identity)
        # One that a move of the repository cut off is recorded again once it has been repaired.
        elif workspace.common_dir == main.common_dir:
            recorded.add((workspace.identity, workspace.root))
    for git_dir, root in checkouts.linked_worktrees(main.common_dir).items():
        with suppress(OSError, UnicodeError):  # It is going or out of reach; a later look may find it.
            identity = checkouts.identity_of(checkouts.Checkout(root, "git-worktree", git_dir))
            if identity in being_removed or (identity, root) in recorded or is_being_made(git_dir):
                continue
            checkout = checkouts.checkout_at(root.resolve())
            if checkout.git_dir == git_dir and (identity, checkout.root) not in recorded:
                workspaces.register(db, checkout)


def _observe_cleanup(db: Database, workspace: Workspace) -> availability.Observation:
    """A cleanup holds the workspace's lock alone for as long as it runs."""
    if locks.is_held(db.path.parent / "locks/workspace" / workspace.id):
        return availability.Observation("unavailable", "is being cleaned up")
    current = workspaces.get(db, workspace.id)  # The cleanup may have ended since the record was read.
    if current.state != "removing":
        return availability.observe(current)
    return availability.Observation(
        "unavailable", "was left by a cleanup that did not finish. Clean it up again"
    )


def view(db: Database, workspace: Workspace) -> WorkspaceView:
    observation = availability.observe(workspace)
    if workspace.state == "removing":
        observation = _observe_cleanup(db, workspace)
    primary_id = workspaces.project(db, workspace.project_id).primary_workspace_id
    if primary_id == workspace.id:
        primary_id = None
    operation_name = None
    if observation.availability in ("available", "missing"):
        branch = checkouts.branch_in_use(workspace.git_dir)
        operation = checkouts.operation_in(workspace.git_dir)
        if operation:
            operation_name = operation.name
    else:
        branch = store.worktree(db, workspace.id).branch
    if branch:
        branch = printable(branch)
    why = None
    if observation.availability in ("missing", "unavailable"):
        why = f"It {observation.why}."
    return WorkspaceView(
        id=workspace.id,
        project_id=workspace.project_id,
        root=str(workspace.root),
        source=workspace.source,
        branch=branch,
        operation=operation_name,
        availability=observation.availability,
        why=why,
        environment_id=workspace.environment_id,
        primary_workspace_id=primary_id,
        creator_session_id=workspace.creator_session_id,
    )


def available_worktrees(db: Database, project_id: str) -> list[Workspace]:
    """The project's linked worktrees whose folders are there."""
    return [
        workspace
        for workspace in refresh(db, project_id)
        if workspace.source == "git-worktree" and availability.observe(workspace).availability == "available"
    ]

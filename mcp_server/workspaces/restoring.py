"""Bringing a removed worktree back, under its old id. The journal's stages are restoring and restored."""

import os
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.base.git import git
from mcp_server.host import availability, checkouts, workspaces
from mcp_server.host.call import Call
from mcp_server.host.workspaces import Workspace
from mcp_server.workspaces import (
    aside,
    cleanup,
    discovery,
    furnishing,
    holdings,
    placement,
    repository,
    rescue,
    settings,
    snapshot,
    store,
    unpacking,
)
from mcp_server.workspaces.models import Restored
from mcp_server.workspaces.rescue import Saved
from mcp_server.workspaces.tree import Tree


def restore(call: Call, workspace: Workspace, path: str | None, rescue_id: str | None) -> Restored:
    workspace = _follow_repository(call, workspace, rescue_id)
    primary = workspaces.primary(call.db, workspace.project_id)
    availability.require(primary)
    in_force = settings.in_force(call.db, primary)
    with cleanup.exclusive(call, workspace.id):
        interrupted = workspaces.get(call.db, workspace.id).state == "removing"
        workspace = aside.reconcile(call, workspace.id)
        if interrupted and workspace.state != "removed":
            return _put_back(call, workspace)
        only_locked = workspace.state == "active" and _is_ours(workspace.root, workspace)
        if call.stage in ("", "restoring") and not only_locked:
            start = call.workspace.root if call.opened else primary.root
            root = placement.given_path(start, path) if path else workspace.root
            saved = _choose(call, workspace, rescue_id)
            tree, notes = _register(call, primary, workspace, saved, root)
            if saved and saved.items("files"):
                notes += unpacking.unpack(tree, saved)
            else:
                notes += unpacking.check_out(tree, keep_index=saved is not None)
                notes += furnishing.copy_in(
                    call.db, primary, workspace.id, tree, in_force.settings.copy_files
                )[1]
            with call.db.transaction(durable=True):
                workspaces.rerecord(call.db, workspace.id, checkouts.checkout_at(root))
                call.note("restored", notes=notes)
        workspace = workspaces.get(call.db, workspace.id)
        if workspace.git_dir and _is_ours(workspace.root, workspace):
            (workspace.git_dir / "locked").unlink()
    return Restored(
        workspace=discovery.view(call.db, workspace),
        setup_activity_id=furnishing.start_setup(call, workspace, in_force.settings.setup),
        notes=[*call.noted.get("notes", ()), *in_force.notes] or None,
    )


def _follow_repository(call: Call, workspace: Workspace, rescue_id: str | None) -> Workspace:
    """A repository that was moved is a new project. A removed workspace joins it if its rescue is pinned there."""
    if call.opened is None or call.opened.project_id == workspace.project_id or workspace.state != "removed":
        return workspace
    old, new = (workspaces.primary(call.db, each.project_id) for each in (workspace, call.opened))
    saved = _choose(call, workspace, rescue_id)
    if (
        saved
        and new.common_dir
        and availability.observe(old).availability != "available"
        and repository.commit_of(new.common_dir, saved.summary.ref)
    ):
        root = workspace.root
        root = new.root / root.relative_to(old.root) if root.is_relative_to(old.root) else root
        store.move_to_project(call.db, workspace.id, new.project_id, root)
    return workspaces.get(call.db, workspace.id)


def _put_back(call: Call, workspace: Workspace) -> Restored:
    """Undo an interrupted cleanup."""
    notes = ["Its interrupted cleanup was undone."]
    if workspace.state == "removing":
        known, git_dir = store.worktree(call.db, workspace.id), holdings.own_git_dir(workspace)
        if not (known.aside and os.path.isdir(known.aside) and git_dir):
            raise MoorageError(
                "RECONCILE_REQUIRED",
                f"What remains is no longer a worktree: {', '.join(aside.remains(call, workspace))}.",
                "Move that away, finish with workspace.cleanup, then restore.",
            )
        notes += unpacking.refill(
            Tree(Path(known.aside), git_dir), rescue.find(call.host, known.rescue_id or "")
        )
        notes += aside.move_back(call, workspace)
    return Restored(workspace=discovery.view(call.db, workspaces.get(call.db, workspace.id)), notes=notes)


def _reason(workspace: Workspace) -> str:
    return f"{discovery.RESTORING} {workspace.id}"


def _is_ours(root: Path, workspace: Workspace) -> bool:
    """Whether an unfinished restore of this workspace is at `root`."""
    git_dir = checkouts.git_dir_of(root) if root.is_dir() else None
    return bool(git_dir and discovery.lock_reason(git_dir) == _reason(workspace))


def _choose(call: Call, workspace: Workspace, rescue_id: str | None) -> Saved | None:
    if workspace.state == "active":
        raise MoorageError(
            "INVALID_STATE",
            f"{workspace.root} has not been removed by workspace.cleanup, so there is nothing to restore.",
            "If it was deleted some other way, clean it up first: that saves what git still holds of it.",
        )
    saved = rescue.find(call.host, rescue_id or store.worktree(call.db, workspace.id).rescue_id or "")
    if rescue_id and not (saved and saved.summary.workspace_id == workspace.id):
        raise MoorageError(
            "NOT_FOUND", f"That workspace has no rescue {rescue_id[:80]!r}.", "See `moorage rescues`."
        )
    if saved:
        unpacking.require_sound(saved)
    return saved


def _register(
    call: Call, primary: Workspace, workspace: Workspace, saved: Saved | None, root: Path
) -> tuple[Tree, list[str]]:
    """An empty worktree with the right HEAD. Its lock keeps it from being found before it is whole."""
    with repository.exclusive(call.host, primary.project_id):
        branch, head, notes = _starting_point(primary, store.worktree(call.db, workspace.id), saved, root)
        if not _is_ours(root, workspace):
            placement.require_free(call.db, primary, root)
            call.note("restoring", path=str(root))
            placement.hide(primary, root)
            words = ("--detach", "--no-checkout", "--lock", "--reason", _reason(workspace), str(root))
            git(primary.root, "worktree", "add", *words, saved.summary.ref if saved else str(head))
        git_dir = checkouts.git_dir_of(root)
        assert git_dir
        if saved:
            snapshot.unpack(saved.items("git"), saved.folder / "git", root, git_dir, overwrite=True)
        _set_head(tree := Tree(root, git_dir), branch, head)
    return tree, notes


def _starting_point(
    primary: Workspace, known: store.Worktree, saved: Saved | None, root: Path
) -> tuple[str | None, str | None, list[str]]:
    """The branch to be on, if any, and the commit. A branch is never moved, nor taken from another checkout."""
    branch = saved.summary.branch if saved else known.branch
    tip = repository.commit_of(primary.root, f"refs/heads/{branch}") if branch else None
    head = (
        saved.summary.head
        if saved
        else tip or (known.head and repository.commit_of(primary.root, known.head))
    )
    notes = [] if saved else ["It has no rescue, so it was checked out afresh."]
    if not (head or saved):
        raise MoorageError(
            "INVALID_STATE", "Its branch and its last commit are both gone.", "Create a new worktree instead."
        )
    if branch and (user := discovery.checked_out_at(primary, branch)) not in (None, root):
        return None, head, [*notes, f"HEAD is detached, since {branch} is checked out at {user}."]
    if tip and tip != head:
        return None, head, [*notes, f"HEAD is detached at the saved commit, since {branch} has moved on."]
    return branch, head, notes


def _set_head(tree: Tree, branch: str | None, head: str | None) -> None:
    if branch is None:
        if head and checkouts.branch_of(tree.git_dir):
            tree.git("update-ref", "--no-deref", "-m", "checkout: restored", "HEAD", head)
        return
    if head and not repository.commit_of(tree.root, f"refs/heads/{branch}"):
        tree.git("update-ref", "-m", "checkout: restored", f"refs/heads/{branch}", head, "")
    tree.git("symbolic-ref", "HEAD", f"refs/heads/{branch}")

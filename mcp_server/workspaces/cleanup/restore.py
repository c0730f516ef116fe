"""Bringing a removed worktree back, under its old id. The journal's stages are restoring and restored."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcp_server.base.database import is_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host import names
from mcp_server.host.call import Call
from mcp_server.host.records import availability, journal, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, objects, refs, worktrees
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces import discovery, outside_data, renewals, repository, set_up, store, strangers
from mcp_server.workspaces import notes as workspace_notes
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.cleanup import move_aside, remove, rescue, rescued_objects, restore_files, teardown
from mcp_server.workspaces.cleanup.rescue import StoredRescue
from mcp_server.workspaces.creation import copied_files, placement
from mcp_server.workspaces.loss import inventory
from mcp_server.workspaces.models import Restored
from mcp_server.workspaces.settings import RepositorySettings


def check_visible(call: Call, workspace_id: str) -> None:
    """Beyond its own project's workspaces, an agent may name those of a clone that stood where its own now does."""
    if call.is_person and is_id("ws", workspace_id):  # Its rescue may have outlived the database.
        return
    workspace = workspaces.get(call.db, workspace_id)
    its_primary = workspaces.primary(call.db, workspace.project_id)
    callers_primary = workspaces.primary(call.db, call.session.project_id)
    if its_primary.root != callers_primary.root:
        raise workspaces.not_found(workspace_id)


def identify_removed(call: Call, name: str) -> str:
    """The id of the project's removed worktree that had this branch or path. Its restore may have been cut short."""
    candidates = [
        names.Candidate(workspace.id, str(workspace.root), store.worktree(call.db, workspace.id).branch)
        for workspace in reversed(workspaces.of_project(call.db, call.session.project_id))
        if workspace.state in ("removed", "removing") or _earlier_attempts(call, workspace.id)
    ]
    return names.choose_workspace(name, candidates)


def restore(call: Call, workspace_id: str, path: str | None, rescue_id: str | None) -> Restored:
    with remove.exclusive(call, workspace_id):
        _adopt_into_callers_clone(call, workspace_id, rescue_id)
        workspace = call.find_workspace(workspace_id)
        primary = workspaces.primary(call.db, workspace.project_id)
        availability.require(primary)
        in_force = project_settings.in_force(call.db, primary)
        was_being_removed = workspace.state == "removing"
        workspace = move_aside.reconcile(call, workspace.id)
        if was_being_removed and workspace.state != "removed":
            return _put_back(call, workspace)
        earlier_attempts = _earlier_attempts(call, workspace.id)
        if workspace.state == "active" and earlier_attempts and not call.stage:
            # An earlier call was killed after it had brought the worktree back. This one does what is left.
            call.note("restored", **earlier_attempts[-1].data)
        needs_only_unlocking = workspace.state == "active" and bool(discovery.unfinished_restore(workspace))
        if call.stage in ("", "restoring") and not needs_only_unlocking:
            with _repeatable(call):
                _bring_back(call, primary, workspace, path, rescue_id, in_force.settings.copy_files)
        workspace = workspaces.get(call.db, workspace.id)
        if workspace.git_dir and discovery.unfinished_restore(workspace):
            (workspace.git_dir / "locked").unlink()
    notes = [*call.noted.get("notes", ()), *in_force.notes]
    setup = in_force.settings.setup
    if objection := strangers.note_on(call.db, workspace):
        notes.append(objection)
        setup = ""
    may_write_data = setup and not outside_data.only_installs_packages(setup)
    if may_write_data and _may_have_data_outside(call, workspace, in_force.settings):
        notes.append(set_up.note_on_leaving_out(call.host, workspace, setup, set_up.DATA_OUTSIDE))
        setup = ""
    renewals.note(call.host, workspace.id)
    setup_activity_id = set_up.start(call, workspace, setup)
    for entry in earlier_attempts:
        journal.settle(call.db, entry, "a later call finished it")
    return Restored(
        workspace=discovery.view(call.db, workspace),
        setup_activity_id=setup_activity_id,
        notes=notes or None,
    )


def _may_have_data_outside(call: Call, workspace: Workspace, settings: RepositorySettings) -> bool:
    """Such as a database, which the project's teardown would have destroyed, and which no rescue holds."""
    head = refs.commit_of(workspace.root, "HEAD")
    copied = [workspace.root / path for path in store.worktree(call.db, workspace.id).copied]
    may_exist = outside_data.may_exist(settings, workspace.root, head, copied)
    return may_exist and not teardown.has_passed(call, workspace)


def _holds_a_strangers_code(call: Call, workspace: Workspace, root: Path) -> bool:
    """Its branch may have moved since it was removed."""
    head = refs.commit_of(root, "HEAD") or ""
    return bool(
        strangers.in_workspace(call.db, workspace) or strangers.in_commit(call.db, workspace.project_id, head)
    )


def _earlier_attempts(call: Call, workspace_id: str) -> list[journal.JournalEntry]:
    return [
        entry
        for entry in call.host.interrupted()
        if entry.name == "workspace.restore" and entry.arguments["workspaceId"] == workspace_id
    ]


@contextmanager
def _repeatable(call: Call) -> Iterator[None]:
    """Report a failure that has left part of a worktree, and keep the operation open for a repeat."""
    try:
        yield
    except (MoorageError, OSError) as failure:
        if not call.stage:
            raise
        root = call.noted["path"]
        raise MoorageError(
            "RECONCILE_REQUIRED",
            f"The restore did not finish: {str(failure).rstrip('.')}.",
            "Mend that, then restore again: that finishes it. With another path, it moves there.",
            side_effects=[f"Part of the worktree may be at {root}, locked."],
        ) from failure


def _bring_back(
    call: Call,
    primary: Workspace,
    workspace: Workspace,
    path: str | None,
    rescue_id: str | None,
    copy_files: list[str],
) -> None:
    begun = discovery.unfinished_restore(workspace)
    root = workspace.root
    if begun:
        root = begun.root
        rescue_id = rescue_id or begun.rescue_id
    if path:
        callers_root = call.workspace.root if call.opened else primary.root
        root = placement.given_path(callers_root, path)
    saved = _choose_rescue(call, primary, workspace, rescue_id)
    notes = []
    if begun:
        _require_same_rescue(begun, saved)
        with repository.exclusive(call.host, primary.project_id):
            notes += _take_up(call, primary, workspace, begun, root)
        # Files that name the rescue's own root follow below, once they have been compared with the rescue.
        follows_below = saved and saved.items("files") and Path(saved.summary.root) == begun.root
        if begun.root != root and not follows_below:
            notes += copied_files.follow_move(call.db, workspace.id, begun.root, root)
    tree, notes_on_head = _register(call, primary, workspace, saved, root, is_begun=begun is not None)
    notes += notes_on_head
    if saved and saved.items("files"):
        notes += restore_files.unpack(tree, saved)
        former_root = Path(saved.summary.root)
        if former_root != root:
            notes += copied_files.follow_move(call.db, workspace.id, former_root, root)
    else:
        restore_files.check_out(tree, keep_index=saved is not None)
        if not _holds_a_strangers_code(call, workspace, root):
            _, notes_on_copies = copied_files.copy_ignored_files(
                call.db, primary, workspace.id, tree, copy_files
            )
            notes += notes_on_copies
    with call.db.transaction(durable=True):
        workspaces.rerecord(call.db, workspace.id, checkouts.checkout_at(root))
        if saved and saved.summary.note:
            workspace_notes.put(call.db, workspace.id, saved.summary.note)
        call.note("restored", notes=notes)


def _require_same_rescue(begun: discovery.UnfinishedRestore, saved: StoredRescue | None) -> None:
    if saved is not None and begun.rescue_id not in ("", saved.summary.id):
        raise MoorageError(
            "INVALID_STATE",
            f"An unfinished restore of it is at {begun.root}.",
            "Restore again, naming no other rescue, to finish that. "
            f"Or drop it with `git worktree remove -f -f {shlex.quote(str(begun.root))}`.",
        )


def _take_up(
    call: Call, primary: Workspace, workspace: Workspace, begun: discovery.UnfinishedRestore, root: Path
) -> list[str]:
    """Bring an unfinished restore to `root`, if it is elsewhere or its folder has been deleted. Returns notes."""
    if root == begun.root and discovery.git_dir_at(root) == begun.git_dir:
        return []
    if root != begun.root or os.path.lexists(root):
        placement.require_free(call.db, primary, root)
    if begun.root in root.parents:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{root} is inside the unfinished restore at {begun.root}.",
            "Give another path.",
        )
    call.note("restoring", path=str(begun.root))
    placement.hide(primary, root)
    return restore_files.move_unfinished(WorkingTree(begun.root, begun.git_dir), root)


def _named_or_last_rescue(call: Call, workspace_id: str, rescue_id: str | None) -> StoredRescue | None:
    return rescue.find(call.host, rescue_id or store.worktree(call.db, workspace_id).rescue_id)


def _adopt_into_callers_clone(call: Call, workspace_id: str, rescue_id: str | None) -> None:
    """A removed worktree joins the caller's project, if that is a clone which its rescue can be restored into."""
    workspace = workspaces.find(call.db, workspace_id)  # A rescue may have outlived the database.
    if call.opened is None or (workspace and workspace.project_id == call.opened.project_id):
        return
    saved = _named_or_last_rescue(call, workspace_id, rescue_id)
    callers_primary = workspaces.primary(call.db, call.opened.project_id)
    if saved is None or saved.summary.workspace_id != workspace_id or callers_primary.common_dir is None:
        return
    root = Path(saved.summary.root)
    former_primary_root = saved.common_dir.parent
    is_former_there = False
    if workspace:
        former_primary = workspaces.primary(call.db, workspace.project_id)
        root = workspace.root
        former_primary_root = former_primary.root
        is_former_there = availability.observe(former_primary).availability == "available"
        if workspace.state in ("active", "removing"):
            if not is_former_there:
                availability.require(workspace)  # It names the way out: a person forgets it.
            return
    if not _can_adopt(call, callers_primary, saved, is_former_there=is_former_there):
        return
    if root.is_relative_to(former_primary_root):
        root = callers_primary.root / root.relative_to(former_primary_root)
    workspaces.place_removed(call.db, workspace_id, callers_primary, root)


def _can_adopt(call: Call, primary: Workspace, saved: StoredRescue, *, is_former_there: bool) -> bool:
    """Raises if this repository lacks the rescue's commits, and the one that it came from is not there either."""
    # A rescue that needs no commit fits any repository, so nothing shows that this one is a clone.
    needs_commits = bool(saved.summary.ref or saved.packed.requires)
    if not needs_commits and (is_former_there or not call.is_person):
        return False
    try:
        _require_commits(primary, saved)
    except MoorageError:
        if is_former_there:
            return False
        raise
    return True


def _require_commits(primary: Workspace, saved: StoredRescue) -> None:
    common = repository.common_dir(primary)
    if saved.summary.ref and not refs.commit_of(common, saved.summary.ref):
        raise MoorageError(
            "TARGET_UNAVAILABLE",
            f"This rescue's commits are at {saved.summary.ref} in the repository that it came from, "
            f"and {primary.root} lacks that ref. Nothing was restored.",
            f"Restore it in that repository, or copy its files from {saved.folder / 'files'}.",
        )
    lacking = rescued_objects.lacking(common, saved.packed.requires)
    if lacking:
        raise MoorageError(
            "TARGET_UNAVAILABLE",
            f"This rescue builds on commit {lacking[0]} of its repository's default branch, "
            f"and {primary.root} lacks that. Nothing was restored.",
            "Restore it in a clone of that repository, after `git fetch` (in a shallow one, `git fetch --unshallow`). "
            f"Its files can also be copied from {saved.folder / 'files'}.",
        )


def _put_back(call: Call, workspace: Workspace) -> Restored:
    """Undo an interrupted cleanup."""
    notes = ["Its interrupted cleanup was undone."]
    if workspace.state == "removing":
        record = store.worktree(call.db, workspace.id)
        git_dir = inventory.own_git_dir(workspace)
        if not (record.aside and os.path.isdir(record.aside) and git_dir):
            raise MoorageError(
                "RECONCILE_REQUIRED",
                f"What remains is no longer a worktree: {', '.join(move_aside.remains(call, workspace))}.",
                advice(
                    "Move that away, finish with {}, then restore.",
                    NextStep(
                        "workspace.cleanup",
                        {"workspaceId": workspace.id, "checkVersion": None, "intent": "remove-worktree"},
                    ),
                ),
            )
        saved = rescue.find(call.host, record.rescue_id)
        notes += restore_files.refill(WorkingTree(Path(record.aside), git_dir), saved)
        notes += move_aside.move_back(call, workspace)
    return Restored(workspace=discovery.view(call.db, workspaces.get(call.db, workspace.id)), notes=notes)


def _choose_rescue(
    call: Call, primary: Workspace, workspace: Workspace, rescue_id: str | None
) -> StoredRescue | None:
    if workspace.state == "active":
        raise MoorageError(
            "INVALID_STATE",
            f"{workspace.root} has not been removed by a cleanup, so there is nothing to restore.",
            "If it was deleted some other way, clean it up first: that saves what git still holds of it.",
        )
    saved = _named_or_last_rescue(call, workspace.id, rescue_id)
    if rescue_id and not (saved and saved.summary.workspace_id == workspace.id):
        raise MoorageError(
            "NOT_FOUND", f"That workspace has no rescue {rescue_id[:80]!r}.", "See `moorage rescues`."
        )
    if saved:
        restore_files.require_sound(saved)
        _require_commits(primary, saved)
    return saved


def _register(
    call: Call,
    primary: Workspace,
    workspace: Workspace,
    saved: StoredRescue | None,
    root: Path,
    *,
    is_begun: bool,
) -> tuple[WorkingTree, list[str]]:
    """An empty worktree with the right HEAD. Its lock keeps it from being found before it is whole."""
    with repository.exclusive(call.host, primary.project_id):
        branch, head, notes = _starting_point(primary, store.worktree(call.db, workspace.id), saved, root)
        if not is_begun:
            placement.require_free(call.db, primary, root)
        call.note("restoring", path=str(root))
        if saved:
            notes += rescued_objects.restore(saved.packed, saved.folder, repository.common_dir(primary))
        if not is_begun:
            placement.hide(primary, root)
            rescue_id = saved.summary.id if saved else ""
            reason = discovery.restoring_reason(workspace.id, rescue_id)
            # Git needs a commit, even for a worktree whose branch has none.
            start = head or objects.commit(primary.root, objects.empty_tree(primary.root), (), "Placeholder")
            worktrees.add_locked_and_empty(primary.root, root, start, reason)
        git_dir = checkouts.git_dir_of(root)
        assert git_dir
        tree = WorkingTree(root, git_dir)
        if saved:
            restore_files.unpack_git_dir(tree, saved)
        _set_head(tree, branch, head)
    return tree, notes


def _starting_point(
    primary: Workspace, record: store.WorktreeRecord, saved: StoredRescue | None, root: Path
) -> tuple[str | None, str | None, list[str]]:
    """The branch to be on, if any, the commit, and notes. A branch is never moved, nor taken from another checkout."""
    branch = saved.checked_out_branch if saved else record.branch
    tip = None
    if branch:
        tip = refs.commit_of(primary.root, f"refs/heads/{branch}")
    notes = []
    if saved:
        head = saved.summary.head
    else:
        head = tip or _require_last_commit(primary, record)
        notes.append("It has no rescue, so it was checked out afresh.")
    if branch:
        checked_out_at = discovery.checked_out_at(primary, branch)
        if checked_out_at not in (None, root):
            notes.append(f"HEAD is detached, since {branch} is checked out at {checked_out_at}.")
            return None, head, notes
    if tip and tip != head:
        notes.append(f"HEAD is detached at the saved commit, since {branch} has moved on.")
        return None, head, notes
    return branch, head, notes


def _require_last_commit(primary: Workspace, record: store.WorktreeRecord) -> str:
    if record.head:
        commit = refs.commit_of(primary.root, record.head)
        if commit:
            return commit
    raise MoorageError(
        "INVALID_STATE", "Its branch and its last commit are both gone.", "Create a new worktree instead."
    )


def _set_head(tree: WorkingTree, branch: str | None, head: str | None) -> None:
    if branch is None:
        if head and checkouts.branch_of(tree.git_dir):
            tree.detach_head(head, "checkout: restored")
        return
    if head and not refs.commit_of(tree.root, f"refs/heads/{branch}"):
        refs.create(tree.root, f"refs/heads/{branch}", head, "checkout: restored")
    tree.attach_head(branch)

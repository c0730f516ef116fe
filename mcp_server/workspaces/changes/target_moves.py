"""Moving a target forward, and with it the files where it is checked out. A landing and a sync's fetch both do."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from mcp_server.base import disk
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, diffs, move_plans, moving_files, objects, refs, status
from mcp_server.vcs.diffs import FileChange
from mcp_server.workspaces import discovery
from mcp_server.workspaces.changes.targets import Target

Verb = Literal["land", "sync"]
"""What moves it, for the advice and for git's log."""


class Blocked(Exception):
    def __init__(self, reason: str, paths: Iterable[str] = ()) -> None:
        super().__init__(reason)
        self.paths = sorted(paths)


def checkout_to_update(
    primary: Workspace, target: Target, candidate: str, verb: Verb = "land"
) -> Path | None:
    """Where the target is checked out, if it is.

    Raises Blocked if the target cannot move now, or `refs.Moved` if it is no longer where `target` says.
    """
    try:
        return _checkout_with_nothing_in_the_way(primary, target, candidate, verb)
    except Blocked:
        _require_unmoved(primary, target)
        raise


def _require_unmoved(primary: Workspace, target: Target) -> None:
    """A file that somebody has just committed differs from the old commit, and yet is not in the way."""
    if refs.commit_of(primary.root, target.ref) != target.local:
        raise refs.Moved


def _checkout_with_nothing_in_the_way(
    primary: Workspace, target: Target, candidate: str, verb: Verb
) -> Path | None:
    root = discovery.checked_out_at(primary, target.name)
    if root is None:
        return None
    git_dir = discovery.git_dir_at(root)
    if git_dir is None:
        raise Blocked(f"{target.name} is checked out at {root}, which cannot be reached.")
    if doing := checkouts.operation_in(git_dir):
        raise Blocked(f"Git is {doing.name} {target.name} in {root}. Finish or abort that, and {verb} again.")
    moving_files.settle(root, git_dir)  # Or its files would be taken for the person's edits.
    changes = diffs.entries(root, target.local or objects.empty_tree(root), candidate)
    if in_the_way := _files_in_the_way(root, changes):
        raise _blocked_by_files(root, in_the_way, verb)
    hidden = move_plans.hidden_edits(root, git_dir, {change.path for change in changes})
    if hidden:
        raise Blocked(
            f"Files in {root} have edits that assume-unchanged or skip-worktree hides, and are in the way. "
            f"Clear that flag with `git update-index`, commit or stash them, and {verb} again.",
            hidden,
        )
    return root


def _blocked_by_files(root: Path, paths: Iterable[str], verb: Verb) -> Blocked:
    return Blocked(f"Files in {root} are in the way. Commit or move them, and {verb} again.", paths)


def _files_in_the_way(root: Path, changes: list[FileChange]) -> set[str]:
    move_plans.require_distinct_names(root, changes)
    touched = {change.path for change in changes}
    needed_folders = set()
    for change in changes:
        if change.status == "added":
            needed_folders.update(disk.parents(change.path))
    seen = status.read(root)
    in_the_way = {path for path in seen.changed if path in needed_folders or disk.is_under(path, touched)}
    # A submodule's own checkout is never moved, so it is not in the way wherever it is.
    submodules = {change.path for change in changes if change.old_mode == diffs.SUBMODULE_MODE}
    in_the_way -= submodules.difference(entry.path for entry in seen.staged)
    return in_the_way.union(move_plans.unknown_files_in_the_way(root, changes))


def move(primary: Workspace, target: Target, candidate: str, root: Path | None, verb: Verb) -> None:
    """`root` is what `checkout_to_update` gave. Raises Blocked, or `refs.Moved`, with nothing changed."""
    try:
        _move(primary, target, candidate, root, verb)
    except moving_files.Edited as edited:
        _require_unmoved(primary, target)
        raise _blocked_by_files(root or primary.root, edited.paths, verb) from None


def _move(primary: Workspace, target: Target, candidate: str, root: Path | None, verb: Verb) -> None:
    git_dir = discovery.git_dir_at(root) if root else None
    with ExitStack() as stack:
        move = None
        if root and git_dir:
            move = stack.enter_context(moving_files.moving(root, git_dir))
            move_plans.plan_checkout(move, target.local, candidate)
        with refs.moving(root or primary.root, target.ref, candidate, target.local, f"moorage: {verb}"):
            if discovery.checked_out_at(primary, target.name) != root:
                raise refs.Moved
            if move:
                move.carry_out(candidate)

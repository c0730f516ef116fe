"""Fetching, and bringing each target that is only behind its remote up to it."""

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

from mcp_server.base import locks
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError, explain
from mcp_server.host.call import Call
from mcp_server.host.records import availability, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model
from mcp_server.vcs import checkouts, moving_files, objects, refs
from mcp_server.workspaces import discovery, repository, sync_record
from mcp_server.workspaces.changes import last_pushes, remote_copies, target_moves, targets
from mcp_server.workspaces.changes.sync_run import some_of
from mcp_server.workspaces.changes.target_moves import Blocked
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.loss import still_in_use

FORMAT = 1
"""Of the record of a move that is being made."""


class CatchUpArguments(Arguments):
    move_targets: bool = False
    target: str | None = None


class CaughtUp(Model):
    notes: list[str]


def for_the_project(call: Call, args: CatchUpArguments) -> CaughtUp:
    """A target that has a worktree is left to that one's own sync, which carries its work and runs its set-up."""
    primary = discovery.primary(call.db, call.session.project_id)
    repository.common_dir(primary)
    availability.require(primary)
    worktrees = []
    if args.move_targets:
        worktrees = discovery.available_worktrees(call.db, primary.project_id)
    notes = fetch(call, primary, worktrees, args.target)
    if args.move_targets:
        with_a_worktree = {checkouts.branch_in_use(worktree.git_dir) for worktree in worktrees}
        names = _target_names(call, primary, worktrees, args.target)
        notes += bring_up(call, primary, [name for name in names if name not in with_a_worktree])
    return CaughtUp(notes=notes)


def _target_names(call: Call, here: Workspace, worktrees: list[Workspace], asked: str | None) -> list[str]:
    branches = targets.branches_of(call.db, here)
    names = [branches.default, asked]
    for worktree in worktrees:
        with suppress(MoorageError):  # Its own sync says why it has no target.
            names.append(targets.name_for(call.db, worktree, branches))
    return [name for name in dict.fromkeys(names) if name]


def fetch(call: Call, here: Workspace, worktrees: list[Workspace], asked: str | None) -> list[str]:
    """Raises if a remote fails that these worktrees or their targets are on. Returns a sentence for any other."""
    with _turn_to_move(call, here):
        _clear_away_a_killed_move(here)
    failed = repository.fetch(call.host, here)
    if failed:
        _require_unneeded(call, here, worktrees, asked, failed)
    last_pushes.fetch(call.db, here, discovery.available_worktrees(call.db, here.project_id))
    return [error.message for error in failed.values()]


def _require_unneeded(
    call: Call,
    here: Workspace,
    worktrees: list[Workspace],
    asked: str | None,
    failed: dict[str, MoorageError],
) -> None:
    if len(failed) == len(refs.remotes(here.root)):
        raise next(iter(failed.values()))
    branches = refs.branches(here.root)
    own_names = filter(None, (checkouts.branch_in_use(worktree.git_dir) for worktree in worktrees))
    needed = [f"refs/remotes/{asked}"]
    for name in (*_target_names(call, here, worktrees, asked), *own_names):
        copy = remote_copies.find(here.root, branches, name)
        needed += filter(None, [branches.upstream_of(name), copy and copy.ref])
    for remote, error in failed.items():
        if any(ref.startswith(f"refs/remotes/{remote}/") for ref in needed):
            raise error


def bring_up(call: Call, here: Workspace, names: Iterable[str]) -> list[str]:
    """Returns a sentence for each target that moved, and for each that could not."""
    primary = workspaces.primary(call.db, here.project_id)
    branches = targets.branches_of(call.db, here)
    notes = []
    for name in filter(branches.has, names):
        target = targets.named(here.root, name, branches)
        remote = refs.short(branches.upstream_of(name) or "")
        if target.diverged_from:
            notes.append(
                f"{name} and {remote} have diverged, so {name} was not moved, and nothing of {remote} comes with it. "
                f"`moorage sync --fetch` where {name} is checked out joins the two."
            )
        elif target.local not in (None, target.tip) and not _was_reset_on_purpose(target):
            notes.append(_move(call, primary, target, remote))
    return notes


def _was_reset_on_purpose(target: Target) -> bool:
    if target.name == target.branches.default or targets.LASTING_NAME.fullmatch(target.name):
        return False
    return not remote_copies.unseen_commits(target.root, target.name, target.tip)


def _move(call: Call, primary: Workspace, target: Target, remote: str) -> str:
    try:
        with ExitStack() as stack:
            for worktree in discovery.available_worktrees(call.db, primary.project_id):
                if checkouts.branch_in_use(worktree.git_dir) == target.name:
                    stack.enter_context(call.host.occupy(worktree))
                    _require_at_rest(call, worktree)
            stack.enter_context(_turn_to_move(call, primary))
            _move_on_record(primary, target)
    except Blocked as blocked:
        why = str(blocked)
        if blocked.paths:
            why += f" They are: {some_of(blocked.paths)}."
    except refs.Moved:
        if objects.is_ancestor(primary.root, target.tip, target.ref):
            return f"Somebody else brought {target.name} up to {remote} at the same moment."
        why = "Somebody moved it at the same moment."
    except (MoorageError, OSError) as failure:
        why = explain(failure).message
    else:
        return f"{target.name} was brought up to {remote}."
    return f"{target.name} stays behind {remote}, which the worktrees build on all the same. {why}"


def _turn_to_move(call: Call, here: Workspace) -> AbstractContextManager[None]:
    return locks.hold(call.host.lock("catching-up", here.project_id))


def _record_file(here: Workspace) -> Path:
    """It names the move that is being made. So whoever has the turn and finds it knows that one was killed."""
    return repository.common_dir(here) / "moorage-catching-up.json"


def _move_on_record(primary: Workspace, target: Target) -> None:
    _clear_away_a_killed_move(primary)
    root = target_moves.checkout_to_update(primary, target, target.tip, "sync")
    record = {"format": FORMAT, "ref": target.ref, "tip": target.tip, "checkout": root and str(root)}
    write_atomic(_record_file(primary), json.dumps(record))
    try:
        target_moves.move(primary, target, target.tip, root, "sync")
    finally:
        _record_file(primary).unlink()


def _clear_away_a_killed_move(here: Workspace) -> None:
    """A git that was killed with it has left the target locked, and its files may have moved in part."""
    file = _record_file(here)
    if not file.exists():
        return
    record = json.loads(file.read_bytes())
    if record["format"] > FORMAT:
        return
    git_dir = None
    if record["checkout"]:
        git_dir = discovery.git_dir_at(Path(record["checkout"]))
    refs.drop_abandoned_lock(git_dir, repository.common_dir(here), record["ref"], record["tip"])
    file.unlink()
    if git_dir:
        moving_files.settle(Path(record["checkout"]), git_dir)


def _require_at_rest(call: Call, worktree: Workspace) -> None:
    if sync_record.exists(worktree):
        raise Blocked(f"A sync is under way in {worktree.root}.")
    if still_in_use.others_working_in(call.host, worktree.id, call.caller.session_id):
        raise Blocked(f"A session is working in {worktree.root}.")

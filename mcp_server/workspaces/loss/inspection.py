"""The cleanup gate: every reason not to remove a worktree."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from mcp_server.base.errors import Code, MoorageError
from mcp_server.base.next_steps import NextStep, advice, argument
from mcp_server.host.call import Call
from mcp_server.host.records import availability, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts
from mcp_server.workspaces import discovery, repository, store
from mcp_server.workspaces.cleanup import move_aside
from mcp_server.workspaces.loss import inventory, still_in_use
from mcp_server.workspaces.loss.inventory import Inventory
from mcp_server.workspaces.models import Blocker, Inspected

ORDER: tuple[Code, ...] = (
    "STALE_CHECK",
    "TRACKING_UNKNOWN",
    "ACTIVITIES_RUNNING",
    "OTHER_REFERENCES",
    "UNRESOLVED_CHANGES",
)
"""Any other code is about what the workspace is, and comes before these."""

EPHEMERAL_DAYS = 7
"""How long the rescue of an ephemeral worktree stays."""
OUTPUT_BYTES = 500_000_000
"""The most build output and services' data that is saved unasked."""

_INSPECT = NextStep("workspace.inspectCleanup")
RECOVERY: dict[Code, str] = {
    "STALE_CHECK": advice("Look at what has changed with {}, then clean up by that inspection.", _INSPECT),
    "UNRESOLVED_CHANGES": advice(
        "Commit and merge or push the work, or pass {} to save it first. Only if the user wants it destroyed, pass {}.",
        argument("preserve", True),
        argument("discard", True),
    ),
}


@dataclass
class Findings:
    held: Inventory
    unliftable: list[Blocker]
    """Those that neither `preserve` nor `discard` lifts."""
    folder: Path | None = None
    notes: list[str] = field(default_factory=list)
    releasable: list[Session] = field(default_factory=list)


def ordered(blockers: list[Blocker]) -> list[Blocker]:
    return sorted(blockers, key=lambda blocker: ORDER.index(blocker.code) if blocker.code in ORDER else -1)


def refusal(blockers: list[Blocker], *, preserving: bool = False) -> MoorageError:
    first, *others = blockers = ordered(blockers)
    recovery = RECOVERY.get(first.code, advice("Resolve each blocker, then look again with {}.", _INSPECT))
    if preserving and first.code == "UNRESOLVED_CHANGES":
        recovery = "That cannot be preserved. Mend it or move it elsewhere yourself, then inspect again."
    return MoorageError(
        first.code,
        f"Nothing was removed. {first.detail}"
        + (f" ({', '.join(first.paths[:5])})" if first.paths else "")
        + (f" There are {len(others)} more in details.blockers." if others else ""),
        recovery,
        details={"blockers": [blocker.to_wire() for blocker in blockers]},
    )


def examine(call: Call, workspace: Workspace, *, release_sessions: bool = False) -> Findings:
    observation = availability.observe(workspace)
    if blocker := _not_removable(call, workspace, observation):
        return Findings(
            Inventory(version=store.worktree(call.db, workspace.id).condemned or "none"), [blocker]
        )
    folder = workspace.root if observation.availability == "available" else None
    held = inventory.take(call.db, workspace, folder)
    if held.unsavable:
        discovery.record_changes(call.db, workspace.project_id)  # A worktree inside it may be new.
    if why := _why_output_cannot_be_saved(call, held):
        held.savable.append(output_blocker(held, why))
    users = still_in_use.find(call, workspace, present=folder is not None, release_sessions=release_sessions)
    notes = [*held.notes, *users.notes, *move_aside.late_writes(workspace)]
    return Findings(held, users.blockers, folder, notes, users.releasable)


def _why_output_cannot_be_saved(call: Call, held: Inventory) -> str | None:
    size = sum(held.output.values())
    if size > OUTPUT_BYTES:
        return f"at {size / 1e6:,.0f} MB it is over the {OUTPUT_BYTES / 1e6:,.0f} MB that are saved unasked"
    if size and size > shutil.disk_usage(call.host.home).free:
        return f"there is no room to save it in {call.host.home}"
    return None


def output_blocker(held: Inventory, why: str) -> Blocker:
    return inventory.unresolved(
        f"Build output and services' data may hold what exists nowhere else, and {why}. "
        "Delete it yourself, or choose preserve to save it or discard to destroy it",
        sorted(held.output),
    )


def inspect(call: Call, workspace: Workspace, *, fetch: bool) -> Inspected:
    move_aside.reconcile_if_abandoned(call, workspace)
    # Discovery reads all the project's worktrees, so it runs only where it can change the answer: here, and below.
    if availability.observe(workspaces.get(call.db, workspace.id)).availability != "available":
        discovery.record_changes(call.db, workspace.project_id)  # It may have been moved.
    workspace = workspaces.get(call.db, workspace.id)
    failed = repository.fetch(call.host, workspace) if fetch and workspace.common_dir else {}
    notes = [f"{remote} was judged as last fetched: {error.message}" for remote, error in failed.items()]
    found = examine(call, workspace)
    is_ephemeral = store.is_ephemeral(call.db, workspace.id)
    blockers = ordered(
        [*found.unliftable, *found.held.unsavable, *([] if is_ephemeral else found.held.savable)]
    )
    if is_ephemeral and (found.held.savable or found.held.output):
        notes.append(
            f"Cleanup saves what exists only there in a rescue that expires after {EPHEMERAL_DAYS} days."
        )
    elif found.held.output and not found.held.savable:
        names = ", ".join(sorted(found.held.output)[:10])
        notes.append(f"Cleanup saves build output and services' data in a rescue: {names}.")
    return Inspected(
        can_cleanup=not blockers,
        blockers=blockers,
        delivery=found.held.delivery,
        check_version=found.held.version,
        notes=[*notes, *found.notes] or None,
    )


def _not_removable(call: Call, workspace: Workspace, observation: availability.Observation) -> Blocker | None:
    if workspace.source != "git-worktree":
        detail = "Only linked worktrees are removed, never a primary checkout or a plain folder."
        return Blocker(code="INVALID_ARGUMENT", detail=detail)
    if workspace.state == "removing":
        place = store.worktree(call.db, workspace.id).aside
        detail = "Its cleanup is under way or was interrupted. Cleaning up again finishes an interrupted one."
        return Blocker(code="RECONCILE_REQUIRED", detail=detail, paths=[place] if place else None)
    if observation.availability not in ("available", "missing"):
        code: Code = "WORKSPACE_IDENTITY_CHANGED" if observation.replaced else "TARGET_UNAVAILABLE"
        detail = f"{workspace.root} {observation.why}."
        if observation.availability != "removed":
            detail = advice("{} A person can drop its record with {}.", detail, NextStep("workspace.forget"))
        return Blocker.of(code, detail)
    git_dir = inventory.own_git_dir(workspace)
    if (
        git_dir
        and (registered := checkouts.registered_root(git_dir))
        and registered.resolve() != workspace.root
    ):
        detail = f"Git has this worktree registered at {registered}. `git worktree repair` mends that."
        return Blocker(code="WORKSPACE_IDENTITY_CHANGED", detail=detail)
    if call.opened and call.opened.workspace_id == workspace.id:
        primary = workspaces.primary(call.db, workspace.project_id)
        if (there := availability.observe(primary)).availability != "available":
            detail = f"This session would have nowhere to go: the primary, {primary.root}, {there.why}."
            return Blocker(code="TARGET_UNAVAILABLE", detail=detail)
    return None

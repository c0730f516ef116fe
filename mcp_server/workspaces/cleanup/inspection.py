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
from mcp_server.workspaces.cleanup.rescue import EPHEMERAL_DAYS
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

OUTPUT_BYTES = 500_000_000
"""The most build output and services' data that is saved unasked."""

_INSPECT = NextStep("workspace.inspectCleanup")
RECOVERY: dict[Code, str] = {
    "STALE_CHECK": advice("Look at what has changed with {}, then clean up by that inspection.", _INSPECT),
    "UNRESOLVED_CHANGES": advice(
        "Commit the work, then land or push it; a held landing still needs the user's answer. "
        "Or pass {} to save it first. Only if the user wants it destroyed, pass {}.",
        argument("preserve", True),
        argument("discard", True),
    ),
}


@dataclass
class Findings:
    """What one look at a worktree has shown."""

    held: Inventory
    unliftable: list[Blocker]
    """Those that neither `preserve` nor `discard` lifts."""
    folder: Path | None = None
    """Where its files are. None if they have gone."""
    notes: list[str] = field(default_factory=list)
    releasable: list[Session] = field(default_factory=list)


def _ordered(blockers: list[Blocker]) -> list[Blocker]:
    def rank(blocker: Blocker) -> int:
        if blocker.code in ORDER:
            return ORDER.index(blocker.code)
        return -1

    return sorted(blockers, key=rank)


def refusal(blockers: list[Blocker], *, preserving: bool = False) -> MoorageError:
    blockers = _ordered(blockers)
    first, *others = blockers
    message = f"Nothing was removed. {first.detail}"
    if first.paths:
        message += f" ({', '.join(first.paths[:5])})"
    if others:
        message += f" There are {len(others)} more in details.blockers."
    recovery = RECOVERY.get(first.code, advice("Resolve each blocker, then look again with {}.", _INSPECT))
    if preserving and first.code == "UNRESOLVED_CHANGES":
        recovery = "That cannot be preserved. Mend it or move it elsewhere yourself, then inspect again."
    details = {"blockers": [blocker.to_wire() for blocker in blockers]}
    return MoorageError(first.code, message, recovery, details=details)


def examine(call: Call, workspace: Workspace, *, release_sessions: bool = False) -> Findings:
    observation = availability.observe(workspace)
    blocker = _not_removable(call, workspace, observation)
    if blocker:
        version = store.worktree(call.db, workspace.id).condemned or "none"
        return Findings(Inventory(version=version), [blocker])
    folder = None
    if observation.availability == "available":
        folder = workspace.root
    held = inventory.take(call.db, workspace, folder)
    if held.unsavable:
        discovery.record_changes(call.db, workspace.project_id)  # A worktree inside it may be new.
    if why := _why_output_cannot_be_saved(call, held):
        held.savable.append(output_blocker(held, why))
    users = still_in_use.find(call, workspace, present=folder is not None, release_sessions=release_sessions)
    notes = [*held.notes, *move_aside.late_writes(workspace)]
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
    # Discovery reads all the project's worktrees, so here and in `examine` it runs only if it can change the answer.
    if availability.observe(workspaces.get(call.db, workspace.id)).availability != "available":
        discovery.record_changes(call.db, workspace.project_id)  # It may have been moved.
    workspace = workspaces.get(call.db, workspace.id)
    notes = []
    if fetch and workspace.common_dir:
        for remote, error in repository.fetch(call.host, workspace).items():
            notes.append(f"{remote} was judged as last fetched: {error.message}")
    findings = examine(call, workspace)
    held = findings.held
    is_ephemeral = store.is_ephemeral(call.db, workspace.id)
    blockers = [*findings.unliftable, *held.unsavable]
    if not is_ephemeral:
        blockers += held.savable
    if is_ephemeral and (held.savable or held.output):
        notes.append(
            f"Cleanup saves what exists only there in a rescue that expires after {EPHEMERAL_DAYS} days."
        )
    elif held.output and not held.savable:
        names = ", ".join(sorted(held.output)[:10])
        notes.append(f"Cleanup saves build output and services' data in a rescue: {names}.")
    cleanup = NextStep(
        "workspace.cleanup",
        {"workspaceId": workspace.id, "checkVersion": held.version, "intent": "remove-worktree"},
    )
    return Inspected(
        next=None if blockers else [cleanup.to_wire()],
        can_cleanup=not blockers,
        blockers=_ordered(blockers),
        delivery=held.delivery,
        check_version=held.version,
        notes=[*notes, *findings.notes] or None,
    )


def _not_removable(call: Call, workspace: Workspace, observation: availability.Observation) -> Blocker | None:
    """The blocker for a workspace that cannot be removed, whatever it holds."""
    if workspace.source != "git-worktree":
        detail = "Only linked worktrees are removed, never a primary checkout or a plain folder."
        return Blocker(code="INVALID_ARGUMENT", detail=detail)
    if workspace.state == "removing":
        place = store.worktree(call.db, workspace.id).aside
        detail = "Its cleanup is under way or was interrupted. Cleaning up again finishes an interrupted one."
        return Blocker(code="RECONCILE_REQUIRED", detail=detail, paths=[place] if place else None)
    if observation.availability not in ("available", "missing"):
        return _out_of_reach(workspace, observation)
    return _registered_elsewhere(workspace) or _nowhere_to_go(call, workspace)


def _out_of_reach(workspace: Workspace, observation: availability.Observation) -> Blocker:
    detail = f"{workspace.root} {observation.why}."
    if observation.availability != "removed":
        detail = advice("{} A person can drop its record with {}.", detail, NextStep("workspace.forget"))
    if observation.replaced:
        return Blocker.of("WORKSPACE_IDENTITY_CHANGED", detail)
    return Blocker.of("TARGET_UNAVAILABLE", detail)


def _registered_elsewhere(workspace: Workspace) -> Blocker | None:
    git_dir = inventory.own_git_dir(workspace)
    if git_dir is None:
        return None
    registered = checkouts.registered_root(git_dir)
    if registered is None or registered.resolve() == workspace.root:
        return None
    detail = f"Git has this worktree registered at {registered}. `git worktree repair` mends that."
    return Blocker(code="WORKSPACE_IDENTITY_CHANGED", detail=detail)


def _nowhere_to_go(call: Call, workspace: Workspace) -> Blocker | None:
    """A session that removes its own worktree returns to the primary."""
    if call.opened is None or call.opened.workspace_id != workspace.id:
        return None
    primary = workspaces.primary(call.db, workspace.project_id)
    observation = availability.observe(primary)
    if observation.availability == "available":
        return None
    detail = f"This session would have nowhere to go: the primary, {primary.root}, {observation.why}."
    return Blocker(code="TARGET_UNAVAILABLE", detail=detail)

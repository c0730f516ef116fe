"""Who and what still uses a worktree."""

import os
import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mcp_server.activities import lookup, registry
from mcp_server.base import disk
from mcp_server.base.errors import Code
from mcp_server.base.next_steps import NextStep, advice, argument
from mcp_server.host.call import Call
from mcp_server.host.grants import Risk
from mcp_server.host.host import Host
from mcp_server.host.records import availability, sessions, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import worktrees
from mcp_server.workspaces import store
from mcp_server.workspaces.loss import inventory
from mcp_server.workspaces.models import Blocker

PROCESSES_SHOWN = 10


@dataclass
class References:
    blockers: list[Blocker] = field(default_factory=list)
    releasable: list[Session] = field(default_factory=list)
    activity_ids: set[str] = field(default_factory=set)

    def block(self, code: Code, detail: str, paths: list[str] | None = None) -> None:
        self.blockers.append(Blocker.of(code, detail, paths))


def find(call: Call, workspace: Workspace, *, present: bool, release_sessions: bool) -> References:
    """`present` is whether the worktree's folder is there."""
    references = References()
    inner = _workspaces_inside(call, workspace)
    for place in (workspace, *inner):
        _add_activities(call, place, references)
        if present:  # Sessions leave a deleted workspace by themselves.
            _add_sessions(call, place, references, release=release_sessions and place is workspace)
    if present:
        # A copy of the repository, or a move that release 0.1.0 met, gives one folder records in two projects.
        for twin_id in set(store.workspaces_at(call.db, workspace.root)) - {workspace.id}:
            _add_activities(call, workspaces.get(call.db, twin_id), references)
    nested_roots = [str(place.root) for place in inner if place.project_id == workspace.project_id]
    if nested_roots:
        references.block(
            "OTHER_REFERENCES", "Other worktrees lie inside it. Clean those up first.", nested_roots
        )
    if present:
        _add_obstacles_on_disk(workspace, call.host.home, references)
        folders = [registry.folder(call.host, activity_id) for activity_id in references.activity_ids]
        references.blockers += processes_in(workspace.root, besides_activities=folders)
    return references


def _workspaces_inside(call: Call, workspace: Workspace) -> list[Workspace]:
    inside = []
    for inner_id in store.workspaces_under(call.db, workspace.root):
        inner = workspaces.get(call.db, inner_id)
        if availability.observe(inner).availability not in ("missing", "removed"):
            inside.append(inner)
    return inside


def processes_in(folder: Path, *, besides_activities: Collection[str] = ()) -> list[Blocker]:
    """A blocker that names the outside processes that use the folder, if any do."""
    from mcp_server.workspaces.loss import outside_processes

    users = outside_processes.using(folder, besides_activities=besides_activities)
    if not users:
        return []
    names = []
    for user in users[:PROCESSES_SHOWN]:
        if user.writing:
            names.append(f"{user.name} (pid {user.pid}, writing {user.writing[:200]})")
        else:
            names.append(f"{user.name} (pid {user.pid})")
    listed = ", ".join(names)
    if len(users) > len(names):
        listed += f" and {len(users) - len(names)} more"
    detail = f"Other programs are working there: {listed}. Close them, or have them leave it."
    return [Blocker(code="OTHER_REFERENCES", detail=detail)]


def _add_activities(call: Call, workspace: Workspace, references: References) -> None:
    occupying = lookup.occupying(call.host, workspace)
    references.activity_ids.update(activity.id for activity in (*occupying.unverified, *occupying.running))
    for activity in occupying.unverified:
        references.block(
            "TRACKING_UNKNOWN",
            advice(
                "Nothing shows that {} ({}) has ended. {} Stop it with {}, or a person checks and runs {}.",
                activity.id,
                activity.name,
                activity.note or "",
                NextStep("activity.stop", {"activityId": activity.id}),
                NextStep("activity.settle"),
            ),
        )
    for activity in occupying.running:
        if (
            activity.kind == "agent"
            and call.caller.kind == "agent"
            and activity.worker_session_id == call.session.id
        ):
            continue  # The caller itself, which leaves with its session.
        references.block(
            "ACTIVITIES_RUNNING",
            advice(
                "{} ({}) is {} there. Wait for it, or use {}.",
                activity.id,
                activity.name,
                activity.state,
                NextStep("activity.stop", {"activityId": activity.id}),
            ),
        )


def _add_sessions(call: Call, workspace: Workspace, references: References, *, release: bool) -> None:
    for session in sessions.bound_to(call.db, workspace.id):
        if call.opened and session.id == call.opened.id:
            continue
        if call.host.is_attached(session.id):
            references.block(
                "OTHER_REFERENCES", f"Session {session.id} is working there. It must leave first."
            )
        elif release or session.kind == "agent":  # A hosted agent that is detached has finished.
            references.releasable.append(session)
        elif session.kind not in ("person", "landing"):
            references.block(
                "OTHER_REFERENCES",
                advice(
                    "Session {} is bound there, and detached. {} sends it to the primary.",
                    session.id,
                    argument("releaseSessions"),
                ),
            )


def _add_obstacles_on_disk(workspace: Workspace, home: Path, references: References) -> None:
    import psutil

    reason = worktrees.lock_reason(workspace.git_dir) if workspace.git_dir else None
    if reason is not None:
        reason = reason[:200] or "no reason given"
        references.block("OTHER_REFERENCES", f"It is locked ({reason}). `git worktree unlock` releases it.")
    if home.is_relative_to(workspace.root):
        references.block("OTHER_REFERENCES", "Moorage's state directory lies inside it.", [str(home)])
    # Removal would descend into a mounted volume, and empty it.
    mounts = [partition.mountpoint for partition in psutil.disk_partitions(all=True)]
    inside = [mount for mount in mounts if f"{mount}/".startswith(f"{workspace.root}{os.sep}")]
    if inside:
        references.block("OTHER_REFERENCES", "A volume is mounted inside it. Unmount that first.", inside)
    with suppress(TimeoutError):  # The check of its files times out too, and blocks.
        if undeletable := disk.undeletable(workspace.root):
            references.block(
                "OTHER_REFERENCES",
                "It holds another user's files, which this user cannot delete. "
                f"`sudo chown -R {os.geteuid()} {shlex.quote(str(workspace.root))}` makes them yours.",
                undeletable[: inventory.PATHS_SHOWN],
            )


def others_working_in(host: Host, workspace_id: str, own_session_id: str | None) -> list[Session]:
    """The other attached sessions that are bound to the workspace, and so may be editing there."""
    others = []
    for session in sessions.bound_to(host.db, workspace_id):
        if session.kind in ("person", "landing") or session.id == own_session_id:
            continue
        if host.is_attached(session.id):
            others.append(session)
    return others


class NamesAWorkspace(Protocol):
    @property
    def workspace_id(self) -> str: ...


def risk_of_changing_files(call: Call, args: NamesAWorkspace) -> Risk:
    """Changing the files under another session that works there needs a person's approval."""
    if others_working_in(call.host, args.workspace_id, call.caller.session_id):
        return "high"
    return "medium"

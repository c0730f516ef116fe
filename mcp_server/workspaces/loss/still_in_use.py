"""Who and what still uses a worktree."""

import os
import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mcp_server.activities import lookup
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
    notes: list[str] = field(default_factory=list)
    releasable: list[Session] = field(default_factory=list)
    activity_ids: set[str] = field(default_factory=set)

    def block(self, code: Code, detail: str, paths: list[str] | None = None) -> None:
        self.blockers.append(Blocker.of(code, detail, paths))


def find(call: Call, workspace: Workspace, *, present: bool, release_sessions: bool) -> References:
    found = References()
    inner = [workspaces.get(call.db, each) for each in store.workspaces_under(call.db, workspace.root)]
    inner = [each for each in inner if availability.observe(each).availability not in ("missing", "removed")]
    for place in (workspace, *inner):
        _activities(call, place, found)
        if present:  # Sessions leave a deleted workspace by themselves.
            _sessions(call, place, found, release_sessions and place is workspace)
    # A copy of the repository, or a move that release 0.1.0 met, gives one folder records in two projects.
    for twin in set(store.workspaces_at(call.db, workspace.root)) - {workspace.id} if present else ():
        _activities(call, workspaces.get(call.db, twin), found)
    if nested := [str(each.root) for each in inner if each.project_id == workspace.project_id]:
        found.block("OTHER_REFERENCES", "Other worktrees lie inside it. Clean those up first.", nested)
    if present:
        _holds(workspace, call.host.home, found)
        found.blockers += processes_in(workspace.root, besides_activities=found.activity_ids)
    return found


def processes_in(folder: Path, *, besides_activities: Collection[str] = ()) -> list[Blocker]:
    """A blocker that names the outside processes that use the folder, if any do."""
    from mcp_server.workspaces.loss import outside_processes

    users = outside_processes.using(folder, besides_activities=besides_activities)
    names = [
        f"{user.name} (pid {user.pid}{f', writing {user.writing[:200]}' if user.writing else ''})"
        for user in users[:PROCESSES_SHOWN]
    ]
    more = f" and {len(users) - len(names)} more" if len(users) > len(names) else ""
    detail = f"Other programs are working there: {', '.join(names)}{more}. Close them, or have them leave it."
    return [Blocker(code="OTHER_REFERENCES", detail=detail)] if users else []


def _activities(call: Call, workspace: Workspace, found: References) -> None:
    occupying = lookup.occupying(call.host, workspace)
    found.notes += occupying.notes
    found.activity_ids.update(activity.id for activity in (*occupying.unverified, *occupying.running))
    for activity in occupying.unverified:
        found.block(
            "TRACKING_UNKNOWN",
            advice(
                "Nothing shows that {} ({}) has ended. {} Stop it with {}, or a person checks and runs {}.",
                activity.id,
                activity.name,
                activity.note or "",
                NextStep("activity.stop"),
                NextStep("activity.settle"),
            ),
        )
    for activity in occupying.running:
        found.block(
            "ACTIVITIES_RUNNING",
            advice(
                "{} ({}) is {} there. Wait for it, or use {}.",
                activity.id,
                activity.name,
                activity.state,
                NextStep("activity.stop"),
            ),
        )


def _sessions(call: Call, workspace: Workspace, found: References, release: bool) -> None:
    for session in sessions.bound_to(call.db, workspace.id):
        if call.opened and session.id == call.opened.id:
            continue
        if call.host.is_attached(session.id):
            found.block("OTHER_REFERENCES", f"Session {session.id} is working there. It must leave first.")
        elif release or session.kind == "agent":  # A hosted agent that is detached has finished.
            found.releasable.append(session)
        elif session.kind not in ("person", "landing"):
            found.block(
                "OTHER_REFERENCES",
                advice(
                    "Session {} is bound there, and detached. {} sends it to the primary.",
                    session.id,
                    argument("releaseSessions"),
                ),
            )


def _holds(workspace: Workspace, home: Path, found: References) -> None:
    import psutil

    if workspace.git_dir and (reason := worktrees.lock_reason(workspace.git_dir)) is not None:
        reason = reason[:200] or "no reason given"
        found.block("OTHER_REFERENCES", f"It is locked ({reason}). `git worktree unlock` releases it.")
    if home.is_relative_to(workspace.root):
        found.block("OTHER_REFERENCES", "Moorage's state directory lies inside it.", [str(home)])
    # Removal would descend into a mounted volume, and empty it.
    mounts = [each.mountpoint for each in psutil.disk_partitions(all=True)]
    if inside := [mount for mount in mounts if f"{mount}/".startswith(f"{workspace.root}{os.sep}")]:
        found.block("OTHER_REFERENCES", "A volume is mounted inside it. Unmount that first.", inside)
    with suppress(TimeoutError):  # The check of its files times out too, and blocks.
        if theirs := disk.undeletable(workspace.root):
            found.block(
                "OTHER_REFERENCES",
                "It holds another user's files, which this user cannot delete. "
                f"`sudo chown -R {os.geteuid()} {shlex.quote(str(workspace.root))}` makes them yours.",
                theirs[: inventory.PATHS_SHOWN],
            )


def others_working_in(host: Host, workspace_id: str, own_session_id: str | None) -> list[Session]:
    """The other attached sessions that are bound to the workspace, and so may be editing there."""
    bound = (
        each for each in sessions.bound_to(host.db, workspace_id) if each.kind not in ("person", "landing")
    )
    return [each for each in bound if each.id != own_session_id and host.is_attached(each.id)]


class NamesAWorkspace(Protocol):
    @property
    def workspace_id(self) -> str: ...


def risk_of_changing_files(call: Call, args: NamesAWorkspace) -> Risk:
    """Changing the files under another session that works there needs a person's approval."""
    if others_working_in(call.host, args.workspace_id, call.caller.session_id):
        return "high"
    return "medium"

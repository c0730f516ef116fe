"""The loop's own session. The host's steps pass the same gate as anyone's calls, and every session sees them."""

from pathlib import Path
from typing import Any

from mcp_server.activities import store as activity_store
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.call import Call
from mcp_server.host.callers import Caller, Channel
from mcp_server.host.grants import Grant
from mcp_server.host.host import Host
from mcp_server.host.records import journal, sessions, workspaces
from mcp_server.host.records.sessions import Session

OPERATIONS = (
    "activity.start",
    "activity.stop",
    "workspace.createWorktree",
    "workspace.inspectCleanup",
    "workspace.cleanup",
)
"""What a loop calls on behalf of whoever creates, drives or steers it."""


def grant_from(call: Call) -> Grant:
    """The loop's rights are its caller's. A caller below medium risk has had this call approved by a person."""
    return call.delegate_approved("medium")


def open_session(host: Host, project_id: str, loop_id: str, grant: Grant) -> Session:
    """It stays in the primary checkout, so it never holds up the cleanup of one of the loop's worktrees."""
    primary = workspaces.primary(host.db, project_id)
    return host.open_session(primary, "loop", grant, shared=True, title=f"DevLoop {loop_id}")


def session_of(loop: Loop) -> Session:
    session = sessions.get(loop.host.db, loop.state.session_id)
    if session.closed_at:
        session = open_session(loop.host, loop.state.project_id, loop.id, grant_of(loop))
        loop.state.session_id = session.id
    return session


def grant_of(loop: Loop) -> Grant:
    return loop.host.worker(loop.state.session_id).grant


def caller(loop: Loop) -> Caller:
    worker = loop.host.worker(session_of(loop).id, activity_id=loop.driver)
    worker.attaches = False
    worker.client_name = loop.state.client_name
    return worker


def call(loop: Loop, operation: str, scratch: Path | None = None, **arguments: Any) -> dict[str, Any]:
    return loop.host.call(caller(loop), operation, arguments, Channel(scratch=scratch))


def repository(loop: Loop) -> Path:
    return workspaces.primary(loop.host.db, loop.state.project_id).root


def started_by(loop: Loop, operation_id: str) -> str | None:
    """The activity that an activity.start began, when a crash came before the loop could store its id."""
    entry = journal.find(loop.host.db, loop.state.session_id, operation_id)
    if entry is None:
        return None
    activity_id: str | None = entry.data.get("activityId")
    if activity_id and activity_store.find(loop.host.db, activity_id):
        return activity_id
    return None

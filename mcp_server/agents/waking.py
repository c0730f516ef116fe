"""Making sure that a worker is there when a conversation has something to do."""

from contextlib import AbstractContextManager
from pathlib import Path

from mcp_server.activities import launch, registry
from mcp_server.activities.models import Activity
from mcp_server.agents import conversation, queue
from mcp_server.agents.conversation import Conversation
from mcp_server.base.errors import MoorageError
from mcp_server.base.ids import new_id
from mcp_server.host import availability, sessions, workspaces
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.llm import routing


def latest_worker(host: Host, record: Conversation) -> Activity | None:
    """None for a controller's role, and when whoever was starting the worker died first."""
    return registry.if_recorded(host, record.activity_id)


def _is_listening(host: Host, record: Conversation) -> bool:
    worker = latest_worker(host, record)
    return record.state == "running" and worker is not None and worker.state in ("starting", "running")


def lock(host: Host, session_id: str) -> Path:
    """Held from before a conversation names a worker until that worker's activity exists."""
    return host.lock("waking", session_id)


def one_at_a_time(call: Call, session_id: str) -> AbstractContextManager[None]:
    """Senders take turns, so that two of them do not both start a worker."""
    busy = MoorageError("FOREGROUND_BUSY", "Another call is still starting this agent.", "Repeat the call.")
    return call.turn_at(lock(call.host, session_id), busy)


def check_reachable(call: Call, session_id: str) -> None:
    """Refuse, before anything is queued, a message that nobody could answer."""
    record, session = conversation.get(call.db, session_id), sessions.get(call.db, session_id)
    if record.activity_id is None:
        raise MoorageError(
            "INVALID_STATE",
            "That agent plays a role for a controller, and takes no messages.",
            "Start another.",
        )
    if session.closed_at:
        raise MoorageError(
            "INVALID_STATE", "That agent's session was closed.", "Start another with agent.start."
        )
    if not _is_listening(call.host, record):
        routing.choose(call.host.config, "chat", model=record.brief.model)
        availability.require(workspaces.get(call.db, session.workspace_id))


def wake(call: Call, session_id: str) -> Activity | None:
    """The worker that will read the queue, started if need be, and then the parent of what the last left
    running. With nothing due, the latest one."""
    record, session = conversation.get(call.db, session_id), sessions.get(call.db, session_id)
    if _is_listening(call.host, record) or not queue.next_due(call.db, session):
        return latest_worker(call.host, record)
    activity_id = new_id("act")
    call.db.update("conversations", session_id, activity_id=activity_id, state="running", reason=None)
    try:
        return launch.start_worker(
            call, activity_id, "agent", session, session_id, "continue", name=session.title
        )
    except MoorageError as error:
        call.db.update(
            "conversations", session_id, activity_id=record.activity_id, state="failed", reason=error.message
        )
        error.side_effects.append(
            "The message is queued. agent.resolveQueued can rebind it, to try again, or cancel it."
        )
        raise

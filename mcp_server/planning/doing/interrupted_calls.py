"""Closing the calls that a kill interrupted, once their task has gone on, so that no person is asked to settle them."""

from mcp_server.host.host import Host
from mcp_server.host.records import journal, sessions
from mcp_server.host.records.journal import JournalEntry


def settle(host: Host, task_id: str) -> None:
    """Call this when a step of the task has succeeded. That step has made again, or finished, what they began."""
    for entry in host.interrupted():
        if _was_for(host, entry, task_id):
            journal.settle(host.db, entry, "its task has gone on since")


def _was_for(host: Host, entry: JournalEntry, task_id: str) -> bool:
    if entry.name == "task.run":
        can_be_repeated = entry.operation_id != entry.id
        return not can_be_repeated and task_id in entry.data["taskIds"]
    session = sessions.find(host.db, entry.session_id)
    return session is not None and session.kind == "task" and session.task_id == task_id

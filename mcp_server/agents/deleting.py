"""`agent.delete`: erasing a conversation from every place that holds its words."""

from mcp_server.activities import registry, store
from mcp_server.agents import messaging, views
from mcp_server.agents.conversation import records
from mcp_server.agents.runners import own_transcripts
from mcp_server.agents.settings import AgentId
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.records import approvals, bindings, journal, sessions
from mcp_server.host.wire import Arguments, Model
from mcp_server.knowledge.lifecycle import scrub

_TELLING = ("agent.start", "agent.send", "agent.resolveQueued")
"""The operations whose arguments or results hold what an agent was told."""


class DeleteArguments(Arguments):
    session_id: AgentId


class Deleted(Model):
    session_id: str
    deleted: bool
    note: str | None = None
    """What could not be erased."""


@operation("agent.delete", effect="resumable", risk="person", destructive=True)
def delete(call: Call, args: DeleteArguments) -> Deleted:
    """Erase a conversation, its queue, its title, its workers' logs, its calls in the journal, and its runner's own
    transcript. The files that it wrote stay."""
    session_id = args.session_id
    with messaging.one_at_a_time(call, session_id):
        _refuse_if_running(call, session_id)
        # The record goes last, so that after a crash a repeat still knows what there is to erase.
        problems = own_transcripts.erase(call.host, records.get(call.db, session_id))
        for worker in store.of_worker(call.db, session_id):
            registry.drop_log(call.host, worker.id)
            store.change(call.db, worker.id, name="a deleted conversation")
        with call.db.transaction():
            bindings.close(call.db, session_id)
            sessions.change(call.db, session_id, title=None)
            _erase_calls(call.db, session_id)
            records.erase(call.db, session_id)
    obstacle = scrub(call.db)
    if obstacle:
        problems.append(
            f"The database file could not be rewritten ({obstacle}), so the text may stay in unused space "
            "there until the next erasure."
        )
    return Deleted(session_id=session_id, deleted=True, note=" ".join(problems) or None)


def _refuse_if_running(call: Call, session_id: str) -> None:
    host = call.host
    workers = store.of_worker(call.db, session_id)
    activities = [*registry.live(host, session_id=session_id), *registry.observe_all(host, workers)]
    running = [activity.id for activity in activities if activity.is_live]
    if running or views.agent(host, session_id).state in ("running", "awaiting-approval"):
        raise MoorageError(
            "ACTIVITIES_RUNNING",
            f"The agent still has work running: {', '.join(running) or 'its controller'}.",
            "Stop that first, with `moorage stop`.",
        )


def _erase_calls(db: Database, session_id: str) -> None:
    """The calls that told the agent something and those that it made, and the requests to approve them."""
    telling = journal.naming_session(db, _TELLING, session_id)
    # A loop reads from the journal which memories were recorded in its project.
    own = [
        entry for entry in journal.ended_in_session(db, session_id) if entry.name != "devloop.recordMemory"
    ]
    gone = MoorageError("NOT_FOUND", f"This call was made, but the agent {session_id} has been erased since.")
    for entry in (*telling, *own):
        journal.erase(db, entry, gone)
    request_ids = approvals.by_or_about_session(db, session_id, _TELLING)
    for entry in telling:
        request_ids += approvals.answered_for_call(db, entry.session_id, entry.name, entry.arguments_hash)
    for request_id in request_ids:
        approvals.erase(db, request_id)
        for answering in ("approval.answer", "agent.allow"):
            journal.erase_results(db, answering, "$.approval.id", request_id, gone)

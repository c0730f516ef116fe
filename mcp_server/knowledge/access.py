"""What a caller sees: a person everything, anyone else published entries and the drafts that they proposed."""

from mcp_server.host.call import Call
from mcp_server.host.records import workspaces
from mcp_server.knowledge import store
from mcp_server.knowledge.models import Actor, Entry, Event


def scope(call: Call) -> store.Scope | None:
    if call.is_person:
        return None
    return call.visible_sessions()


def find(call: Call, entry_id: str) -> Entry:
    return store.get(call.db, entry_id, scope(call))


def actor(call: Call) -> Actor:
    if call.opened is None:
        return Actor(call.caller.kind)
    project = workspaces.project(call.db, call.opened.project_id)
    return Actor(call.caller.kind, call.opened.id, project.id, project.name)


def shown(call: Call, entry: Entry) -> Entry:
    """The entry without what belongs to others: their session, and their evidence until it is published."""
    if call.is_person:
        return entry
    hidden = ["duplicate_of", "replaces"]
    if not _sees_session(call, entry.source_session_id):
        hidden.append("source_session_id")
        if entry.status != "published":
            hidden += ["source_ref", "reasoning", "source_project", "source_project_name"]
    return entry.model_copy(update=dict.fromkeys(hidden))


def timeline(call: Call, entry_id: str, uses: int) -> list[Event]:
    """What another session did is shown without saying which, or what it was working on."""
    events = []
    for event in store.events(call.db, entry_id, uses):
        if call.is_person or _sees_session(call, event.session_id):
            events.append(event)
        else:
            events.append(Event(type=event.type, at=event.at, actor=event.actor))
    return events


def _sees_session(call: Call, session_id: str | None) -> bool:
    return bool(session_id and call.sees(session_id))

"""Knowledge that is offered unasked: in a prompt, and beside a failed command."""

from mcp_server.host.host import Host
from mcp_server.host.wire import fitting
from mcp_server.knowledge import pitfalls, search, settings, store
from mcp_server.knowledge.models import Actor, Entry, Match

__all__ = ["Match", "inject", "pitfall_for"]


def inject(
    host: Host,
    query: str,
    *,
    session_id: str | None,
    purpose: str,
    limit: int = 3,
    provider: str | None = None,
) -> list[Match]:
    """Published matches for free text of any length. Each is counted as used, for `purpose`."""
    if not settings.load(host.config).auto_inject:
        return []
    hits = search.search(host, query, limit=limit, provider=provider).hits
    return [_offer(host, entry, why, session_id, purpose) for entry, why in hits]


def pitfall_for(host: Host, error_text: str, *, activity_id: str, session_id: str | None) -> Match | None:
    """The published pitfall that clearly matches a failed command's output. It is counted once per activity."""
    if not (store.has_pitfalls(host.db) and settings.load(host.config).auto_inject):
        return None
    found = pitfalls.matching(host.db, error_text)
    return _offer(host, *found, session_id, "a failed command", activity_id) if found else None


def _offer(
    host: Host, entry: Entry, why: str, session_id: str | None, purpose: str, activity_id: str | None = None
) -> Match:
    with host.db.transaction():
        if store.record(host.db, entry.id, "injected", Actor("host", session_id), purpose[:200], activity_id):
            store.count_use(host.db, entry.id)
    content = fitting(entry.content, 2000)
    if content != entry.content:
        content += "… (knowledge.get has the rest)"
    return Match(id=entry.id, title=entry.title, content=content, kind=entry.kind, why=why)

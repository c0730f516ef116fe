"""Waiting for an activity's end, its readiness, or a line in its log."""

from typing import Literal

from mcp_server.activities import registry
from mcp_server.activities.keeper import orders, record
from mcp_server.activities.models import Activity
from mcp_server.host.call import Call
from mcp_server.host.wire import Model

TAIL_LINES, TAIL_BYTES = 60, 6000


class Pitfall(Model):
    id: str
    title: str
    content: str
    why: str


class Observed(Model):
    activity: Activity
    pitfall: Pitfall | None = None
    """Filled in by the catalog, which sees knowledge too."""


class Waited(Observed):
    timed_out: bool | None = None
    tail: str | None = None
    match: str | None = None
    next_cursor: int | None = None
    """Where the log ended at this answer. From there, a later wait sees only what is new."""


def wait(
    call: Call,
    activity_id: str,
    until: Literal["exit", "ready"],
    pattern: str | None,
    seconds: float,
    cursor: int = 0,
) -> Waited:
    """Every wait also ends when the activity does, or when its state is unknown."""
    host, folder = call.host, registry.folder(call.host, activity_id)
    searched, match = -1, None

    def happened() -> bool:
        nonlocal cursor, searched, match
        seen = record.read(folder)
        quiet = seen.get("state") != "ended" and orders.has_keeper(folder)
        activity = (
            None
            if quiet and not (until == "ready" and "readiness" in seen)
            else registry.get(host, activity_id)
        )
        over = activity is not None and (not activity.is_live or activity.state == "unknown")
        if pattern and (end := (log := registry.log(host, activity_id)).end()) != searched:
            page = log.search(pattern, cursor, 2000, eager=True)
            stuck, cursor = page.next_cursor == cursor, page.next_cursor
            match = page.text.partition("\n")[0] if page.text else None
            searched = end if stuck or cursor >= end else -1
            if match is None and searched < 0:
                return False  # A long search paused; it goes on before anything is concluded.
        probed = activity is not None and until == "ready" and activity.readiness in ("ready", "failed")
        return over or probed or match is not None

    done = call.wait(happened, seconds, f"Waiting for {activity_id}")
    activity = registry.get(host, activity_id)
    tail = registry.log(host, activity_id).tail(TAIL_LINES, TAIL_BYTES)
    return Waited(
        activity=activity,
        timed_out=not done and activity.is_live,
        tail=tail.text,
        next_cursor=tail.next_cursor,
        match=match,
    )

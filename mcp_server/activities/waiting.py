"""Waiting for an activity's end, its readiness, or a line in its log."""

from typing import Literal

from mcp_server.activities import registry
from mcp_server.activities.keeper import orders, record
from mcp_server.activities.logs.reading import giving_up
from mcp_server.activities.models import Activity
from mcp_server.host.call import Call
from mcp_server.host.wire import PAGE_CHARACTERS, Model

Until = Literal["exit", "command", "ready"]

TAIL_LINES, TAIL_BYTES = 60, 6000
PASSING_TAIL_BYTES = 1000
"""What passed needs only its summary."""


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
    """Just past the match, or else where the log ended. A later wait goes on from there."""


def wait(
    call: Call,
    activity_id: str,
    until: Until,
    seconds: float,
    *,
    pattern: str | None = None,
    cursor: int = 0,
    tail_lines: int | None = None,
) -> Waited:
    """Every wait also ends when the activity does, or when its state is unknown."""
    host, folder = call.host, registry.folder(call.host, activity_id)
    searched, hit = -1, None

    def has_happened() -> bool:
        seen = record.read(folder)
        if seen.get("state") == "ended" or not orders.has_keeper(folder):
            activity = registry.get(host, activity_id)
            return not activity.is_live or activity.state == "unknown"
        ended_by_itself = seen.get("after_stop") == "0"
        if until == "ready":
            has_failed = ended_by_itself and seen.get("code") != "0"
            return has_failed or (
                "readiness" in seen and registry.get(host, activity_id).readiness in ("ready", "failed")
            )
        return until == "command" and ended_by_itself

    def is_over() -> bool:
        nonlocal cursor, searched, hit
        happened = has_happened()
        if pattern and (end := (log := registry.log(host, activity_id)).end()) != searched:
            scan = log.scan(pattern, cursor, eager=True)
            with giving_up():
                hit = next(scan.hits(1), None)
            cursor, searched = scan.cursor, end if scan.at_end else -1
            if hit is None and not scan.at_end:
                return False  # A long search paused; it goes on before anything is concluded.
        return happened or hit is not None

    done = call.wait(is_over, seconds, f"Waiting for {activity_id}")
    activity = registry.get(host, activity_id)
    lines = TAIL_LINES if tail_lines is None else tail_lines
    room = PAGE_CHARACTERS if tail_lines else PASSING_TAIL_BYTES if activity.succeeded else TAIL_BYTES
    tail = registry.log(host, activity_id).tail(lines or 1, room)
    return Waited(
        activity=activity,
        timed_out=not done and activity.is_live,
        tail=tail.text if lines else None,
        next_cursor=hit.end
        if hit
        else min(cursor, tail.next_cursor)
        if pattern and searched < 0
        else tail.next_cursor,
        match=hit.text if hit else None,
    )

"""Waiting for an activity's end, its readiness, or a line in its log."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from mcp_server.activities import registry
from mcp_server.activities.keeper import orders, record
from mcp_server.activities.logs.reading import Log, giving_up
from mcp_server.activities.models import Activity
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.wire import PAGE_CHARACTERS, Model

if TYPE_CHECKING:
    from mcp_server.activities.logs.matching import Hit

Until = Literal["exit", "command", "ready"]

TAIL_LINES = 60
TAIL_BYTES = 6000
PASSING_TAIL_BYTES = 1000
"""What passed needs only its summary."""
LEFT_OUT = "Left out of `tail`. activity.readLogs reads from the start, and tailLines gives a longer tail."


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
    earlier_output: str | None = None
    """Only when `tail` is not all of the log: says so, and how to read the rest."""
    tail: str | None = None
    match: str | None = None
    next_cursor: int | None = None
    """Just past the match, or else where the log ended. A later wait goes on from there."""


@dataclass
class _Search:
    """A search for a line in a growing log, which each look at the activity takes further."""

    pattern: str
    cursor: int
    hit: "Hit | None" = None
    searched_end: int | None = None
    """Where the log ended at the last look, if the search got that far."""

    def go_on(self, log: Log) -> None:
        end = log.end()
        if end == self.searched_end:
            return
        scan = log.scan(self.pattern, self.cursor, eager=True)
        with giving_up():
            self.hit = next(scan.hits(1), None)
        self.cursor = scan.cursor
        self.searched_end = end if scan.at_end else None

    @property
    def is_behind(self) -> bool:
        """Whether some of the log is still to be searched, as when a long search has paused."""
        return self.hit is None and self.searched_end is None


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
    host = call.host
    search = _Search(pattern, cursor) if pattern else None

    def is_over() -> bool:
        has_happened = _has_happened(host, activity_id, until)
        if search is None:
            return has_happened
        search.go_on(registry.log(host, activity_id))
        if search.is_behind:  # It goes on before anything is concluded.
            return False
        return has_happened or search.hit is not None

    done = call.wait(is_over, seconds, f"Waiting for {activity_id}")
    activity = registry.get(host, activity_id)
    lines = TAIL_LINES if tail_lines is None else tail_lines
    # With no lines wanted, the tail is still read for its cursor.
    log = registry.log(host, activity_id)
    tail, is_whole = log.tail_and_whether_whole(lines or 1, _room_for_tail(activity, tail_lines))
    waited = Waited(activity=activity, timed_out=not done and activity.is_live, next_cursor=tail.next_cursor)
    if lines:
        waited.tail = tail.text
    if lines and not is_whole:
        waited.earlier_output = LEFT_OUT
    if search and search.hit:
        waited.match = search.hit.text
        waited.next_cursor = search.hit.end
    elif search and search.is_behind:
        waited.next_cursor = min(search.cursor, tail.next_cursor)
    return waited


def _has_happened(host: Host, activity_id: str, until: Until) -> bool:
    folder = registry.folder(host, activity_id)
    fields = record.read(folder)
    if fields.get("state") == "ended" or not orders.has_keeper(folder):
        activity = registry.get(host, activity_id)
        return not activity.is_live or activity.state == "unknown"
    has_ended_by_itself = fields.get("after_stop") == "0"
    if until == "exit":
        return False
    if until == "command":
        return has_ended_by_itself
    if has_ended_by_itself and fields.get("code") != "0":
        return True
    return "readiness" in fields and registry.get(host, activity_id).readiness in ("ready", "failed")


def _room_for_tail(activity: Activity, tail_lines: int | None) -> int:
    if tail_lines:
        return PAGE_CHARACTERS
    if activity.succeeded:
        return PASSING_TAIL_BYTES
    return TAIL_BYTES

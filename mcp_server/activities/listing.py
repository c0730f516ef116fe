"""The order of a list of activities: live ones, then finished ones, each newest first."""

from collections.abc import Iterator

from mcp_server.activities import registry, store
from mcp_server.activities.models import FINAL_STATES, Activity, State
from mcp_server.host.call import Call


def from_offset(
    call: Call, state: State | None, workspace_id: str | None, skip: int, count: int
) -> Iterator[Activity]:
    """At least `count` if there are that many. Only those that are taken are looked at closely."""
    sessions = call.visible_sessions()
    rows = [
        row
        for row in store.visible_unfinished(call.db, sessions)
        if workspace_id in (None, row["workspace_id"])
    ]
    present = [(row, registry.state_of(call.host, row)) for row in rows]
    # Looking has recorded the ends that it found, unless the disk is full; then they stay in this part.
    unrecorded = {row["id"] for row in store.unfinished(call.db)}
    first = [row for row, now in present if state in (None, now) and row["id"] in unrecorded]
    yield from registry.observe_all(call.host, first[skip:])
    if state is None or state in FINAL_STATES:
        shown = {row["id"] for row in first}
        skip = max(0, skip - len(first))
        rest = store.visible_finished(call.db, sessions, state, workspace_id, skip, count + len(shown))
        yield from registry.observe_all(call.host, (row for row in rest if row["id"] not in shown))

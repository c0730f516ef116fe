"""`activity.list`: the live activities, and the history of finished runs with what their logs say."""

import re
import time
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, WithJsonSchema

from mcp_server.activities import registry, store
from mcp_server.activities.logs.reading import giving_up
from mcp_server.activities.models import FINAL_STATES, Activity, Source, State
from mcp_server.activities.starting.arguments import Pattern
from mcp_server.activities.store import ActivityRow
from mcp_server.base import clock
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.host.grants import Risk
from mcp_server.host.wire import Model, PageArguments, excerpt, offset, page

SEARCH_SECONDS = 10
"""For the logs of one page. The page then ends, with a cursor."""
MOST_COUNTED = 1000

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _moment(text: str) -> str:
    """A stored timestamp, from an ISO 8601 time (local unless it names a zone) or an age such as `3d`."""
    try:
        if age := re.fullmatch(r"(\d{1,5}) ?([smhdw])", text.strip().lower()):
            return clock.iso(time.time() - int(age[1]) * _SECONDS_IN[age[2]])
        return clock.iso(datetime.fromisoformat(text.strip()).timestamp())
    except (ValueError, OverflowError):
        raise ValueError(
            "give a time such as 2026-03-01 or 2026-03-01T09:00Z, or an age such as 12h or 3d"
        ) from None


Moment = Annotated[str, AfterValidator(_moment)]


class ListArguments(PageArguments):
    state: State | None = None
    workspace_id: Annotated[str | None, Visible(Call.find_workspace)] = None
    name: str | None = None
    since: Moment | None = Field(None, description="ISO time, or an age: 3d.")
    before: Moment | None = None
    succeeded: bool | None = None
    pattern: Pattern | None = None
    compact: bool = False
    only_changes: bool = False
    scope: Literal["session", "project"] = "session"


class LogMatches(Model):
    count: int
    first: str | None = None
    incomplete: Literal["pruned", "capped", "unfinished"] | None = None
    """Why the count may be too low: the log has been deleted, its middle was dropped, or time ran out."""


class FullRow(Activity):
    matches: LogMatches | None = None
    previous_head: str | None = None
    """With onlyChanges: the commit of the run before, which had another outcome."""


class CompactRow(Model):
    id: str
    name: str
    state: State
    succeeded: bool | None = None
    started_at: str
    duration_seconds: float | None = None
    source: Source | None = None
    matches: LogMatches | None = None
    previous_head: str | None = None


# Clients check every result against its schema. Spelt out in full, that took twice as long as the list itself.
_IN_BRIEF = {
    "type": "object",
    "description": "As activity.status gives it, or compact.",
    "required": ["id", "name", "state"],
}


class Listed(Model):
    activities: list[Annotated[FullRow | CompactRow, WithJsonSchema(_IN_BRIEF)]]
    next_cursor: str | None = None
    other_sessions_runs: int | None = None
    """How many finished runs match but are other sessions', counted up to 1,000."""
    note: str | None = None


def risk_of_listing(call: Call, args: ListArguments) -> Risk:
    return "high" if args.scope == "project" and not registry.may_read_project(call) else "low"


def list_page(call: Call, args: ListArguments) -> Listed:
    if risk_of_listing(call, args) == "high":  # The gate has let it through, and that lasts for the session.
        store.add_project_reader(call.db, call.session.id)
    wanted = store.Filter(args.state, args.workspace_id, args.name, args.since, args.before, args.succeeded)
    start = offset(args.cursor)
    rows = _rows(call, wanted, args.scope, start, args.limit + 1)
    described = _described(call, rows, args)
    positions = _where_outcomes_change(described, len(rows)) if args.only_changes else range(len(described))
    positions = [each for each in positions if each < args.limit]
    shown, cut = page(
        (_compact(described[each]) if args.compact else described[each] for each in positions),
        args.model_copy(update={"cursor": None}),
    )
    covered = (
        positions[len(shown)]
        if cut
        else min(args.limit, len(described) - (args.only_changes and len(described) < len(rows)))
    )
    cursor = _cursor_after(call, rows[max(covered, 1) - 1]) if covered < len(rows) else None
    result = Listed(activities=shown, next_cursor=cursor)
    if args.scope == "session" and not call.is_person and not start:
        count = store.count_unseen(
            call.db, call.visible_sessions(), call.session.project_id, wanted, MOST_COUNTED
        )
        if count:
            result.other_sessions_runs = count
            result.note = (
                'Other sessions of this project have runs that match. Pass scope: "project" to list them.'
            )
    return result


def _cursor_after(call: Call, row: ActivityRow) -> str:
    """Twice the activity's number, plus one if it is live. A position would shift whenever one starts or ends."""
    return str(2 * store.number_of(call.db, row.id) + (row.state is None))


def _rows(call: Call, wanted: store.Filter, scope: str, cursor: int, count: int) -> list[ActivityRow]:
    """Live ones, then finished ones, each newest first. One that ends between two pages may be on both."""
    last_number, last_was_live = divmod(cursor, 2)
    project_id = call.session.project_id if scope == "project" else None
    sessions = call.visible_sessions()
    live = (
        store.unfinished(call.db, project_id=project_id)
        if project_id
        else store.visible_unfinished(call.db, sessions)
    )
    if last_was_live:
        live = [row for row in live if store.number_of(call.db, row.id) < last_number]
    elif cursor:
        live, wanted = [], replace(wanted, below_number=last_number)

    def is_listed_as_live(row: ActivityRow) -> bool:
        now = registry.state_of(call.host, row)
        # Looking records an end that it finds, unless the disk is full; then the run stays among the live ones.
        is_recorded = now in FINAL_STATES and store.get(call.db, row.id).state is not None
        return not is_recorded and wanted.state in (None, now) and wanted.admits_live(row)

    rows = list(islice(filter(is_listed_as_live, live), count))
    shown = {row.id for row in rows}
    if wanted.state in (None, *FINAL_STATES) and len(rows) < count:
        if project_id or call.is_person:
            rest = store.finished(call.db, wanted, count, project_id)
        else:
            rest = store.visible_finished(call.db, sessions, wanted, count)
        rows += [row for row in rest if row.id not in shown]
    return rows[:count]


def _described(call: Call, rows: list[ActivityRow], args: ListArguments) -> list[FullRow]:
    """Stops early when the time for searching logs is up."""
    deadline, found = time.monotonic() + SEARCH_SECONDS, list[FullRow]()
    for row, activity in zip(rows, registry.observe_all(call.host, rows), strict=True):
        if len(found) > 1 and time.monotonic() > deadline:
            break
        matches = (
            _search(call, row, args.pattern)
            if args.pattern and len(found) < args.limit + args.only_changes
            else None
        )
        found.append(FullRow(**vars(activity), matches=matches))
    return found


def _search(call: Call, row: ActivityRow, pattern: str) -> LogMatches:
    if row.state and not row.log_bytes:
        return LogMatches(count=0, incomplete="pruned")
    scan = registry.log(call.host, row.id).scan(pattern, eager=True)
    with giving_up():
        hits = scan.hits(SEARCH_SECONDS)
        first = next(hits, None)
        count = bool(first) + sum(1 for _ in hits)
    return LogMatches(
        count=count,
        first=excerpt(first.text) if first else None,
        incomplete="unfinished" if not scan.at_end else "capped" if scan.skipped else None,
    )


def _where_outcomes_change(rows: list[FullRow], fetched: int) -> list[int]:
    """The positions of the runs whose result, or number of matches, is not that of the run before them
    with their name and on their branch. Each of them is given its `previous_head`."""
    earlier: dict[object, tuple[object, str | None]] = {}
    changes = []
    for position, row in reversed(list(enumerate(rows))):
        outcome = row.succeeded, row.matches and row.matches.count
        series = row.name, row.source and row.source.branch
        outcome_before, head_before = earlier.get(series, (None, None))
        if outcome_before != outcome:
            changes.append(position)
            row.previous_head = head_before
        earlier[series] = outcome, row.source.head if row.source else None
    # The last that was searched in time is only there to compare with.
    return [each for each in reversed(changes) if len(rows) == fetched or each < len(rows) - 1]


def _compact(row: FullRow) -> CompactRow:
    ended = row.command_exit or row.exit
    seconds = clock.seconds_since(row.started_at) - clock.seconds_since(ended.observed_at) if ended else None
    return CompactRow(
        **{name: getattr(row, name) for name in ("id", "name", "state", "succeeded", "source", "matches")},
        previous_head=row.previous_head,
        started_at=f"{row.started_at[:19]}Z",
        duration_seconds=None if seconds is None else round(seconds, 1),
    )

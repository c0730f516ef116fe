"""`activity.list`: the live activities, and the history of finished runs with what their logs and reports say."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, WithJsonSchema

from mcp_server.activities import finding_tests, flakes, registry, store, test_results, verdicts
from mcp_server.activities.finding_tests import FoundTest
from mcp_server.activities.logs.reading import giving_up
from mcp_server.activities.models import FINAL_STATES, Activity, Counts, Exit, Source, State
from mcp_server.activities.processes import ProcessTable
from mcp_server.activities.starting.arguments import Pattern
from mcp_server.activities.store import ActivityRow
from mcp_server.base import clock
from mcp_server.host.brief_results import BOOKKEEPING, Abbreviated, LeftOut, Reader
from mcp_server.host.call import Call
from mcp_server.host.grants import Risk
from mcp_server.host.names import WORKSPACE
from mcp_server.host.wire import Model, PageArguments, excerpt, offset, page_after, unchanged

SEARCH_SECONDS = 10
"""For the logs of one page. The page then ends, with a cursor."""
MOST_COUNTED = 1000
MOST_COMPARED = 1000
"""With onlyChanges, how many runs one page looks through."""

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
    state: State | None = Field(default=None, description="Only those in this state.")
    workspace_id: Annotated[str | None, WORKSPACE] = Field(default=None, description="Id, branch or path.")
    name: str | None = None
    since: Moment | None = Field(None, description="ISO time, or an age: 3d.")
    before: Moment | None = Field(default=None, description="As since.")
    succeeded: bool | None = Field(default=None, description="Only passes, or only failures.")
    pattern: Pattern | None = Field(default=None, description="Regex for log lines.")
    test: str | None = Field(default=None, description="A test's id, or part of it.")
    compact: bool = Field(default=False, description="Fewer fields.")
    only_changes: bool = Field(default=False, description="Only runs unlike the one before.")
    scope: Literal["session", "project"] = Field(default="session", description="project may need approval.")


class LogMatches(Model):
    count: int
    first: str | None = None
    incomplete: Literal["pruned", "capped", "unfinished"] | None = None
    """Why the count may be too low: the log has been deleted, its middle was dropped, or time ran out."""


class ResultOfTest(Model):
    id: str
    result: test_results.Result
    message: str | None = None


def _is_the_readers_own(row: Activity, reader: Reader) -> bool:
    return row.owner_session_id == reader.session_id


def _state_tells_success(row: Activity, _: Reader) -> bool:
    return row.succeeded == (row.state == "exited")


class FullRow(Activity):
    # These five are an activity's own fields. A brief list says whose run it was and on which commit, and its end once.
    owner_session_id: Annotated[str, LeftOut(_is_the_readers_own)]
    exit: Annotated[Exit | None, LeftOut(lambda row, _: row.succeeded is True)] = None
    succeeded: Annotated[bool | None, LeftOut(_state_tells_success)] = None
    source: Source | None = None
    log_uri: Annotated[str, BOOKKEEPING]

    matches: LogMatches | None = None
    test: ResultOfTest | None = None
    flaky: bool | None = None
    """Its clean commit has both passed and failed: this command, or the test that was asked for."""
    previous_head: Annotated[str | None, Abbreviated()] = None
    """With onlyChanges: the commit of the run before, which had another outcome, unless either is flaky."""


class CompactRow(Model):
    id: str
    name: str
    state: State
    succeeded: bool | None = None
    outcome: verdicts.Outcome | None = None
    """How its command went, where `state` does not show that: it timed out, or left something running."""
    started_at: str
    duration_seconds: float | None = None
    source: Source | None = None
    tests: Counts | None = None
    matches: LogMatches | None = None
    test: ResultOfTest | None = None
    flaky: bool | None = None
    previous_head: Annotated[str | None, Abbreviated()] = None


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
    if args.scope == "project" and not registry.may_read_project(call):
        return "high"
    return "low"


def list_page(call: Call, args: ListArguments, name_part: str | None = None) -> Listed:
    if risk_of_listing(call, args) == "high":  # The gate has let it through, and that lasts for the session.
        store.add_project_reader(call.db, call.session.id)
    wanted = store.Filter(args.state, args.workspace_id, args.name, args.since, args.before, args.succeeded)
    wanted = replace(wanted, name_part=name_part)
    start = offset(args.cursor)
    test = _test_asked_for(call, args)
    if test:
        wanted = replace(wanted, ids=json.dumps(list(test.results)))
    result = _page(call, args, wanted, test, start)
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


def _test_asked_for(call: Call, args: ListArguments) -> FoundTest | None:
    if not args.test:
        return None
    project_id = None
    sessions = None
    if args.scope == "project" or not call.is_person:
        project_id = call.session.project_id
    if args.scope == "session" and not call.is_person:
        sessions = call.visible_sessions()
    registry.live(call.host, project_id=project_id)  # Take in the reports of those that ended unseen.
    return finding_tests.find(call.db, args.test, project_id, sessions)


def _cursor_after(call: Call, row: ActivityRow) -> str:
    """Twice the activity's number, plus one if it is live. A position would shift whenever one starts or ends."""
    cursor = 2 * store.number_of(call.db, row.id)
    if row.state is None:
        cursor += 1
    return str(cursor)


def _rows(call: Call, wanted: store.Filter, scope: str, cursor: int, count: int) -> list[ActivityRow]:
    """Live ones, then finished ones, each newest first. One that ends between two pages may be on both."""
    last_number, last_was_live = divmod(cursor, 2)
    project_id = call.session.project_id if scope == "project" else None
    sessions = call.visible_sessions()
    if project_id:
        live = store.unfinished(call.db, project_id=project_id)
    else:
        live = store.visible_unfinished(call.db, sessions)
    if last_was_live:
        live = [row for row in live if store.number_of(call.db, row.id) < last_number]
    elif cursor:
        live = []
        wanted = replace(wanted, below_number=last_number)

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


def _page(
    call: Call, args: ListArguments, wanted: store.Filter, test: FoundTest | None, start: int
) -> Listed:
    count = MOST_COMPARED if args.only_changes else args.limit
    fetched = _rows(call, wanted, args.scope, start, count + 1)
    rows = fetched[:count]
    kept, looked_at = _kept(call, args, wanted, test, rows)

    def as_listed(run: FullRow) -> FullRow | CompactRow:
        return _compact(run) if args.compact else run

    keyed = (((position,), as_listed(run)) for position, run in kept)
    shown, cut = page_after(keyed, args, unchanged)
    if cut:  # The next page begins with the first run that did not fit.
        looked_at, _ = kept[len(shown)]
    result = Listed(activities=shown)
    if looked_at < len(fetched):
        result.next_cursor = _cursor_after(call, rows[looked_at - 1])
    return result


def _kept(
    call: Call, args: ListArguments, wanted: store.Filter, test: FoundTest | None, rows: list[ActivityRow]
) -> tuple[list[tuple[int, FullRow]], int]:
    """The runs to list, each with its position in `rows`; and how many rows there was time and room for."""
    table = ProcessTable(registry.root(call.host))
    earlier_rows: list[ActivityRow | None] = [None] * len(rows)
    if args.only_changes:
        earlier_rows = list(_runs_before(call, wanted, args.scope, rows))
    if test:
        flaky_ids = flakes.by_test(call.db, test.results)
    else:
        flaky_ids = flakes.by_command(call.db, [*rows, *filter(None, earlier_rows)])

    @cache
    def describe(row: ActivityRow) -> FullRow:
        run = FullRow(**vars(registry.observe(call.host, row, table, in_list=True)))
        if args.pattern:
            run.matches = _search(call, row, args.pattern)
        if test:
            run.test = _result_of_test(call, test, row.id)
        if row.id in flaky_ids and (test or not verdicts.of(run).was_cut_short):
            run.flaky = True
        return run

    deadline = time.monotonic() + SEARCH_SECONDS
    kept: list[tuple[int, FullRow]] = []
    for position, row in enumerate(rows):
        if len(kept) == args.limit or (position and time.monotonic() > deadline):
            return kept, position
        run = describe(row)
        if earlier_row := earlier_rows[position]:
            earlier = describe(earlier_row)
            if _result_of(earlier) == _result_of(run):
                continue
            if not (run.flaky or earlier.flaky):
                run.previous_head = earlier_row.head
        kept.append((position, run))
    return kept, len(rows)


def _runs_before(
    call: Call, wanted: store.Filter, scope: str, rows: list[ActivityRow]
) -> Iterator[ActivityRow | None]:
    """For each row, the run before it in its series: with its name, and on its branch. That may lie past the page."""
    next_in_page: dict[str, ActivityRow | None] = {}
    latest_seen: dict[tuple[str, str | None], ActivityRow] = {}
    for row in reversed(rows):
        next_in_page[row.id] = latest_seen.get((row.name, row.branch))
        latest_seen[row.name, row.branch] = row
    for row in rows:
        if next_in_page[row.id]:
            yield next_in_page[row.id]
            continue
        series = replace(wanted, name=row.name, branch=row.branch or "")
        # Two, since a live run that has just ended is found again among the finished.
        older_rows = _rows(call, series, scope, int(_cursor_after(call, row)), 2)
        yield next((other for other in older_rows if other.id != row.id), None)


def _result_of_test(call: Call, test: FoundTest, activity_id: str) -> ResultOfTest:
    result = test.results[activity_id]
    if result != "failed":
        return ResultOfTest(id=test.id, result=result)
    message = test_results.message_of(call.db, activity_id, test.id)
    return ResultOfTest(id=test.id, result=result, message=message)


def _result_of(run: FullRow) -> tuple[str | None, int | None]:
    """What onlyChanges compares."""
    outcome: str | None = None
    if run.test:
        outcome = run.test.result
    elif verdicts.is_due(run):
        outcome = verdicts.of(run).outcome
    match_count = run.matches.count if run.matches else None
    return outcome, match_count


def _search(call: Call, row: ActivityRow, pattern: str) -> LogMatches:
    if row.state and not row.log_bytes:
        return LogMatches(count=0, incomplete="pruned")
    scan = registry.log(call.host, row.id).scan(pattern, eager=True)
    with giving_up():
        hits = scan.hits(SEARCH_SECONDS)
        first = next(hits, None)
        matches = LogMatches(count=0)
        if first:
            matches = LogMatches(count=1 + sum(1 for _ in hits), first=excerpt(first.text))
    if not scan.at_end:
        matches.incomplete = "unfinished"
    elif scan.skipped:
        matches.incomplete = "capped"
    return matches


def _outcome_beyond_state(run: FullRow) -> verdicts.Outcome | None:
    verdict = verdicts.of(run)
    if run.state in ("exited", "failed") or verdict.was_cut_short:
        return None
    return verdict.outcome


def _duration_seconds(run: FullRow) -> float | None:
    ended = run.command_exit or run.exit
    if ended is None:
        return None
    return round(clock.seconds_since(run.started_at) - clock.seconds_since(ended.observed_at), 1)


def _compact(run: FullRow) -> CompactRow:
    return CompactRow(
        id=run.id,
        name=run.name,
        state=run.state,
        succeeded=run.succeeded,
        outcome=_outcome_beyond_state(run),
        started_at=f"{run.started_at[:19]}Z",
        duration_seconds=_duration_seconds(run),
        source=run.source,
        tests=run.tests,
        matches=run.matches,
        test=run.test,
        flaky=run.flaky,
        previous_head=run.previous_head,
    )

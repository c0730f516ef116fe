"""The activities' SQL."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcp_server.activities.models import HELD_EXIT_CODE, Kind, State
from mcp_server.base.database import Database, Parameters
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice

_WITH_DETAILS = "LEFT JOIN activity_details USING (id)"
_ALL = f"SELECT * FROM activities {_WITH_DETAILS}"
_UNFINISHED = f"SELECT * FROM activities INDEXED BY activities_unfinished {_WITH_DETAILS} WHERE state IS NULL"
_NEWEST_FIRST = "ORDER BY activities.rowid DESC"
_SUCCEEDED = (
    "coalesce(json_extract(command_exit, '$.code') = 0"
    " AND json_extract(command_exit, '$.afterStop') IS NULL,"
    f" state = 'exited' AND exit_code IS NOT {HELD_EXIT_CODE})"
)

Sessions = tuple[str, dict[str, Any]]
"""A subquery for the ids of some sessions, and its named parameters."""


class ActivityRow(NamedTuple):
    """A row of `activities`. While `state` is None, the keeper's own record is the truth."""

    id: str
    kind: Kind
    name: str
    named: bool
    command: str
    command_hash: str
    stop_command: str | None
    project_id: str
    owner_session_id: str
    worker_session_id: str | None
    task_id: str | None
    workspace_id: str
    cwd: str
    run_id: str
    binding_revision: int
    parent_activity_id: str | None
    is_setup: bool
    has_probe: bool
    port: int | None
    probed_port: int | None
    boot: str
    started_at: str
    state: State | None
    readiness: str | None
    coverage: str | None
    exit_code: int | None
    exit_signal: str | None
    exit_reason: str | None
    ended_at: str | None
    log_end: int
    log_bytes: int
    head: str | None
    branch: str | None
    dirty: bool | None
    command_exit: str | None
    environment: str | None


def _rows(db: Database, sql: str, parameters: Parameters) -> list[ActivityRow]:
    return [ActivityRow(*row) for row in db.all(sql, parameters)]


def insert(db: Database, **columns: Any) -> None:
    db.insert("activities", **columns)


def change(db: Database, activity_id: str, **columns: Any) -> None:
    db.update("activities", activity_id, **columns)


def delete(db: Database, activity_id: str) -> None:
    db.run("DELETE FROM activities WHERE id = ?", (activity_id,))


def find(db: Database, activity_id: str) -> ActivityRow | None:
    rows = _rows(db, f"{_ALL} WHERE id = ?", (activity_id,))
    return rows[0] if rows else None


def get(db: Database, activity_id: str) -> ActivityRow:
    if row := find(db, activity_id):
        return row
    raise not_found(activity_id)


def with_ids(db: Database, activity_ids: list[str]) -> list[ActivityRow]:
    return _rows(db, f"{_ALL} WHERE id IN (SELECT value FROM json_each(?))", (json.dumps(activity_ids),))


def not_found(activity_id: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND",
        f"This session has no activity {activity_id[:80]!r}.",
        advice(
            "See {}. An agent's list with scope \"project\" asks a person to let it read other sessions' runs.",
            NextStep("activity.list"),
        ),
    )


def unfinished(db: Database, **equal: Any) -> list[ActivityRow]:
    """Those not yet seen to end, newest first. A filter that is None is ignored."""
    filters = {column: value for column, value in equal.items() if value is not None}
    conditions = "".join(f" AND {column} = :{column}" for column in filters)
    return _rows(db, f"{_UNFINISHED}{conditions} {_NEWEST_FIRST}", filters)


def latest_named(db: Database, name: str) -> list[ActivityRow]:
    """Each workspace's latest activity with this name, newest first."""
    latest = "SELECT max(rowid) FROM activities WHERE name = ? GROUP BY workspace_id"
    return _rows(db, f"{_ALL} WHERE activities.rowid IN ({latest}) {_NEWEST_FIRST}", (name,))


def latest_in(db: Database, workspace_id: str) -> ActivityRow | None:
    latest = "SELECT max(rowid) FROM activities WHERE workspace_id = ?"
    rows = _rows(db, f"{_ALL} WHERE activities.rowid = ({latest})", (workspace_id,))
    return rows[0] if rows else None


def latest_setup(db: Database, project_id: str, workspace_id: str) -> ActivityRow | None:
    latest = (
        "SELECT max(rowid) FROM activities INDEXED BY activities_by_project_and_name"
        " WHERE project_id = ? AND name = 'setup' AND workspace_id = ? AND is_setup"
    )
    rows = _rows(db, f"{_ALL} WHERE activities.rowid = ({latest})", (project_id, workspace_id))
    return rows[0] if rows else None


def later_runs(db: Database, earlier: ActivityRow, command_hash: str) -> list[ActivityRow]:
    """Those of one command, in the same workspace and folder. Newest first."""
    same = "workspace_id = ? AND cwd = ? AND command_hash = ? AND activities.rowid > ?"
    parameters = (earlier.workspace_id, earlier.cwd, command_hash, number_of(db, earlier.id))
    return _rows(db, f"{_ALL} WHERE {same} {_NEWEST_FIRST}", parameters)


def failed_since(db: Database, moment: str, skip: int, count: int) -> list[ActivityRow]:
    """Those that failed or timed out then or later, and are no step of something else. Newest first."""
    failed = "(state = 'failed' OR exit_reason = 'timeout')"
    steps = (
        "parent_activity_id IS NOT NULL OR owner_session_id IN (SELECT id FROM sessions WHERE kind = 'loop')"
    )
    held = f"kind IN ('landing', 'task') AND exit_code IS {HELD_EXIT_CODE}"
    wanted = f"{failed} AND ended_at >= ? AND NOT ({steps}) AND NOT ({held})"
    return _rows(db, f"{_ALL} WHERE {wanted} ORDER BY ended_at DESC LIMIT ? OFFSET ?", (moment, count, skip))


def passed_and_failed(db: Database, heads: Collection[str], names: Collection[str]) -> set[tuple[Any, ...]]:
    """What has done both on one of these commits, when it was clean.

    Each is a project, commit, name, command's hash, environment, and folder after its workspace's root.
    """
    same = (
        "activities.project_id, head, activities.name, command_hash, environment,"
        " substr(cwd, length(workspaces.root) + 1)"
    )
    ended_by_itself = "command_exit IS NOT NULL AND json_extract(command_exit, '$.afterStop') IS NULL"
    has_passed = f"({ended_by_itself} AND json_extract(command_exit, '$.code') IS 0)"
    sql = (
        f"SELECT {same} FROM activity_details CROSS JOIN activities USING (id)"
        " CROSS JOIN workspaces ON workspaces.id = workspace_id"
        " WHERE dirty = 0 AND head IN (SELECT value FROM json_each(?))"
        " AND +activities.name IN (SELECT value FROM json_each(?))"
        f" AND ({ended_by_itself} OR exit_reason = 'timeout')"
        f" GROUP BY {same} HAVING count(DISTINCT {has_passed}) = 2"
    )
    return {tuple(row) for row in db.all(sql, (json.dumps(list(heads)), json.dumps(list(names))))}


def of_worker(db: Database, session_id: str) -> list[ActivityRow]:
    """Every worker that has acted for this session."""
    return _rows(db, f"{_ALL} WHERE worker_session_id = ?", (session_id,))


def count_unfinished(db: Database, session_id: str) -> int:
    return int(db.value(f"SELECT count(*) FROM ({_UNFINISHED} AND owner_session_id = ?)", (session_id,)))


def _shared_with(session_ids: str) -> str:
    return f"SELECT activity_id FROM activity_shares WHERE session_id IN ({session_ids})"


def visible_to(session_ids: str) -> str:
    shared = _shared_with(session_ids)
    return (
        f"(owner_session_id IN ({session_ids}) OR worker_session_id IN ({session_ids}) OR id IN ({shared}))"
    )


def is_visible(db: Database, activity_id: str, sessions: Sessions) -> bool:
    session_ids, parameters = sessions
    sql = f"SELECT 1 FROM activities WHERE id = :id AND {visible_to(session_ids)}"
    return bool(db.value(sql, {**parameters, "id": activity_id}))


def visible_unfinished(db: Database, sessions: Sessions) -> list[ActivityRow]:
    session_ids, parameters = sessions
    return _rows(db, f"{_UNFINISHED} AND {visible_to(session_ids)} {_NEWEST_FIRST}", parameters)


@dataclass(frozen=True)
class Filter:
    """Each field that is set narrows a list of finished activities."""

    state: str | None = None
    workspace_id: str | None = None
    name: str | None = None
    since: str | None = None
    before: str | None = None
    succeeded: bool | None = None
    below_number: int | None = None
    """See `number_of`."""
    name_part: str | None = None
    """Text that the name holds, in either case."""
    branch: str | None = None
    """Empty for those that ran on none."""
    ids: str | None = None
    """A JSON list."""

    def sql(self) -> str:
        # Rows are numbered in the order of their starts, so a time becomes a bound that every index can use.
        first_at = (
            "(SELECT rowid FROM activities INDEXED BY activities_by_start WHERE started_at >= :{} LIMIT 1)"
        )
        # A `+` before a column keeps SQLite from choosing an index by it.
        conditions = {
            "state": "state = :state",
            "workspace_id": "+workspace_id = :workspace_id",
            "name": "name = :name",
            "since": f"activities.rowid >= {first_at.format('since')} AND +started_at >= :since",
            "before": f"activities.rowid < coalesce({first_at.format('before')}, 1 << 62) AND +started_at < :before",
            "succeeded": f"{_SUCCEEDED} = :succeeded",
            "name_part": "instr(lower(name), lower(:name_part))",
            "branch": "coalesce(branch, '') = :branch",
            "ids": "activities.id IN (SELECT value FROM json_each(:ids))",
            "below_number": "activities.rowid < :below_number",
        }
        wanted = [sql for name, sql in conditions.items() if getattr(self, name) is not None]
        return " AND ".join(["state IS NOT NULL", *wanted])

    def admits_live(self, row: ActivityRow) -> bool:
        if self.succeeded is not None:
            return False
        if self.name_part and self.name_part.lower() not in row.name.lower():
            return False
        if self.ids is not None and json.dumps(row.id) not in self.ids:
            return False
        if self.since and row.started_at < self.since:
            return False
        if self.before and row.started_at >= self.before:
            return False
        return (
            self.workspace_id in (None, row.workspace_id)
            and self.name in (None, row.name)
            and self.branch in (None, row.branch or "")
        )


def number_of(db: Database, activity_id: str) -> int:
    """Activities are numbered in the order of their starts."""
    return int(db.value("SELECT rowid FROM activities WHERE id = ?", (activity_id,)) or 0)


def finished(db: Database, wanted: Filter, count: int, project_id: str | None = None) -> list[ActivityRow]:
    """Those of one project, or of all. Newest first."""
    where = wanted.sql()
    if project_id:
        where += " AND project_id = :project"
    parameters = {**vars(wanted), "project": project_id, "count": count}
    return _rows(db, f"{_ALL} WHERE {where} {_NEWEST_FIRST} LIMIT :count", parameters)


def visible_finished(db: Database, sessions: Sessions, wanted: Filter, count: int) -> list[ActivityRow]:
    """Newest first. Each session's newest are read from an index, so a long history costs no more than a short."""
    session_ids, session_parameters = sessions
    parameters = {**session_parameters, **vars(wanted), "most": count}
    matching = f"{_WITH_DETAILS} WHERE {wanted.sql()}"
    workers_and_shared = (
        f"SELECT rowid FROM activities WHERE worker_session_id IN ({session_ids})"
        f" AND +owner_session_id NOT IN ({session_ids})"
        f" UNION SELECT rowid FROM activities WHERE id IN ({_shared_with(session_ids)})"
    )
    by_number = (
        f"SELECT activities.rowid FROM activities NOT INDEXED {matching}"
        f" AND activities.rowid IN ({workers_and_shared})"
    )
    numbers = {row[0] for row in db.all(by_number, parameters)}
    newest_of_owner = (
        f"SELECT activities.rowid FROM activities {matching}"
        f" AND owner_session_id = :owner {_NEWEST_FIRST} LIMIT :most"
    )
    for (owner,) in db.all(session_ids, session_parameters):
        numbers.update(row[0] for row in db.all(newest_of_owner, {**parameters, "owner": owner}))
    newest = sorted(numbers, reverse=True)[:count]
    sql = f"{_ALL} WHERE activities.rowid IN (SELECT value FROM json_each(?)) {_NEWEST_FIRST}"
    return _rows(db, sql, (json.dumps(newest),))


def count_unseen(db: Database, sessions: Sessions, project_id: str, wanted: Filter, most: int) -> int:
    """How many finished activities of the project's other sessions match, up to `most`."""
    session_ids, session_parameters = sessions
    others = f"SELECT id FROM sessions WHERE project_id = :project AND id NOT IN ({session_ids})"
    index = "activities_by_owner_and_name" if wanted.name else "activities_by_owner"
    shared = _shared_with(session_ids)
    rows = f"SELECT 1 FROM activities INDEXED BY {index} {_WITH_DETAILS} WHERE owner_session_id IN ({others})"
    sql = f"SELECT count(*) FROM ({rows} AND {wanted.sql()} AND id NOT IN ({shared}) LIMIT {most:d})"
    return int(db.value(sql, {**session_parameters, **vars(wanted), "project": project_id}))


def set_details(db: Database, activity_id: str, **columns: Any) -> None:
    with db.transaction():
        db.run("INSERT OR IGNORE INTO activity_details (id) VALUES (?)", (activity_id,))
        db.update("activity_details", activity_id, **columns)


def is_project_reader(db: Database, session_id: str) -> bool:
    return bool(db.value("SELECT 1 FROM project_readers WHERE session_id = ?", (session_id,)))


def add_project_reader(db: Database, session_id: str) -> None:
    db.run("INSERT OR IGNORE INTO project_readers VALUES (?)", (session_id,))


def weakly_tracked(db: Database, workspace_id: str) -> list[ActivityRow]:
    """Finished ones whose whole tree no keeper saw go, and that no person has vouched for."""
    sql = f"{_ALL} WHERE workspace_id = ? AND coverage IN ('process-group', 'unknown')"
    return [
        row for row in _rows(db, sql, (workspace_id,)) if row.exit_reason not in ("settled", "not-started")
    ]


def finish(db: Database, activity_id: str, ending: dict[str, Any]) -> None:
    """Record the end, unless someone else has."""
    assignments = ", ".join(f"{column} = :{column}" for column in ending if column != "command_exit")
    sql = f"UPDATE activities SET {assignments} WHERE id = :id AND state IS NULL"
    was_first = db.run(sql, {**ending, "id": activity_id})
    if was_first:
        set_details(db, activity_id, command_exit=ending["command_exit"])


def adopt(db: Database, activity_id: str, session_id: str) -> None:
    """Make a session's new worker the parent of what its earlier ones left running, so that a stop reaches those."""
    db.run(
        "UPDATE activities SET parent_activity_id = :id"
        " WHERE owner_session_id = :session AND state IS NULL AND worker_session_id IS NOT :session",
        {"id": activity_id, "session": session_id},
    )


def share(db: Database, activity_id: str, session_id: str) -> None:
    db.run("INSERT OR IGNORE INTO activity_shares VALUES (?, ?)", (session_id, activity_id))


def logs_over(db: Database, cap: int) -> list[str]:
    """The oldest finished activities, whose logs must go for the rest to fit under `cap`. Never the newest."""
    total = db.value("SELECT total(log_bytes) FROM activities WHERE log_bytes > 0") or 0
    if total <= cap:
        return []
    oldest_first = db.all("SELECT id, log_bytes FROM activities WHERE log_bytes > 0 ORDER BY ended_at")
    activity_ids = []
    for row in oldest_first[:-1]:
        activity_ids.append(row["id"])
        total -= row["log_bytes"]
        if total <= cap:
            break
    return activity_ids

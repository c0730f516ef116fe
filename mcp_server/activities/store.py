"""The activities' SQL."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcp_server.activities.models import Kind, State
from mcp_server.base.database import Database, Parameters
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice

_WITH_DETAILS = "LEFT JOIN activity_details USING (id)"
_ALL = f"SELECT * FROM activities {_WITH_DETAILS}"
_UNFINISHED = f"SELECT * FROM activities INDEXED BY activities_unfinished {_WITH_DETAILS} WHERE state IS NULL"
_NEWEST_FIRST = "ORDER BY activities.rowid DESC"
_SUCCEEDED = (
    "coalesce(json_extract(command_exit, '$.code') = 0"
    " AND json_extract(command_exit, '$.afterStop') IS NULL, state = 'exited')"
)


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
    return next(iter(_rows(db, f"{_ALL} WHERE id = ?", (activity_id,))), None)


def get(db: Database, activity_id: str) -> ActivityRow:
    if row := find(db, activity_id):
        return row
    raise not_found(activity_id)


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


def failed_since(db: Database, moment: str, skip: int, count: int) -> list[ActivityRow]:
    """Those that failed or timed out then or later, and are no step of something else. Newest first."""
    failed = "(state = 'failed' OR exit_reason = 'timeout')"
    steps = (
        "parent_activity_id IS NOT NULL OR owner_session_id IN (SELECT id FROM sessions WHERE kind = 'loop')"
    )
    sql = f"{_ALL} WHERE {failed} AND ended_at >= ? AND NOT ({steps}) ORDER BY ended_at DESC LIMIT ? OFFSET ?"
    return _rows(db, sql, (moment, count, skip))


def of_worker(db: Database, session_id: str) -> list[ActivityRow]:
    """Every worker that has acted for this session."""
    return _rows(db, f"{_ALL} WHERE worker_session_id = ?", (session_id,))


def count_unfinished(db: Database, session_id: str) -> int:
    return int(db.value(f"SELECT count(*) FROM ({_UNFINISHED} AND owner_session_id = ?)", (session_id,)))


def _visible(sessions: str) -> str:
    shared = f"SELECT activity_id FROM activity_shares WHERE session_id IN ({sessions})"
    return f"(owner_session_id IN ({sessions}) OR worker_session_id IN ({sessions}) OR id IN ({shared}))"


def is_visible(db: Database, activity_id: str, sessions: tuple[str, dict[str, Any]]) -> bool:
    sql = f"SELECT 1 FROM activities WHERE id = :id AND {_visible(sessions[0])}"
    return bool(db.value(sql, {**sessions[1], "id": activity_id}))


def visible_unfinished(db: Database, sessions: tuple[str, dict[str, Any]]) -> list[ActivityRow]:
    return _rows(db, f"{_UNFINISHED} AND {_visible(sessions[0])} {_NEWEST_FIRST}", sessions[1])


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
    branch: str | None = None
    """Empty for those that ran on none."""

    def sql(self) -> str:
        # Rows are numbered in the order of their starts, so a time becomes a bound that every index can use.
        first_at = (
            "(SELECT rowid FROM activities INDEXED BY activities_by_start WHERE started_at >= :{} LIMIT 1)"
        )
        conditions = {
            "state": "state = :state",
            "workspace_id": "+workspace_id = :workspace_id",
            "name": "name = :name",
            "since": f"activities.rowid >= {first_at.format('since')} AND +started_at >= :since",
            "before": f"activities.rowid < coalesce({first_at.format('before')}, 1 << 62) AND +started_at < :before",
            "succeeded": f"{_SUCCEEDED} = :succeeded",
            "branch": "coalesce(branch, '') = :branch",
            "below_number": "activities.rowid < :below_number",
        }
        return " AND ".join(
            ["state IS NOT NULL", *(sql for name, sql in conditions.items() if vars(self)[name] is not None)]
        )

    def admits_live(self, row: ActivityRow) -> bool:
        is_there = self.workspace_id in (None, row.workspace_id) and self.name in (None, row.name)
        return (
            is_there
            and self.succeeded is None
            and self.branch in (None, row.branch or "")
            and (self.since or "") <= row.started_at < (self.before or "~")
        )


def number_of(db: Database, activity_id: str) -> int:
    """Activities are numbered in the order of their starts."""
    return int(db.value("SELECT rowid FROM activities WHERE id = ?", (activity_id,)) or 0)


def finished(db: Database, wanted: Filter, count: int, project_id: str | None = None) -> list[ActivityRow]:
    """Those of one project, or of all. Newest first."""
    where = f"{wanted.sql()} AND project_id = :project" if project_id else wanted.sql()
    parameters = {**vars(wanted), "project": project_id, "count": count}
    return _rows(db, f"{_ALL} WHERE {where} {_NEWEST_FIRST} LIMIT :count", parameters)


def visible_finished(
    db: Database, sessions: tuple[str, dict[str, Any]], wanted: Filter, count: int
) -> list[ActivityRow]:
    """Newest first. Each session's newest are read from an index, so a long history costs no more than a short."""
    among, parameters = sessions[0], {**sessions[1], **vars(wanted), "most": count}
    matching = f"SELECT activities.rowid FROM activities {_WITH_DETAILS} WHERE {wanted.sql()} AND "
    shared = f"SELECT activity_id FROM activity_shares WHERE session_id IN ({among})"
    reached = (
        f"SELECT rowid FROM activities WHERE worker_session_id IN ({among}) AND +owner_session_id NOT IN ({among})"
        f" UNION SELECT rowid FROM activities WHERE id IN ({shared})"
    )
    by_number = matching.replace("FROM activities LEFT", "FROM activities NOT INDEXED LEFT")
    found = {row[0] for row in db.all(f"{by_number} activities.rowid IN ({reached})", parameters)}
    for (owner,) in db.all(among, sessions[1]):
        newest = f"{matching} owner_session_id = :owner {_NEWEST_FIRST} LIMIT :most"
        found.update(row[0] for row in db.all(newest, {**parameters, "owner": owner}))
    chosen = json.dumps(sorted(found, reverse=True)[:count])
    return _rows(
        db, f"{_ALL} WHERE activities.rowid IN (SELECT value FROM json_each(?)) {_NEWEST_FIRST}", (chosen,)
    )


def count_unseen(
    db: Database, sessions: tuple[str, dict[str, Any]], project_id: str, wanted: Filter, most: int
) -> int:
    """How many finished activities of the project's other sessions match, up to `most`."""
    others = f"SELECT id FROM sessions WHERE project_id = :project AND id NOT IN ({sessions[0]})"
    index = "activities_by_owner_and_name" if wanted.name else "activities_by_owner"
    shared = f"SELECT activity_id FROM activity_shares WHERE session_id IN ({sessions[0]})"
    rows = f"SELECT 1 FROM activities INDEXED BY {index} {_WITH_DETAILS} WHERE owner_session_id IN ({others})"
    sql = f"SELECT count(*) FROM ({rows} AND {wanted.sql()} AND id NOT IN ({shared}) LIMIT {most:d})"
    return int(db.value(sql, {**sessions[1], **vars(wanted), "project": project_id}))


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
    if db.run(
        f"UPDATE activities SET {assignments} WHERE id = :id AND state IS NULL", {**ending, "id": activity_id}
    ):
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
    """The oldest finished activities, whose logs must go for the rest to fit under `cap`."""
    excess = (db.value("SELECT total(log_bytes) FROM activities WHERE log_bytes > 0") or 0) - cap
    oldest: list[str] = []
    if excess > 0:
        for row in db.all("SELECT id, log_bytes FROM activities WHERE log_bytes > 0 ORDER BY ended_at")[:-1]:
            oldest.append(row["id"])
            if (excess := excess - row["log_bytes"]) <= 0:
                break
    return oldest

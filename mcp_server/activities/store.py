"""The activities' SQL."""

from typing import Any, NamedTuple

from mcp_server.activities.models import Kind, State
from mcp_server.base.database import Database, Parameters
from mcp_server.base.errors import MoorageError

_UNFINISHED = "SELECT * FROM activities INDEXED BY activities_unfinished WHERE state IS NULL"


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


def _rows(db: Database, sql: str, parameters: Parameters) -> list[ActivityRow]:
    return [ActivityRow(*row) for row in db.all(sql, parameters)]


def insert(db: Database, **columns: Any) -> None:
    db.insert("activities", **columns)


def change(db: Database, activity_id: str, **columns: Any) -> None:
    db.update("activities", activity_id, **columns)


def delete(db: Database, activity_id: str) -> None:
    db.run("DELETE FROM activities WHERE id = ?", (activity_id,))


def find(db: Database, activity_id: str) -> ActivityRow | None:
    return next(iter(_rows(db, "SELECT * FROM activities WHERE id = ?", (activity_id,))), None)


def get(db: Database, activity_id: str) -> ActivityRow:
    if row := find(db, activity_id):
        return row
    raise not_found(activity_id)


def not_found(activity_id: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND",
        f"This session has no activity {activity_id[:80]!r}.",
        "See activity.list. Another session's activities take session.resume, or a person's activity.share.",
    )


def unfinished(db: Database, **equal: Any) -> list[ActivityRow]:
    """Those not yet seen to end, newest first. A filter that is None is ignored."""
    filters = {column: value for column, value in equal.items() if value is not None}
    conditions = "".join(f" AND {column} = :{column}" for column in filters)
    return _rows(db, f"{_UNFINISHED}{conditions} ORDER BY rowid DESC", filters)


def latest_named(db: Database, name: str) -> list[ActivityRow]:
    """Each workspace's latest activity with this name, newest first."""
    latest = "SELECT max(rowid) FROM activities WHERE name = ? GROUP BY workspace_id"
    return _rows(db, f"SELECT * FROM activities WHERE rowid IN ({latest}) ORDER BY rowid DESC", (name,))


def count_unfinished(db: Database, session_id: str) -> int:
    return int(db.value(f"SELECT count(*) FROM ({_UNFINISHED} AND owner_session_id = ?)", (session_id,)))


def _visible(sessions: str) -> str:
    shared = f"SELECT activity_id FROM activity_shares WHERE session_id IN ({sessions})"
    return f"(owner_session_id IN ({sessions}) OR worker_session_id IN ({sessions}) OR id IN ({shared}))"


def is_visible(db: Database, activity_id: str, sessions: tuple[str, dict[str, Any]]) -> bool:
    sql = f"SELECT 1 FROM activities WHERE id = :id AND {_visible(sessions[0])}"
    return bool(db.value(sql, {**sessions[1], "id": activity_id}))


def visible_unfinished(db: Database, sessions: tuple[str, dict[str, Any]]) -> list[ActivityRow]:
    return _rows(db, f"{_UNFINISHED} AND {_visible(sessions[0])} ORDER BY rowid DESC", sessions[1])


def visible_finished(
    db: Database,
    sessions: tuple[str, dict[str, Any]],
    state: str | None,
    workspace_id: str | None,
    skip: int,
    count: int,
) -> list[ActivityRow]:
    """Newest first."""
    return _rows(
        db,
        f"SELECT * FROM activities NOT INDEXED WHERE state = coalesce(:state, state) AND {_visible(sessions[0])}"
        " AND workspace_id = coalesce(:workspace, workspace_id) ORDER BY rowid DESC LIMIT :count OFFSET :skip",
        {**sessions[1], "state": state, "workspace": workspace_id, "skip": skip, "count": count},
    )


def weakly_tracked(db: Database, workspace_id: str) -> list[ActivityRow]:
    """Finished ones whose whole tree no keeper saw go, and that no person has vouched for."""
    sql = "SELECT * FROM activities WHERE workspace_id = ? AND coverage IN ('process-group', 'unknown')"
    return [
        row for row in _rows(db, sql, (workspace_id,)) if row.exit_reason not in ("settled", "not-started")
    ]


def finish(db: Database, activity_id: str, ending: dict[str, Any]) -> None:
    """Record the end, unless someone else has."""
    assignments = ", ".join(f"{column} = :{column}" for column in ending)
    db.run(
        f"UPDATE activities SET {assignments} WHERE id = :id AND state IS NULL", {**ending, "id": activity_id}
    )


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

"""The activities' SQL."""

from typing import Any

from mcp_server.base.database import Database, Row
from mcp_server.base.errors import MoorageError

_UNFINISHED = "SELECT * FROM activities INDEXED BY activities_unfinished WHERE state IS NULL"


def find(db: Database, activity_id: str) -> Row | None:
    return db.one("SELECT * FROM activities WHERE id = ?", (activity_id,))


def get(db: Database, activity_id: str) -> Row:
    if row := find(db, activity_id):
        return row
    raise not_found(activity_id)


def not_found(activity_id: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND",
        f"This session has no activity {activity_id[:80]!r}.",
        "See activity.list. Another session's activities take session.resume, or a person's activity.share.",
    )


def unfinished(db: Database, **equal: Any) -> list[Row]:
    """Those not yet seen to end, newest first. A filter that is None is ignored."""
    filters = {column: value for column, value in equal.items() if value is not None}
    conditions = "".join(f" AND {column} = :{column}" for column in filters)
    return db.all(f"{_UNFINISHED}{conditions} ORDER BY rowid DESC", filters)


def latest_named(db: Database, name: str) -> list[Row]:
    """The `id` and `workspace_id` of each workspace's latest activity with this name, newest first."""
    sql = "SELECT id, workspace_id, max(rowid) AS age FROM activities WHERE name = ? GROUP BY workspace_id"
    return db.all(f"{sql} ORDER BY age DESC", (name,))


def count_unfinished(db: Database, session_id: str) -> int:
    return int(db.value(f"SELECT count(*) FROM ({_UNFINISHED} AND owner_session_id = ?)", (session_id,)))


def _visible(sessions: str) -> str:
    shared = f"SELECT activity_id FROM activity_shares WHERE session_id IN ({sessions})"
    return f"(owner_session_id IN ({sessions}) OR worker_session_id IN ({sessions}) OR id IN ({shared}))"


def is_visible(db: Database, activity_id: str, sessions: tuple[str, dict[str, Any]]) -> bool:
    sql = f"SELECT 1 FROM activities WHERE id = :id AND {_visible(sessions[0])}"
    return bool(db.value(sql, {**sessions[1], "id": activity_id}))


def visible_unfinished(db: Database, sessions: tuple[str, dict[str, Any]]) -> list[Row]:
    return db.all(f"{_UNFINISHED} AND {_visible(sessions[0])} ORDER BY rowid DESC", sessions[1])


def visible_finished(
    db: Database,
    sessions: tuple[str, dict[str, Any]],
    state: str | None,
    workspace_id: str | None,
    skip: int,
    count: int,
) -> list[Row]:
    """Newest first."""
    return db.all(
        f"SELECT * FROM activities NOT INDEXED WHERE state = coalesce(:state, state) AND {_visible(sessions[0])}"
        " AND workspace_id = coalesce(:workspace, workspace_id) ORDER BY rowid DESC LIMIT :count OFFSET :skip",
        {**sessions[1], "state": state, "workspace": workspace_id, "skip": skip, "count": count},
    )


def weakly_tracked(db: Database, workspace_id: str) -> list[Row]:
    """Finished ones whose whole tree no keeper saw go, and that no person has vouched for."""
    sql = "SELECT * FROM activities WHERE workspace_id = ? AND coverage IN ('process-group', 'unknown')"
    return [
        row for row in db.all(sql, (workspace_id,)) if row["exit_reason"] not in ("settled", "not-started")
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

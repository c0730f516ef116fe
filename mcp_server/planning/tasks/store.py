"""The SQL of tasks."""

import json
from typing import Any, Literal

from mcp_server.base import clock
from mcp_server.base.database import Database, Row, new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.records import sessions
from mcp_server.host.wire import Key
from mcp_server.planning.tasks import models
from mcp_server.planning.tasks.models import Move, Status, Task

Shelf = Literal["current", "archived", "deleted"]
_SHELVES = {
    "current": "NOT deleted AND NOT archived",
    "archived": "archived AND NOT deleted",
    "deleted": "deleted",
}


_WAITING = (
    "FROM task_dependencies JOIN tasks AS needed ON needed.id = depends_on"
    " WHERE task_id = tasks.id AND needed.status != 'done' AND NOT needed.deleted"
)
_TASKS = (
    "SELECT *, rowid AS number, status IN ('done', 'cancelled') AS is_closed,"
    " (SELECT json_group_array(depends_on) FROM task_dependencies WHERE task_id = tasks.id) AS depends_on,"
    f" (SELECT json_group_array(depends_on) {_WAITING}) AS waiting_for FROM tasks"
)


def _task(row: Row) -> Task:
    lists = {name: json.loads(row[name]) for name in ("depends_on", "waiting_for")}
    return Task(**{**row, **lists}, next=models.moves(row["status"], row["blocked_from"]))


def set_dependencies(db: Database, task: Task, needed: list[str]) -> Task:
    """Call this in a transaction, which a refusal rolls back. A deleted task may be kept, but not added."""
    db.run("DELETE FROM task_dependencies WHERE task_id = ?", (task.id,))
    for needed_id in dict.fromkeys(needed):
        if needed_id not in task.depends_on and not _is_in_project(db, needed_id, task.project_id):
            raise not_found(needed_id)
        if _leads_to(db, needed_id, task.id):
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"{task.id} cannot depend on {needed_id}: that would be a cycle.",
                "Drop one of its dependencies.",
            )
        db.insert("task_dependencies", task_id=task.id, depends_on=needed_id)
    return change(db, task.id)


def _is_in_project(db: Database, task_id: str, project_id: str) -> bool:
    sql = "SELECT 1 FROM tasks WHERE id = ? AND project_id = ? AND NOT deleted"
    return bool(db.value(sql, (task_id, project_id)))


def _leads_to(db: Database, task_id: str, other_id: str) -> bool:
    """Whether the task is the other one, or depends on it, directly or not."""
    sql = (
        "WITH RECURSIVE needed(id) AS"
        " (SELECT ? UNION SELECT depends_on FROM task_dependencies JOIN needed ON task_id = id)"
        " SELECT 1 FROM needed WHERE id = ?"
    )
    return bool(db.value(sql, (task_id, other_id)))


def get(db: Database, task_id: str) -> Task:
    if row := db.one(f"{_TASKS} WHERE id = ?", (task_id,)):
        return _task(row)
    raise not_found(task_id)


def not_found(task_id: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND",
        f"There is no task {task_id[:80]!r}.",
        advice("See {} for the ids.", NextStep("task.list")),
    )


def listed(
    db: Database,
    project_id: str,
    shelf: Shelf,
    status: Status | None,
    after: Key | None,
    count: int,
    *,
    ready: bool = False,
) -> list[tuple[Key, Task]]:
    """Open and pressing ones first, each with its key, which is three numbers."""
    conditions = ["project_id = ?", _SHELVES[shelf], "status = coalesce(?, status)"]
    parameters: list[Any] = [project_id, status]
    if ready:
        conditions.append(f"status = 'todo' AND NOT EXISTS (SELECT 1 {_WAITING})")
    if after:
        conditions.append("(is_closed, priority, number) > (?, ?, ?)")
        parameters.extend(after)
    rows = db.all(
        f"{_TASKS} WHERE {' AND '.join(conditions)} ORDER BY is_closed, priority, number LIMIT ?",
        (*parameters, count),
    )
    return [((row["is_closed"], row["priority"], row["number"]), _task(row)) for row in rows]


def counts(db: Database, project_id: str, shelf: Shelf) -> dict[str, int]:
    sql = f"SELECT status, count(*) FROM tasks WHERE project_id = ? AND {_SHELVES[shelf]} GROUP BY status"
    return {row[0]: row[1] for row in db.all(sql, (project_id,))}


def dependants(db: Database, task_id: str) -> list[str]:
    return [
        row[0] for row in db.all("SELECT task_id FROM task_dependencies WHERE depends_on = ?", (task_id,))
    ]


def add(db: Database, project_id: str, **values: Any) -> Task:
    task_id = new_id("tsk")
    now = clock.now()
    db.insert("tasks", id=task_id, project_id=project_id, created_at=now, updated_at=now, **values)
    return get(db, task_id)


def change(db: Database, task_id: str, **values: Any) -> Task:
    db.update("tasks", task_id, updated_at=clock.now(), **values)
    return get(db, task_id)


def move(db: Database, task: Task, to: Status, actor: str, note: str | None) -> Task:
    """`task` must have been read in this same write transaction: that is the compare of compare-and-swap."""
    db.insert(
        "task_moves",
        task_id=task.id,
        version=task.version + 1,
        from_status=task.status,
        to_status=to,
        actor=actor,
        note=note,
        at=clock.now(),
    )
    blocked_from = task.status if to == "blocked" else None
    review_rounds = task.review_rounds
    if models.sends_back(task.status, to):
        review_rounds += 1
    return change(
        db,
        task.id,
        status=to,
        blocked_from=blocked_from,
        version=task.version + 1,
        review_rounds=review_rounds,
    )


def history(db: Database, task_id: str, count: int) -> list[Move]:
    """Newest first."""
    sql = "SELECT * FROM task_moves WHERE task_id = ? ORDER BY version DESC LIMIT ?"
    return [Move(**row) for row in db.all(sql, (task_id, count))]


def assign(db: Database, task: Task, session_id: str | None) -> Task:
    """Make this the task's main session. What the session starts from now on carries the task's id."""
    release(db, task)
    if session_id and task.status not in models.CLOSED:
        sessions.change(db, session_id, task_id=task.id)
    return change(db, task.id, session_id=session_id)


def release(db: Database, task: Task) -> None:
    """Stop the main session's new activities from counting as this task's."""
    if task.session_id:
        sessions.leave_task(db, task.id, task.session_id)

"""The records of a workflow's execution and its nodes, and their SQL."""

import json
from typing import Any, Literal

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import Model
from mcp_server.planning.workflows.graph import Definition, NodeState, NodeType, Step, compile_steps
from mcp_server.planning.workflows.templates import TemplateName

ExecutionState = Literal["running", "succeeded", "failed", "cancelled", "interrupted"]


class NodeRun(Model):
    """One attempt at a node."""

    id: str
    type: NodeType
    attempt: int = 1
    state: NodeState = "pending"
    activity_id: str | None = None
    exit_code: int | None = None
    request_id: str | None = None
    choice: str | None = None
    output: str | None = None
    error: str | None = None
    pitfall_id: str | None = None
    started_at: str | None = None
    finished_at: str | None = None


class Execution(Model):
    id: str
    name: str
    state: ExecutionState
    project_id: str
    task_id: str | None = None
    task_version: int | None = None
    """The task's version when this began. If it has moved since, the workflow does not move it."""
    template: TemplateName | None = None
    workspace_id: str
    session_id: str
    activity_id: str
    error: str | None = None
    task_outcome: str | None = None
    started_at: str
    finished_at: str | None = None


_COLUMNS = ", ".join(Execution.model_fields)


def get(db: Database, execution_id: str) -> Execution:
    if row := db.one(f"SELECT {_COLUMNS} FROM executions WHERE id = ?", (execution_id,)):
        return Execution(**row)
    raise not_found(execution_id)


def not_found(execution_id: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND", f"There is no execution {execution_id[:80]!r}.", "Pass the id that workflow.start gave."
    )


def listed(db: Database, below_number: int = 0, count: int = -1, **equal: str) -> list[Execution]:
    """Newest first. `below_number` is a `number_of`, or 0 for all."""
    conditions = [f"{name} = ?" for name in equal]
    parameters: list[Any] = list(equal.values())
    if below_number:
        conditions.append("rowid < ?")
        parameters.append(below_number)
    sql = f"SELECT {_COLUMNS} FROM executions WHERE {' AND '.join(conditions)} ORDER BY rowid DESC LIMIT ?"
    return [Execution(**row) for row in db.all(sql, (*parameters, count))]


def number_of(db: Database, execution_id: str) -> int:
    """Executions are numbered in the order in which they were recorded."""
    return int(db.value("SELECT rowid FROM executions WHERE id = ?", (execution_id,)))


def add(db: Database, execution: Execution, definition: Definition, masked_nodes: list[str]) -> None:
    db.insert(
        "executions",
        **execution.model_dump(by_alias=False),
        definition=definition.model_dump_json(),
        masked_nodes=json.dumps(masked_nodes),
    )


def masked_nodes(db: Database, execution_id: str) -> set[str]:
    return set(json.loads(db.value("SELECT masked_nodes FROM executions WHERE id = ?", (execution_id,))))


def change(db: Database, execution_id: str, **values: Any) -> Execution:
    db.update("executions", execution_id, **values)
    return get(db, execution_id)


def steps(db: Database, execution_id: str) -> dict[str, Step]:
    text = db.value("SELECT definition FROM executions WHERE id = ?", (execution_id,))
    return compile_steps(Definition.model_validate_json(text))


def runs(db: Database, execution_id: str, steps: dict[str, Step]) -> dict[str, NodeRun]:
    """The latest attempt at each step."""
    rows = db.all("SELECT id, record FROM node_runs WHERE execution_id = ? ORDER BY attempt", (execution_id,))
    latest = {row["id"]: NodeRun.model_validate_json(row["record"]) for row in rows}
    return {step.id: latest.get(step.id) or NodeRun(id=step.id, type=step.type) for step in steps.values()}


def record(db: Database, execution_id: str, run: NodeRun) -> NodeRun:
    # Synced: after a power cut, a script that had begun must not look as if it never had.
    is_script_beginning = run.type == "script" and run.state == "running" and run.activity_id is None
    with db.transaction(durable=is_script_beginning):
        values = (execution_id, run.id, run.attempt, run.model_dump_json(exclude_none=True))
        db.run("INSERT OR REPLACE INTO node_runs VALUES (?, ?, ?, ?)", values)
    return run


def own_moves(db: Database, execution_id: str, task_id: str) -> dict[str, int]:
    """The moves that this execution has made of a task: the version that each led to, by the occasion in its note."""
    rows = db.all(
        "SELECT note, version FROM task_moves WHERE task_id = ? AND actor = 'workflow' AND instr(note, ?) = 1",
        (task_id, execution_id),
    )
    versions_by_occasion = {}
    for row in rows:
        # `nodes.move_task` writes the note as "EXECUTION OCCASION: WHY".
        occasion = row["note"].partition(":")[0].removeprefix(f"{execution_id} ")
        versions_by_occasion[occasion] = row["version"]
    return versions_by_occasion

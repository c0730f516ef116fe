"""The operation journal: what was asked, how far it got, and how it ended."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mcp_server.base import clock
from mcp_server.base.database import Database, Row
from mcp_server.base.errors import MoorageError


@dataclass
class JournalEntry:
    id: str
    session_id: str
    operation_id: str | None
    name: str
    caller: str
    arguments_hash: str
    arguments: dict[str, Any]
    run_id: str | None
    state: Literal["running", "done", "failed", "settled"]
    """A `running` entry whose lock nobody holds was interrupted."""
    stage: str
    data: dict[str, Any]
    outcome: dict[str, Any] | None
    started_at: str
    finished_at: str | None


def _entry(row: Row) -> JournalEntry:
    fields = dict(row)
    for name in ("arguments", "data", "outcome"):
        if fields[name]:
            fields[name] = json.loads(fields[name])
    return JournalEntry(**fields)


def get(db: Database, entry_id: str) -> JournalEntry | None:
    row = db.one("SELECT * FROM operations WHERE id = ?", (entry_id,))
    if row is None:
        return None
    return _entry(row)


def find(db: Database, session_id: str, operation_id: str) -> JournalEntry | None:
    row = db.one(
        "SELECT * FROM operations WHERE session_id = ? AND operation_id = ?", (session_id, operation_id)
    )
    if row is None:
        return None
    return _entry(row)


def running(db: Database, session_id: str | None = None) -> list[JournalEntry]:
    sql = "SELECT * FROM operations INDEXED BY operations_unfinished WHERE state = 'running'"
    return [_entry(row) for row in db.all(sql) if session_id in (None, row["session_id"])]


def begin(db: Database, entry: JournalEntry) -> None:
    db.insert("operations", **{**vars(entry), "arguments": json.dumps(entry.arguments), "data": "{}"})


def note(db: Database, entry: JournalEntry, stage: str, data: dict[str, Any]) -> None:
    db.update("operations", entry.id, stage=stage, data=json.dumps({**entry.data, **data}))
    entry.stage = stage
    entry.data.update(data)


def succeed(db: Database, entry: JournalEntry, result: dict[str, Any]) -> None:
    db.update("operations", entry.id, state="done", outcome=json.dumps(result), finished_at=clock.now())


def fail(db: Database, entry: JournalEntry, error: MoorageError) -> None:
    """Record a failure. One that changed nothing gives its operation id back."""
    kept_operation_id = entry.operation_id if error.side_effects else None
    db.update(
        "operations",
        entry.id,
        state="failed",
        operation_id=kept_operation_id,
        outcome=json.dumps(error.to_wire()),
        finished_at=clock.now(),
    )


def settle(db: Database, entry: JournalEntry, how: str) -> None:
    """Close an interrupted entry whose outcome was never recorded. A repeat is told `how`."""
    error = MoorageError(
        "INVALID_STATE",
        f"{entry.name} was interrupted at stage {entry.stage or 'start'!r}, and {how}.",
        "Look at the present state, and use a new operationId if the work is still needed.",
        stage=entry.stage,
    )
    db.update(
        "operations", entry.id, state="settled", outcome=json.dumps(error.to_wire()), finished_at=clock.now()
    )


def arguments_in_project(db: Database, project_id: str, name: str) -> list[dict[str, Any]]:
    """The masked arguments of each call of an operation that succeeded in a project."""
    rows = db.all(
        "SELECT arguments FROM operations WHERE name = ? AND state = 'done' "
        "AND session_id IN (SELECT id FROM sessions WHERE project_id = ?)",
        (name, project_id),
    )
    return [json.loads(row["arguments"]) for row in rows]


def lock_name(session_id: str, operation_id: str) -> str:
    return hashlib.sha256(f"{session_id} {operation_id}".encode()).hexdigest()[:32]


def naming_session(db: Database, names: Sequence[str], session_id: str) -> list[JournalEntry]:
    """The calls of these operations that have the session's id among their arguments, notes or results."""
    rows = db.all(
        "SELECT * FROM operations WHERE name IN (SELECT value FROM json_each(:names)) AND :session IN ("
        "json_extract(arguments, '$.sessionId'), json_extract(data, '$.sessionId'),"
        " json_extract(outcome, '$.sessionId'), json_extract(outcome, '$.queueItem.sessionId'))",
        {"names": json.dumps(list(names)), "session": session_id},
    )
    return [_entry(row) for row in rows]


def ended_in_session(db: Database, session_id: str) -> list[JournalEntry]:
    rows = db.all("SELECT * FROM operations WHERE session_id = ? AND state != 'running'", (session_id,))
    return [_entry(row) for row in rows]


def erase(db: Database, entry: JournalEntry, error: MoorageError) -> None:
    """Forget a call's arguments and result. A repeat gets `error`."""
    db.update("operations", entry.id, state="settled", arguments="{}", outcome=json.dumps(error.to_wire()))


def erase_results(db: Database, prefix: str, json_path: str, value: str, error: MoorageError) -> None:
    """Forget the arguments and results of the calls whose result has `value` at `json_path`. A repeat gets `error`."""
    db.run(
        "UPDATE operations SET state = 'settled', arguments = '{}', outcome = ? "
        "WHERE name LIKE ? AND json_extract(outcome, ?) = ?",
        (json.dumps(error.to_wire()), f"{prefix}%", json_path, value),
    )

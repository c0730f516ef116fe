"""Requests that wait for a person. They are stored, so they outlive any server."""

import json
from collections.abc import Callable, Sequence
from typing import Any, Literal

from mcp_server.base import clock
from mcp_server.base.database import Database, Row, new_id
from mcp_server.base.errors import Code, MoorageError
from mcp_server.host.grants import Risk
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import Model, dumps

EVERYONE: tuple[str, dict[str, Any]] = ("SELECT id FROM sessions", {})


class Approval(Model):
    id: str
    kind: Literal["call", "decision", "landing"]
    """A `call` is bound to its arguments, run and revision, and blocks a switch. A `decision` is a question.
    A `landing` has passed its check and is held. It outlives its session, and lapses when its branch changes."""
    state: Literal["pending", "approved", "denied", "lapsed"]
    session_id: str
    run_id: str
    workspace_id: str
    revision: int
    operation: str
    arguments: dict[str, Any]
    risk: Risk
    summary: str
    options: list[str]
    choice: str | None = None
    created_at: str


def _approval(row: Row) -> Approval:
    fields = dict(row)
    fields["arguments"] = json.loads(row["arguments"])
    fields["options"] = json.loads(row["options"])
    return Approval(**fields)


def get(db: Database, request_id: str) -> Approval:
    row = db.one("SELECT * FROM approvals WHERE id = ?", (request_id,))
    if row is None:
        raise MoorageError(
            "NOT_FOUND", f"There is no request {request_id[:80]!r}.", "See `moorage approvals`."
        )
    return _approval(row)


def pending(db: Database, among: tuple[str, dict[str, Any]] = EVERYONE) -> list[Approval]:
    """Oldest first. `among` is a subquery for session ids, with its parameters."""
    session_ids, parameters = among
    # The plus keeps SQLite from choosing an index on `session_id`.
    sql = f"SELECT * FROM approvals WHERE state = 'pending' AND +session_id IN ({session_ids}) ORDER BY created_at"
    return [_approval(row) for row in db.all(sql, parameters)]


def blocking(
    db: Database, session_id: str, still_possible: Callable[[Approval], bool] = lambda _: True
) -> list[str]:
    sql = "SELECT * FROM approvals WHERE session_id = ? AND used = 0 AND state = 'pending' AND kind = 'call'"
    requests = [_approval(row) for row in db.all(sql, (session_id,))]
    return [request.id for request in requests if still_possible(request)]


def is_open(db: Database, session_id: str, operation: str) -> bool:
    """Whether a request to call this operation awaits its answer, or has one that nobody has used."""
    sql = "SELECT 1 FROM approvals WHERE session_id = ? AND used = 0 AND state != 'lapsed' AND operation = ?"
    return bool(db.value(sql, (session_id, operation)))


def earlier_answers(db: Database, request: Approval) -> list[Row]:
    """The state, choice and time of the latest answers to this very call, from any session in its workspace."""
    return db.all(
        "SELECT state, choice, answered_at FROM approvals WHERE workspace_id = ? AND operation = ? AND kind = 'call'"
        " AND state IN ('approved', 'denied') AND arguments_hash = (SELECT arguments_hash FROM approvals WHERE id = ?)"
        " ORDER BY answered_at DESC LIMIT 3",
        (request.workspace_id, request.operation, request.id),
    )


def latest_denials(db: Database, session: Session, count: int) -> list[Approval]:
    """Newest first: the denials that no repeated call has been given, of its present run's calls and of its landings.

    A landing asks from a session of its own, a child of the one that started it.
    Its denial is left out once a later landing of that workspace has landed."""
    rows = db.all(
        "SELECT * FROM approvals WHERE used = 0 AND state = 'denied' AND ("
        " (session_id = :session AND kind = 'call' AND run_id = :run) OR (kind = 'landing' AND session_id IN"
        " (SELECT id FROM sessions WHERE parent_session_id = :session) AND NOT EXISTS"
        " (SELECT 1 FROM landings WHERE landings.workspace_id = json_extract(approvals.arguments, '$.workspaceId')"
        " AND landings.state = 'landed' AND landings.created_at >= approvals.created_at)))"
        " ORDER BY answered_at DESC LIMIT :count",
        {"session": session.id, "run": session.run_id, "count": count},
    )
    return [_approval(row) for row in rows]


def answered_at(db: Database, request_id: str) -> str:
    """Empty for a request that has no answer."""
    return db.value("SELECT answered_at FROM approvals WHERE id = ?", (request_id,)) or ""


def mark_sent_back(db: Database, request_id: str) -> None:
    db.update("approvals", request_id, is_sent_back=True)


def is_sent_back(db: Database, request_id: str) -> bool:
    """Whether the request was denied by `review.sendBack`."""
    return bool(db.value("SELECT is_sent_back FROM approvals WHERE id = ?", (request_id,)))


def denied_landings(db: Database, workspace_id: str) -> list[Approval]:
    """The requests to land this workspace's work that were denied."""
    rows = db.all(
        "SELECT * FROM approvals WHERE state = 'denied' AND kind = 'landing'"
        " AND json_extract(arguments, '$.workspaceId') = ?",
        (workspace_id,),
    )
    return [_approval(row) for row in rows]


def for_call(
    db: Database,
    session: Session,
    operation: str,
    digest: str,
    arguments: dict[str, Any],
    risk: Risk,
    summary: str,
) -> Approval:
    """The unused request for this very call in this run, made if there is none."""
    with db.transaction():
        row = db.one(
            "SELECT * FROM approvals WHERE session_id = ? AND used = 0 AND state != 'lapsed'"
            " AND run_id = ? AND operation = ? AND arguments_hash = ?",
            (session.id, session.run_id, operation, digest),
        )
        if row:
            return _approval(row)
        return _insert(db, "call", session, operation, digest, arguments, risk, summary, ())


def ask(
    db: Database, session: Session, operation: str, question: str, options: Sequence[str] = ()
) -> Approval:
    """Put a question to a person. Poll `get` for the answer, and `lapse` it to withdraw it."""
    return _insert(db, "decision", session, operation, "", {}, "person", question, options)


def for_landing(db: Database, session: Session, arguments: dict[str, Any], summary: str) -> Approval:
    return _insert(db, "landing", session, "workspace.land", "", arguments, "high", summary, ())


def answered_for_call(db: Database, session_id: str, operation: str, digest: str) -> list[str]:
    """The ids of the requests for one call that are no longer pending."""
    rows = db.all(
        "SELECT id FROM approvals WHERE session_id = ? AND operation = ? AND arguments_hash = ? AND state != 'pending'",
        (session_id, operation, digest),
    )
    return [row["id"] for row in rows]


def by_or_about_session(db: Database, session_id: str, operations: Sequence[str]) -> list[str]:
    """The ids of a session's own requests, and of others' requests to call one of `operations` on it."""
    rows = db.all(
        "SELECT id FROM approvals WHERE session_id = :session OR (json_extract(arguments, '$.sessionId') = :session"
        " AND operation IN (SELECT value FROM json_each(:operations)))",
        {"session": session_id, "operations": json.dumps(list(operations))},
    )
    return [row["id"] for row in rows]


def erase(db: Database, request_id: str) -> None:
    """Forget what a request asked. One that is pending lapses, since nobody could judge it any more."""
    lapse(db, request_id)
    db.run(
        "UPDATE approvals SET arguments = '{}', summary = operation || ' (erased)', choice = NULL WHERE id = ?",
        (request_id,),
    )


def answer(db: Database, request_id: str, approve: bool, choice: str | None) -> Approval:
    with db.transaction():
        request = get(db, request_id)
        if request.state == "lapsed" and request.kind == "landing":
            raise MoorageError(
                "INVALID_STATE",
                f"Request {request_id} has lapsed: its branch or its target has changed, or it was asked to land anew.",
                "It landed nothing. See `moorage approvals`, or land the branch again.",
            )
        if request.state == "lapsed":
            code: Code = "STALE_BINDING" if request.kind == "call" else "INVALID_STATE"
            raise MoorageError(
                code,
                f"Request {request_id} has lapsed: it was withdrawn, or its session has moved on.",
                "Nothing ran. The agent must ask again.",
            )
        if request.state != "pending":
            raise MoorageError("INVALID_STATE", f"Request {request_id} was already {request.state}.", "")
        is_plain_denial = not approve and choice is None
        if request.options and not is_plain_denial and choice not in request.options:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"The choice must be one of: {', '.join(request.options)}.",
                "Answer again with one of them.",
            )
        state = "approved" if approve else "denied"
        db.update("approvals", request_id, state=state, choice=choice, answered_at=clock.now())
    return get(db, request_id)


def use(db: Database, request_id: str) -> bool:
    """Spend an answer. It is good for one call."""
    sql = "UPDATE approvals SET used = 1 WHERE id = ? AND used = 0 AND state != 'lapsed'"
    return db.run(sql, (request_id,)) == 1


def lapse(db: Database, request_id: str) -> None:
    db.run("UPDATE approvals SET state = 'lapsed' WHERE id = ? AND state = 'pending'", (request_id,))


def lapse_pending(db: Database, session_id: str) -> None:
    db.run(
        "UPDATE approvals SET state = 'lapsed' WHERE session_id = ? AND state = 'pending' AND kind != 'landing'",
        (session_id,),
    )


def lapse_calls(db: Database, session_id: str) -> None:
    """Void the session's requests for calls, answered or not: their run is over."""
    db.run(
        "UPDATE approvals SET state = 'lapsed' WHERE session_id = ? AND used = 0 AND kind = 'call'",
        (session_id,),
    )


def _insert(
    db: Database,
    kind: str,
    session: Session,
    operation: str,
    digest: str,
    arguments: dict[str, Any],
    risk: Risk,
    summary: str,
    options: Sequence[str],
) -> Approval:
    request_id = new_id("req")
    db.insert(
        "approvals",
        id=request_id,
        kind=kind,
        session_id=session.id,
        run_id=session.run_id,
        workspace_id=session.workspace_id,
        revision=session.revision,
        operation=operation,
        arguments_hash=digest,
        arguments=dumps(arguments),
        risk=risk,
        summary=summary,
        options=dumps(list(options)),
        state="pending",
        created_at=clock.now(),
    )
    return get(db, request_id)

"""Changing a session's binding. Each function here is one transaction."""

from typing import Any

from mcp_server.base.database import Database, new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.grants import Grant
from mcp_server.host.records import approvals, runs, sessions, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace


def describe(db: Database, session_id: str) -> dict[str, Any]:
    """The `binding` that the gate adds to every result."""
    (row,) = db.all(
        "SELECT workspace_id AS workspaceId, revision, root FROM sessions"
        " JOIN workspaces ON workspaces.id = workspace_id WHERE sessions.id = ?",
        (session_id,),
    )
    return dict(row)


def stale(session: Session, expected: int, side_effects: list[str] | None = None) -> MoorageError:
    fact = f"The binding is at revision {session.revision}, and this call expected {expected}."
    return MoorageError(
        "STALE_BINDING",
        " ".join([*(side_effects or ()), fact]),
        advice(
            "See {} for where you are now, then decide whether the call still makes sense there.",
            NextStep("session.status"),
        ),
        side_effects=side_effects or (),
        details={"expectedRevision": expected, "revision": session.revision},
    )


def move(
    db: Database,
    session: Session,
    target: Workspace,
    reason: str,
    *,
    journal_id: str | None = None,
) -> Session:
    """Bind `session` to `target` in a new run, unless it has moved since it was read. Old approvals lapse."""
    with db.transaction():
        current = sessions.get(db, session.id)
        if current.revision != session.revision:
            raise stale(current, session.revision)
        _continue(db, current, target, current.revision + 1, None, reason, journal_id)
    return sessions.get(db, session.id)


def regrant(db: Database, session_id: str, grant: Grant) -> None:
    """Begin a new run, in the same place, if the session's rights have changed."""
    with db.transaction():
        session = sessions.get(db, session_id)
        if runs.get(db, session.run_id).grant != grant:
            workspace = workspaces.get(db, session.workspace_id)
            _continue(db, session, workspace, session.revision, grant, "permissions")


def change_model(db: Database, session_id: str, model: str) -> None:
    """Begin a new run, in the same place, if the session's model has changed."""
    with db.transaction():
        session = sessions.get(db, session_id)
        if runs.get(db, session.run_id).model != model:
            workspace = workspaces.get(db, session.workspace_id)
            _continue(db, session, workspace, session.revision, None, "model", model=model)


def close(db: Database, session_id: str) -> None:
    """End a session: it stops occupying its workspace, and its keys are free. Its history stays."""
    with db.transaction():
        session = sessions.get(db, session_id)
        if session.closed_at is None:
            sessions.close(db, session_id)
            approvals.lapse_pending(db, session_id)
            runs.close(db, session.run_id, "closed")


def _continue(
    db: Database,
    session: Session,
    workspace: Workspace,
    revision: int,
    grant: Grant | None,
    reason: str,
    journal_id: str | None = None,
    model: str | None = None,
) -> None:
    """End the session's run and begin the next. With no `grant` or `model`, it keeps the one that it has."""
    old = runs.get(db, session.run_id)
    run_id = new_id("run")
    runs.begin(
        db,
        run_id,
        session.id,
        workspace,
        revision,
        grant or old.grant,
        model=model or old.model,
        reason=reason,
        continues=old.id,
        journal_id=journal_id,
    )
    sessions.change(db, session.id, workspace_id=workspace.id, revision=revision, run_id=run_id)
    approvals.lapse_calls(db, session.id)

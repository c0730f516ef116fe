"""Runs: immutable snapshots of where, and with what rights, a session works."""

from dataclasses import dataclass

from mcp_server.base import clock
from mcp_server.base.database import Database
from mcp_server.host.grants import Grant
from mcp_server.host.records.workspaces import Workspace


@dataclass(frozen=True)
class Run:
    id: str
    session_id: str
    workspace_id: str
    workspace_identity: str
    revision: int
    environment_id: str
    cwd: str
    model: str | None
    permissions: str
    reason: str
    """Why it began: start, switch, fallback, release, relocation, permissions or model."""
    continuation_of_run_id: str | None
    journal_id: str | None
    created_at: str
    closed_at: str | None
    outcome: str | None

    @property
    def grant(self) -> Grant:
        return Grant.loads(self.permissions)


def get(db: Database, run_id: str) -> Run:
    (row,) = db.all("SELECT * FROM runs WHERE id = ?", (run_id,))
    return Run(**row)


def of_session(db: Database, session_id: str) -> list[Run]:
    return [
        Run(**row) for row in db.all("SELECT * FROM runs WHERE session_id = ? ORDER BY rowid", (session_id,))
    ]


def first_at(db: Database, session_id: str, revision: int) -> Run:
    """The run that began this revision of the binding. Later ones have changed only the rights or the model."""
    sql = "SELECT * FROM runs WHERE session_id = ? AND revision = ? ORDER BY rowid LIMIT 1"
    (row,) = db.all(sql, (session_id, revision))
    return Run(**row)


def begin(
    db: Database,
    run_id: str,
    session_id: str,
    workspace: Workspace,
    revision: int,
    grant: Grant,
    *,
    model: str | None,
    reason: str,
    continues: str | None = None,
    journal_id: str | None = None,
) -> None:
    if continues:
        close(db, continues, "handed-over")
    db.insert(
        "runs",
        id=run_id,
        session_id=session_id,
        workspace_id=workspace.id,
        workspace_identity=workspace.identity,
        revision=revision,
        environment_id=workspace.environment_id,
        cwd=str(workspace.root),
        model=model,
        permissions=grant.dumps(),
        reason=reason,
        continuation_of_run_id=continues,
        journal_id=journal_id,
        created_at=clock.now(),
    )


def close(db: Database, run_id: str, outcome: str) -> None:
    db.update("runs", run_id, closed_at=clock.now(), outcome=outcome)


def delete_of_session(db: Database, session_id: str) -> None:
    db.run("DELETE FROM runs WHERE session_id = ?", (session_id,))

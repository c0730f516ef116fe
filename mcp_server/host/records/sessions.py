"""Session records, and who may see whom."""

import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mcp_server.base import clock
from mcp_server.base.database import Database, new_id
from mcp_server.base.errors import MoorageError
from mcp_server.host.grants import Grant
from mcp_server.host.records import runs
from mcp_server.host.records.workspaces import Workspace

Kind = Literal["client", "person", "agent", "loop", "workflow", "landing", "task"]


@dataclass(frozen=True)
class Session:
    id: str
    project_id: str
    parent_session_id: str | None
    kind: Kind
    """`person` is the passing session of one command; a person who gives a key gets a `client` one."""
    title: str | None
    shared: bool
    """Every session of the project sees this one, and its children."""
    task_id: str | None
    workspace_id: str
    revision: int
    acknowledged_revision: int
    run_id: str
    created_at: str
    closed_at: str | None


def find(db: Database, session_id: str) -> Session | None:
    row = db.one("SELECT * FROM sessions WHERE id = ?", (session_id,))
    if row is None:
        return None
    return Session(**row)


def get(db: Database, session_id: str) -> Session:
    session = find(db, session_id)
    if session:
        return session
    raise not_found(session_id)


def not_found(session_id: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND",
        f"There is no session {session_id[:80]!r}.",
        "Check the id. The console lists the sessions.",
    )


def by_key(db: Database, project_id: str, key: str) -> Session | None:
    session_id = db.value(
        "SELECT session_id FROM session_keys WHERE project_id = ? AND key = ?", (project_id, key)
    )
    if not session_id:
        return None
    return get(db, session_id)


def is_key_in_use(db: Database, key: str) -> bool:
    """Whether this key leads to a session in any project."""
    return bool(db.value("SELECT 1 FROM session_keys WHERE key = ?", (key,)))


def by_former_root(db: Database, root: Path, key: str) -> Session | None:
    """The session of this key in the project that had a worktree at or above `root`."""
    sql = "SELECT project_id FROM workspaces WHERE root = ? AND source = 'git-worktree' ORDER BY rowid DESC"
    resolved = root.resolve()
    for folder in (resolved, *resolved.parents):
        # SQLite refuses the surrogates that stand for a name's undecodable bytes.
        as_text = str(folder).encode(errors="replace").decode()
        project_id = db.value(sql, (as_text,))
        if project_id:
            return by_key(db, project_id, key)
    return None


def set_key(db: Database, session: Session, key: str) -> None:
    """From now on, this key leads to this session. A session may have several."""
    db.run("INSERT OR REPLACE INTO session_keys VALUES (?, ?, ?)", (session.project_id, key, session.id))


def create(
    db: Database,
    workspace: Workspace,
    kind: Kind,
    grant: Grant,
    *,
    parent: Session | None = None,
    title: str | None = None,
    model: str | None = None,
    shared: bool = False,
    task_id: str | None = None,
) -> Session:
    """Use `Host.open_session`, which also keeps a cleanup out."""
    session_id = new_id("ses")
    run_id = new_id("run")
    parent_id = None
    if parent:
        parent_id = parent.id
        task_id = task_id or parent.task_id
    with db.transaction():
        db.insert(
            "sessions",
            id=session_id,
            project_id=workspace.project_id,
            parent_session_id=parent_id,
            kind=kind,
            title=title,
            shared=shared,
            task_id=task_id or None,
            workspace_id=workspace.id,
            revision=1,
            acknowledged_revision=1,
            run_id=run_id,
            created_at=clock.now(),
        )
        runs.begin(db, run_id, session_id, workspace, 1, grant, model=model, reason="start")
    return get(db, session_id)


def acknowledge(db: Database, session: Session) -> None:
    if session.acknowledged_revision < session.revision:
        db.run(
            "UPDATE sessions SET acknowledged_revision = max(acknowledged_revision, ?) WHERE id = ?",
            (session.revision, session.id),
        )


def open_in_project(db: Database, project_id: str) -> list[Session]:
    """Newest first."""
    sql = "SELECT * FROM sessions WHERE project_id = ? AND closed_at IS NULL ORDER BY rowid DESC"
    return [Session(**row) for row in db.all(sql, (project_id,))]


def bound_to(db: Database, workspace_id: str) -> list[Session]:
    sql = "SELECT * FROM sessions WHERE workspace_id = ? AND closed_at IS NULL"
    return [Session(**row) for row in db.all(sql, (workspace_id,))]


def visible_to(session: Session, *, whole_project: bool) -> tuple[str, dict[str, Any]]:
    """A subquery for the ids of the sessions that `session` sees, and its named parameters."""
    parameters = {"viewer": session.id, "viewer_project": session.project_id}
    if whole_project:
        return "SELECT id FROM sessions WHERE project_id = :viewer_project", parameters
    sql = """
        WITH RECURSIVE seen(id) AS (
            SELECT :viewer
            UNION SELECT id FROM sessions WHERE project_id = :viewer_project AND shared = 1
            UNION SELECT sessions.id FROM sessions JOIN seen ON parent_session_id = seen.id
        ) SELECT id FROM seen"""
    return sql, parameters


def change(db: Database, session_id: str, **columns: Any) -> None:
    db.update("sessions", session_id, **columns)


def close(db: Database, session_id: str) -> None:
    """Mark the session closed, and free its keys. Use `bindings.close`, which also ends its run."""
    change(db, session_id, closed_at=clock.now())
    db.run("DELETE FROM session_keys WHERE session_id = ?", (session_id,))


def leave_task(db: Database, task_id: str, session_id: str | None = None) -> None:
    """Take the task off one session, or off all."""
    sql = "UPDATE sessions SET task_id = NULL WHERE task_id = ? AND id = coalesce(?, id)"
    db.run(sql, (task_id, session_id))


def never_used(db: Database, before: str, most: int = 2000) -> list[str]:
    """The sessions of clients and commands, begun before this time, that never moved or changed anything."""
    sql = (
        "SELECT id FROM sessions WHERE created_at < ? AND kind IN ('client', 'person') AND revision = 1"
        " AND NOT EXISTS (SELECT 1 FROM operations WHERE session_id = sessions.id) LIMIT ?"
    )
    return [row["id"] for row in db.all(sql, (before, most))]


def delete_unless_named(db: Database, session_id: str) -> None:
    """Delete a session with its keys and runs. It stays if another record names it, as an activity or a task does."""
    with suppress(sqlite3.IntegrityError), db.transaction():
        db.run("DELETE FROM session_keys WHERE session_id = ?", (session_id,))
        runs.delete_of_session(db, session_id)
        db.run("DELETE FROM sessions WHERE id = ?", (session_id,))


_SERVICES = "services"


def owner_of_services(db: Database, project_id: str) -> Session | None:
    sql = "SELECT * FROM sessions WHERE project_id = ? AND shared = 1 AND kind = 'person' AND title = ? ORDER BY rowid"
    row = db.one(sql, (project_id, _SERVICES))
    if row is None:
        return None
    return Session(**row)


def create_owner_of_services(db: Database, workspace: Workspace) -> Session:
    """Every session of the project sees what this one owns. It is closed, so it holds no workspace and nobody
    resumes it."""
    with db.transaction():
        if not owner_of_services(db, workspace.project_id):
            created = create(db, workspace, "person", Grant("low"), title=_SERVICES, shared=True)
            close(db, created.id)
        owner = owner_of_services(db, workspace.project_id)
    assert owner
    return owner

"""This feature's tables."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcp_server.base import clock
from mcp_server.base.database import Database
from mcp_server.workspaces import settings_texts


@dataclass(frozen=True)
class WorktreeRecord:
    """See the `worktrees` table. One made outside Moorage has no row until it is cleaned up."""

    id: str
    base_ref: str | None = None
    base_commit: str | None = None
    copied: dict[str, str] = field(default_factory=dict)
    branch: str | None = None
    head: str | None = None
    aside: str | None = None
    condemned: str | None = None
    rescue_id: str | None = None


def worktree(db: Database, workspace_id: str) -> WorktreeRecord:
    row = db.one("SELECT * FROM worktrees WHERE id = ?", (workspace_id,))
    if row is None:
        return WorktreeRecord(workspace_id)
    return WorktreeRecord(**{**row, "copied": json.loads(row["copied"])})


def record(db: Database, workspace_id: str, **columns: Any) -> None:
    if "copied" in columns:
        columns["copied"] = json.dumps(columns["copied"])
    with db.transaction():
        db.run("INSERT OR IGNORE INTO worktrees (id) VALUES (?)", (workspace_id,))
        db.update("worktrees", workspace_id, **columns)


def workspaces_under(db: Database, folder: Path) -> list[str]:
    """The ids of the live workspaces, of any project, that lie inside the folder."""
    # "0" is the character after "/", so the range holds just the paths that begin with the folder and a slash.
    sql = "SELECT id FROM workspaces WHERE state IN ('active', 'removing') AND root > ? AND root < ?"
    return [row["id"] for row in db.all(sql, (f"{folder}/", f"{folder}0"))]


def workspaces_at(db: Database, root: Path) -> list[str]:
    """The ids of the live workspaces, of any project, that have this very folder."""
    sql = "SELECT id FROM workspaces WHERE state = 'active' AND root = ?"
    return [row["id"] for row in db.all(sql, (str(root),))]


def roots_being_removed(db: Database) -> set[Path]:
    return {Path(row["root"]) for row in db.all("SELECT root FROM workspaces WHERE state = 'removing'")}


def rescues_of_unfinished_cleanups(db: Database) -> set[str]:
    sql = "SELECT rescue_id FROM worktrees JOIN workspaces USING (id) WHERE state = 'removing'"
    return {row["rescue_id"] for row in db.all(sql)}


def project_ids(db: Database) -> list[str]:
    sql = "SELECT id FROM projects WHERE primary_workspace_id IS NOT NULL ORDER BY rowid"
    return [row["id"] for row in db.all(sql)]


def withdrawn(db: Database, project_id: str) -> set[tuple[str, str]]:
    rows = db.all("SELECT ref, oid FROM withdrawn_refs WHERE project_id = ?", (project_id,))
    return {(row["ref"], row["oid"]) for row in rows}


def set_withdrawn(db: Database, project_id: str, remote: str, refs: dict[str, str]) -> None:
    with db.transaction():
        db.run("DELETE FROM withdrawn_refs WHERE project_id = ? AND remote = ?", (project_id, remote))
        for ref, oid in refs.items():
            db.insert("withdrawn_refs", project_id=project_id, remote=remote, ref=ref, oid=oid)


def move_withdrawn(db: Database, project_id: str, ref: str, oid: str) -> None:
    db.run("UPDATE withdrawn_refs SET oid = ? WHERE project_id = ? AND ref = ?", (oid, project_id, ref))


def trusted_digest(db: Database, project_id: str) -> str | None:
    digest: str | None = db.value("SELECT digest FROM trusted_settings WHERE project_id = ?", (project_id,))
    return digest


def trusted_text(db: Database, project_id: str, digest: str) -> str | None:
    sql = "SELECT text_name FROM trusted_texts WHERE project_id = ? AND digest = ?"
    text_name = db.value(sql, (project_id, digest))
    if text_name is None:
        return None
    return settings_texts.read(db, text_name)


def set_trusted_text(db: Database, project_id: str, digest: str, text: str) -> None:
    text_name = settings_texts.keep(db, text)
    db.run("INSERT OR REPLACE INTO trusted_texts VALUES (?, ?, ?)", (project_id, digest, text_name))


def trust(db: Database, project_id: str, digest: str, text: str) -> None:
    with db.transaction():
        db.run("INSERT OR REPLACE INTO trusted_settings VALUES (?, ?, ?)", (project_id, digest, clock.now()))
        set_trusted_text(db, project_id, digest, text)


def cut_from(db: Database, project_id: str, base_ref: str) -> list[str]:
    """The ids of the project's present worktrees whose target is this branch."""
    sql = (
        "SELECT id FROM worktrees JOIN workspaces USING (id)"
        " WHERE base_ref = ? AND project_id = ? AND state = 'active'"
    )
    return [row["id"] for row in db.all(sql, (base_ref, project_id))]


def last_worktree_on(db: Database, project_id: str, branch: str) -> WorktreeRecord | None:
    """The newest worktree, present or removed, that was made or last seen on this branch."""
    workspace_id = db.value(
        "SELECT id FROM worktrees JOIN workspaces USING (id) WHERE branch = ? AND project_id = ?"
        " ORDER BY workspaces.rowid DESC LIMIT 1",
        (branch, project_id),
    )
    if workspace_id is None:
        return None
    return worktree(db, workspace_id)


def mark_ephemeral(db: Database, workspace_id: str) -> None:
    db.run("INSERT OR IGNORE INTO ephemeral_worktrees VALUES (?)", (workspace_id,))


def is_ephemeral(db: Database, workspace_id: str) -> bool:
    return bool(db.value("SELECT 1 FROM ephemeral_worktrees WHERE id = ?", (workspace_id,)))

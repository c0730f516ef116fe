"""This feature's tables."""

import json
from dataclasses import dataclass, field
from typing import Any

from mcp_server.base import clock
from mcp_server.base.database import Database


@dataclass(frozen=True)
class Worktree:
    """See the `worktrees` table. One made outside Moorage has no row until it is cleaned up."""

    id: str
    base_ref: str | None = None
    copied: dict[str, str] = field(default_factory=dict)
    branch: str | None = None
    head: str | None = None
    aside: str | None = None
    condemned: bool = False


def worktree(db: Database, workspace_id: str) -> Worktree:
    row = db.one("SELECT * FROM worktrees WHERE id = ?", (workspace_id,))
    return Worktree(**{**row, "copied": json.loads(row["copied"])}) if row else Worktree(workspace_id)


def record(db: Database, workspace_id: str, **columns: Any) -> None:
    if "copied" in columns:
        columns["copied"] = json.dumps(columns["copied"])
    with db.transaction():
        db.run("INSERT OR IGNORE INTO worktrees (id) VALUES (?)", (workspace_id,))
        db.update("worktrees", workspace_id, **columns)


def project_ids(db: Database) -> list[str]:
    sql = "SELECT id FROM projects WHERE primary_workspace_id IS NOT NULL ORDER BY rowid"
    return [row["id"] for row in db.all(sql)]


def trusted_digest(db: Database, project_id: str) -> str | None:
    digest: str | None = db.value("SELECT digest FROM trusted_settings WHERE project_id = ?", (project_id,))
    return digest


def trust(db: Database, project_id: str, digest: str) -> None:
    db.run("INSERT OR REPLACE INTO trusted_settings VALUES (?, ?, ?)", (project_id, digest, clock.now()))

"""The SQL of ideas."""

import json
from typing import Any

from mcp_server.base import clock
from mcp_server.base.database import Database, Row
from mcp_server.base.errors import MoorageError
from mcp_server.base.ids import new_id
from mcp_server.planning.fields import columns
from mcp_server.planning.ideas.models import Idea, IdeaStatus

_IDEAS = """(
    SELECT *, rowid AS position, CASE
        WHEN promoted_to IS NOT NULL THEN 'promoted' WHEN dismissed THEN 'dismissed'
        WHEN assessment IS NOT NULL THEN 'evaluated' ELSE 'new' END AS status
    FROM ideas)"""


def _idea(row: Row) -> Idea:
    return Idea(**{**row, **{name: row[name] and json.loads(row[name]) for name in ("tags", "assessment")}})


def get(db: Database, idea_id: str) -> Idea:
    if row := db.one(f"SELECT * FROM {_IDEAS} WHERE id = ?", (idea_id,)):
        return _idea(row)
    raise not_found(idea_id)


def not_found(idea_id: str) -> MoorageError:
    return MoorageError("NOT_FOUND", f"There is no idea {idea_id[:80]!r}.", "See idea.list for the ids.")


def listed(
    db: Database, project_id: str | None, status: IdeaStatus | None, start: int, count: int
) -> list[Idea]:
    """Undecided ones first, the best scored at the top. With no project, those of all."""
    rows = db.all(
        f"SELECT * FROM {_IDEAS} WHERE (:project IS NULL OR project_id = :project)"
        " AND coalesce(status = :status, status != 'dismissed')"
        " ORDER BY status = 'promoted', json_extract(assessment, '$.overall') DESC, position DESC"
        " LIMIT :count OFFSET :start",
        {"project": project_id, "status": status, "count": count, "start": start},
    )
    return [_idea(row) for row in rows]


def add(db: Database, project_id: str | None, **values: Any) -> Idea:
    idea_id = new_id("idea")
    db.insert("ideas", id=idea_id, project_id=project_id, created_at=clock.now(), **columns(values))
    return get(db, idea_id)


def change(db: Database, idea_id: str, **values: Any) -> Idea:
    db.update("ideas", idea_id, **columns(values))
    return get(db, idea_id)

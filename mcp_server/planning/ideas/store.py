"""Ideas, and their SQL."""

import json
from typing import Annotated, Any, Literal

from mcp_server.base import clock
from mcp_server.base.database import Database, Row, new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.wire import Key, Model
from mcp_server.planning.fields import EDITABLE, Labels, Priority, Text, Title, columns

Recommendation = Literal["now", "soon", "research", "shelve"]
IdeaStatus = Literal["new", "evaluated", "promoted", "dismissed"]


class Assessment(Model):
    """Scores run from 0 to 10."""

    feasibility: float
    impact: float
    urgency: float
    overall: float
    recommendation: Recommendation
    confidence: float | None = None
    """From 0 to 1: how far the three scores agree. An evaluation that 0.1.0 stored has none."""
    arguments_for: list[str]
    arguments_against: list[str]
    evaluated_by: Literal["model", "heuristic"]
    note: str | None = None
    """Why the heuristic stood in."""


class Idea(Model):
    id: str
    project_id: str | None = None
    """Where it was noted."""
    title: Annotated[Title, EDITABLE]
    description: Annotated[Text, EDITABLE]
    tags: Annotated[Labels, EDITABLE]
    priority: Annotated[Priority, EDITABLE]
    status: IdeaStatus
    assessment: Assessment | None = None
    promoted_to: str | None = None
    created_at: str


_IDEAS = """(
    SELECT *, rowid AS number, promoted_to IS NULL AS is_open,
    CAST(coalesce(json_extract(assessment, '$.overall'), -1) AS REAL) AS score, CASE
        WHEN promoted_to IS NOT NULL THEN 'promoted' WHEN dismissed THEN 'dismissed'
        WHEN assessment IS NOT NULL THEN 'evaluated' ELSE 'new' END AS status
    FROM ideas)"""


def _idea(row: Row) -> Idea:
    fields = dict(row)
    for name in ("tags", "assessment"):
        if fields[name]:
            fields[name] = json.loads(fields[name])
    return Idea(**fields)


def get(db: Database, idea_id: str) -> Idea:
    if row := db.one(f"SELECT * FROM {_IDEAS} WHERE id = ?", (idea_id,)):
        return _idea(row)
    raise not_found(idea_id)


def not_found(idea_id: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND",
        f"There is no idea {idea_id[:80]!r}.",
        advice("See {} for the ids.", NextStep("idea.list")),
    )


def listed(
    db: Database, project_id: str | None, status: IdeaStatus | None, after: Key | None, count: int
) -> list[tuple[Key, Idea]]:
    """Undecided ones first, the best scored at the top, each with its key. With no project, those of all."""
    is_open, score, number = after or (None, None, None)
    rows = db.all(
        f"SELECT * FROM {_IDEAS} WHERE (:project IS NULL OR project_id = :project)"
        " AND coalesce(status = :status, status != 'dismissed')"
        " AND (:number IS NULL OR (is_open, score, number) < (:is_open, :score, :number))"
        " ORDER BY is_open DESC, score DESC, number DESC LIMIT :count",
        {
            "project": project_id,
            "status": status,
            "count": count,
            "is_open": is_open,
            "score": score,
            "number": number,
        },
    )
    return [((row["is_open"], row["score"], row["number"]), _idea(row)) for row in rows]


def add(db: Database, project_id: str | None, **values: Any) -> Idea:
    idea_id = new_id("idea")
    db.insert("ideas", id=idea_id, project_id=project_id, created_at=clock.now(), **columns(values))
    return get(db, idea_id)


def change(db: Database, idea_id: str, **values: Any) -> Idea:
    db.update("ideas", idea_id, **columns(values))
    return get(db, idea_id)

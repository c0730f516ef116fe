"""An idea, and what was made of it."""

from typing import Annotated, Literal

from mcp_server.host.wire import Model
from mcp_server.planning.fields import EDITABLE, Labels, Priority, Text, Title

Recommendation = Literal["now", "soon", "research", "shelve"]
IdeaStatus = Literal["new", "evaluated", "promoted", "dismissed"]


class Assessment(Model):
    """Scores run from 0 to 10."""

    feasibility: float
    impact: float
    urgency: float
    overall: float
    recommendation: Recommendation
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

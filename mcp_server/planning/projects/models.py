"""A project, as stored and as shown."""

from dataclasses import dataclass
from typing import Annotated, Literal

from mcp_server.host.availability import Availability
from mcp_server.host.wire import Model
from mcp_server.planning.fields import EDITABLE, Labels, Text, Title

Stage = Literal["planning", "in_progress", "paused", "completed", "cancelled"]
Lifecycle = Literal["active", "trashed"]


@dataclass(frozen=True)
class Plan:
    id: str
    home_id: str | None
    """The host project whose workspaces and sessions it uses. None until it has a folder."""
    folder: str
    """Its place inside those workspaces. Empty, unless it is a package of a monorepo."""
    origin_id: str | None
    """The project from whose session it was made."""
    description: str
    described_by: Literal["model", "rules"] | None
    stack: list[str]
    stage: Stage
    lifecycle: Lifecycle
    name: str
    created_at: str
    planned: bool
    """False for a folder that a session was opened in, and that planning has stored nothing about."""
    purged: bool


class Completion(Model):
    total: int
    """Done, open and blocked together. Cancelled and deleted tasks are not part of it."""
    done: int
    open: int
    blocked: int
    cancelled: int
    percent: int


class Project(Model):
    id: str
    name: Annotated[Title, EDITABLE]
    description: Annotated[Text, EDITABLE]
    stack: Annotated[Labels, EDITABLE]
    stage: Annotated[Stage, EDITABLE]
    lifecycle: Lifecycle
    described_by: Literal["model", "rules"] | None = None
    path: str | None = None
    availability: Availability | None = None
    host_project_id: str | None = None
    """The `projectId` of the sessions that work in its folder."""
    completion: Completion
    created_at: str

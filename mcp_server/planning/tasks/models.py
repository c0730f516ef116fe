"""A task, as shown."""

from typing import Annotated

from mcp_server.host.availability import Availability
from mcp_server.host.wire import Model
from mcp_server.planning.fields import EDITABLE, Priority, Text, Title
from mcp_server.planning.tasks.statuses import Status

NOTE_BYTES = 1500


class TaskWorkspace(Model):
    id: str
    root: str
    branch: str | None = None
    availability: Availability


class Task(Model):
    id: str
    project_id: str
    title: Annotated[Title, EDITABLE]
    description: Annotated[Text, EDITABLE]
    acceptance: Annotated[Text, EDITABLE]
    priority: Annotated[Priority, EDITABLE]
    status: Status
    next: list[Status]
    """The statuses that it may move to, the way forward first."""
    version: int
    """Goes up with every move."""
    review_rounds: int
    session_id: str | None = None
    workspace: TaskWorkspace | None = None
    """Where its main session is now. It is read from the session's binding, and never stored here."""
    archived: bool
    deleted: bool
    created_at: str
    updated_at: str


class Move(Model):
    from_status: Status
    to_status: Status
    actor: str
    note: str | None = None
    at: str

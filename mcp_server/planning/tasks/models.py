"""A task, its seven statuses, and the moves between them."""

from typing import Annotated, Literal

from pydantic import Field

from mcp_server.activities.models import Counts
from mcp_server.host.records.availability import Availability
from mcp_server.host.wire import Model
from mcp_server.planning.fields import EDITABLE, Priority, Text, Title

Status = Literal["todo", "in_progress", "in_review", "testing", "done", "blocked", "cancelled"]

CHAIN: tuple[Status, ...] = ("todo", "in_progress", "in_review", "testing", "done")
CLOSED: tuple[Status, ...] = ("done", "cancelled")

MOVES: dict[Status, tuple[Status, ...]] = {
    "todo": ("in_progress", "blocked", "cancelled"),
    "in_progress": ("in_review", "todo", "blocked", "cancelled"),
    "in_review": ("testing", "in_progress", "blocked", "cancelled"),
    "testing": ("done", "in_review", "in_progress", "blocked", "cancelled"),
    "done": ("in_progress",),
    "blocked": ("todo", "in_progress", "cancelled"),
    "cancelled": ("todo",),
}


def moves(status: Status, blocked_from: Status | None = None) -> list[Status]:
    """Where a task may go, the way forward first. Being blocked is no way round a step."""
    if status == "blocked" and blocked_from:
        others = [move for move in MOVES[status] if move != blocked_from]
        return [blocked_from, *others]
    return list(MOVES[status])


def sends_back(status: Status, to: Status) -> bool:
    """Whether this move rejects work that was handed in, and so counts as a review round."""
    if status not in ("in_review", "testing", "done"):
        return False
    earlier_statuses = CHAIN[: CHAIN.index(status)]
    return to in earlier_statuses


NOTE_BYTES = 1500


class TaskWorkspace(Model):
    id: str
    root: str
    branch: str | None = None
    availability: Availability


Stage = Literal[
    "waiting",
    "preparing",
    "working",
    "asking",
    "paused",
    "committing",
    "syncing",
    "checking",
    "held",
    "pull-request",
    "cleaning",
    "done",
    "blocked",
    "released",
    "stopped",
    "interrupted",
]
"""See `doing/stages.py`. The last two are never recorded: they are observed of a run whose worker has gone."""


class TaskRun(Model):
    stage: Stage
    branch: str | None = None
    attempts: int
    tokens: int | None = None
    reason: str | None = None
    tests: Counts | None = None
    """Of its latest check."""
    request_id: str | None = None
    """While it is held."""
    agent_id: str | None = None
    agent_says: str | None = None
    """While it waits for a review: the beginning of its agent's last words, which may be untrue."""
    is_run_alive: bool | None = None
    """While it is paused: whether its worker still has it. If not, it goes on only when somebody asks."""
    activity_id: str
    """Its latest worker."""


class Task(Model):
    id: str
    project_id: str
    title: Annotated[Title, EDITABLE]
    description: Annotated[Text, EDITABLE]
    acceptance: Annotated[Text, EDITABLE, Field(description="How to tell that it is done.")]
    priority: Annotated[Priority, EDITABLE]
    status: Status
    next: list[Status]
    """The statuses that it may move to, the way forward first."""
    version: int
    """Goes up with every move."""
    review_rounds: int
    depends_on: list[str]
    waiting_for: list[str]
    """Those of `depends_on` that are not done."""
    session_id: str | None = None
    workspace: TaskWorkspace | None = None
    """Where its main session is now. It is read from the session's binding, and never stored here."""
    run: TaskRun | None = None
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

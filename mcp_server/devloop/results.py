"""What the DevLoop operations give. A file's format keeps its own field names inside them."""

from typing import Literal

from pydantic import ConfigDict

from mcp_server.activities.models import Activity
from mcp_server.devloop.models import Bug, Diff, Event, LoopProject, LoopStatus, Role, TodoList, Unit
from mcp_server.devloop.state import Commands, EscalationKind, Revisions
from mcp_server.devloop.store.memory import Memory
from mcp_server.host.wire import Model


class Created(Model):
    loop_id: str | None = None
    """Absent only from a result that an earlier release recorded."""
    project: LoopProject
    dir: str
    branch: str
    warning: str | None = None
    note: str | None = None


class Answer(Model):
    action: str
    label: str
    needs: Literal["text", "tokenBudget"] | None = None


class Question(Model):
    id: str
    kind: EscalationKind
    reason: str
    unit_id: str | None = None
    answers: list[Answer]


class AgentProgress(Model):
    step_id: str
    role: Role
    unit_id: str | None = None
    status: str
    hosted: bool
    session_id: str | None = None
    current_step: int
    total_steps: int
    progress: str


class RunningJob(Model):
    kind: str
    unit_id: str | None = None
    activity_id: str | None = None


class OpenBug(Model):
    id: str
    title: str
    status: str
    severity: str
    unit_id: str | None = None


class ShownFinding(Model):
    key: str
    is_certain: bool
    problem: str
    evidence: list[str] | None = None
    dismissed_by: Literal["bug-triager", "human"] | None = None
    reason: str | None = None


class Tried(Model):
    """How much the L2 run that shipped the loop has tried."""

    tests: int
    cases: int
    probes: int
    not_probed: list[str] | None = None


class LoopSummary(Model):
    id: str
    name: str
    status: LoopStatus
    project: LoopProject
    project_id: str
    branch: str
    landed_on: str | None = None
    held_for_request_id: str | None = None
    unit_counts: dict[str, int]
    driver: Literal["hosted", "client", "nobody"]


class Status(Model):
    """One loop, or without an id, `loops`."""

    loops: list[LoopSummary] | None = None
    unreadable: list[str] | None = None
    project: LoopProject | None = None
    project_id: str | None = None
    dir: str | None = None
    branch: str | None = None
    landed_on: str | None = None
    held_for_request_id: str | None = None
    """The approval that its landing waits for."""
    root: str | None = None
    units: list[Unit] | None = None
    unit_counts: dict[str, int] | None = None
    l2_gate_open: bool | None = None
    l2_rounds: int | None = None
    l2_budget: int | None = None
    revisions: Revisions | None = None
    commands: Commands | None = None
    agents: list[AgentProgress] | None = None
    jobs: list[RunningJob] | None = None
    open_bugs: list[OpenBug] | None = None
    open_bug_count: int | None = None
    findings: list[ShownFinding] | None = None
    """Those that stand, and then those that are dismissed."""
    findings_left_out: int | None = None
    tried: Tried | None = None
    escalation: Question | None = None
    controller_activity_id: str | None = None
    was_hosted: bool | None = None
    """It waits for an answer, hosted agents have driven it, and no client does now."""
    driver: Literal["hosted", "client", "nobody"] | None = None
    cache_read_tokens: int | None = None
    warnings: list[str] | None = None
    waiting_feedback: list[str] | None = None
    metering: str | None = None
    recent: list[Event] | None = None
    next_cursor: str | None = None


class StepView(Model):
    id: str
    role: Role
    unit_id: str | None = None
    root: str
    brief: str
    brief_file: str = ""


class Next(Model):
    state: Literal["step", "waiting", "blocked", "done"]
    step: StepView | None = None
    detail: str | None = None
    jobs: list[RunningJob] | None = None
    escalation: Question | None = None
    branch: str | None = None
    diffstat: str | None = None
    merge: str | None = None
    """The command that lands it."""
    tried: Tried | None = None
    dismissed: list[ShownFinding] | None = None


class Finished(Model):
    accepted: bool
    detail: str
    next: Next | None = None


class Text(Model):
    text: str
    next_cursor: str | None = None


class Written(Model):
    rev: int
    diff: Diff | None = None
    draft: list[str] | None = None
    problems: list[str] | None = None
    note: str | None = None


class Triaged(Model):
    action: str
    detail: str
    project: LoopProject


class Todo(TodoList, Model):
    model_config = ConfigDict(alias_generator=None)


class Remembered(Memory, Model):
    model_config = ConfigDict(alias_generator=None)

    path: str


class Decided(Model):
    done: str
    project: LoopProject | None = None


class Controller(Model):
    activity: Activity


class Timeline(Model):
    events: list[Event]
    next_cursor: str | None = None


class Bugs(Model):
    bugs: list[Bug]
    next_cursor: str | None = None


class Document(Model):
    path: str
    rev: int | None = None


class Documents(Model):
    documents: list[Document]
    next_cursor: str | None = None


class Memories(Model):
    memories: list[Memory]
    next_cursor: str | None = None


class Changes(Model):
    title: str
    patch: str

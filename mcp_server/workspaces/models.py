"""The shapes that workspace operations return."""

from typing import Annotated, Any, Literal

from pydantic import Field

from mcp_server.base.errors import Code
from mcp_server.base.next_steps import steps_in
from mcp_server.host.brief_results import BOOKKEEPING, Abbreviated, Usually
from mcp_server.host.call import Call
from mcp_server.host.names import WORKSPACE
from mcp_server.host.records.availability import Availability
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model
from mcp_server.vcs.checkouts import Source
from mcp_server.workspaces.landing_records import LandingView
from mcp_server.workspaces.pull_request_records import PullRequest

WorkspaceId = Annotated[str, WORKSPACE, Field(description="Id, branch or path.")]

OptionalWorkspaceId = Annotated[
    str | None, WORKSPACE, Field(description="Id, branch or path. Default: bound.")
]
"""None stands for the bound workspace."""


def named_or_bound(call: Call, workspace_id: str | None) -> Workspace:
    """The workspace that an `OptionalWorkspaceId` stands for."""
    if workspace_id:
        return call.find_workspace(workspace_id)
    return call.workspace


class OneWorkspace(Arguments):
    workspace_id: WorkspaceId


class WorkspaceView(Model):
    id: str
    project_id: Annotated[str, BOOKKEEPING]
    root: str
    source: Annotated[Source, Usually("git-worktree")]
    branch: str | None = None
    operation: str | None = None
    """What git is in the middle of there, such as `rebasing`."""
    availability: Annotated[Availability, Usually("available")]
    why: str | None = None
    """What keeps it from being available."""
    environment_id: Annotated[str, Usually("local")]
    primary_workspace_id: Annotated[str | None, BOOKKEEPING] = None
    creator_session_id: Annotated[str | None, BOOKKEEPING] = None


class FailedSetup(Model):
    activity_id: str
    how: str
    command: str
    """Once a run of this has passed there, the set-up counts as done."""


class Note(Model):
    """What an agent or a person wrote about where a workspace has got to. It is their words, not Moorage's."""

    text: str
    at: str
    author: str


class Conflicting(Model):
    branch: str
    workspace_id: str | None = None
    paths: list[str]
    more_paths: int | None = None
    """How many were left out of `paths`."""


class AgentState(Model):
    name: str
    """A client's name, or a hosted agent's id."""
    state: Literal["working", "waiting", "idle", "failed", "unknown"]
    since: str
    detail: str | None = None


class OnlyAgents(Model):
    """The `work` of a workspace that has agents and no target to be measured against, such as the primary."""

    agents: list[AgentState]


class Work(Model):
    target: str
    head: str | None = None
    ahead: int
    behind: int
    files: int
    added: int
    removed: int
    dirty: bool
    delivered: bool | None = None
    pushed: bool | None = None
    operation: str | None = None
    conflicts_with: Annotated[list[Conflicting], Usually([])]
    check: Literal["passed", "failed", "stale"] | None = None
    landing: LandingView | None = None
    pull_request: PullRequest | None = None
    urls: Annotated[list[str], Usually([])]
    note: Note | None = None
    agents: Annotated[list[AgentState], Usually([])] = Field(default_factory=list)
    """Filled in by `catalog/agent_states.py`."""


class Switched(Model):
    workspace: WorkspaceView
    run_id: Annotated[str, BOOKKEEPING]
    continuation_of_run_id: Annotated[str | None, BOOKKEEPING] = None
    follow: str


class Base(Model):
    ref: str
    commit: Annotated[str, Abbreviated()]


class Created(Model):
    workspace: WorkspaceView
    base: Base
    copied: list[str] | None = None
    setup_activity_id: str | None = None
    notes: list[str] | None = None
    run_id: Annotated[str | None, BOOKKEEPING] = None
    continuation_of_run_id: Annotated[str | None, BOOKKEEPING] = None
    follow: str | None = None


class Blocker(Model):
    code: Code
    detail: str
    paths: list[str] | None = None
    next: list[dict[str, Any]] | None = None
    """The steps that `detail` names."""

    @classmethod
    def of(cls, code: Code, detail: str, paths: list[str] | None = None) -> "Blocker":
        steps = [step.to_wire() for step in steps_in(detail)]
        return cls(code=code, detail=detail, paths=paths, next=steps or None)


class Delivery(Model):
    state: Literal["none", "merged", "squashed", "pushed", "unmerged"]
    evidence: str
    checked: bool | None = None
    """False when `unmerged` only stands for not knowing."""


class Inspected(Model):
    can_cleanup: bool
    blockers: list[Blocker]
    delivery: Delivery
    check_version: str
    teardown: str | None = None
    """The command that a cleanup runs first."""
    teardown_failed: bool | None = None
    notes: list[str] | None = None
    next: list[dict[str, Any]] | None = None
    """The cleanup, when nothing blocks it."""


class Rescue(Model):
    id: str
    workspace_id: str
    root: str
    branch: str | None = None
    head: str | None = None
    ref: str | None = None
    """Only in a rescue made by release 0.1.0: the private ref that holds its HEAD."""
    path: str
    """The folder that holds its files."""
    files: int
    bytes: int
    created_at: str
    expires_at: str | None = None
    """When it is deleted, unless a person keeps it."""
    note: Note | None = None


class Cleaned(Model):
    removed: bool
    rescue: Rescue | None = None
    branch: str | None = None
    """The branch that stays."""
    notes: list[str] | None = None
    run_id: Annotated[str | None, BOOKKEEPING] = None
    continuation_of_run_id: Annotated[str | None, BOOKKEEPING] = None
    follow: str | None = None


class Restored(Model):
    workspace: WorkspaceView
    setup_activity_id: str | None = None
    notes: list[str] | None = None

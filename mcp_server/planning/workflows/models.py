"""The records of a workflow's execution."""

from typing import Literal

from mcp_server.host.wire import Model

NodeType = Literal["script", "ai", "approval", "advance"]
NodeState = Literal["pending", "running", "succeeded", "failed", "skipped", "cancelled", "unknown"]
"""`unknown`: a script that may have run, in whole or in part, with nothing to show how it ended."""

ExecutionState = Literal["running", "succeeded", "failed", "cancelled", "interrupted"]
TemplateName = Literal["start", "review", "accept"]


class NodeRun(Model):
    """One attempt at a node."""

    id: str
    type: NodeType
    attempt: int = 1
    state: NodeState = "pending"
    activity_id: str | None = None
    exit_code: int | None = None
    request_id: str | None = None
    choice: str | None = None
    output: str | None = None
    error: str | None = None
    pitfall_id: str | None = None
    started_at: str | None = None
    finished_at: str | None = None


class Execution(Model):
    id: str
    name: str
    state: ExecutionState
    project_id: str
    task_id: str | None = None
    task_version: int | None = None
    """The task's version when this began. If it has moved since, the workflow does not move it."""
    template: TemplateName | None = None
    workspace_id: str
    session_id: str
    activity_id: str
    error: str | None = None
    task_outcome: str | None = None
    started_at: str
    finished_at: str | None = None

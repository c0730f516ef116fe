"""What a finished activity, a moved task or an answered request means for its node."""

import os
from typing import Any

from mcp_server.activities import own_code, registry
from mcp_server.activities.models import Activity
from mcp_server.base import clock
from mcp_server.host import workspaces
from mcp_server.host.approvals import Approval
from mcp_server.host.host import Host
from mcp_server.host.wire import excerpt
from mcp_server.planning.workflows.graph import AdvanceConfig, ApprovalConfig
from mcp_server.planning.workflows.models import NodeRun, NodeState

OUTPUT_LINES, OUTPUT_BYTES = 60, 4000


def ended(run: NodeRun, state: NodeState, **facts: Any) -> NodeRun:
    return run.model_copy(update={"state": state, "finished_at": clock.now(), **facts})


def of_script(host: Host, run: NodeRun, activity: Activity) -> NodeRun:
    run = run.model_copy(
        update={"output": registry.log(host, activity.id).tail(OUTPUT_LINES, OUTPUT_BYTES).text}
    )
    end = activity.exit
    if end is None or end.reason in ("lost", "settled", "not-started"):
        return ended(run, "unknown", error="Nothing saw how its command ended.")
    if activity.state == "exited":
        workspace = workspaces.get(host.db, activity.workspace_id)
        if problem := own_code.problem(host, workspace, activity.command, os.environ):
            return ended(run, "failed", exit_code=0, error=problem)
        return ended(run, "succeeded", exit_code=0)
    if end.reason == "timeout":
        return ended(run, "failed", error="Its command ran out of time.")
    if activity.state == "stopped":
        return ended(run, "cancelled", error="Its command was stopped.")
    how = f"exited with code {end.code}" if end.code is not None else f"ended by {end.signal or end.reason}"
    return ended(run, "failed", exit_code=end.code, error=f"Its command {how}.")


def occasion(run: NodeRun) -> str:
    """What a task's history calls this node's move."""
    return f"node {run.id}"


def of_move(run: NodeRun, task_id: str, config: AdvanceConfig) -> NodeRun:
    return ended(run, "succeeded", output=f"Task {task_id} moved to {config.to}.")


def of_decision(run: NodeRun, request: Approval, config: ApprovalConfig) -> NodeRun:
    if request.state not in ("approved", "denied"):
        return ended(run, "cancelled", error="The question was withdrawn.")
    choice = request.choice and excerpt(request.choice, 900)
    # `moorage approve --choice reject` must not count as a yes.
    if request.state == "approved" and not config.rejects(request.choice):
        return ended(run, "succeeded", choice=choice)
    why = f": {choice}" if choice else "."
    return ended(run, "failed", choice=choice, error=f"A person rejected it{why}")

"""What a workflow's nodes have come to. If its worker has died, the record is brought into line with the evidence."""

from typing import Any

from mcp_server.activities import registry, verdicts, workers
from mcp_server.activities.models import Activity
from mcp_server.activities.starting import environment
from mcp_server.base import clock
from mcp_server.host.host import Host
from mcp_server.host.records import approvals, workspaces
from mcp_server.host.records.approvals import Approval
from mcp_server.host.wire import excerpt
from mcp_server.planning import workflow_liveness
from mcp_server.planning.workflows import store
from mcp_server.planning.workflows.graph import AdvanceConfig, ApprovalConfig, NodeState, Step
from mcp_server.planning.workflows.store import Execution, NodeRun

OUTPUT_LINES = 60
OUTPUT_BYTES = 4000


def ended(run: NodeRun, state: NodeState, **facts: Any) -> NodeRun:
    return run.model_copy(update={"state": state, "finished_at": clock.now(), **facts})


def of_script(host: Host, run: NodeRun, activity: Activity) -> NodeRun:
    tail = registry.log(host, activity.id).tail(OUTPUT_LINES, OUTPUT_BYTES)
    run = run.model_copy(update={"output": tail.text})
    verdict = verdicts.of(activity)
    error = f"Its command {verdict.how}."
    if verdict.was_cut_short:
        state: NodeState = "cancelled" if verdict.outcome == "stopped" else "unknown"
        return ended(run, state, error=error)
    if verdict.outcome != "passed":
        return ended(run, "failed", exit_code=verdict.code, error=error)
    workspace = workspaces.get(host.db, activity.workspace_id)
    problem = environment.foreign_code_problem(host, workspace, activity.command, host.environment)
    if problem:
        return ended(run, "failed", exit_code=verdict.code, error=problem)
    return ended(run, "succeeded", exit_code=verdict.code, error=None)


def occasion(run: NodeRun) -> str:
    """What a task's history calls this node's move."""
    return f"node {run.id}"


def of_move(run: NodeRun, task_id: str, config: AdvanceConfig) -> NodeRun:
    return ended(run, "succeeded", output=f"Task {task_id} moved to {config.to}.")


def of_decision(run: NodeRun, request: Approval, config: ApprovalConfig) -> NodeRun:
    if request.state not in ("approved", "denied"):
        return ended(run, "cancelled", error="The question was withdrawn.")
    choice = request.choice
    if choice:
        choice = excerpt(choice, 900)
    # `moorage approve --choice reject` must not count as a yes.
    if request.state == "approved" and not config.rejects(request.choice):
        return ended(run, "succeeded", choice=choice)
    error = f"A person rejected it: {choice}" if choice else "A person rejected it."
    return ended(run, "failed", choice=choice, error=error)


def observe(host: Host, execution: Execution) -> Execution:
    """The execution as it really is. One whose worker has gone is recorded as ended first."""
    if execution.state != "running":
        return execution
    worker = workers.observe(host, execution.activity_id)
    if worker == "alive":
        return execution
    with host.db.transaction():
        workflow_liveness.record_lost_worker(host.db, execution.id, execution.activity_id, worker)
        return store.get(host.db, execution.id)


def nodes_of(host: Host, execution: Execution) -> dict[str, NodeRun]:
    """Pass an observed execution."""
    steps = store.steps(host.db, execution.id)
    runs = store.runs(host.db, execution.id, steps)
    abandoned = [run for run in runs.values() if run.state == "running" and execution.state != "running"]
    for run in abandoned:
        runs[run.id] = _settled(host, execution, steps[run.id], run)
        with host.db.transaction():
            was_resumed = store.get(host.db, execution.id).activity_id != execution.activity_id
            if not was_resumed:
                store.record(host.db, execution.id, runs[run.id])
    for request_id in approvals.blocking(host.db, execution.session_id):
        for run in runs.values():
            if run.state == "running" and _is_about(approvals.get(host.db, request_id), execution, run):
                run.request_id = request_id
    return runs


def activity_name(execution: Execution, node_id: str) -> str:
    return f"{execution.name}: {node_id}"[-48:]


def _is_about(request: Approval, execution: Execution, run: NodeRun) -> bool:
    """Whether the gate holds this node's call for a person, as it does when the starter's ceiling is low."""
    if run.type == "script":
        return request.arguments.get("name") == activity_name(execution, run.id)
    return run.type == "advance" and request.operation == "task.advance"


def _settled(host: Host, execution: Execution, step: Step, run: NodeRun) -> NodeRun:
    """What became of a node that was running when its worker ended."""
    if isinstance(step.config, ApprovalConfig) and run.request_id:
        return of_decision(run, approvals.get(host.db, run.request_id), step.config)
    if isinstance(step.config, AdvanceConfig):
        task_id = step.config.task_id or execution.task_id
        if task_id and occasion(run) in store.own_moves(host.db, execution.id, task_id):
            return of_move(run, task_id, step.config)
    if step.type != "script":
        return ended(run, "cancelled", error="Its worker ended first.")
    activity = registry.if_recorded(host, run.activity_id)
    if activity is None:
        return ended(run, "unknown", error="Its worker died while starting its command.")
    if not verdicts.is_due(activity):
        return run
    return of_script(host, run, activity)

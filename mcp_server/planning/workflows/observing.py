"""What a workflow's nodes have come to. If its worker has died, the record is brought into line with the evidence."""

from typing import Any

from mcp_server.activities import registry, verdicts, workers
from mcp_server.activities.models import Activity
from mcp_server.activities.starting import environment
from mcp_server.base import clock
from mcp_server.host.host import Host
from mcp_server.host.records import approvals, bindings, workspaces
from mcp_server.host.records.approvals import Approval
from mcp_server.host.wire import excerpt
from mcp_server.planning.workflows import store
from mcp_server.planning.workflows.graph import AdvanceConfig, ApprovalConfig, NodeState, Step
from mcp_server.planning.workflows.store import Execution, NodeRun

OUTPUT_LINES, OUTPUT_BYTES = 60, 4000


def ended(run: NodeRun, state: NodeState, **facts: Any) -> NodeRun:
    return run.model_copy(update={"state": state, "finished_at": clock.now(), **facts})


def of_script(host: Host, run: NodeRun, activity: Activity) -> NodeRun:
    run = run.model_copy(
        update={"output": registry.log(host, activity.id).tail(OUTPUT_LINES, OUTPUT_BYTES).text}
    )
    verdict = verdicts.of(activity)
    error = f"Its command {verdict.how}."
    if verdict.was_cut_short:
        return ended(run, "cancelled" if verdict.outcome == "stopped" else "unknown", error=error)
    if verdict.outcome == "passed":
        workspace = workspaces.get(host.db, activity.workspace_id)
        error = environment.foreign_code_problem(host, workspace, activity.command, host.environment) or ""
    return ended(run, "failed" if error else "succeeded", exit_code=verdict.code, error=error or None)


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


def observe(host: Host, execution: Execution) -> Execution:
    if execution.state != "running" or (worker := workers.observe(host, execution.activity_id)) == "alive":
        return execution
    with host.db.transaction():
        latest = store.get(host.db, execution.id)
        if latest.state != "running" or latest.activity_id != execution.activity_id:
            return latest
        bindings.close(host.db, execution.session_id)  # This withdraws its questions too.
        stopped = worker == "stopped"
        return store.change(
            host.db,
            execution.id,
            state="cancelled" if stopped else "interrupted",
            error=None
            if stopped
            else f"Its worker died. A person can go on with it: moorage workflow resume {execution.id}",
            finished_at=clock.now(),
        )


def nodes_of(host: Host, execution: Execution) -> dict[str, NodeRun]:
    """Pass an observed execution."""
    steps = store.steps(host.db, execution.id)
    runs = store.runs(host.db, execution.id, steps)
    abandoned = [run for run in runs.values() if run.state == "running" and execution.state != "running"]
    for run in abandoned:
        runs[run.id] = _settled(host, execution, steps[run.id], run)
        with host.db.transaction():
            if (
                store.get(host.db, execution.id).activity_id == execution.activity_id
            ):  # Not resumed meanwhile.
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
    return of_script(host, run, activity) if verdicts.is_due(activity) else run


def running_in(host: Host, **equal: str) -> list[str]:
    """The activity ids of the running executions with these columns."""
    recorded = store.listed(host.db, 0, -1, state="running", **equal)
    return [each.activity_id for each in recorded if observe(host, each).state == "running"]

"""An execution as it is now. If its worker has died, the record is brought into line with the evidence."""

from pathlib import Path

from mcp_server.activities import registry
from mcp_server.base import clock, locks
from mcp_server.host import approvals, bindings
from mcp_server.host.host import Host
from mcp_server.planning.workflows import outcomes, store
from mcp_server.planning.workflows.graph import AdvanceConfig, ApprovalConfig, Step
from mcp_server.planning.workflows.models import Execution, NodeRun
from mcp_server.planning.workflows.outcomes import ended


def launch_lock(host: Host, activity_id: str) -> Path:
    """Held from before an execution names this worker until the worker's activity exists."""
    return host.lock("workflow", activity_id)


def observe(host: Host, execution: Execution) -> Execution:
    if execution.state != "running" or locks.is_held(launch_lock(host, execution.activity_id)):
        return execution
    worker = registry.if_recorded(host, execution.activity_id)
    if worker and worker.is_live:
        return execution
    with host.db.transaction():
        latest = store.get(host.db, execution.id)
        if latest.state != "running" or latest.activity_id != execution.activity_id:
            return latest
        bindings.close(host.db, execution.session_id)  # This withdraws its questions too.
        stopped = worker is not None and worker.state == "stopped"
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
    return runs


def _settled(host: Host, execution: Execution, step: Step, run: NodeRun) -> NodeRun:
    if isinstance(step.config, ApprovalConfig) and run.request_id:
        return outcomes.of_decision(run, approvals.get(host.db, run.request_id), step.config)
    if isinstance(step.config, AdvanceConfig):
        task_id = step.config.task_id or execution.task_id
        if task_id and outcomes.occasion(run) in store.own_moves(host.db, execution.id, task_id):
            return outcomes.of_move(run, task_id, step.config)
    if step.type != "script":
        return ended(run, "cancelled", error="Its worker ended first.")
    activity = registry.if_recorded(host, run.activity_id)
    if activity is None:
        return ended(run, "unknown", error="Its worker died while starting its command.")
    return (
        run if activity.is_live and activity.state != "unknown" else outcomes.of_script(host, run, activity)
    )


def running_in(host: Host, **equal: str) -> list[str]:
    """The activity ids of the running executions with these columns."""
    recorded = store.listed(host.db, 0, -1, state="running", **equal)
    return [each.activity_id for each in recorded if observe(host, each).state == "running"]

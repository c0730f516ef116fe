"""The read by which `moorage do` and `status` follow tasks' runs. It needs no runner and no provider."""

from typing import Literal

from pydantic import Field

from mcp_server.activities import workers
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.wire import Arguments, Model
from mcp_server.planning.doing import stages
from mcp_server.planning.tasks import run_records, store
from mcp_server.planning.tasks.models import Task


class RunsArguments(Arguments):
    task_ids: list[str] | None = Field(None, max_length=run_records.MOST_TASKS)
    """Without these: all of the project's whose run has not ended, or has left its worktree."""


class Runs(Model):
    tasks: list[Task]
    state: Literal["running"] | stages.Outcome


@operation("task.runs", effect="read", read_only=False, risk="person", risk_of=lambda *_: "low")
def list_runs(call: Call, args: RunsArguments) -> Runs:
    """Tasks with their runs. A task that has waited for something which has now happened is set going."""
    home_id = call.session.project_id
    task_ids = args.task_ids
    if task_ids is None:
        if run_records.unended(
            call.db, home_id
        ):  # Most projects have none, and need not wait for the import.
            from mcp_server.planning.doing import waking

            waking.wake(call, home_id)
        task_ids = [run.id for run in run_records.unended(call.db, home_id)]
        task_ids += [run.id for run in run_records.done_with_worktree(call.db, home_id)]
    if not task_ids:
        return Runs(tasks=[], state="finished")
    from mcp_server.planning.tasks import access

    # The workers first: once they have gone, what is read next is their last word.
    worker_ids = {run.worker_id for task_id in task_ids if (run := run_records.find(call.db, task_id))}
    is_running = any(workers.observe(call.host, worker_id) == "alive" for worker_id in worker_ids)
    tasks = [access.shown(call.host, store.get(call.db, task_id)) for task_id in task_ids]
    shown = {task.id: task.run for task in tasks if task.run}
    if is_running or any(run.activity_id not in worker_ids for run in shown.values()):
        return Runs(tasks=tasks, state="running")
    waiting_for = {task.id: task.waiting_for for task in tasks}
    return Runs(
        tasks=tasks, state=stages.outcome({key: run.stage for key, run in shown.items()}, waiting_for)
    )

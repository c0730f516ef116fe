"""The process that runs one execution: a thread for each node that is running, and one loop that decides."""

import threading
import traceback
from queue import SimpleQueue

from mcp_server.activities import workers
from mcp_server.base import clock
from mcp_server.base.errors import MoorageError, explain
from mcp_server.host.host import Host
from mcp_server.host.records import bindings
from mcp_server.host.wire import excerpt
from mcp_server.planning.workflows import nodes, schedule, secrets, store
from mcp_server.planning.workflows.graph import TEMPLATES, Step, compile_steps
from mcp_server.planning.workflows.nodes import Job, Turn
from mcp_server.planning.workflows.observing import ended
from mcp_server.planning.workflows.store import ExecutionState, NodeRun


def main(host: Host, activity_id: str, *arguments: str) -> int:
    (execution_id,) = arguments
    stopping = workers.stop_event()
    execution = store.get(host.db, execution_id)
    job = Job(host, host.worker(execution.session_id, activity_id=activity_id), execution, stopping)
    host.attach(job.caller, execution.session_id)  # That it is attached shows that its questions are awaited.
    steps = store.steps(host.db, execution_id)
    if handed := secrets.take_over(
        job.caller
    ):  # Only scripts get secrets: prompts and questions stay masked.
        steps |= {name: step for name, step in compile_steps(handed).items() if step.type == "script"}
    runs = store.runs(host.db, execution_id, steps)
    _run_all(job, steps, runs)

    state = schedule.verdict(steps, runs)
    culprits = schedule.fatal(steps, runs) or [run for run in runs.values() if schedule.may_have_acted(run)]
    error = f"Node {culprits[0].id}: {culprits[0].error}" if culprits else None
    outcome = _move_task(job, state, error)
    with host.db.transaction():
        store.change(
            host.db, execution_id, state=state, error=error, task_outcome=outcome, finished_at=clock.now()
        )
        bindings.close(host.db, execution.session_id)
    print(" ".join(filter(None, [f"The workflow ended: {state}.", error, outcome])))
    return 0 if state == "succeeded" else 1


def _run_all(job: Job, steps: dict[str, Step], runs: dict[str, NodeRun]) -> None:
    finished: SimpleQueue[NodeRun] = SimpleQueue()
    running: dict[str, Turn] = {}

    def note(run: NodeRun) -> None:
        runs[run.id] = job.record(run)
        print(f"{run.id}: {run.state}. {run.error or ''}".rstrip())

    while True:
        while not job.stopping.is_set() and (due := schedule.due(steps, runs)):
            for step, wanted in due:
                if not wanted:
                    note(ended(runs[step.id], "skipped"))
                    continue
                # Recorded before it begins, so that a crash can never make it look as if it had not.
                note(runs[step.id].model_copy(update={"state": "running", "started_at": clock.now()}))
                turn = Turn(step, runs[step.id], [runs[need] for need in step.needs], threading.Event())
                running[step.id] = turn
                threading.Thread(target=lambda turn=turn: finished.put(_take(job, turn)), daemon=True).start()
        if not running:
            return
        for turn in running.values():
            if schedule.is_moot(turn.step, steps, runs):
                turn.moot.set()
        run = finished.get()
        # A question dropped because of a failure must not halt the nodes that handle that failure.
        dropped = (
            running.pop(run.id).moot.is_set() and run.state == "cancelled" and schedule.fatal(steps, runs)
        )
        note(ended(run, "skipped") if dropped else run)


def _take(job: Job, turn: Turn) -> NodeRun:
    step = turn.step
    try:
        run = nodes.RUNNERS[step.type](job, turn, step.config)
        if run.state == "failed" and step.config.propose_pitfall:
            run.pitfall_id = nodes.propose_pitfall(job, step, run)
    except Exception as failure:
        if not isinstance(failure, MoorageError):
            traceback.print_exc()
        run = _after_error(job, turn, explain(failure))
    run.error = run.error and excerpt(run.error, 1000)
    return run


def _after_error(job: Job, turn: Turn, error: MoorageError) -> NodeRun:
    run = store.runs(job.host.db, job.execution.id, {turn.step.id: turn.step})[turn.step.id]
    # Only a refusal shows that a script's command did not run.
    if turn.step.type == "script" and (run.activity_id or error.code == "INTERNAL"):
        return ended(run, "unknown", error=error.message)
    return ended(run, "cancelled" if job.stopping.is_set() else "failed", error=error.message)


def _move_task(job: Job, state: ExecutionState, error: str | None) -> str | None:
    """A template's last step. That the task could not be moved does not undo how the workflow ended."""
    execution = job.execution
    if execution.template is None or execution.task_id is None:
        return None
    template = TEMPLATES[execution.template]
    to = {"succeeded": template.on_success, "failed": template.on_failure}.get(state)
    if to is None:
        return "The task was not moved."
    try:
        nodes.move_task(job, execution.task_id, None, to, state, error or execution.name)
    except MoorageError as refusal:
        return f"The task was not moved to {to}. {refusal.message}"
    return f"The task {'moved on' if state == 'succeeded' else 'went back'} to {to}."

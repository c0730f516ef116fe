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
from mcp_server.planning.workflows.graph import Step, compile_steps
from mcp_server.planning.workflows.nodes import Job, Turn
from mcp_server.planning.workflows.observing import ended
from mcp_server.planning.workflows.store import ExecutionState, NodeRun
from mcp_server.planning.workflows.templates import TEMPLATES


def main(host: Host, activity_id: str, *arguments: str) -> int:
    (execution_id,) = arguments
    stopping = workers.stop_event()
    execution = store.get(host.db, execution_id)
    job = Job(host, host.worker(execution.session_id, activity_id=activity_id), execution, stopping)
    host.attach(job.caller, execution.session_id)  # That it is attached shows that its questions are awaited.
    steps = _steps_with_secrets(job)
    runs = store.runs(host.db, execution_id, steps)
    _run_all(job, steps, runs)

    state = schedule.verdict(steps, runs)
    error = _first_error(steps, runs)
    outcome = _move_task(job, state, error)
    with host.db.transaction():
        store.change(
            host.db, execution_id, state=state, error=error, task_outcome=outcome, finished_at=clock.now()
        )
        bindings.close(host.db, execution.session_id)
    sentences = [f"The workflow ended: {state}."]
    if error:
        sentences.append(error)
    if outcome:
        sentences.append(outcome)
    print(" ".join(sentences))
    return 0 if state == "succeeded" else 1


def _steps_with_secrets(job: Job) -> dict[str, Step]:
    """Only scripts get secrets: prompts and questions stay masked."""
    steps = store.steps(job.host.db, job.execution.id)
    unmasked = secrets.take_over(job.caller)
    if unmasked:
        steps |= {name: step for name, step in compile_steps(unmasked).items() if step.type == "script"}
    return steps


def _first_error(steps: dict[str, Step], runs: dict[str, NodeRun]) -> str | None:
    """That of the first fatal failure, or else of a script that may have run in part."""
    culprits = schedule.fatal(steps, runs)
    if not culprits:
        culprits = [run for run in runs.values() if schedule.may_have_acted(run)]
    if not culprits:
        return None
    return f"Node {culprits[0].id}: {culprits[0].error}"


def _run_all(job: Job, steps: dict[str, Step], runs: dict[str, NodeRun]) -> None:
    """Returns when no node is running and none can begin. It keeps `runs` up to date."""
    finished: SimpleQueue[NodeRun] = SimpleQueue()
    running: dict[str, Turn] = {}
    while True:
        running |= _begin_due_steps(job, steps, runs, finished)
        if not running:
            return
        for turn in running.values():
            if schedule.is_moot(turn.step, steps, runs):
                turn.moot.set()
        run = finished.get()
        was_moot = running.pop(run.id).moot.is_set()
        # A question dropped because of a failure must not halt the nodes that handle that failure.
        if was_moot and run.state == "cancelled" and schedule.fatal(steps, runs):
            run = ended(run, "skipped")
        _note(job, runs, run)


def _begin_due_steps(
    job: Job, steps: dict[str, Step], runs: dict[str, NodeRun], finished: SimpleQueue[NodeRun]
) -> dict[str, Turn]:
    """The turns that began, by node. Each puts its result in `finished`."""
    begun = {}
    while not job.stopping.is_set():  # Skipping one step can make others due.
        due = schedule.due(steps, runs)
        if not due:
            break
        for step, should_run in due:
            if not should_run:
                _note(job, runs, ended(runs[step.id], "skipped"))
                continue
            # Recorded before it begins, so that a crash can never make it look as if it had not.
            _note(job, runs, runs[step.id].model_copy(update={"state": "running", "started_at": clock.now()}))
            turn = Turn(step, runs[step.id], [runs[need] for need in step.needs], threading.Event())
            begun[step.id] = turn
            threading.Thread(target=_take_turn, args=(job, turn, finished), daemon=True).start()
    return begun


def _note(job: Job, runs: dict[str, NodeRun], run: NodeRun) -> None:
    runs[run.id] = job.record(run)
    print(f"{run.id}: {run.state}. {run.error or ''}".rstrip())


def _take_turn(job: Job, turn: Turn, finished: SimpleQueue[NodeRun]) -> None:
    step = turn.step
    try:
        run = nodes.RUNNERS[step.type](job, turn, step.config)
        if run.state == "failed" and step.config.propose_pitfall:
            run.pitfall_id = nodes.propose_pitfall(job, step, run)
    except Exception as failure:
        if not isinstance(failure, MoorageError):
            traceback.print_exc()
        run = _after_error(job, turn, explain(failure))
    if run.error:
        run.error = excerpt(run.error, 1000)
    finished.put(run)


def _after_error(job: Job, turn: Turn, error: MoorageError) -> NodeRun:
    run = store.runs(job.host.db, job.execution.id, {turn.step.id: turn.step})[turn.step.id]
    # Only a refusal shows that a script's command did not run.
    if turn.step.type == "script" and (run.activity_id or error.code == "INTERNAL"):
        return ended(run, "unknown", error=error.message)
    if job.stopping.is_set():
        return ended(run, "cancelled", error=error.message)
    return ended(run, "failed", error=error.message)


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
    if state == "succeeded":
        return f"The task moved on to {to}."
    return f"The task went back to {to}."

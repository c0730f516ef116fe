"""Running one node of each type. Whatever it does outside its own record goes through the gate."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, StrictBool

from mcp_server.activities import registry
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.callers import Caller, Channel
from mcp_server.host.host import Host
from mcp_server.host.records import approvals, sessions, workspaces
from mcp_server.host.wire import excerpt
from mcp_server.knowledge import store as knowledge
from mcp_server.planning import asking
from mcp_server.planning.tasks.models import NOTE_BYTES, Status
from mcp_server.planning.workflows import ai_material, observing, store
from mcp_server.planning.workflows.graph import (
    AdvanceConfig,
    AiConfig,
    ApprovalConfig,
    NodeType,
    ScriptConfig,
    Step,
)
from mcp_server.planning.workflows.observing import ended
from mcp_server.planning.workflows.store import Execution, NodeRun

NEEDS: dict[NodeType, tuple[str, ...]] = {
    "script": ("activity.start", "activity.wait", "activity.stop"),
    "advance": ("task.get", "task.advance"),
}
OPERATIONS = (*NEEDS["script"], *NEEDS["advance"], "knowledge.createCandidate")
"""All that a worker's grant includes."""


@dataclass(frozen=True)
class Job:
    """An execution, in the hands of its worker."""

    host: Host
    caller: Caller
    execution: Execution
    stopping: threading.Event

    def call(self, operation: str, /, **arguments: Any) -> dict[str, Any]:
        return self.host.call(self.caller, operation, arguments, Channel(self.stopping))

    def record(self, run: NodeRun, **facts: Any) -> NodeRun:
        return store.record(self.host.db, self.execution.id, run.model_copy(update=facts))


@dataclass(frozen=True)
class Turn:
    """One node's turn to run."""

    step: Step
    run: NodeRun
    needs: list[NodeRun]
    moot: threading.Event


def _script(job: Job, turn: Turn, config: ScriptConfig) -> NodeRun:
    execution = job.execution
    env = {"MOORAGE_EXECUTION_ID": execution.id, "MOORAGE_TASK_ID": execution.task_id or "", **config.env}
    started = job.call(
        "activity.start",
        command=config.command,
        name=observing.activity_name(execution, turn.step.id),
        cwd=config.cwd,
        env=env,
        timeoutSeconds=config.timeout_seconds,
        expectedRevision=1,  # If the workspace goes, the script must not run wherever the session fell back to.
    )
    activity_id = started["activity"]["id"]
    run = job.record(turn.run, activity_id=activity_id)
    while True:
        waited = job.call("activity.wait", activityId=activity_id, until="command", waitSeconds=300)
        if not waited.get("timedOut"):
            break
        if job.stopping.is_set():
            job.host.call(job.caller, "activity.stop", {"activityId": activity_id, "waitSeconds": 30})
    return observing.of_script(job.host, run, registry.get(job.host, activity_id))


class Verdict(BaseModel):
    passed: StrictBool
    reason: str = ""


def instruction_of(db: Database, config: AiConfig) -> str:
    if config.prompt_template is None:
        return config.prompt
    entry = knowledge.find(db, config.prompt_template)
    if entry is None or (entry.kind, entry.status) != ("prompt_template", "published"):
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"promptTemplate: {config.prompt_template[:80]!r} is not a published prompt_template entry.",
            "See `moorage knowledge list`.",
        )
    return f"{entry.content}\n\n{config.prompt}".strip()


def _ai(job: Job, turn: Turn, config: AiConfig) -> NodeRun:
    parts = [f"# Instruction\n{instruction_of(job.host.db, config)}"]
    if job.execution.task_id:
        task = job.call("task.get", taskId=job.execution.task_id)["task"]
        parts.append("# Task: {title}\n{description}\nAcceptance: {acceptance}".format(**task))
    parts += ai_material.work_to_show(job.host, job.execution.workspace_id, turn.needs, config)
    material = "\n\n".join(parts)
    options = {
        "model": config.model,
        "cancelled": job.stopping,
        "secrets": job.host.secrets_of_session(job.execution.session_id),
    }
    if not config.gate:
        text = asking.for_text(job.host, "step", material, config.timeout_seconds, **options)
        return ended(turn.run, "succeeded", output=text)
    # An answer that cannot be read raises, so a gate that is in doubt stays shut.
    verdict = asking.for_data(job.host, "gate", material, Verdict, config.timeout_seconds, **options)
    if verdict.passed:
        return ended(turn.run, "succeeded", output=verdict.reason)
    return ended(
        turn.run, "failed", output=verdict.reason, error=f"The model did not pass it: {verdict.reason}"
    )


def _approval(job: Job, turn: Turn, config: ApprovalConfig) -> NodeRun:
    db = job.host.db
    question = f"{config.question} ({_subject_of_question(job, turn)})"
    with db.transaction():
        session = sessions.get(db, job.execution.session_id)
        request = approvals.ask(db, session, "workflow.start", question, config.options)
        run = job.record(turn.run, request_id=request.id)
    job.host.announce("request", request.id)
    print(f"{run.id}: waiting for a person: moorage approve {request.id}")
    deadline = time.time() + config.timeout_seconds  # The wall clock, which goes on while a laptop sleeps.
    while approvals.get(db, request.id).state == "pending":
        if job.stopping.wait(0.1) or turn.moot.is_set() or time.time() > deadline:
            approvals.lapse(db, request.id)  # An answer that got there first stands.
    request = approvals.get(db, request.id)
    was_withdrawn = job.stopping.is_set() or turn.moot.is_set()
    if request.state == "lapsed" and not was_withdrawn and time.time() > deadline:
        return ended(run, "failed", error=f"Nobody answered within {config.timeout_seconds:g} s.")
    return observing.of_decision(run, request, config)


def _subject_of_question(job: Job, turn: Turn) -> str:
    execution = job.execution
    subject = execution.name
    if execution.task_id:
        task = job.call("task.get", taskId=execution.task_id)["task"]
        subject += f", task {task['id']}: {task['title']}"
    # Whoever started the workflow chose its commands, so the person is told what "passed" means.
    root = workspaces.get(job.host.db, execution.workspace_id).root
    for need in turn.needs:
        if not need.activity_id:
            continue
        activity = registry.get(job.host, need.activity_id)
        command = excerpt(" ".join(activity.command.split()))
        subject += f"; `{command}` {need.state}"
        if activity.cwd != str(root):
            subject += f" in {activity.cwd}"
    return f"{subject}; in {root}"


def _advance(job: Job, turn: Turn, config: AdvanceConfig) -> NodeRun:
    task_id = config.task_id or job.execution.task_id
    assert task_id, "checked when the workflow was started"
    move_task(
        job, task_id, config.expected_status, config.to, observing.occasion(turn.run), job.execution.name
    )
    return observing.of_move(turn.run, task_id, config)


def move_task(job: Job, task_id: str, expected: Status | None, to: Status, occasion: str, why: str) -> None:
    """Once for each `occasion`, even across a crash. With no `expected` status, nobody else may have moved it."""
    versions_by_occasion = store.own_moves(job.host.db, job.execution.id, task_id)
    if occasion in versions_by_occasion:
        return
    version = None
    if expected is None:
        version = max(versions_by_occasion.values(), default=job.execution.task_version)
        expected = job.call("task.get", taskId=task_id)["task"]["status"]
    note = f"{job.execution.id} {occasion}: {why}".encode()[:NOTE_BYTES].decode(errors="ignore")
    job.call(
        "task.advance", taskId=task_id, expectedStatus=expected, expectedVersion=version, to=to, note=note
    )


RUNNERS: dict[NodeType, Callable[[Job, Turn, Any], NodeRun]] = {
    "script": _script,
    "ai": _ai,
    "approval": _approval,
    "advance": _advance,
}


def propose_pitfall(job: Job, step: Step, run: NodeRun) -> str | None:
    """A candidate's id. It waits in the inbox like any other, and a refusal does not change the node."""
    subject = step.id
    if isinstance(step.config, ScriptConfig):
        subject = f"`{excerpt(step.config.command, 300)}`"
    output = run.output or ""
    last_line = output.strip().rpartition("\n")[2] or run.error
    try:
        proposed = job.call(
            "knowledge.createCandidate",
            kind="pitfall",
            title=excerpt(f"{job.execution.name}, {step.id} failed: {last_line}", 120),
            content=f"{subject} failed. {run.error}\n\n{output[-2000:]}".strip(),
            tags=["workflow"],
            confidence="low",
            sourceRef=f"workflow {job.execution.id}, node {step.id}",
        )
    except MoorageError as error:
        print(f"{step.id}: no pitfall was proposed: {error.message}")
        return None
    if "entry" not in proposed:
        return None
    return str(proposed["entry"]["id"])

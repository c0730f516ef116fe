"""Running one node of each type. Whatever it does outside its own record goes through the gate."""

import threading
import time
from collections.abc import Callable, Iterator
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
from mcp_server.planning.workflows import changes, observing, store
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

MATERIAL_CHARACTERS = 64_000
"""How much an AI node is shown of the changes and of its needs' output, together."""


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
    while job.call("activity.wait", activityId=activity_id, until="command", waitSeconds=300).get("timedOut"):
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
    material = "\n\n".join([*parts, *_work_to_show(job, turn, config)])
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


def _work_to_show(job: Job, turn: Turn, config: AiConfig) -> Iterator[str]:
    """The changes, then each need's output. A gate fails rather than judge a part of the work.

    The work is the changes if the node names them, and else all that its needs printed.
    """
    room = MATERIAL_CHARACTERS
    if config.changes_since:
        workspace = workspaces.get(job.host.db, job.execution.workspace_id)
        diff = changes.since(workspace, config.changes_since, room)
        if config.gate and len(diff) > room:
            raise _too_long("The changes are")
        if config.gate and not diff:
            raise MoorageError(
                "INVALID_STATE",
                f"Nothing in {workspace.root} differs from {config.changes_since}, "
                "so the gate has no work to judge.",
                "Run the workflow where the work is, or set changesSince to the commit before it.",
            )
        yield f"# Changes\n{excerpt(diff, room)}"
        room = max(room - len(diff), 0)
    outputs = {need.id: _output_of(job, need, room) for need in turn.needs}
    is_whole = all(whole for _, whole in outputs.values())
    fits = is_whole and sum(len(text) for text, _ in outputs.values()) <= room
    if config.gate and not config.changes_since and not fits:
        raise _too_long("The output of its needs is")
    for need in turn.needs:
        text, whole = outputs[need.id]
        if not fits and (not whole or len(text) > room // len(outputs)):
            text = (
                f"{text[: room // len(outputs)]}\n[Part of this output is left out. It ends:]\n{need.output}"
            )
        yield f"# Step {need.id}: {need.state}\n{need.error or need.choice or ''}\n{text}"


def _too_long(subject: str) -> MoorageError:
    return MoorageError(
        "LIMIT_EXCEEDED",
        f"{subject} over {MATERIAL_CHARACTERS:,} characters, and a gate passes only what it has seen whole. "
        "Split the work, or review it without a gate.",
        "No model was asked.",
    )


def _output_of(job: Job, need: NodeRun, room: int) -> tuple[str, bool]:
    """A need's output, read until it passes `room` characters, and whether that is all of it."""
    if need.activity_id is None:
        return need.output or "", True
    log, text, cursor = registry.log(job.host, need.activity_id), "", 0
    while len(text) <= room:
        page = log.page(cursor, MATERIAL_CHARACTERS)
        if page.skipped_bytes:
            break
        text += page.text
        if page.eof or page.next_cursor == cursor:
            return text, True
        cursor = page.next_cursor
    return text, False


def _approval(job: Job, turn: Turn, config: ApprovalConfig) -> NodeRun:
    db, execution = job.host.db, job.execution
    subject = execution.name
    if execution.task_id:
        subject += ", task {id}: {title}".format(**job.call("task.get", taskId=execution.task_id)["task"])
    # Whoever started the workflow chose its commands, so the person is told what "passed" means.
    root = workspaces.get(db, execution.workspace_id).root
    for need in turn.needs:
        if need.activity_id:
            ran = registry.get(job.host, need.activity_id)
            elsewhere = "" if ran.cwd == str(root) else f" in {ran.cwd}"
            subject += f"; `{excerpt(' '.join(ran.command.split()))}` {need.state}{elsewhere}"
    subject += f"; in {root}"
    with db.transaction():
        session = sessions.get(db, execution.session_id)
        request = approvals.ask(
            db, session, "workflow.start", f"{config.question} ({subject})", config.options
        )
        run = job.record(turn.run, request_id=request.id)
    print(f"{run.id}: waiting for a person: moorage approve {request.id}")
    deadline = time.time() + config.timeout_seconds  # The wall clock, which goes on while a laptop sleeps.
    while approvals.get(db, request.id).state == "pending":
        if job.stopping.wait(0.1) or turn.moot.is_set() or time.time() > deadline:
            approvals.lapse(db, request.id)  # An answer that got there first stands.
    request = approvals.get(db, request.id)
    if (
        request.state == "lapsed"
        and not job.stopping.is_set()
        and not turn.moot.is_set()
        and time.time() > deadline
    ):
        return ended(run, "failed", error=f"Nobody answered within {config.timeout_seconds:g} s.")
    return observing.of_decision(run, request, config)


def _advance(job: Job, turn: Turn, config: AdvanceConfig) -> NodeRun:
    task_id = config.task_id or job.execution.task_id
    assert task_id, "checked when the workflow was started"
    move_task(
        job, task_id, config.expected_status, config.to, observing.occasion(turn.run), job.execution.name
    )
    return observing.of_move(turn.run, task_id, config)


def move_task(job: Job, task_id: str, expected: Status | None, to: Status, occasion: str, why: str) -> None:
    """Once for each `occasion`, even across a crash. With no `expected` status, nobody else may have moved it."""
    made = store.own_moves(job.host.db, job.execution.id, task_id)
    if occasion in made:
        return
    version = None
    if expected is None:
        version = max(made.values(), default=job.execution.task_version)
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
    command = f"`{excerpt(step.config.command, 300)}`" if isinstance(step.config, ScriptConfig) else step.id
    last_line = (run.output or "").strip().rpartition("\n")[2] or run.error
    try:
        proposed = job.call(
            "knowledge.createCandidate",
            kind="pitfall",
            title=excerpt(f"{job.execution.name}, {step.id} failed: {last_line}", 120),
            content=f"{command} failed. {run.error}\n\n{(run.output or '')[-2000:]}".strip(),
            tags=["workflow"],
            confidence="low",
            sourceRef=f"workflow {job.execution.id}, node {step.id}",
        )
    except MoorageError as error:
        print(f"{step.id}: no pitfall was proposed: {error.message}")
        return None
    return str(proposed["entry"]["id"]) if "entry" in proposed else None

"""agent-state/: each step's state, its todo list, and snapshots of what went in and came out."""

import json
from collections.abc import Callable
from typing import Any, Literal

from mcp_server.activities import control, registry
from mcp_server.base import clock
from mcp_server.base.errors import MoorageError
from mcp_server.devloop.models import AgentError, AgentState, Role, Source, TodoItem, TodoList, TodoStatus
from mcp_server.devloop.state import Step
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.call import Call
from mcp_server.host.records import bindings
from mcp_server.host.wire import excerpt

REMEMBERED_STEPS = 32

TEST_TO_PASS = "Pass the test "
"""It begins a todo item that only a run of the host's ticks."""


def _state_path(step: Step) -> str:
    return f"agent-state/{step.name}.json"


def _todo_path(step: Step) -> str:
    return f"agent-state/{step.name}-todo.json"


def brief_path(step: Step) -> str:
    return f"agent-state/snapshots/{step.id}-brief.md"


def source_of(role: Role) -> Source:
    return "pm-agent" if role == "pm" else role


def source_of_caller(call: Call) -> Source:
    """A command typed in an activity or in an agent's shell may be a model's, so it counts as a client's."""
    if call.is_unguarded_person:
        return "human"
    if call.caller.kind == "agent":
        return "agent"
    return "client"


def snapshot_path(step: Step, end: Literal["in", "out"]) -> str:
    return f"agent-state/snapshots/{step.id}-{end}.json"


def _snapshot(loop: Loop, step: Step, end: Literal["in", "out"], **facts: Any) -> str:
    data = {"call_id": step.id, "agent": step.role, "unit_id": step.unit_id, **facts}
    loop.write(snapshot_path(step, end), json.dumps(data, ensure_ascii=False, indent=2) + "\n")
    return snapshot_path(step, end)


def state_of(loop: Loop, step: Step) -> AgentState | None:
    """None when a later step of the same role and unit has replaced it."""
    state = loop.load(_state_path(step), AgentState)
    if state and state.call_id == step.id:
        return state
    return None


def update(loop: Loop, step: Step, **facts: Any) -> None:
    if state := state_of(loop, step):
        loop.write(_state_path(step), state.model_copy(update={**facts, "updated_at": clock.now()}))


def begin(loop: Loop, step: Step, brief: str, items: list[TodoItem]) -> None:
    state = AgentState(
        agent=step.role,
        unit_id=step.unit_id,
        status="running",
        call_id=step.id,
        last_input_ref=_snapshot(loop, step, "in", brief=brief),
        session_id=step.holder,
        resume_token=step.resume_token,
        started_at=clock.now(),
        updated_at=clock.now(),
    )
    loop.write(_state_path(step), state)
    loop.write(brief_path(step), brief)
    write_todo(loop, step, items)
    log(loop, step, "agent_started", f"{title(step)} began.")


def brief_of(loop: Loop, step: Step) -> str:
    return str(json.loads(loop.read(snapshot_path(step, "in")) or "{}").get("brief", ""))


def finish(loop: Loop, step: Step, summary: str | None) -> None:
    _mark_items(loop, step, _is_done_by_handing_in, "done")
    output_ref = _snapshot(loop, step, "out", summary=summary)
    update(loop, step, status="done", error=None, last_output_ref=output_ref)
    loop.state.steps.remove(step)
    loop.state.finished = [*loop.state.finished, step][-REMEMBERED_STEPS:]
    ending = f": {summary}" if summary else "."
    log(loop, step, "agent_done", f"{title(step)} finished{ending}")


def _is_done_by_handing_in(item: TodoItem) -> bool:
    return item.status != "failed" and not item.description.startswith(TEST_TO_PASS)


def release(loop: Loop, step: Step, why: str, *, is_away: bool = False) -> None:
    """Leave the step for whoever asks next. If its client `is_away`, it shows as paused: that one may come back."""
    step.holder = None
    step.hosted = False
    step.paused = False
    update(loop, step, status="paused" if is_away else "idle")
    if is_away:
        log(loop, step, "agent_paused", f"{title(step)} is paused: {why}")
    log(loop, step, "step_released", f"{title(step)} is free again: {why}")


def dismiss(loop: Loop, step: Step) -> None:
    """The hosted agent that once had this step will not be resumed. What it left running is stopped."""
    if step.resume_token:
        for activity in registry.live(loop.host, session_id=step.resume_token):
            control.stop(loop.host, activity.id, 2)
        bindings.close(loop.host.db, step.resume_token)
        step.resume_token = None


def withdraw(loop: Loop, step: Step, why: str) -> None:
    if step.paused or not step.holder:  # One that is at work is seen out by its controller.
        dismiss(loop, step)
    update(loop, step, status="idle")
    loop.state.steps.remove(step)
    loop.log("step_withdrawn", f"{title(step)} was withdrawn: {why}", f"step/{step.id}")


def pause(loop: Loop, step: Step, why: str, error: MoorageError | None = None) -> None:
    """Keep a hosted step for a person's decision."""
    step.paused = True
    if error:
        _mark_items(loop, step, lambda item: item.status == "doing", "failed", excerpt(error.message, 300))
        failure = AgentError(code=error.code, message=error.message)
        update(loop, step, status="error", error=failure, resume_token=step.resume_token)
        log(loop, step, "agent_error", f"{title(step)} stopped: {why}")
    else:
        update(loop, step, status="paused", error=None, resume_token=step.resume_token)
        log(loop, step, "agent_paused", f"{title(step)} stopped: {why}")


def title(step: Step) -> str:
    role = "PM" if step.role == "pm" else step.role.capitalize()
    if step.unit_id:
        return f"{role} ({step.unit_id})"
    return role


def log(loop: Loop, step: Step, kind: str, summary: str) -> None:
    ref = f"unit/{step.unit_id}" if step.unit_id else None
    loop.log(kind, summary, ref, source_of(step.role), step=step.id)


def write_todo(loop: Loop, step: Step, items: list[TodoItem]) -> TodoList:
    return _store_todo(loop, step, items, clock.now())


def mark_todo(
    loop: Loop, step: Step, item_id: str, status: TodoStatus, output_ref: str | None, error: str | None
) -> TodoList:
    todo = loop.load(_todo_path(step), TodoList)
    item = None
    if todo:
        item = next((item for item in todo.items if item.id == item_id), None)
    if not todo or not item:
        raise MoorageError(
            "NOT_FOUND",
            f"This step's todo list has no item {item_id[:80]!r}.",
            "Write the list first, with items. Their ids are step-001, step-002 and so on.",
        )
    item.status = status
    item.output_ref = output_ref or item.output_ref
    item.error = error
    return _store_todo(loop, step, todo.items, todo.created_at)


def note_done(loop: Loop, *descriptions: str) -> None:
    """The host has seen the work of these todo items."""
    for step in loop.state.steps:
        if not step.unit_id:
            _mark_items(loop, step, lambda item: item.description in descriptions, "done")


def item_of_test(name: str) -> str:
    return excerpt(TEST_TO_PASS + name, 300)


def note_run(loop: Loop, unit_id: str, failed_tests: list[str]) -> None:
    """Tick the tests that the unit's last coder had to mend. A run that fails shows only which still fail."""
    coders = [step for step in loop.state.finished if (step.role, step.unit_id) == ("coder", unit_id)]
    if not coders:
        return
    failing = set(map(item_of_test, failed_tests))
    if failing:
        _mark_items(loop, coders[-1], lambda item: item.description in failing, "failed", "It still fails.")
    else:
        _mark_items(loop, coders[-1], lambda item: item.description.startswith(TEST_TO_PASS), "done")


def _mark_items(
    loop: Loop, step: Step, is_meant: Callable[[TodoItem], bool], status: TodoStatus, error: str | None = None
) -> None:
    todo = loop.load(_todo_path(step), TodoList)
    if not todo or todo.call_id != step.id:
        return
    meant = [item for item in todo.items if is_meant(item)]
    if not meant:
        return
    for item in meant:
        item.status = status
        item.error = error
    _store_todo(loop, step, todo.items, todo.created_at)


def _stamp_times(item: TodoItem) -> None:
    if item.status == "todo":
        item.started_at = None
    elif not item.started_at:
        item.started_at = clock.now()
    if item.status not in ("done", "failed"):
        item.finished_at = None
    elif not item.finished_at:
        item.finished_at = clock.now()


def _index_of_current(items: list[TodoItem]) -> int:
    """The first item that is under way, or else has failed, or else is to do. When all are done, the last."""
    statuses = [item.status for item in items]
    for status in ("doing", "failed", "todo"):
        if status in statuses:
            return statuses.index(status)
    return len(items) - 1


def _store_todo(loop: Loop, step: Step, items: list[TodoItem], created_at: str) -> TodoList:
    for item in items:
        _stamp_times(item)
    index = _index_of_current(items)
    done = sum(item.status == "done" for item in items)
    todo = TodoList(
        agent=step.role,
        call_id=step.id,
        created_at=created_at,
        items=items,
        current=items[index].id,
        progress_pct=round(done / len(items) * 100, 1),
    )
    loop.write(_todo_path(step), todo)
    doing = excerpt(items[index].description, 100)
    update(loop, step, current_step=index, total_steps=len(items), doing=doing)
    return todo

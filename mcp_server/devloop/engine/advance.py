"""Doing the host's part of the plan. Both drivers call this, under the loop's lock; it never waits."""

import time
from collections.abc import Callable
from contextlib import suppress

from mcp_server.activities import workers
from mcp_server.base.errors import MoorageError
from mcp_server.devloop import resets, rules
from mcp_server.devloop.documents import writing
from mcp_server.devloop.engine import (
    change_review,
    integration_testing,
    jobs,
    project_defaults,
    test_runs,
    unit_testing,
    worktrees,
)
from mcp_server.devloop.rules import Chore, Offer, Task
from mcp_server.devloop.state import Checkout, Step
from mcp_server.devloop.store import progress
from mcp_server.devloop.store.loops import Loop

LONGEST_TURN_SECONDS = 5
"""Then the lock is given up, so that other callers get theirs."""


def _open(loop: Loop) -> bool:
    root = loop.state.root
    if not worktrees.create(loop, root, root.head):
        return False
    root.stage = "bare"
    return True


def _append_feedback(loop: Loop) -> bool:
    writing.quote_in_prd(loop, "Feedback", loop.state.feedback)
    return True


CHORES: dict[Chore, Callable[..., bool]] = {
    # Each says whether it got anywhere. Those of a unit take it as well.
    "open": _open,
    "append-feedback": _append_feedback,
    "baseline": test_runs.take_baseline,
    "prepare": unit_testing.prepare,
    "test": unit_testing.test,
    "tidy": unit_testing.tidy,
    "integrate": integration_testing.integrate,
}


def advance(loop: Loop, wanted: int, parallel: int | None = None) -> list[Offer]:
    """Do what can be done now, and give the steps that are free to be taken."""
    deadline = time.monotonic() + LONGEST_TURN_SECONDS
    task = None
    try:
        loop.save()
        if loop.project.status in ("prd_drafting", "running"):
            _look_around(loop)
        while jobs.stop_cancelled(loop) and time.monotonic() < deadline:
            loop.refresh_status()
            plan = rules.plan(
                loop.project.status,
                loop.units.units,
                loop.state,
                wanted=wanted,
                parallel=parallel or loop.settings.parallel,
            )
            if plan.tasks:
                _withdraw_free_root_steps(loop)
            for task in plan.tasks:
                if _perform(loop, task):
                    break
            else:
                return plan.offers
    except MoorageError as error:
        loop.revert()
        if error.code != "FOREGROUND_BUSY" and not loop.is_closed:
            reason = f"The host could not go on ({_describe(task)}). {error.message} {error.recovery}"
            loop.escalate("host_failed", reason)
    finally:
        loop.refresh_status()
    return []


def _describe(task: Task | None) -> str:
    if task is None:
        return "look at the worktrees"
    if task.unit_id:
        return f"{task.chore} {task.unit_id}"
    return task.chore


def _perform(loop: Loop, task: Task) -> bool:
    chore = CHORES[task.chore]
    moved = chore(loop, loop.unit(task.unit_id)) if task.unit_id else chore(loop)
    if moved:
        loop.save()
    return moved


def _withdraw_free_root_steps(loop: Loop) -> None:
    """The host has tasks only when no role needs the loop's worktree, so nobody need finish these."""
    for step in [step for step in loop.state.steps if not step.holder and not step.unit_id]:
        progress.withdraw(loop, step, "its work has been done")


def checkout_of(loop: Loop, unit_id: str | None) -> Checkout:
    checkout = loop.state.work[unit_id].checkout if unit_id else loop.state.root
    assert checkout, "a step is offered only in a prepared worktree"
    return checkout


def _look_around(loop: Loop) -> None:
    state = loop.state
    with suppress(MoorageError):  # A faulty or untrusted file holds up only L2, which says so.
        in_force = project_defaults.in_force(loop.host, state.project_id)
        if not in_force.withheld:
            project_defaults.follow(loop, in_force.settings)
    if not worktrees.is_there(loop, state.root):
        resets.reopen(loop, "the loop's worktree has gone")
    for work in state.work.values():
        if work.checkout and work.checkout.check_version and worktrees.clean_up(loop, work.checkout):
            work.checkout = None
        if work.checkout and work.checkout.stage == "ready" and work.needs:
            worktrees.is_there(loop, work.checkout)
    for checkout in state.checkouts:
        if checkout.trusted and checkout.stage != "new" and worktrees.is_there(loop, checkout):
            change_review.require_own_branch(loop, checkout)
        if checkout.unwritten and checkout.stage != "new" and worktrees.is_there(loop, checkout):
            change_review.write_out(loop, checkout)
    for step in [step for step in state.steps if checkout_of(loop, step.unit_id).stage == "new"]:
        progress.withdraw(loop, step, "its worktree has gone")
    while state.retired and not state.cancelled:
        worktrees.clean_up(loop, state.retired[-1])
        state.retired.pop()


def orphans(loop: Loop) -> list[Step]:
    """The hosted steps whose controller has died."""
    running = [step for step in loop.state.steps if step.hosted and not step.paused]
    if running and workers.observe(loop.host, loop.state.controller) != "alive":
        return running
    return []


def pause(loop: Loop, steps: list[Step], why: str, error: MoorageError | None = None) -> None:
    for step in steps:
        progress.pause(loop, step, why, error)
    if steps:
        names = ", ".join(progress.title(step) for step in loop.state.steps if step.paused)
        loop.escalate("paused", f"Paused: {names}. {why}")


def pause_orphans(loop: Loop) -> None:
    pause(loop, orphans(loop), "The controller was stopped, or crashed.")


def notice_absences(loop: Loop, me: str | None = None) -> None:
    """A client's step is free once its session has detached. A hosted one waits for a person."""
    pause_orphans(loop)
    for step in loop.state.steps:
        if step.holder and step.holder != me and not step.hosted and not loop.host.is_attached(step.holder):
            progress.release(loop, step, "its session detached", is_away=True)
    loop.refresh_status()

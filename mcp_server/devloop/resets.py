"""Taking finished or running work back. These change only the loop's files; the engine then stops the jobs."""

from collections.abc import Collection

from mcp_server.devloop.models import Role, Source, Unit
from mcp_server.devloop.state import Checkout
from mcp_server.devloop.store import progress
from mcp_server.devloop.store.loops import Loop


def cancel_job(loop: Loop, checkout: Checkout | None) -> None:
    if checkout and checkout.job:
        loop.state.cancelled.append(checkout.job)
        checkout.job = None


def _interrupt(loop: Loop, unit_id: str, why: str) -> None:
    work = loop.state.work[unit_id]
    cancel_job(loop, work.checkout)
    work.attempt = None
    work.passed_hash = None
    for step in [step for step in loop.state.steps if step.unit_id == unit_id]:
        progress.withdraw(loop, step, why)


def retest(loop: Loop, unit: Unit, why: str) -> None:
    """Send a unit back to `pending`. It needs an agent only if it did already."""
    _interrupt(loop, unit.id, why)
    work = loop.state.work[unit.id]
    if work.checkout and work.checkout.stage != "new":
        work.checkout.stage = "behind"
    work.why_pending = why
    loop.move_unit(unit, "pending", why)


def rework(loop: Loop, unit: Unit, roles: list[Role], why: str) -> None:
    """Send a unit back to these roles, with all of its retries."""
    work = loop.state.work[unit.id]
    order: tuple[Role, ...] = ("coder", "tester")
    work.needs = [role for role in order if role in roles or role in work.needs]
    work.reason = why
    unit.retries = 0
    retest(loop, unit, why)


def retire(loop: Loop, unit_id: str) -> None:
    _interrupt(loop, unit_id, "the SDD dropped its unit")
    work = loop.state.work.pop(unit_id)
    if work.checkout:
        loop.state.retired.append(work.checkout)


def reopen(loop: Loop, why: str) -> None:
    """Whatever L2 has shown, or is showing, no longer counts."""
    state = loop.state
    state.shipped = False
    state.shipped_but_for_feedback = None
    if state.fresh:
        cancel_job(loop, state.fresh)
        state.fresh.stage = "kept"
    if state.round:
        cancel_job(loop, state.root)
        if state.round.service:
            state.cancelled.append(state.round.service)
        for step in [step for step in state.steps if step.role in ("bug-triager", "integrator")]:
            progress.withdraw(loop, step, why)
        state.round = None


def after_new_commands(loop: Loop, names: Collection[str]) -> None:
    """What the former commands have shown no longer counts. `names` are those of the commands that changed."""
    state = loop.state
    reopen(loop, "the commands changed")
    for checkout in state.checkouts:
        if checkout.stage != "new":
            cancel_job(loop, checkout)
        if "setup" in names and checkout.stage == "ready":
            checkout.stage = "bare"
    for work in state.work.values():
        work.attempt = None
    if "regression" in names or "check" in names:
        state.needs_baseline = bool(state.commands.regression)
    # A check may have failed at the start only for want of the set-up.
    if state.check and ("check" in names or "setup" in names):
        state.check_at_start = None
        state.needs_baseline = True


def add_feedback(loop: Loop, text: str, by: Source) -> None:
    state = loop.state
    shipped_at = state.root.head if state.shipped else state.shipped_but_for_feedback
    state.feedback.append(text)
    loop.units.l2_rounds = 0
    state.flaked = False
    loop.log("human_feedback", text, by=by)
    reopen(loop, "feedback reopened the PRD")
    state.shipped_but_for_feedback = shipped_at

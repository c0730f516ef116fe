"""Taking a step, and who may act on one."""

import time

from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.devloop import briefs, todo_lists
from mcp_server.devloop.engine import blinding, change_review
from mcp_server.devloop.engine.advance import checkout_of
from mcp_server.devloop.models import Role
from mcp_server.devloop.rules import Offer
from mcp_server.devloop.state import Step
from mcp_server.devloop.store import progress, test_records
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.call import Call
from mcp_server.host.records import sessions


def free_step(loop: Loop, offer: Offer) -> Step | None:
    return next((step for step in loop.state.steps if (step.role, step.unit_id) == offer), None)


def take(loop: Loop, offer: Offer, holder: str, *, hosted: bool = False) -> Step:
    state = loop.state
    checkout = checkout_of(loop, offer.unit_id)
    if checkout.author != offer.role or checkout.trusted:
        change_review.settle(loop, checkout, offer.unit_id)
    checkout.author = offer.role
    if offer.role == "tester":
        blinding.hide(loop, checkout, state.work[offer.unit_id or ""])
    for other in [step for step in state.steps if step.unit_id == offer.unit_id and step.role != offer.role]:
        progress.withdraw(loop, other, "another role comes first")
    step = free_step(loop, offer)
    if step is None:
        step = Step(id=new_id("step"), role=offer.role, unit_id=offer.unit_id, prd_rev=state.revisions.prd)
        step.began = time.time() - 0.01  # A file's time comes from a clock that may be a tick behind.
        state.steps.append(step)
    if hosted and step.resume_token == holder:
        step.holder = holder
        step.hosted = True
        progress.update(loop, step, status="running", error=None)
        progress.log(loop, step, "agent_resumed", f"{progress.title(step)} goes on.")
        return step
    progress.dismiss(loop, step)
    step.holder = holder
    step.hosted = hosted
    step.resume_token = holder if hosted else None
    if step.role == "architect" or state.feedback:
        step.prd_rev = state.revisions.prd
        step.feedback_seen = len(state.feedback)
    if offer.unit_id:
        unit = loop.unit(offer.unit_id)
        if step.role == "coder":
            loop.move_unit(unit, "coding")
            test_records.begin_fixing(loop, unit.id)
        else:
            loop.move_unit(unit, "testing")
    progress.begin(loop, step, briefs.compose(loop, step, checkout), todo_lists.first_items(loop, step))
    return step


def held(call: Call, loop: Loop, step_id: str) -> Step:
    """The step, if the caller may act on it. One that nobody is holding becomes the caller's."""
    step = next((step for step in loop.state.steps if step.id == step_id), None)
    if step is None:
        raise MoorageError(
            "NOT_FOUND",
            f"{step_id[:80]!r} is not an open step of this loop: it was finished, or withdrawn by a revision.",
            "Stop work on it. devloop.next gives the next one.",
        )
    if step.paused:
        raise MoorageError(
            "INVALID_STATE", "This step is paused.", "A person resumes it: `moorage loop resolve`."
        )
    if call.is_person or step.holder == call.session.id:
        return step
    if is_role(call) or step.hosted or (step.holder and loop.host.is_attached(step.holder)):
        raise MoorageError(
            "PERMISSION_DENIED", "Another session holds this step.", "Call devloop.next for your own."
        )
    step.holder = call.session.id
    progress.update(loop, step, status="running", session_id=step.holder)
    progress.log(loop, step, "agent_resumed", f"{progress.title(step)} goes on.")
    return step


def is_role(call: Call) -> bool:
    """Whether the caller is one of a loop's hosted agents."""
    if not call.opened or not call.opened.parent_session_id:
        return False
    return sessions.get(call.db, call.opened.parent_session_id).kind == "loop"


def require_role(call: Call, loop: Loop, role: Role) -> None:
    """A client may play any role at any time. A hosted agent has one, in one loop, for one step."""
    mine = (step for step in loop.state.steps if call.opened and step.holder == call.opened.id)
    if is_role(call) and not any(step.role == role for step in mine):
        raise MoorageError(
            "PERMISSION_DENIED", f"Only this loop's {role} may do that.", "Keep to your brief."
        )

"""An agent's step: taken, then finished or refused. Finishing one never passes anything."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from mcp_server.base.errors import MoorageError
from mcp_server.base.ids import new_id
from mcp_server.devloop import briefs, rules
from mcp_server.devloop.engine import checkouts, l1, review, testing
from mcp_server.devloop.engine.advance import checkout_of
from mcp_server.devloop.engine.review import Review
from mcp_server.devloop.judge import trees
from mcp_server.devloop.judge.ownership import Rule, tests_path
from mcp_server.devloop.models import Role
from mcp_server.devloop.rules import Offer
from mcp_server.devloop.state import Checkout, Step
from mcp_server.devloop.store import bugs, progress
from mcp_server.devloop.store.loops import Loop
from mcp_server.host import sessions
from mcp_server.host.call import Call
from mcp_server.host.wire import excerpt

_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)
_LIMITS: dict[Rule, str] = {
    "code": "This role changes no test and nothing that steers the test runner (of a manifest, only its runner "
    "section is barred, but the whole file was put back). If a test is wrong, a coder finishes with disputeTests.",
    "tests": "A tester changes only its unit's tests, and existing tests that the SDD names.",
    "scaffold": "The units' tests are their testers' to write.",
    "nothing": "This role changes no file: it works through the devloop tools.",
}


def free_step(loop: Loop, offer: Offer) -> Step | None:
    return next((step for step in loop.state.steps if (step.role, step.unit_id) == offer), None)


def take(loop: Loop, offer: Offer, holder: str, *, hosted: bool = False) -> Step:
    state, checkout = loop.state, checkout_of(loop, offer.unit_id)
    if checkout.author != offer.role or checkout.trusted:
        review.settle(loop, checkout, offer.unit_id)
    checkout.author = offer.role
    for other in [step for step in state.steps if step.unit_id == offer.unit_id and step.role != offer.role]:
        progress.withdraw(loop, other, "another role comes first")
    step = free_step(loop, offer)
    if step is None:
        step = Step(id=new_id("step"), role=offer.role, unit_id=offer.unit_id, prd_rev=state.revisions.prd)
        state.steps.append(step)
    if hosted and step.resume_token == holder:
        step.holder, step.hosted = holder, True
        progress.update(loop, step, status="running", error=None)
        progress.log(loop, step, "agent_resumed", f"{progress.title(step)} goes on.")
        return step
    progress.dismiss(loop, step)
    step.holder, step.hosted, step.resume_token = holder, hosted, holder if hosted else None
    if step.role == "architect" or state.feedback:
        step.prd_rev, step.feedback_seen = state.revisions.prd, len(state.feedback)
    if offer.unit_id:
        unit = loop.unit(offer.unit_id)
        if step.role == "coder":
            loop.move_unit(unit, "coding")
            bugs.begin_fixing(loop, unit.id)
        else:
            loop.move_unit(unit, "testing")
    progress.begin(loop, step, briefs.compose(loop, step, checkout))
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
    return step


def is_role(call: Call) -> bool:
    """Whether the caller is one of a loop's hosted agents."""
    parent = call.opened and call.opened.parent_session_id
    return bool(parent and sessions.get(call.db, parent).kind == "loop")


def require_role(call: Call, loop: Loop, role: Role) -> None:
    """A client may play any role at any time. A hosted agent has one, in one loop, for one step."""
    mine = (step for step in loop.state.steps if call.opened and step.holder == call.opened.id)
    if is_role(call) and not any(step.role == role for step in mine):
        raise MoorageError(
            "PERMISSION_DENIED", f"Only this loop's {role} may do that.", "Keep to your brief."
        )


@dataclass(frozen=True)
class Claim:
    """What an agent says at the end of a step, and what the host saw."""

    step: Step
    checkout: Checkout
    seen: Review
    dispute: str | None


def finish(loop: Loop, step: Step, summary: str | None, dispute: str | None) -> None:
    checkout = checkout_of(loop, step.unit_id)
    if not checkouts.is_there(loop, checkout):
        progress.withdraw(loop, step, "its worktree has gone")
        loop.save()
        raise MoorageError("TARGET_UNAVAILABLE", "The step's worktree has gone.", "Call devloop.next.")
    if dispute and (step.role != "coder" or "tester" in loop.state.work[step.unit_id or ""].needs):
        raise MoorageError(
            "INVALID_ARGUMENT",
            "Only a coder disputes tests, once they are written.",
            "Leave disputeTests out.",
        )
    rule, find_gaps, conclude = _ROLES[step.role]
    if step.role == "integrator" and loop.state.needs_scaffold:
        rule = "scaffold"
    _refuse_if(_unresolved(loop, checkout) if step.role == "coder" else [])
    seen = review.review(loop, checkout, rule, step.unit_id)
    if seen.undone:
        loop.save()
        undone = (
            f"Undone: {excerpt(', '.join(seen.undone), 3000)}. A copy is in {seen.patch} (devloop.readDoc)."
        )
        raise MoorageError(
            "PERMISSION_DENIED",
            f"{_LIMITS[rule]} {undone}",
            "The step is still yours and no retry was spent. Check what is left, then call devloop.finishStep again.",
            side_effects=[undone],
            details={"undone": [excerpt(path, 200) for path in seen.undone[:50]]},
        )
    claim = Claim(step, checkout, seen, dispute)
    _refuse_if(find_gaps(loop, claim))
    subject = excerpt((summary or "").strip().partition("\n")[0], 60) or f"the {step.role}'s work"
    checkout.conflicts, checkout.author = [], None
    review.accept(
        loop, checkout, seen, f"{step.unit_id or 'Integration'}: {subject}\n\nDevLoop {loop.id}, {step.role}."
    )
    progress.finish(loop, step, summary)
    conclude(loop, claim)


def _refuse_if(gaps: list[str]) -> None:
    if gaps:
        raise MoorageError(
            "INVALID_STATE",
            f"The step is not finished. {' '.join(gaps)}",
            "It is still yours and no retry was spent. Do that, then call devloop.finishStep again.",
            details={"missing": gaps},
        )


def _unresolved(loop: Loop, checkout: Checkout) -> list[str]:
    root = review.worktree(loop, checkout).root
    marked = [
        path
        for path in checkout.conflicts
        if (root / path).is_file() and _MARKER.search((root / path).read_bytes())
    ]
    return [f"Conflict markers remain in {excerpt(', '.join(marked), 2000)}."] if marked else []


def _pm_gaps(loop: Loop, claim: Claim) -> list[str]:
    written = loop.state.revisions.prd > claim.step.prd_rev
    return [] if written else ["No new revision of the PRD has been committed: call devloop.writeDoc."]


def _architect_gaps(loop: Loop, _: Claim) -> list[str]:
    return rules.design_gaps(loop.units.units, loop.state)


def _coder_gaps(loop: Loop, claim: Claim) -> list[str]:
    is_first = "coder" not in loop.state.work[claim.step.unit_id or ""].written_by
    wrote = claim.seen.tree != claim.checkout.tree
    return [f"No code was written in {claim.checkout.root}."] if is_first and not wrote else []


def _tester_gaps(loop: Loop, claim: Claim) -> list[str]:
    unit_id = claim.step.unit_id or ""
    own = tests_path(loop.state, unit_id).rstrip("/")
    is_first = "tester" not in loop.state.work[unit_id].written_by
    exists = trees.resolve(review.worktree(loop, claim.checkout).root, f"{claim.seen.tree}:{own}")
    if exists and (claim.seen.tree != claim.checkout.tree or not is_first):
        return []
    return [f"No test was written at {own} in {claim.checkout.root}. Files that git ignores do not count."]


def _integrator_gaps(_: Loop, claim: Claim) -> list[str]:
    return (
        [] if claim.seen.tree != claim.checkout.tree else [f"Nothing was changed in {claim.checkout.root}."]
    )


def _unit_step_done(loop: Loop, claim: Claim) -> None:
    role, unit = claim.step.role, loop.unit(claim.step.unit_id or "")
    work = loop.state.work[unit.id]
    work.needs = [each for each in work.needs if each != role]
    if role not in work.written_by:
        work.written_by.append(role)
    if role == "tester":
        testing.set_known_tests(loop, unit.id, set())
    elif claim.seen.changed and loop.state.commands.setup:
        claim.checkout.stage = "bare"  # The coder may have added a dependency.
    if claim.dispute:
        work.needs, work.reason = ["tester"], f"The coder disputes the tests: {claim.dispute}"
        l1.fail(loop, unit, work.reason)
    else:
        loop.move_unit(unit, "testing")


def _integrator_done(loop: Loop, claim: Claim) -> None:
    loop.state.needs_scaffold, loop.state.round = False, None
    claim.checkout.stage = "bare"


_ROLES: dict[Role, tuple[Rule, Callable[[Loop, Claim], list[str]], Callable[[Loop, Claim], None]]] = {
    # What it may change, what it must have done, and what follows.
    "pm": ("nothing", _pm_gaps, lambda *_: None),
    "architect": ("nothing", _architect_gaps, lambda *_: None),
    "coder": ("code", _coder_gaps, _unit_step_done),
    "tester": ("tests", _tester_gaps, _unit_step_done),
    "integrator": ("code", _integrator_gaps, _integrator_done),
    "bug-triager": (
        "nothing",
        lambda *_: ["No triage has been accepted: call devloop.submitTriage."],
        lambda *_: None,
    ),
}

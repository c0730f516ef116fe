"""Handing in a step: what it may change, what it must have done, and what follows. This passes nothing."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from mcp_server.base.errors import MoorageError
from mcp_server.devloop import rules
from mcp_server.devloop.documents import writing
from mcp_server.devloop.engine import change_review, unit_testing, worktrees
from mcp_server.devloop.engine.advance import checkout_of
from mcp_server.devloop.engine.change_review import Review
from mcp_server.devloop.judge.ownership import Rule, tests_path
from mcp_server.devloop.models import Role
from mcp_server.devloop.state import Checkout, Step
from mcp_server.devloop.store import progress, test_records
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.wire import excerpt
from mcp_server.vcs import objects

_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)
_LIMITS: dict[Rule, str] = {
    "code": "This role changes no test, no file of the user's own judges "
    "and nothing that steers the test runner (of a manifest, only its runner "
    "section is barred, but the whole file was put back). If a test is wrong, a coder finishes with disputeTests.",
    "tests": "A tester changes only its unit's tests, and existing tests that the SDD names.",
    "scaffold": "The units' tests are their testers' to write.",
    "nothing": "This role changes no file: it works through the devloop tools.",
}


@dataclass(frozen=True)
class Claim:
    """What an agent says at the end of a step, and what the host saw."""

    step: Step
    checkout: Checkout
    reviewed: Review
    dispute: str | None


def finish(loop: Loop, step: Step, summary: str | None, dispute: str | None) -> None:
    checkout = checkout_of(loop, step.unit_id)
    if not worktrees.is_there(loop, checkout):
        progress.withdraw(loop, step, "its worktree has gone")
        loop.save()
        raise MoorageError("TARGET_UNAVAILABLE", "The step's worktree has gone.", "Call devloop.next.")
    if dispute and step.role != "coder":
        raise MoorageError("INVALID_ARGUMENT", "Only a coder disputes tests.", "Leave disputeTests out.")
    rule, find_gaps, conclude = _ROLES[step.role]
    if step.role == "integrator" and loop.state.needs_scaffold:
        rule = "scaffold"
    if step.role == "coder":
        _refuse_if(_unresolved(loop, checkout))
    reviewed = change_review.review(loop, checkout, rule, step.unit_id)
    if reviewed.undone:
        change_review.files_of(loop, checkout).drop_draft()
        loop.save()  # The refusal skips the caller's save, and the timeline must tell what was undone.
        raise _refusal_of_undone(rule, reviewed)
    claim = Claim(step, checkout, reviewed, dispute)
    gaps = find_gaps(loop, claim)
    if rule in ("code", "scaffold"):
        gaps = [*_left_out(loop, claim), *gaps]
    if gaps:
        change_review.files_of(loop, checkout).drop_draft()
    _refuse_if(gaps)
    checkout.conflicts = []
    checkout.author = None
    if step.role == "coder":
        change_review.note_code(loop, checkout, step.unit_id or "", reviewed)
    change_review.accept(loop, checkout, reviewed, _commit_message(loop, step, summary))
    progress.finish(loop, step, summary)
    conclude(loop, claim)


def _commit_message(loop: Loop, step: Step, summary: str | None) -> str:
    first_line = (summary or "").strip().partition("\n")[0]
    subject = excerpt(first_line, 60) or f"the {step.role}'s work"
    return f"{step.unit_id or 'Integration'}: {subject}\n\nDevLoop {loop.id}, {step.role}."


def _refusal_of_undone(rule: Rule, reviewed: Review) -> MoorageError:
    paths = excerpt(", ".join(reviewed.undone), 3000)
    undone = f"Undone: {paths}. A copy is in {reviewed.patch} (devloop.readDoc)."
    return MoorageError(
        "PERMISSION_DENIED",
        f"{_LIMITS[rule]} {undone}",
        "The step is still yours and no retry was spent. Check what is left, then call devloop.finishStep again.",
        side_effects=[undone],
        details={"undone": [excerpt(path, 200) for path in reviewed.undone[:50]]},
    )


def _refuse_if(gaps: list[str]) -> None:
    if gaps:
        raise MoorageError(
            "INVALID_STATE",
            f"The step is not finished. {' '.join(gaps)}",
            "It is still yours and no retry was spent. Do that, then call devloop.finishStep again.",
            details={"missing": gaps},
        )


def _unresolved(loop: Loop, checkout: Checkout) -> list[str]:
    root = change_review.files_of(loop, checkout).root
    marked = [
        path
        for path in checkout.conflicts
        if (root / path).is_file() and _MARKER.search((root / path).read_bytes())
    ]
    if not marked:
        return []
    return [f"Conflict markers remain in {excerpt(', '.join(marked), 2000)}."]


def _left_out(loop: Loop, claim: Claim) -> list[str]:
    paths = change_review.uncommittable(loop, claim.checkout, claim.reviewed, claim.step.began)
    ignored = excerpt(", ".join(path for path in paths if not path.endswith("/")), 2000)
    nested = excerpt(", ".join(path for path in paths if path.endswith("/")), 1000)
    gaps = []
    if ignored:
        gaps.append(
            f"Git ignores {ignored}, so the commit would lack that code: "
            "change .gitignore, or delete those files if a command makes them."
        )
    if nested:
        gaps.append(
            f"{nested} is a repository of its own, so the commit would lack its files: delete its .git."
        )
    return gaps


def _pm_gaps(loop: Loop, claim: Claim) -> list[str]:
    has_read_feedback = loop.state.revisions.prd and claim.step.feedback_seen and not loop.state.has_conflict
    if loop.state.revisions.prd > claim.step.prd_rev or has_read_feedback:
        return []
    return ["No new revision of the PRD has been committed: call devloop.writeDoc."]


def _pm_done(loop: Loop, claim: Claim) -> None:
    """Feedback that changed no page is quoted in the PRD by the host, so that the architect sees it."""
    state = loop.state
    count = claim.step.feedback_seen
    if count and state.revisions.prd == claim.step.prd_rev:
        later = state.feedback[count:]
        writing.quote_in_prd(loop, "Feedback", state.feedback[:count])
        state.feedback = later


def _architect_gaps(loop: Loop, _: Claim) -> list[str]:
    return rules.design_gaps(loop.units.units, loop.state)


def _coder_gaps(loop: Loop, claim: Claim) -> list[str]:
    is_first = "coder" not in loop.state.work[claim.step.unit_id or ""].written_by
    if is_first and claim.reviewed.tree == claim.checkout.tree:
        return [f"No code was written in {claim.checkout.root}."]
    return []


def _tester_gaps(loop: Loop, claim: Claim) -> list[str]:
    unit_id = claim.step.unit_id or ""
    own = tests_path(loop.state, unit_id).rstrip("/")
    is_first = "tester" not in loop.state.work[unit_id].written_by
    exists = objects.has_path(change_review.files_of(loop, claim.checkout).place, claim.reviewed.tree, own)
    if exists and (claim.reviewed.tree != claim.checkout.tree or not is_first):
        return []
    return [f"No test was written at {own} in {claim.checkout.root}. Files that git ignores do not count."]


def _integrator_gaps(loop: Loop, claim: Claim) -> list[str]:
    if claim.reviewed.tree != claim.checkout.tree:
        return []
    return [
        f"Nothing was changed in {claim.checkout.root}. If a command of the loop is itself wrong, "
        f"only the user can change it: `moorage loop resolve {loop.id} set-commands`."
    ]


def _triager_gaps(_loop: Loop, _claim: Claim) -> list[str]:
    """An accepted triage finishes the step by itself."""
    return ["No triage has been accepted: call devloop.submitTriage."]


def _nothing_follows(_loop: Loop, _claim: Claim) -> None:
    pass


def _unit_step_done(loop: Loop, claim: Claim) -> None:
    role = claim.step.role
    unit = loop.unit(claim.step.unit_id or "")
    work = loop.state.work[unit.id]
    work.needs = [needed for needed in work.needs if needed != role]
    work.credit(role)
    if role == "tester":
        test_records.forget_tests(loop, [unit.id])
        work.proves_nothing = None
        work.needs_code_to_load = False
    elif claim.reviewed.changed and loop.state.commands.setup:
        claim.checkout.stage = "bare"  # The coder may have added a dependency.
    if claim.dispute and "tester" in work.needs:  # The tester comes next anyway, so this costs nothing.
        work.reason = f"{work.reason or ''} The coder says of the tests: {claim.dispute}".strip()
        loop.move_unit(unit, "testing")
    elif claim.dispute:
        work.needs = ["tester"]
        work.reason = f"The coder disputes the tests: {claim.dispute}"
        unit_testing.fail(loop, unit, work.reason)
    else:
        loop.move_unit(unit, "testing")


def _integrator_done(loop: Loop, claim: Claim) -> None:
    loop.state.needs_scaffold = False
    loop.state.round = None
    claim.checkout.stage = "bare"


_ROLES: dict[Role, tuple[Rule, Callable[[Loop, Claim], list[str]], Callable[[Loop, Claim], None]]] = {
    # What it may change, what it must have done, and what follows.
    "pm": ("nothing", _pm_gaps, _pm_done),
    "architect": ("nothing", _architect_gaps, _nothing_follows),
    "coder": ("code", _coder_gaps, _unit_step_done),
    "tester": ("tests", _tester_gaps, _unit_step_done),
    "integrator": ("code", _integrator_gaps, _integrator_done),
    "bug-triager": ("nothing", _triager_gaps, _nothing_follows),
}

"""A landing's verdict: its tests, whose failure it is, and what a person should see. Also as lines of text."""

from typing import Annotated, Literal

from pydantic import Field

from mcp_server.activities.models import FailedTest
from mcp_server.host.brief_results import Usually
from mcp_server.host.wire import Model, excerpt

Cause = Literal["branch", "target", "together", "flaky", "unknown"]

IDS_SHOWN = 50
NO_REPORT = (
    "The check gives no report of its tests, so only their files can show that one has gone. "
    "To have them judged one by one, write JUnit XML to the folder $MOORAGE_JUNIT."
)


class CausedFailure(FailedTest):
    cause: Cause


class ComparedTests(Model):
    """A candidate's tests, beside its target's. Each list holds only the first of its kind."""

    passed: int
    failed: int
    skipped: int
    added: Annotated[int, Usually(0)]
    removed: Annotated[list[str], Usually([])]
    newly_skipped: Annotated[list[str], Usually([])]
    failures: Annotated[list[CausedFailure], Usually([])]


class Verdict(Model):
    tests: ComparedTests | None = None
    cause: Cause | None = None
    with_: list[str] | None = Field(default=None, alias="with")
    """For `together`: the branches that have landed since it passed."""
    concerns: list[str] | None = None
    reused: bool | None = None
    report_problem: str | None = None
    """Why what the check wrote is no report."""


def whose_failure(verdict: Verdict, target: str) -> str:
    """A sentence for its cause."""
    others = ", ".join(verdict.with_ or ())
    sentences: dict[Cause, str] = {
        "branch": f"The cause is the branch: {target} does not fail so without it.",
        "target": f"The cause is {target}, which already fails so without the branch.",
        "together": f"It has passed alone, and fails together with {others}. Sync it and mend that, or land it again "
        "if you suspect a flake.",
        "flaky": "It is flaky: the same commit has both passed and failed.",
        "unknown": "Whose failure it is could not be told.",
    }
    return sentences[verdict.cause or "unknown"]


def lines(verdict: Verdict, *, most_failures: int | None = None) -> list[str]:
    """Its tests and its concerns. What a runner or a branch wrote never begins a line."""
    text = []
    if verdict.tests:
        text += _lines_of_tests(verdict.tests, most_failures)
    concerns = verdict.concerns or []
    if verdict.report_problem and verdict.report_problem not in "".join(concerns):
        text.append(f"There is no report of its tests: {on_one_line(verdict.report_problem)}.")
    text += [f"Concern: {on_one_line(concern)}" for concern in concerns]
    return text


def _lines_of_tests(tests: ComparedTests, most_failures: int | None) -> list[str]:
    counts = f"Tests: {tests.passed:,} passed, {tests.failed:,} failed, {tests.skipped:,} skipped"
    if tests.added:
        counts += f"; {tests.added:,} added"
    text = [f"{counts}."]
    shown = tests.failures[:most_failures]
    for failure in shown:
        text.append(f"  {on_one_line(failure.id)} ({failure.cause}): {on_one_line(failure.message)}")
    if tests.failed > len(shown):
        text.append(f"  and {tests.failed - len(shown):,} more")
    return text


def on_one_line(text: str) -> str:
    return excerpt(" ".join(text.split()), 1000)

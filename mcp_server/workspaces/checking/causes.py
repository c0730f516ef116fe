"""Whose failure it is. Every answer rests on runs that were observed; where they do not show it, it is `unknown`."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from mcp_server.workspaces.checking.records import CheckRun
from mcp_server.workspaces.verdict import Cause

_WEIGHTIEST_FIRST: tuple[Cause, ...] = ("branch", "together", "unknown", "target", "flaky")
"""A landing has the first of these that any of its failures has, so that none of its own is excused."""


@dataclass(frozen=True)
class Observations:
    candidate: CheckRun
    target: CheckRun | None
    """None if the target's own commit could not be judged."""
    has_passed_as_it_is: bool
    """This very candidate has passed in another run."""
    flaky_here: Collection[str]
    """The tests that have both passed and failed on the candidate."""
    flaky_anywhere: Collection[str]


def of_test(test: str, seen: Observations) -> Cause:
    """`branch` may yet turn out to be `together`."""
    if test in seen.flaky_here:
        return "flaky"
    target = seen.target
    if target is None:
        return "unknown"
    on_target = target.report.results.get(test) if target.report else None
    if on_target == "failed":
        return "target"
    if test in seen.flaky_anywhere:  # The branch may have broken it for good.
        return "unknown"
    if on_target == "passed" or target.failure is None:
        return "branch"
    if _is_the_branchs_own(test, seen.candidate, target):
        return "branch"
    return "unknown"


def _is_the_branchs_own(test: str, candidate: CheckRun, target: CheckRun) -> bool:
    """Whether a red target ran all the candidate's other tests, so that it did not merely stop before this one."""
    if target.report is None or candidate.report is None or target.report.unloaded:
        return False
    if test in target.report.results:
        return True
    # Under `-x` the target stops at its first failure. If the candidate has that too, it went on past it.
    return bool(set(target.failed_tests).intersection(candidate.failed_tests)) or not target.failed_tests


def of_landing(causes_of_tests: Iterable[Cause], seen: Observations) -> Cause:
    causes = set(causes_of_tests)
    if seen.has_passed_as_it_is:
        return "flaky"
    target = seen.target
    if "target" in causes and target and target.failure != seen.candidate.failure:
        causes.add("unknown")  # It fails in another way too, such as in a later step.
    if causes:
        return min(causes, key=_WEIGHTIEST_FIRST.index)
    if target is None:
        return "unknown"
    if target.failure is None:
        return "branch"
    has_the_same_tests = (target.report is None) == (
        seen.candidate.report is None
    ) and not target.failed_tests
    if target.failure == seen.candidate.failure and has_the_same_tests:
        return "target"
    return "unknown"

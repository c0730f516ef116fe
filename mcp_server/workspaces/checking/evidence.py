"""Comparing a candidate's check with its target's: which tests came and went, and what a person should see."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mcp_server.activities.test_results import Report


class Checked(NamedTuple):
    commit: str
    passed: bool | None
    """None if the check was not run on it."""
    report: Report | None = None
    why_no_report: str | None = None
    """A clause, if something was written and is no report."""


@dataclass(frozen=True)
class Comparison:
    added: int = 0
    removed: list[str] = field(default_factory=list)
    newly_skipped: list[str] = field(default_factory=list)
    concerns: list[str] = field(default_factory=list)
    """Sentences for a person. Each is short, however many tests it is about."""
    facts: frozenset[str] = frozenset()
    """All that the concerns are about, each thing in words that stay the same on a target that has moved.

    A person who has approved these is asked again only about others. It is empty just when `concerns` is.
    """


def compare(repository: Path, command: str, target: Checked, candidate: Checked) -> Comparison:
    """`command` is the project's check."""
    if target.report is None or candidate.report is None:
        return Comparison()
    before = target.report.results
    after = candidate.report.results
    removed = sorted(before.keys() - after.keys())
    skipped = [
        test for test in candidate.report.with_result("skipped") if before.get(test, "skipped") != "skipped"
    ]
    concerns = []
    if removed:
        concerns.append(f"Tests were removed: {', '.join(removed[:10])}.")
    if skipped:
        concerns.append(f"Tests are newly skipped: {', '.join(skipped[:10])}.")
    facts = frozenset([*removed, *skipped])
    return Comparison(len(after.keys() - before.keys()), removed, skipped, concerns, facts)

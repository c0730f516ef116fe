"""Comparing a candidate's check with its target's: which tests came and went, and what a person should see."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from pathlib import Path
from typing import NamedTuple

from mcp_server.activities.test_results import Report
from mcp_server.host.wire import excerpt
from mcp_server.workspaces.checking import configuration, lost_tests
from mcp_server.workspaces.checking.lineage import Lineage
from mcp_server.workspaces.checking.versions import Versions

NAMES_SHOWN = 5
FILES_SHOWN = 8
PARTS_SHOWN = 2
TEXT_LENGTH = 100

Hide = Callable[[str], str]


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


class _Concern(NamedTuple):
    sentence: str
    facts: list[str]


def compare(
    repository: Path, command: str, target: Checked, candidate: Checked, hide: Hide = str
) -> Comparison:
    """`command` is the project's check. `hide` masks secrets in what is quoted, before that is cut short."""
    versions = Versions(repository, target.commit, candidate.commit)
    lineage = Lineage(versions)
    losses = _losses(lineage, target, candidate)
    lost_tests.add_early_returns(lineage, losses)
    lost_tests.add_overwritten(lineage, losses)
    removed = sorted(set(losses.removed))
    skipped = sorted(set(losses.newly_skipped))
    has_target_run_tests = bool(target.report and target.report.results)
    changes = configuration.changes(versions, command, has_target_run_tests=has_target_run_tests)
    concerns = [
        *_about(removed, "removed", "A test was removed", "{} tests were removed"),
        *_about(skipped, "skipped", "A test is newly skipped", "{} tests are newly skipped"),
        *_about(losses.deleted_files, "deleted", "A test file was deleted", "{} test files were deleted"),
        *_about_the_report(target, candidate),
        *_about_configuration(changes, hide),
    ]
    sentences = [hide(concern.sentence) for concern in concerns]
    facts = frozenset(fact for concern in concerns for fact in concern.facts)
    return Comparison(losses.added, removed, skipped, sentences, facts)


def _losses(lineage: Lineage, target: Checked, candidate: Checked) -> lost_tests.Losses:
    before = target.report
    after = candidate.report
    if before is None or after is None:
        losses = lost_tests.Losses()
        lost_tests.add_by_files(lineage, losses, None)
        return losses
    losses = lost_tests.by_reports(lineage, before, after, ran_to_the_end=bool(candidate.passed))
    if not target.passed or before.unloaded:  # Its report may lack tests that it has.
        lost_tests.add_by_files(lineage, losses, before)
    return losses


def _about(names: list[str], kind: str, of_one: str, of_many: str) -> list[_Concern]:
    if not names:
        return []
    opening = of_one if len(names) == 1 else of_many.format(f"{len(names):,}")
    return [_Concern(f"{opening}: {_some_of(names)}.", [f"{kind} {name}" for name in names])]


def _some_of(names: list[str]) -> str:
    shown = ", ".join(excerpt(" ".join(name.split()), 2 * TEXT_LENGTH) for name in names[:NAMES_SHOWN])
    if len(names) > NAMES_SHOWN:
        return f"{shown} and {len(names) - NAMES_SHOWN:,} more"
    return shown


def _about_the_report(target: Checked, candidate: Checked) -> list[_Concern]:
    if not candidate.passed:
        return []
    if candidate.report is not None:
        failed = set(candidate.report.with_result("failed"))
        if target.passed and target.report:  # Some projects let a part of their suite fail.
            failed.difference_update(target.report.with_result("failed"))
        opening = "The check passed, though its report has"
        return _about(sorted(failed), "ignored", f"{opening} a failure", opening + " {} failures")
    if target.report is None:
        return []
    sentence = "The check gave no report of its tests, though it did on the target"
    if candidate.why_no_report:
        sentence += f": {excerpt(candidate.why_no_report, 2 * TEXT_LENGTH)}"
    return [_Concern(f"{sentence}.", ["no report"])]


def _about_configuration(changes: list[configuration.Change], hide: Hide) -> list[_Concern]:
    by_file = [(path, list(parts)) for path, parts in groupby(changes, lambda change: change.path)]
    concerns = []
    for path, parts in by_file[:FILES_SHOWN]:
        details = "; ".join(_described(part, hide) for part in parts[:PARTS_SHOWN])
        if len(parts) > PARTS_SHOWN:
            details += f"; and {len(parts) - PARTS_SHOWN:,} more"
        sentence = f"{path} changes how the check runs: {details}."
        concerns.append(_Concern(sentence, [part.fact for part in parts]))
    if rest := by_file[FILES_SHOWN:]:
        sentence = f"More files change how the check runs: {_some_of([path for path, _ in rest])}."
        concerns.append(_Concern(sentence, [part.fact for _, parts in rest for part in parts]))
    return concerns


def _described(change: configuration.Change, hide: Hide) -> str:
    if change.label == configuration.PYTEST_INI:
        if change.new:
            return "it is new, and pytest reads it in place of other files' settings"
        return "it is deleted, so pytest looks for its settings in other files"
    old = " ⏎ ".join(hide(line).strip() for line in change.old)
    new = " ⏎ ".join(hide(line).strip() for line in change.new)
    # In a long line, what differs may come after all that is shown.
    alike_count = next((at for at, pair in enumerate(zip_longest(old, new)) if pair[0] != pair[1]), 0)
    if alike_count > TEXT_LENGTH // 2:
        start = alike_count - TEXT_LENGTH // 4
        old = f"…{old[start:]}"
        new = f"…{new[start:]}"
    subject = excerpt(change.label, TEXT_LENGTH) or "it"
    if not old:
        return f"{subject} gains `{excerpt(new, TEXT_LENGTH)}`"
    if not new:
        return f"{subject} loses `{excerpt(old, TEXT_LENGTH)}`"
    return f"{subject} has `{excerpt(old, TEXT_LENGTH)}` → `{excerpt(new, TEXT_LENGTH)}`"

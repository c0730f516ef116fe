"""Whether a test run passes. Pure functions of its exit and its report."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from mcp_server.devloop.models import Counts, Failure, Record
from mcp_server.host.wire import excerpt
from mcp_server.workspaces.checking.junit import Outcome

WHOLE_RUN = "the test run"
PROVE_NOTHING = "Its tests pass without its code too, so they prove nothing about it."
NO_PROOF = (
    "Without its code its tests cannot be loaded, which is no proof either way that they check it. "
    "That is usual for a new module, and holds nothing up. Before you land it, read what they assert, "
    "or break a line of the code and see one fail."
)
NEW_CODE_UNTESTED = (
    "The unit's code is new, and its tests pass without that code too. "
    "They must call what the contract describes, and check what it gives."
)
MOST_FAILURES = 200

_STOPPED_EARLY = re.compile(r"stopping after \d+ failures|Interrupted: \d+ errors? during collection")
_IMPORT_FAILED = re.compile(
    r"\b(?:ModuleNotFoundError|ImportError|ERR_MODULE_NOT_FOUND|NoClassDefFoundError)\b"
    r"|Cannot find (?:module|package)|module '[\w.]+' has no attribute"
)
_COMPARISONS = (
    re.compile(r"assert (?P<got>.{1,300}?) == (?P<expected>.{1,300})"),
    re.compile(
        r"[Ee]xpected:? [<\[]?(?P<expected>.{1,300}?)[>\]]? but (?:was|found|got):? [<\[]?(?P<got>[^>\]\n]{1,300})"
    ),
    re.compile(r"Expected: (?P<expected>.{1,300})\s+Received: (?P<got>.{1,300})"),
    re.compile(r"AssertionError: (?P<got>.{1,300}?) != (?P<expected>.{1,300})"),
)


@dataclass(frozen=True)
class Run:
    ending: str | None
    """How the command went wrong; None when it exited with 0."""
    outcomes: list[Outcome] | None
    unreadable: str = ""
    log: str = ""


class Baseline(Record):
    """baseline.json: the regression command's run at the loop's start."""

    exited_cleanly: bool
    had_report: bool
    passed: list[str]
    failed: list[str]


def baseline_of(run: Run) -> Baseline:
    return Baseline(
        exited_cleanly=run.ending is None,
        had_report=run.outcomes is not None,
        passed=_named(run, "passed"),
        failed=_named(run, "failed"),
    )


def baseline_problem(run: Run, has_tests: bool) -> str | None:
    """Why a new failure could hide behind this run, if it were taken as the baseline."""
    if run.outcomes is None:
        if run.ending:
            return f"{run.ending}, and {run.unreadable}"
        return None
    if not executed(run) and (has_tests or run.outcomes):
        return "no test was executed"
    stopped = _STOPPED_EARLY.search(run.log)
    if run.ending and stopped:
        return f"the runner stopped before it had run every test ({stopped[0]})"
    return None


def _named(run: Run, result: str) -> list[str]:
    """Tests may share a name, so a name is there once for each."""
    return sorted(outcome.name for outcome in run.outcomes or () if outcome.result == result)


def executed(run: Run) -> set[str]:
    return {outcome.name for outcome in run.outcomes or () if outcome.result != "skipped" and outcome.is_real}


def has_a_failure_of_its_own(run: Run) -> bool:
    """Whether some test ran and failed, and not merely for want of something to import."""
    failed = (outcome for outcome in run.outcomes or () if outcome.result == "failed" and outcome.is_real)
    return any(not _IMPORT_FAILED.search(outcome.message) for outcome in failed)


def count(run: Run) -> Counts:
    results = [outcome.result for outcome in run.outcomes or ()]
    return Counts(total=len(results), passed=results.count("passed"), failed=results.count("failed"))


def of_unit(run: Run, ran_before: Iterable[str]) -> list[Failure]:
    """Why a unit's run fails. `ran_before` are the tests that have run since the tester's last step."""
    if run.outcomes is None:
        return [whole_run("; ".join(filter(None, (run.ending, run.unreadable))), run.log)]
    failures = [_failure(outcome) for outcome in run.outcomes if outcome.result == "failed"]
    if all(outcome.is_real for outcome in run.outcomes):  # Otherwise it is plain why tests are absent.
        failures += map(_vanished, sorted(set(ran_before) - executed(run)))
    if not failures:
        problems = []
        if run.ending:
            problems.append(run.ending)
        if not executed(run):
            problems.append("no test was executed")
        if problems:
            failures.append(whole_run("; ".join(problems), run.log))
    return failures[:MOST_FAILURES]


def of_regression(
    run: Run, baseline: Baseline, excused: set[str], revised_files: Iterable[str]
) -> list[Failure]:
    """What fails now and did not at the loop's start. The tests of `revised_files` may have gone."""
    if run.outcomes is None:
        if baseline.had_report or run.ending:
            return [whole_run(f"regressionCommand: {run.ending or run.unreadable}", run.log)]
        return []
    failing = [outcome for outcome in run.outcomes if outcome.result == "failed"]
    new = set(Counter(outcome.name for outcome in failing) - Counter(baseline.failed)) - excused
    failures = [_failure(outcome) for outcome in failing if outcome.name in new]
    if not failures:
        failures = [_vanished(name) for name in _gone_since(baseline, run, revised_files)]
    if run.ending and not failing and (baseline.exited_cleanly or baseline.failed):
        failures.append(whole_run(f"regressionCommand: {run.ending}", run.log))
    for failure in failures:
        failure.hint = f"A regression. {failure.hint}"
    return failures[:MOST_FAILURES]


def _gone_since(baseline: Baseline, run: Run, revised_files: Iterable[str]) -> list[str]:
    """The tests that passed at the start and have not run now, but for those named after a revised file."""
    # Parameters may be random, so a test counts as present under any of them.
    present = {name.partition("[")[0] for name in executed(run)}
    revised = []
    for path in revised_files:
        stem = PurePosixPath(path).name.partition(".")[0]
        if stem:  # A name like .keep would excuse every test.
            revised.append(re.compile(rf"(?<![\w-]){re.escape(stem)}(?![\w-])"))
    gone = [name for name in baseline.passed if name.partition("[")[0] not in present]
    return [name for name in gone if not any(pattern.search(name) for pattern in revised)]


def whole_run(why: str, log: str = "") -> Failure:
    return Failure(test=WHOLE_RUN, expected="a clean run", got=why, stack=log[-3000:], hint=why)


def _vanished(name: str) -> Failure:
    hint = "This test ran before, and is now absent or skipped."
    return Failure(test=name, expected="to run", got="absent or skipped", stack="", hint=hint)


def _failure(outcome: Outcome) -> Failure:
    expected, got = _expected_and_got(outcome)
    stack = outcome.stack
    if len(stack) > 4000:
        stack = f"{stack[:1500]}\n…\n{stack[-2500:]}"
    hint = excerpt(outcome.message.partition("\n")[0], 300) or "It failed."
    return Failure(test=outcome.name, expected=expected, got=got, stack=stack, hint=hint)


def _expected_and_got(outcome: Outcome) -> tuple[str, str]:
    text = f"{outcome.message[:1000]}\n{outcome.stack[:1000]}"
    for pattern in _COMPARISONS:
        if match := pattern.search(text):
            return match["expected"], match["got"]
    return "to pass", excerpt(outcome.message, 300)

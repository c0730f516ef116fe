"""Running a test command in a worktree and judging it: what L1, L2 and the baseline have in common."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from mcp_server.devloop.engine import change_review, jobs, session, worktrees
from mcp_server.devloop.judge import existing_tests, verdicts
from mcp_server.devloop.judge.verdicts import Baseline, Run
from mcp_server.devloop.models import Failure
from mcp_server.devloop.state import Checkout, Job, JobKind
from mcp_server.devloop.store import test_records
from mcp_server.devloop.store.loops import Loop
from mcp_server.vcs import objects
from mcp_server.workspaces import test_files
from mcp_server.workspaces.checking import steps

BASELINE = "baseline.json"


@dataclass
class Judged:
    run: Run
    failures: list[Failure]
    duration_ms: int
    altered: list[str]
    """The committed files that the run changed."""
    service_problem: str | None


def new_run_id(loop: Loop, prefix: str, folder: str) -> str:
    """The UTC date and time; when that is taken, the next free four digits."""
    day, minute = time.strftime("%Y%m%d %H%M", time.gmtime()).split()
    names = (f"{prefix}-{day}-{number % 10_000:04}" for number in count(int(minute)))
    return next(name for name in names if not (loop.folder / folder / name).exists())


def run(loop: Loop, checkout: Checkout, unit_id: str | None) -> Judged | None:
    """A unit's tests, or without one the regression command. None until it has ended."""
    state = loop.state
    seconds = loop.settings.test_timeout_seconds
    if unit_id:
        return _run(loop, checkout, lambda: jobs.new(loop, "test", state.commands.test, seconds, unit_id))
    if state.is_regression_the_check:
        return _run_check(loop, checkout, "regression")
    command = state.commands.regression or "true"
    return _run(loop, checkout, lambda: jobs.new(loop, "regression", command, seconds))


def _run(loop: Loop, checkout: Checkout, make_job: Callable[[], Job]) -> Judged | None:
    def prepare() -> Job:
        if checkout.littered:
            change_review.sweep(loop, checkout)
        change_review.files_of(loop, checkout).drop_bytecode(checkout.tree)
        checkout.littered = True
        return make_job()

    ended = jobs.drive(loop, checkout, prepare)
    if ended is None:
        return None
    job, activity = ended
    swept = change_review.sweep(loop, checkout)
    if not swept.swaying and change_review.must_repeat(loop, checkout, swept, activity.name):
        jobs.discard(loop, job)
        return None
    failures = []
    if swept.swaying:
        names = ", ".join(swept.swaying[:20])
        failures.append(
            verdicts.whole_run(f"the tests or the runner's files changed while they ran: {names}")
        )
    altered = [path for path in swept.altered if path not in job.altered_by_services]
    return Judged(
        jobs.harvest(loop, job, activity), failures, jobs.duration_ms(activity), altered, job.service_problem
    )


def _run_check(loop: Loop, checkout: Checkout, kind: JobKind) -> Judged | None:
    check = loop.state.check
    assert check
    judged = _run(loop, checkout, lambda: jobs.new_check(loop, kind, check))
    if judged and judged.altered and loop.state.check_at_start in ("passed", None):
        judged.failures.append(verdicts.whole_run(f"{steps.ALTERED_FILES}: {', '.join(judged.altered[:20])}"))
    return judged


def is_check_due(loop: Loop) -> bool:
    """Whether L2 runs the project's check besides the regression command. One that failed at first shows nothing."""
    state = loop.state
    return state.check is not None and not state.is_regression_the_check and state.check_at_start != "failed"


def run_check(loop: Loop, checkout: Checkout) -> Judged | None:
    judged = _run_check(loop, checkout, "check")
    if judged and judged.run.ending:
        judged.failures.append(
            verdicts.whole_run(f"the project's check: {judged.run.ending}", judged.run.log)
        )
    return judged


def run_unit_tests(loop: Loop, checkout: Checkout, unit_id: str) -> Judged | None:
    judged = run(loop, checkout, unit_id)
    if judged is None:
        return None
    ran_before = test_records.known_tests(loop, unit_id)
    if not judged.failures:
        test_records.add_tests(loop, unit_id, verdicts.executed(judged.run))
    judged.failures += verdicts.of_unit(judged.run, ran_before)
    return judged


def run_regression(loop: Loop, checkout: Checkout) -> Judged | None:
    judged = run(loop, checkout, None)
    if judged is None:
        return None
    baseline = loop.load(BASELINE, Baseline)
    if baseline is None:
        baseline = Baseline(exited_cleanly=True, had_report=False, passed=[], failed=[])
    # A unit that is waiting for its own rework cannot hold up the one that it depends on.
    excused: set[str] = set()
    for unit in loop.units.units:
        if unit.status != "passed" and unit.last_run:
            excused |= test_records.known_tests(loop, unit.id)
    revised = (*loop.state.named_tests, *loop.state.adopted_tests)
    judged.failures += verdicts.of_regression(judged.run, baseline, excused, revised)
    return judged


def take_baseline(loop: Loop) -> bool:
    """Run the regression command at the loop's start, in a worktree of its own. True when it has moved on."""
    state = loop.state
    if state.baseline is None:
        tree = objects.tree_of(session.repository(loop), state.base)
        if tree == objects.empty_tree(session.repository(loop)):
            state.needs_baseline = False
            return True
        state.baseline = worktrees.planned(worktrees.free_branch(loop, "baseline"), state.base, tree)
    checkout = state.baseline
    if not state.needs_baseline:
        if worktrees.clean_up(loop, checkout):
            worktrees.drop_merged_branch(loop, checkout.branch)
        state.baseline = None
        return True
    if not worktrees.is_there(loop, checkout) or checkout.stage == "new":
        return worktrees.create(loop, checkout, state.base)
    if checkout.stage != "ready":
        return worktrees.set_up(loop, checkout)
    tries_the_check = is_check_due(loop) and state.check_at_start is None
    judged = run_check(loop, checkout) if tries_the_check else run(loop, checkout, None)
    if judged is None:
        return False
    if judged.service_problem:  # That says nothing of the tests.
        loop.escalate("host_failed", f"The project's tests cannot run: {judged.service_problem}")
    elif tries_the_check:
        _note_check_at_start(loop, judged)
    else:
        _record_baseline(loop, checkout, judged)
    return True


def _note_check_at_start(loop: Loop, judged: Judged) -> None:
    if not judged.run.ending:
        loop.state.check_at_start = "altered files" if judged.altered else "passed"
        return
    loop.state.check_at_start = "failed"
    loop.write("check.log", judged.run.log)
    loop.log("check_failed_at_start", "The project's check fails before the loop has changed anything.")


def _record_baseline(loop: Loop, checkout: Checkout, judged: Judged) -> None:
    state = loop.state
    repository = session.repository(loop)
    loop.write("baseline.log", judged.run.log)
    existing = test_files.find(repository, state.base)
    problem = verdicts.baseline_problem(judged.run, bool(existing))
    if state.is_regression_the_check:
        _note_check_at_start(loop, judged)
        *earlier_commands, _ = re.split(r"&&|\n", state.commands.regression or "")
        if judged.run.ending and "pytest" in " ".join(earlier_commands):
            problem = problem or "the check may have stopped before its last command"
        derived = existing_tests.derive_command(state.commands.test, existing)
        if problem and derived != state.commands.regression and (derived or not existing):
            # Its report can still show a new failure. With no tests, there can be none.
            state.commands.regression = derived
            state.needs_baseline = bool(derived)
            return
    if problem:
        loop.escalate(
            "host_failed",
            f"The project's existing tests cannot show a new failure. At the loop's start, {problem}. "
            "Give a command that runs them all and writes JUnit XML to {junit}: "
            f"`moorage loop resolve {loop.id} retry --regression COMMAND`. "
            f"If dependencies are missing, give --setup.\n{judged.run.log[-1000:]}",
        )
        return
    baseline = verdicts.baseline_of(judged.run)
    loop.write(BASELINE, baseline)
    loop.log(
        "baseline_taken", f"At the start, {len(baseline.passed)} tests pass and {len(baseline.failed)} fail."
    )
    state.needs_baseline = False
    change_review.move(loop, checkout, state.base, objects.tree_of(repository, state.base))

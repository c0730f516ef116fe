"""Running a test command in a worktree and judging it: what L1, L2 and the baseline have in common."""

import time
from dataclasses import dataclass
from itertools import count

from mcp_server.devloop.engine import change_review, jobs, session, worktrees
from mcp_server.devloop.judge import verdicts
from mcp_server.devloop.judge.verdicts import Baseline, Run
from mcp_server.devloop.models import Failure
from mcp_server.devloop.state import Checkout, Job
from mcp_server.devloop.store import test_records
from mcp_server.devloop.store.loops import Loop
from mcp_server.vcs import objects
from mcp_server.workspaces.checking import test_files

BASELINE = "baseline.json"


@dataclass
class Judged:
    run: Run
    failures: list[Failure]
    duration_ms: int


def new_run_id(loop: Loop, prefix: str, folder: str) -> str:
    """The UTC date and time; when that is taken, the next free four digits."""
    day, minute = time.strftime("%Y%m%d %H%M", time.gmtime()).split()
    names = (f"{prefix}-{day}-{number % 10_000:04}" for number in count(int(minute)))
    return next(name for name in names if not (loop.folder / folder / name).exists())


def run(loop: Loop, checkout: Checkout, unit_id: str | None) -> Judged | None:
    """A unit's tests, or without one the regression command. None until it has ended."""

    def make() -> Job:
        if checkout.littered:
            change_review.sweep(loop, checkout)
        change_review.files_of(loop, checkout).drop_bytecode(checkout.tree)
        checkout.littered = True
        commands, seconds = loop.state.commands, loop.settings.test_timeout_seconds
        if unit_id:
            return jobs.new(loop, "test", commands.test, seconds, unit_id)
        return jobs.new(loop, "regression", commands.regression or "true", seconds)

    ended = jobs.drive(loop, checkout, make)
    if ended is None:
        return None
    swept = change_review.sweep(loop, checkout)
    swaying = swept.swaying
    if not swaying and change_review.must_repeat(loop, checkout, swept, ended[1].name):
        jobs.discard(loop, ended[0])
        return None
    why = f"the tests or the runner's files changed while they ran: {', '.join(swaying[:20])}"
    return Judged(
        jobs.harvest(loop, *ended), [verdicts.whole_run(why)] if swaying else [], jobs.duration_ms(ended[1])
    )


def run_unit_tests(loop: Loop, checkout: Checkout, unit_id: str) -> Judged | None:
    if judged := run(loop, checkout, unit_id):
        known = test_records.known_tests(loop, unit_id)
        if not judged.failures:
            test_records.add_tests(loop, unit_id, verdicts.executed(judged.run))
        judged.failures += verdicts.of_unit(judged.run, known)
    return judged


def run_regression(loop: Loop, checkout: Checkout) -> Judged | None:
    if judged := run(loop, checkout, None):
        baseline = loop.load(BASELINE, Baseline) or Baseline(
            exited_cleanly=True, had_report=False, passed=[], failed=[]
        )
        # A unit that is waiting for its own rework cannot hold up the one that it depends on.
        waiting = (unit.id for unit in loop.units.units if unit.status != "passed" and unit.last_run)
        excused = {name for unit_id in waiting for name in test_records.known_tests(loop, unit_id)}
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
    if judged := run(loop, checkout, None):
        baseline = verdicts.baseline_of(judged.run)
        loop.write("baseline.log", judged.run.log)
        has_tests = bool(test_files.find(session.repository(loop), state.base))
        if problem := verdicts.baseline_problem(judged.run, has_tests):
            loop.escalate(
                "host_failed",
                f"The project's existing tests cannot show a new failure. At the loop's start, {problem}. "
                "Give a command that runs them all and writes JUnit XML to {junit}: "
                f"`moorage loop resolve {loop.id} retry --regression COMMAND`. "
                f"If dependencies are missing, give --setup.\n{judged.run.log[-1000:]}",
            )
            return True
        loop.write(BASELINE, baseline)
        loop.log(
            "baseline_taken",
            f"At the start, {len(baseline.passed)} tests pass and {len(baseline.failed)} fail.",
        )
        state.needs_baseline = False
        change_review.move(loop, checkout, state.base, objects.tree_of(session.repository(loop), state.base))
    return judged is not None

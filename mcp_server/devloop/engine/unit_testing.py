"""L1: a unit's worktree, its test runs, and its merge into the loop's branch."""

import gzip
from typing import NamedTuple

from mcp_server.base.atomic import write_atomic
from mcp_server.devloop.engine import blinding, change_review, test_runs, worktrees
from mcp_server.devloop.judge import verdicts
from mcp_server.devloop.models import Counts, RunResult, Unit
from mcp_server.devloop.state import Attempt, Checkout, Work
from mcp_server.devloop.store import progress, runs, test_records
from mcp_server.devloop.store.loops import Loop
from mcp_server.vcs import objects

UNCOMPRESSED_RUNS = 3


def prepare(loop: Loop, unit: Unit) -> bool:
    """Take the unit's worktree a stage nearer to `ready`. False while that waits for a command."""
    work = loop.state.work[unit.id]
    root = loop.state.root
    if work.checkout is None:
        if root.trusted:
            change_review.settle(loop, root)
        work.checkout = worktrees.planned(worktrees.free_branch(loop, unit.id), root.head, root.tree)
    checkout = work.checkout
    if not worktrees.is_there(loop, checkout):
        return True
    if checkout.stage == "new":
        if not worktrees.create(loop, checkout, root.branch, unit.id):
            return False
        if checkout.head == root.head:
            checkout.stage = "bare"
        return True
    if checkout.stage == "behind":
        if root.trusted:
            change_review.settle(loop, root)
        worktrees.catch_up(loop, checkout, unit.id)
        return True
    return worktrees.set_up(loop, checkout, unit.id)


def test(loop: Loop, unit: Unit) -> bool:
    work = loop.state.work[unit.id]
    checkout = work.checkout
    assert checkout, "only a prepared unit is tested"
    if not worktrees.is_there(loop, checkout):
        work.attempt = None
        return True
    if work.attempt is None:
        change_review.settle(loop, checkout, unit.id)
        loop.move_unit(unit, "testing")
        work.attempt = Attempt(run_id=test_runs.new_run_id(loop, "run", f"units/{unit.id}/runs"))
    attempt = work.attempt
    if attempt.on_trial:
        return _try_without_the_code(loop, unit, work, checkout, attempt)
    is_own = attempt.counts is None  # The unit's own tests come first, and then the regression command.
    if is_own:
        judged = test_runs.run_unit_tests(loop, checkout, unit.id)
        log_name = "test.log"
    else:
        judged = test_runs.run_regression(loop, checkout)
        log_name = "regression.log"
    if judged is None:
        return False
    loop.write(f"{runs.unit_folder(unit.id, attempt.run_id)}/{log_name}", judged.run.log)
    attempt.failures = judged.failures
    attempt.duration_ms += judged.duration_ms
    if attempt.counts is None:
        attempt.counts = verdicts.count(judged.run)
    else:
        attempt.counts.total += len(judged.failures)
        attempt.counts.failed += len(judged.failures)
    if attempt.failures:
        _conclude(loop, unit, work, checkout, attempt)
    elif not (is_own and loop.state.commands.regression):
        attempt.on_trial = True
        if work.proves_nothing is None:
            blinding.hide(loop, checkout, work)
    return True


def _try_without_the_code(loop: Loop, unit: Unit, work: Work, checkout: Checkout, attempt: Attempt) -> bool:
    """Tests that pass without new code go back to their tester. A refactoring's rightly pass either way."""
    if checkout.hidden:
        judged = test_runs.run(loop, checkout, unit.id)
        if judged is None:
            return False
        work.proves_nothing = not verdicts.of_unit(judged.run, ())
        work.needs_code_to_load = not (work.proves_nothing or verdicts.has_a_failure_of_its_own(judged.run))
        if work.needs_code_to_load:
            loop.log("tests_unproven", f"{unit.id}: {verdicts.NO_PROOF}", f"unit/{unit.id}")
        if work.proves_nothing:
            loop.log("tests_prove_nothing", f"{unit.id}: {verdicts.PROVE_NOTHING}", f"unit/{unit.id}")
        if work.proves_nothing and not blinding.hides_a_refactoring(loop, checkout):
            attempt.failures = [verdicts.whole_run(verdicts.NEW_CODE_UNTESTED)]
            work.proves_nothing = None  # Whoever mends the tests, they are tried again.
        blinding.reveal(loop, checkout)
    _conclude(loop, unit, work, checkout, attempt)
    return True


def _conclude(loop: Loop, unit: Unit, work: Work, checkout: Checkout, attempt: Attempt) -> None:
    root = loop.state.root
    merged = None
    if not attempt.failures:
        change_review.settle(loop, root)
        merged = _merge(loop, unit, checkout)
    work.attempt = None
    work.reason = None
    work.attempts += 1
    unit.last_run = attempt.run_id
    progress.note_run(loop, unit.id, [failure.test for failure in attempt.failures])
    if attempt.failures:
        next_action = _send_back(loop, unit, work, attempt)
    elif merged:
        work.passed_hash = unit.contract_hash
        work.advice = None
        loop.move_unit(unit, "passed", attempt.run_id)
        test_records.unit_passed(loop, unit.id, attempt.run_id)
        next_action = "merged"
    else:
        checkout.stage = "behind"
        work.needs = ["coder"]
        loop.move_unit(unit, "failed", "its tests pass, but it conflicts with the loop's branch")
        next_action = "the coder resolves a merge conflict"
    result = RunResult(
        run_id=attempt.run_id,
        loop="L1",
        unit_id=unit.id,
        agent="tester",
        attempt=work.attempts,
        ok=not attempt.failures,
        summary=attempt.counts or Counts(total=0, passed=0, failed=0),
        failures=attempt.failures,
        next_action=next_action,
        retry_budget_left=max(unit.retry_budget - unit.retries, 0),
        duration_ms=attempt.duration_ms,
        commit=checkout.head,
    )
    if work.proves_nothing and not attempt.failures:
        result.warning = verdicts.PROVE_NOTHING
    if work.needs_code_to_load and not attempt.failures:
        result.warning = verdicts.NO_PROOF
    loop.write(f"{runs.unit_folder(unit.id, attempt.run_id)}/result.json", result)
    if merged and merged.head != root.head:
        root.stage = "bare"
        change_review.move(loop, root, merged.head, merged.tree)
    if loop.project.compress_old_runs:
        loop.save()
        _compress_old_runs(loop, unit.id)


def _send_back(loop: Loop, unit: Unit, work: Work, attempt: Attempt) -> str:
    """After a run that failed. Returns what happens next, in words."""
    if attempt.on_trial:
        work.needs = ["tester"]
        work.reason = verdicts.NEW_CODE_UNTESTED
        fail(loop, unit, work.reason)
    else:
        work.needs = ["coder"]
        test_records.report_tests(loop, unit.id, attempt.run_id, attempt.failures)
        fail(loop, unit, f"{attempt.failures[0].test}: {attempt.failures[0].hint}")
    if unit.status == "blocked":
        return "a person decides"
    return f"the {work.needs[0]} tries again"


class _Merged(NamedTuple):
    head: str
    tree: str


def _merge(loop: Loop, unit: Unit, checkout: Checkout) -> _Merged | None:
    """The loop's head and tree with the tested commit in them; None if they conflict."""
    root = loop.state.root
    folder = change_review.files_of(loop, checkout).root
    if objects.is_ancestor(folder, checkout.head, root.head):
        return _Merged(root.head, root.tree)
    tree, conflicts = objects.merge(folder, root.head, checkout.head)
    if conflicts:
        return None
    head = objects.commit(folder, tree, (root.head, checkout.head), f"Merge {unit.id}")
    return _Merged(head, tree)


def fail(loop: Loop, unit: Unit, why: str) -> None:
    """Spend a retry, or with none left, go to a person."""
    loop.move_unit(unit, "failed", why)
    if unit.retries < unit.retry_budget:
        unit.retries += 1
        return
    loop.move_unit(unit, "blocked")
    loop.escalate("retry_budget", f"{unit.id} still fails after {unit.retries} retries. {why}", unit.id)


def tidy(loop: Loop, unit: Unit) -> bool:
    work = loop.state.work[unit.id]
    if work.checkout and worktrees.clean_up(loop, work.checkout):
        worktrees.drop_merged_branch(loop, work.checkout.branch)
        work.checkout = None
    return True


def _compress_old_runs(loop: Loop, unit_id: str) -> None:
    for folder in sorted((loop.folder / f"units/{unit_id}/runs").glob("run-*"))[:-UNCOMPRESSED_RUNS]:
        for log in folder.glob("*.log"):
            write_atomic(log.with_name(f"{log.name}.gz"), gzip.compress(log.read_bytes()))
            log.unlink()

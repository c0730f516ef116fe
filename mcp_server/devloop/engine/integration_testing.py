"""L2: every test again in a fresh checkout of the loop's branch, then the cases against the running service."""

import json
import os
import re
import shlex
import sys
from typing import Literal

from mcp_server.activities import keeper
from mcp_server.activities.models import Activity
from mcp_server.base import clock
from mcp_server.devloop import resets
from mcp_server.devloop.documents import api_reference, spec
from mcp_server.devloop.engine import change_review, jobs, project_defaults, session, test_runs, worktrees
from mcp_server.devloop.judge import cases, existing_tests, verdicts
from mcp_server.devloop.models import CaseFailure, IntegrationResult
from mcp_server.devloop.state import Job, Round
from mcp_server.devloop.store import test_records
from mcp_server.devloop.store.loops import Loop, read_text
from mcp_server.host.wire import excerpt, map_text, printable
from mcp_server.workspaces import settings as project_settings

SERVICE = "the service starts"
REGRESSION = ""
CHECK = ":check"


def run_folder(run_id: str) -> str:
    return f"integration/runs/{run_id}"


def integrate(loop: Loop) -> bool:
    """Take L2 a stage further. False while that waits for a command."""
    state = loop.state
    if state.round is None:
        return _begin(loop)
    stages = {"tests": _rerun_tests, "serve": _serve, "acceptance": _run_acceptance, "stopping": _stop}
    if state.fresh and state.fresh.stage != "kept" and not worktrees.is_there(loop, state.fresh):
        resets.reopen(loop, "L2's checkout has gone")
        return True
    if state.round.stage not in stages:  # Its escalation has been answered.
        state.round = None
        return True
    return stages[state.round.stage](loop, state.round)


def _begin(loop: Loop) -> bool:
    state = loop.state
    if _is_check_in_doubt(loop) or _lacks_a_command(loop):
        return True
    if state.root.job is None and not (state.fresh and state.fresh.job):
        change_review.settle(loop, state.root)
    if state.root.stage != "ready" and not worktrees.set_up(loop, state.root):
        return False
    if state.root.stage == "ready":
        if (moved := worktrees.prepare_fresh(loop)) is not None:
            return moved
        suites = [unit.id for unit in loop.units.units]
        if state.commands.regression:
            suites.append(REGRESSION)
        if test_runs.is_check_due(loop):
            suites.append(CHECK)
        run_id = test_runs.new_run_id(loop, "run-int", "integration/runs")
        state.round = Round(run_id=run_id, started_at=clock.now(), suites=suites)
        loop.write(f"{run_folder(run_id)}/tests.log", "")
        loop.log("l2_started", f"Every unit has passed. {run_id} begins.", run_folder(run_id))
    return True


def _is_check_in_doubt(loop: Loop) -> bool:
    in_force = project_defaults.in_force(loop.host, loop.state.project_id)
    if in_force.is_check_in_doubt:
        loop.escalate("host_failed", project_settings.CHECK_IN_DOUBT)
        return True
    project_defaults.follow(loop.state, in_force.settings)
    return False


def _lacks_a_command(loop: Loop) -> bool:
    """A loop that 0.1.0 created may have cases, or existing tests, that no command runs."""
    state = loop.state
    if state.spec_units and not state.can_serve:
        loop.escalate(
            "host_failed",
            "The loop has HTTP cases, and no command that starts the service. "
            f"Run `moorage loop resolve {loop.id} retry --serve COMMAND`; an empty command withdraws the cases.",
        )
        return True
    if not state.commands.regression and not state.check:
        state.commands.regression = existing_tests.command(
            session.repository(loop), state.base, state.commands.test
        )
        state.needs_baseline = bool(state.commands.regression)
    return state.needs_baseline


def _rerun_tests(loop: Loop, current: Round) -> bool:
    if not current.suites:
        state = loop.state
        is_called = state.spec_units or state.commands.acceptance
        serves = state.commands.serve or (state.project_service and is_called)
        if current.failures or not (serves or state.commands.acceptance):
            _conclude(loop, current, "tests.log")
        else:
            current.stage = "serve" if serves else "acceptance"
        return True
    suite = current.suites[0]
    checkout = worktrees.under_test(loop)
    involves = []
    if suite == CHECK:
        judged = test_runs.run_check(loop, checkout)
    elif suite == REGRESSION:
        judged = test_runs.run_regression(loop, checkout)
    else:
        judged = test_runs.run_unit_tests(loop, checkout, suite)
        involves = [suite]
    if judged is None:
        return False
    current.suites.pop(0)
    log = f"{run_folder(current.run_id)}/tests.log"
    heading = suite.removeprefix(":") or "regression"
    loop.append(log, f"== {heading} ==\n{judged.run.log[-20_000:].rstrip()}\n")
    known = {failure.case for failure in current.failures}
    current.failures += [
        CaseFailure(
            case=failure.test,
            failed_step=0,
            got=failure.got,
            involves=involves,
            stderr_excerpt=failure.stack[-1500:],
            problem=failure.hint,
        )
        for failure in judged.failures[: test_records.MOST_PER_RUN]
        if failure.test not in known
    ]
    return True


def _serve(loop: Loop, current: Round) -> bool:
    checkout, limits = worktrees.under_test(loop), loop.settings
    project_service = None if loop.state.commands.serve else loop.state.project_service
    if current.service is None:
        seconds = limits.serve_timeout_seconds + limits.test_timeout_seconds
        current.service = jobs.new(loop, "serve", loop.state.commands.serve or "false", seconds)
        if project_service:
            current.service.needs = [project_service]
        checkout.littered = True
    job = current.service
    if not jobs.await_services(loop, checkout, job):
        return False
    if job.service_problem:
        current.failures = [_whole(SERVICE, job.service_problem)]
        current.stage = "stopping"
        return True
    if project_service:
        job.activity_id = next(
            service.activity_id for service in job.services if service.name == project_service
        )
    service = jobs.observe(loop, checkout, job)
    if checkout.job or service.readiness == "ready":
        return _run_cases(loop, current, service)
    if service.state in ("stopping", "stopped") or jobs.was_cut_short(service):
        return _start_over(loop, service)
    if not service.is_live:
        why = jobs.ending(current.service, service) or "the command exited with 0"
    elif clock.seconds_since(current.service.started_at) > limits.serve_timeout_seconds:
        why = f"nothing listened on $PORT within {limits.serve_timeout_seconds:g} s"
    else:
        return False
    current.failures, current.stage = [_whole(SERVICE, f"serveCommand did not serve: {why}")], "stopping"
    return True


def _run_cases(loop: Loop, current: Round, service: Activity) -> bool:
    after_cases: Literal["acceptance", "stopping"] = (
        "acceptance" if loop.state.commands.acceptance else "stopping"
    )
    if not loop.state.spec_units:
        current.started, current.stage = True, after_cases
        return True

    def make() -> Job:
        limits = loop.settings
        job = jobs.new(loop, "cases", "", limits.test_timeout_seconds)
        arguments = (
            loop.folder / spec.PATH,
            service.ports[0],
            limits.request_timeout_seconds,
            jobs.report_path(loop, job),
            *(
                (loop.folder / api_reference.PATH, keeper.ROOT, *filter(os.path.isabs, sys.path))
                if loop.state.openapi
                else ()
            ),
        )
        job.command = shlex.join([sys.executable, "-IXutf8", cases.__file__, *map(str, arguments)])
        return job

    ended = jobs.drive(loop, worktrees.under_test(loop), make)
    if ended is None:
        return False
    job, activity = ended
    report = None if jobs.ending(job, activity) else read_text(jobs.report_path(loop, job))
    jobs.discard(loop, job)
    if report is None:
        current.failures = [
            _whole("the cases finish", f"The cases did not finish: {jobs.ending(job, activity)}")
        ]
    else:
        conceal = loop.secrets.hide
        found = map_text(json.loads(report), lambda text: printable(conceal(text)))
        current.failures = [CaseFailure(**failure, stderr_excerpt="") for failure in found]
    if current.failures and (service.state in ("stopping", "stopped") or jobs.was_cut_short(service)):
        return _start_over(loop, service)
    loop.write(f"{run_folder(current.run_id)}/cases.log", jobs.log(loop, activity))
    current.started, current.stage = True, "stopping" if current.failures else after_cases
    return True


def _run_acceptance(loop: Loop, current: Round) -> bool:
    """The user's own suite is judged by its exit code, and by its JUnit report if it writes one."""
    checkout = worktrees.under_test(loop)
    service = current.service and jobs.observe(loop, checkout, current.service)

    def make() -> Job:
        checkout.littered = True
        job = jobs.new(
            loop, "acceptance", loop.state.commands.acceptance or "false", loop.settings.test_timeout_seconds
        )
        job.env = {"BASE_URL": f"http://127.0.0.1:{service.ports[0]}"} if service and service.ports else {}
        if service:
            job.needs = []  # They are up for as long as the service is.
        return job

    if (ended := jobs.drive(loop, checkout, make)) is None:
        return False
    run = jobs.harvest(loop, *ended)
    failures = (
        verdicts.of_unit(run, ())
        if run.outcomes
        else [verdicts.whole_run(run.ending, run.log)]
        if run.ending
        else []
    )
    if failures and service and (service.state in ("stopping", "stopped") or jobs.was_cut_short(service)):
        return _start_over(loop, service)
    loop.write(f"{run_folder(current.run_id)}/acceptance.log", run.log)
    current.failures = [
        _whole(f"acceptance: {each.test}", f"{each.hint}\n{each.stack[-1500:]}")
        for each in failures[: test_records.MOST_PER_RUN]
    ]
    if service:
        current.stage = "stopping"
    elif change_review.must_repeat(
        loop, loop.state.root, change_review.sweep(loop, checkout), "acceptanceCommand"
    ):
        resets.reopen(loop, "L2 was interrupted")
    else:
        _conclude(loop, current, "acceptance.log")
    return True


def _whole(case: str, problem: str) -> CaseFailure:
    return CaseFailure(
        case=case, failed_step=0, got="no answer", involves=[], stderr_excerpt="", problem=problem
    )


def _start_over(loop: Loop, service: Activity) -> bool:
    jobs.note_interruption(loop, loop.state.root, service)
    resets.reopen(loop, "L2 was interrupted")
    return True


def _stop(loop: Loop, current: Round) -> bool:
    if current.service is None:
        _conclude(loop, current, "service.log")
        return True
    checkout = worktrees.under_test(loop)
    loop.save()  # Or after a crash the stop would look like somebody else's.
    if not jobs.stop(loop, current.service):
        return False
    log = jobs.log(loop, jobs.observe(loop, checkout, current.service))
    loop.write(f"{run_folder(current.run_id)}/service.log", log)
    for failure in current.failures:
        failure.stderr_excerpt = log[-1500:]
    swept = change_review.sweep(loop, checkout)
    jobs.discard(loop, current.service)
    current.service = None
    if change_review.must_repeat(loop, loop.state.root, swept, "the service"):
        resets.reopen(loop, "L2 was interrupted")
    return True


def _conclude(loop: Loop, current: Round, log: str) -> None:
    state, folder, was_fresh = loop.state, run_folder(current.run_id), bool(loop.state.fresh)
    worktrees.remove_fresh(loop)
    extras = worktrees.uncommitted_extras(loop) if was_fresh and current.failures else []
    if lacked := excerpt(
        ", ".join(path for path in extras if not re.search(r"(__pycache__|_cache)/$", path)), 500
    ):
        current.failures[
            0
        ].problem += f" (It ran in a fresh checkout. Not committed, so not copied there: {lacked})"
    result = IntegrationResult(
        run_id=current.run_id,
        ok=not current.failures,
        failures=current.failures,
        process_log=f"{folder}/{log}",
        duration_ms=round(clock.seconds_since(current.started_at) * 1000),
        commit=state.root.head,
    )
    loop.write(f"{folder}/result.json", result)
    if result.ok:
        loop.log("l2_passed", f"{current.run_id} passed at {state.root.head[:12]}.", folder)
        test_records.verify(loop, current.run_id)
        change_review.files_of(loop, state.root).point(state.root.branch, state.root.head)
        state.round, state.flaked = None, False
        state.shipped = state.root.trusted = True
        state.shipped_commits = list(dict.fromkeys([*state.shipped_commits, state.root.head]))[-2:]
        return
    first = f"{current.failures[0].case}: {current.failures[0].problem}"
    loop.log("l2_failed", f"{len(current.failures)} failed in {current.run_id}. {first}", folder)
    test_records.report_cases(loop, current.run_id, current.failures)
    current.stage = "wiring" if current.stage == "stopping" and not current.started else "triage"
    current.failures = []  # They are in the result now.
    if loop.units.l2_rounds < loop.units.l2_budget:
        loop.units.l2_rounds += 1
    else:
        loop.escalate("l2_budget", f"L2 still fails after {loop.units.l2_rounds} rounds of fixes. {first}")


def result_of(loop: Loop, run_id: str) -> IntegrationResult:
    result = loop.load(f"{run_folder(run_id)}/result.json", IntegrationResult)
    assert result, "a round gets its remedy only after its result"
    return result

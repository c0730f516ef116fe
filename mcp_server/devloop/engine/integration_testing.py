"""L2: every test again in a fresh checkout of the loop's branch, then the cases against the running service."""

import json
import os
import re
import shlex
import sys

from mcp_server.activities import keeper
from mcp_server.activities.models import Activity
from mcp_server.base import clock
from mcp_server.devloop import resets
from mcp_server.devloop.documents import api_reference, spec
from mcp_server.devloop.engine import change_review, jobs, project_defaults, session, test_runs, worktrees
from mcp_server.devloop.judge import cases, existing_tests, verdicts
from mcp_server.devloop.models import CaseFailure, Failure, IntegrationResult
from mcp_server.devloop.state import Job, Round
from mcp_server.devloop.store import runs, test_records
from mcp_server.devloop.store.loops import Loop, read_text
from mcp_server.host.wire import excerpt, map_text, printable
from mcp_server.workspaces import settings as project_settings

SERVICE = "the service starts"
REGRESSION = ""
CHECK = ":check"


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
    if state.check_at_start == "failed" and state.check_retried_for != state.root.head:
        # What made it fail may have been mended since, outside the repository. Then it holds after all.
        state.check_retried_for = state.root.head
        state.check_at_start = None
        state.needs_baseline = True
    if _is_check_in_doubt(loop) or _lacks_a_command(loop):
        return True
    if state.root.job is None and not (state.fresh and state.fresh.job):
        change_review.settle(loop, state.root)
    if state.root.stage != "ready" and not worktrees.set_up(loop, state.root):
        return False
    if state.root.stage != "ready":  # Its set-up failed, and a person has been asked.
        return True
    moved = worktrees.prepare_fresh(loop)
    if moved is not None:
        return moved
    _open_round(loop)
    return True


def _open_round(loop: Loop) -> None:
    suites = [unit.id for unit in loop.units.units]
    if loop.state.commands.regression:
        suites.append(REGRESSION)
    if test_runs.is_check_due(loop):
        suites.append(CHECK)
    run_id = test_runs.new_run_id(loop, "run-int", "integration/runs")
    loop.state.round = Round(run_id=run_id, started_at=clock.now(), suites=suites)
    folder = runs.integration_folder(run_id)
    loop.write(f"{folder}/tests.log", "")
    loop.log("l2_started", f"Every unit has passed. {run_id} begins.", folder)


def _is_check_in_doubt(loop: Loop) -> bool:
    in_force = project_defaults.in_force(loop.host, loop.state.project_id)
    if in_force.is_check_in_doubt:
        loop.escalate("host_failed", project_settings.CHECK_IN_DOUBT)
    return in_force.is_check_in_doubt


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


def _after_tests(loop: Loop, current: Round) -> None:
    state = loop.state
    is_called = state.spec_units or state.commands.acceptance
    serves = state.commands.serve or (state.project_service and is_called)
    if current.failures or not (serves or state.commands.acceptance):
        _conclude(loop, current, "tests.log")
    elif serves:
        current.stage = "serve"
    else:
        current.stage = "acceptance"


def _rerun_tests(loop: Loop, current: Round) -> bool:
    if not current.suites:
        _after_tests(loop, current)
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
    log = f"{runs.integration_folder(current.run_id)}/tests.log"
    heading = suite.removeprefix(":") or "regression"
    loop.append(log, f"== {heading} ==\n{judged.run.log[-20_000:].rstrip()}\n")
    failed_already = {failure.case for failure in current.failures}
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
        if failure.test not in failed_already
    ]
    return True


def _serve(loop: Loop, current: Round) -> bool:
    checkout = worktrees.under_test(loop)
    limits = loop.settings
    project_service = None
    if not loop.state.commands.serve:
        project_service = loop.state.project_service
    if current.service is None:
        seconds = limits.serve_timeout_seconds + limits.test_timeout_seconds
        current.service = jobs.new(loop, "serve", loop.state.commands.serve or "false", seconds)
        if project_service:
            current.service.needs.append(project_service)
        checkout.littered = True
    job = current.service
    if not jobs.await_services(loop, checkout, job):
        return False
    if job.service_problem:
        current.failures = [_failure_outside_a_case(SERVICE, job.service_problem)]
        current.stage = "stopping"
        return True
    if project_service:
        job.activity_id = next(
            service.activity_id for service in job.services if service.name == project_service
        )
    service = jobs.observe(loop, checkout, job)
    if checkout.job or service.readiness == "ready":
        return _run_cases(loop, current, service)
    if _was_interrupted(service):
        return _start_over(loop, service)
    if not service.is_live:
        why = jobs.ending(current.service, service) or "the command exited with 0"
    elif clock.seconds_since(current.service.started_at) > limits.serve_timeout_seconds:
        why = f"nothing listened on $PORT within {limits.serve_timeout_seconds:g} s"
    else:
        return False
    current.failures = [_failure_outside_a_case(SERVICE, f"serveCommand did not serve: {why}")]
    current.stage = "stopping"
    return True


def _was_interrupted(service: Activity) -> bool:
    return service.state in ("stopping", "stopped") or jobs.was_cut_short(service)


def _run_cases(loop: Loop, current: Round, service: Activity) -> bool:
    if loop.state.spec_units:
        ended = jobs.drive(loop, worktrees.under_test(loop), lambda: _job_for_cases(loop, service))
        if ended is None:
            return False
        job, activity = ended
        current.failures = _failures_of_cases(loop, job, activity)
        if current.failures and _was_interrupted(service):
            return _start_over(loop, service)
        loop.write(f"{runs.integration_folder(current.run_id)}/cases.log", jobs.log(loop, activity))
    current.started = True
    if loop.state.commands.acceptance and not current.failures:
        current.stage = "acceptance"
    else:
        current.stage = "stopping"
    return True


def _job_for_cases(loop: Loop, service: Activity) -> Job:
    limits = loop.settings
    job = jobs.new(loop, "cases", "", limits.test_timeout_seconds)
    arguments = [
        loop.folder / spec.PATH,
        service.ports[0],
        limits.request_timeout_seconds,
        jobs.report_path(loop, job),
    ]
    if loop.state.openapi:
        # The script runs isolated (-I), so it is told where Moorage and its libraries are.
        import_path = [path for path in sys.path if os.path.isabs(path)]
        arguments += [loop.folder / api_reference.PATH, keeper.ROOT, *import_path]
    job.command = shlex.join([sys.executable, "-IXutf8", cases.__file__, *map(str, arguments)])
    return job


def _failures_of_cases(loop: Loop, job: Job, activity: Activity) -> list[CaseFailure]:
    ending = jobs.ending(job, activity)
    report = None
    if not ending:
        report = read_text(jobs.report_path(loop, job))
    jobs.discard(loop, job)
    if report is None:
        why = ending or "they left no report"
        return [_failure_outside_a_case("the cases finish", f"The cases did not finish: {why}")]
    conceal = loop.secrets.hide
    reported = map_text(json.loads(report), lambda text: printable(conceal(text)))
    return [CaseFailure(**failure, stderr_excerpt="") for failure in reported]


def _run_acceptance(loop: Loop, current: Round) -> bool:
    checkout = worktrees.under_test(loop)
    service = None
    if current.service:
        service = jobs.observe(loop, checkout, current.service)

    def make_job() -> Job:
        checkout.littered = True
        command = loop.state.commands.acceptance or "false"
        job = jobs.new(loop, "acceptance", command, loop.settings.test_timeout_seconds)
        if service:
            job.needs = []  # They are up for as long as the service is.
        if service and service.ports:
            job.env = {"BASE_URL": f"http://127.0.0.1:{service.ports[0]}"}
        return job

    ended = jobs.drive(loop, checkout, make_job)
    if ended is None:
        return False
    run = jobs.harvest(loop, *ended)
    failures = _failures_of_acceptance(run)
    if failures and service and _was_interrupted(service):
        return _start_over(loop, service)
    loop.write(f"{runs.integration_folder(current.run_id)}/acceptance.log", run.log)
    current.failures = [
        _failure_outside_a_case(f"acceptance: {failure.test}", f"{failure.hint}\n{failure.stack[-1500:]}")
        for failure in failures[: test_records.MOST_PER_RUN]
    ]
    if service:
        current.stage = "stopping"
        return True
    swept = change_review.sweep(loop, checkout)
    if change_review.must_repeat(loop, loop.state.root, swept, "acceptanceCommand"):
        resets.reopen(loop, "L2 was interrupted")
    else:
        _conclude(loop, current, "acceptance.log")
    return True


def _failures_of_acceptance(run: verdicts.Run) -> list[Failure]:
    """The user's own suite is judged by its exit code, and by its JUnit report if it writes one."""
    if run.outcomes:
        return verdicts.of_unit(run, ())
    if run.ending:
        return [verdicts.whole_run(run.ending, run.log)]
    return []


def _failure_outside_a_case(case: str, problem: str) -> CaseFailure:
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
    loop.write(f"{runs.integration_folder(current.run_id)}/service.log", log)
    for failure in current.failures:
        failure.stderr_excerpt = log[-1500:]
    swept = change_review.sweep(loop, checkout)
    jobs.discard(loop, current.service)
    current.service = None
    if change_review.must_repeat(loop, loop.state.root, swept, "the service"):
        resets.reopen(loop, "L2 was interrupted")
    return True


def _conclude(loop: Loop, current: Round, log: str) -> None:
    state = loop.state
    folder = runs.integration_folder(current.run_id)
    was_fresh = state.fresh is not None
    worktrees.remove_fresh(loop)
    if was_fresh and current.failures:
        _mention_uncommitted_files(loop, current.failures[0])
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
        _ship(loop, current)
    else:
        _ask_for_remedy(loop, current)


def _mention_uncommitted_files(loop: Loop, failure: CaseFailure) -> None:
    extras = [
        path for path in worktrees.uncommitted_extras(loop) if not re.search(r"(__pycache__|_cache)/$", path)
    ]
    if extras:
        lacked = excerpt(", ".join(extras), 500)
        failure.problem += f" (It ran in a fresh checkout. Not committed, so not copied there: {lacked})"


def _ship(loop: Loop, current: Round) -> None:
    state = loop.state
    root = state.root
    loop.log(
        "l2_passed", f"{current.run_id} passed at {root.head[:12]}.", runs.integration_folder(current.run_id)
    )
    test_records.verify(loop, current.run_id)
    change_review.files_of(loop, root).point(root.branch, root.head)
    state.round = None
    state.flaked = False
    state.shipped = True
    root.trusted = True  # From here on it is in a person's hands.
    state.shipped_commits = list(dict.fromkeys([*state.shipped_commits, root.head]))[-2:]


def _ask_for_remedy(loop: Loop, current: Round) -> None:
    folder = runs.integration_folder(current.run_id)
    first = f"{current.failures[0].case}: {current.failures[0].problem}"
    loop.log("l2_failed", f"{len(current.failures)} failed in {current.run_id}. {first}", folder)
    test_records.report_cases(loop, current.run_id, current.failures)
    never_served = current.stage == "stopping" and not current.started
    current.stage = "wiring" if never_served else "triage"
    current.failures = []  # They are in the result now.
    if loop.units.l2_rounds < loop.units.l2_budget:
        loop.units.l2_rounds += 1
    else:
        loop.escalate("l2_budget", f"L2 still fails after {loop.units.l2_rounds} rounds of fixes. {first}")

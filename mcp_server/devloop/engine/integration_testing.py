"""L2: every test again in a fresh checkout of the loop's branch, then the cases and probes against its service."""

import json
import re

from mcp_server.activities.models import Activity
from mcp_server.base import clock
from mcp_server.devloop import findings, resets
from mcp_server.devloop.engine import (
    change_review,
    http_jobs,
    integration_failures,
    jobs,
    own_data,
    project_defaults,
    session,
    test_runs,
    worktrees,
)
from mcp_server.devloop.judge import existing_tests, verdicts
from mcp_server.devloop.models import CaseFailure, IntegrationResult
from mcp_server.devloop.state import Figures, Finding, Job, Round
from mcp_server.devloop.store import runs, test_records
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.wire import excerpt
from mcp_server.workspaces import settings as project_settings

SERVICE = "the service starts"
REGRESSION = ""
CHECK = ":check"


def integrate(loop: Loop) -> bool:
    """Take L2 a stage further. False while that waits for a command."""
    state = loop.state
    if state.round is None:
        return _begin(loop)
    stages = {
        "tests": _rerun_tests,
        "serve": _serve,
        "acceptance": _run_acceptance,
        "probes": _probe,
        "stopping": _stop,
    }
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
    loop.state.round = Round(run_id=run_id, started_at=clock.now(), suites=suites, figures=Figures())
    loop.state.findings = []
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
    _count_tests(loop, current, judged.run)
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


def _count_tests(loop: Loop, current: Round, run: verdicts.Run) -> None:
    """A test that several commands run counts once."""
    path = f"{runs.integration_folder(current.run_id)}/tests.json"
    names = verdicts.executed(run).union(json.loads(loop.read(path) or "[]"))
    loop.write(path, json.dumps(sorted(names), indent=0) + "\n")
    if current.figures:
        current.figures.tests = len(names)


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
        current.failures = [integration_failures.outside_a_case(SERVICE, job.service_problem)]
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
    current.failures = [integration_failures.outside_a_case(SERVICE, f"serveCommand did not serve: {why}")]
    current.stage = "stopping"
    return True


def _was_interrupted(service: Activity) -> bool:
    return service.state in ("stopping", "stopped") or jobs.was_cut_short(service)


def _run_cases(loop: Loop, current: Round, service: Activity) -> bool:
    serving = current.service
    assert serving
    if loop.state.spec_units:
        ended = jobs.drive(
            loop, worktrees.under_test(loop), lambda: http_jobs.new(loop, "cases", serving, service)
        )
        if ended is None:
            return False
        job, activity = ended
        current.failures = integration_failures.of_cases(loop, current, job, activity)
        if current.failures and _was_interrupted(service):
            return _start_over(loop, service)
        loop.write(f"{runs.integration_folder(current.run_id)}/cases.log", jobs.log(loop, activity))
    current.started = True
    if loop.state.commands.acceptance and not current.failures:
        current.stage = "acceptance"
    else:
        _probe_or_stop(loop, current, serving)
    return True


def _probe_or_stop(loop: Loop, current: Round, serving: Job) -> None:
    """Probes come last, since they change the service's data."""
    current.stage = "stopping"
    if current.failures:
        return
    if not loop.state.openapi:
        _note_not_probed(current, ["The service: the loop has no OpenAPI document."])
        return
    doubt = own_data.doubt(loop, serving)
    if doubt:
        _note_not_probed(current, [f"The service, which may share its data: {doubt}."])
    else:
        current.stage = "probes"


def _note_not_probed(current: Round, sentences: list[str]) -> None:
    if current.figures:
        current.figures.not_probed = [excerpt(sentence, 300) for sentence in sentences]


def _probe(loop: Loop, current: Round) -> bool:
    checkout = worktrees.under_test(loop)
    serving = current.service
    assert serving
    service = jobs.observe(loop, checkout, serving)
    if checkout.job is None and not service.is_live:  # Its port may be another program's by now.
        if _was_interrupted(service):
            return _start_over(loop, service)
        current.failures = [
            integration_failures.outside_a_case("the service stays up", "It ended before it was probed.")
        ]
        current.stage = "stopping"
        return True
    ended = jobs.drive(loop, checkout, lambda: http_jobs.new(loop, "probes", serving, service))
    if ended is None:
        return False
    job, activity = ended
    report = http_jobs.report_of(loop, job, activity)
    if _was_interrupted(service):
        return _start_over(loop, service)
    loop.write(f"{runs.integration_folder(current.run_id)}/probes.log", jobs.log(loop, activity))
    current.stage = "stopping"
    if report is None:
        why = jobs.ending(job, activity) or "they left no report"
        _note_not_probed(current, [f"The service, since the probes did not finish: {why}."])
        problem = f"The probes did not finish, so the service may have faults that they would show: {why}."
        unfinished = Finding(
            key="probes:unfinished", is_certain=True, problem=problem, evidence=["See probes.log."]
        )
        current.failures = findings.take_in(loop.state, [unfinished])
        if all(finding.key != unfinished.key for finding in loop.state.probe_findings):
            loop.state.probe_findings.append(unfinished.model_copy())
        return True
    if current.figures:
        current.figures.probes = report["questions"]
    _note_not_probed(current, report["not_asked"])
    for finding in report["findings"]:
        if finding["operation"] not in finding["problem"]:
            finding["problem"] = f"{finding['operation']}: {finding['problem']}"
    current.failures = integration_failures.of_probes(loop, report)
    return True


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
    failures = integration_failures.of_acceptance(run)
    _count_tests(loop, current, run)
    if failures and service and _was_interrupted(service):
        return _start_over(loop, service)
    loop.write(f"{runs.integration_folder(current.run_id)}/acceptance.log", run.log)
    current.failures = [
        integration_failures.outside_a_case(
            f"acceptance: {failure.test}", f"{failure.hint}\n{failure.stack[-1500:]}"
        )
        for failure in failures[: test_records.MOST_PER_RUN]
    ]
    if current.service:
        _probe_or_stop(loop, current, current.service)
        return True
    swept = change_review.sweep(loop, checkout)
    if change_review.must_repeat(loop, loop.state.root, swept, "acceptanceCommand"):
        resets.reopen(loop, "L2 was interrupted")
    else:
        _conclude(loop, current, "acceptance.log")
    return True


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
    if not current.failures:
        current.failures = _failures_not_probed_again(loop, current)
    dismissible = findings.open_to_the_triager(state)
    if current.failures and all(failure.case in dismissible for failure in current.failures):
        current.is_free = True
        log = "probes.log"  # Their evidence says all, and the service's log is long.
    elif was_fresh and current.failures:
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
        ship(loop, current)
    else:
        _ask_for_remedy(loop, current)


def _failures_not_probed_again(loop: Loop, current: Round) -> list[CaseFailure]:
    """Only probes show that what probes found has gone."""
    if current.figures is None or current.figures.probes:
        return []
    remark = " ".join(["An earlier run found this. Not probed now:", *current.figures.not_probed[:1]])
    earlier = [
        finding.model_copy(update={"problem": f"{finding.problem} ({remark})"})
        for finding in loop.state.probe_findings
    ]
    return findings.take_in(loop.state, earlier)


def _mention_uncommitted_files(loop: Loop, failure: CaseFailure) -> None:
    extras = [
        path for path in worktrees.uncommitted_extras(loop) if not re.search(r"(__pycache__|_cache)/$", path)
    ]
    if extras:
        lacked = excerpt(", ".join(extras), 500)
        failure.problem += f" (It ran in a fresh checkout. Not committed, so not copied there: {lacked})"


def ship(loop: Loop, current: Round) -> None:
    state = loop.state
    root = state.root
    loop.log(
        "l2_passed", f"{current.run_id} passed at {root.head[:12]}.", runs.integration_folder(current.run_id)
    )
    test_records.verify(loop, current.run_id)
    change_review.files_of(loop, root).point(root.branch, root.head)
    state.figures = current.figures
    state.round = None
    state.flaked = False
    state.shipped = True
    root.trusted = True  # From here on it is in a person's hands.
    state.shipped_commits = list(dict.fromkeys([*state.shipped_commits, root.head]))[-2:]


def _ask_for_remedy(loop: Loop, current: Round) -> None:
    failures = current.failures
    never_served = current.stage == "stopping" and not current.started
    current.stage = "wiring" if never_served else "triage"
    current.failures = []  # They are in the result now.
    if current.is_free:
        summary = f"{len(failures)} likely findings of {current.run_id} go to triage."
        loop.log("l2_in_doubt", summary, runs.integration_folder(current.run_id))
    else:
        count_as_failed(loop, current.run_id, failures)


def count_as_failed(loop: Loop, run_id: str, failures: list[CaseFailure]) -> None:
    """File the run's bugs, and spend a round."""
    first = f"{failures[0].case}: {failures[0].problem}"
    loop.log("l2_failed", f"{len(failures)} failed in {run_id}. {first}", runs.integration_folder(run_id))
    test_records.report_cases(loop, run_id, failures)
    if loop.units.l2_rounds < loop.units.l2_budget:
        loop.units.l2_rounds += 1
    else:
        loop.escalate("l2_budget", f"L2 still fails after {loop.units.l2_rounds} rounds of fixes. {first}")

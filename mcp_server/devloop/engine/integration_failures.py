"""The failures of an L2 run, read from what its cases, its probes and the acceptance command reported."""

from typing import Any

from mcp_server.activities.models import Activity
from mcp_server.devloop import findings
from mcp_server.devloop.engine import (
    http_jobs,
    jobs,
)
from mcp_server.devloop.judge import verdicts
from mcp_server.devloop.models import CaseFailure, Failure
from mcp_server.devloop.state import Finding, Job, Round
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.wire import excerpt


def outside_a_case(case: str, problem: str) -> CaseFailure:
    return CaseFailure(
        case=case, failed_step=0, got="no answer", involves=[], stderr_excerpt="", problem=problem
    )


def of_cases(loop: Loop, current: Round, job: Job, activity: Activity) -> list[CaseFailure]:
    report = http_jobs.report_of(loop, job, activity)
    if report is None:
        why = jobs.ending(job, activity) or "they left no report"
        return [outside_a_case("the cases finish", f"The cases did not finish: {why}")]
    if isinstance(report, list):  # An earlier release started the job.
        report = {"cases": 0, "failures": report, "findings": []}
    if current.figures:
        current.figures.cases = report["cases"]
    failures = [CaseFailure(**failure, stderr_excerpt="") for failure in report["failures"]]
    for failure in failures:
        failure.problem = http_jobs.shortened(failure.problem)
        failure.got = http_jobs.shortened_response(failure.got)
    return failures + findings.take_in(loop.state, _findings_in(report["findings"]))


def of_probes(loop: Loop, report: dict[str, Any]) -> list[CaseFailure]:
    """What they found, and what earlier probes found in a place that these did not reach."""
    found = _findings_in(report["findings"])
    keys = {finding.key for finding in found}
    unreached = [
        finding
        for finding in loop.state.probe_findings
        if finding.key not in keys and findings.not_reached(finding, report)
    ]
    loop.state.probe_findings = [finding.model_copy() for finding in found + unreached]
    for finding in unreached:
        lacking = ", ".join(findings.not_reached(finding, report))
        finding.problem += f" (An earlier run found this. This run did not cover: {excerpt(lacking, 300)})"
    return findings.take_in(loop.state, found + unreached)


def _findings_in(reported: list[dict[str, Any]]) -> list[Finding]:
    found = [Finding.model_validate(finding) for finding in reported]
    for finding in found:
        finding.key = findings.short_key(finding.key)
        finding.problem = http_jobs.shortened(finding.problem)
        finding.evidence = [excerpt(line, 400) for line in finding.evidence[:10]]
    return found


def of_acceptance(run: verdicts.Run) -> list[Failure]:
    """The user's own suite is judged by its exit code, and by its JUnit report if it writes one."""
    if run.outcomes:
        return verdicts.of_unit(run, ())
    if run.ending:
        return [verdicts.whole_run(run.ending, run.log)]
    return []

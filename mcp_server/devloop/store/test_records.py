"""What a loop remembers of its tests.

`bugs.ndjson` has one bug for each failing test or case, across runs; a bug's newest line is its state.
`units/{unit}/tests.json` lists the tests that have run since the tester's last step, and so must go on running.
"""

import json
import os
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from mcp_server.base import clock
from mcp_server.devloop.models import (
    Bug,
    BugMove,
    BugSource,
    BugStatus,
    CaseFailure,
    Failure,
    Severity,
    Triage,
)
from mcp_server.devloop.rules import BUG_MOVES
from mcp_server.devloop.store import logs
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.wire import dumps, excerpt


def known_tests(loop: Loop, unit_id: str) -> set[str]:
    return set(json.loads(loop.read(f"units/{unit_id}/tests.json") or "[]"))


def _store_names(loop: Loop, unit_id: str, names: set[str]) -> None:
    loop.write(f"units/{unit_id}/tests.json", json.dumps(sorted(names), indent=0) + "\n")


def add_tests(loop: Loop, unit_id: str, names: set[str]) -> None:
    _store_names(loop, unit_id, known_tests(loop, unit_id) | names)


def forget_tests(loop: Loop, unit_ids: Iterable[str]) -> None:
    """These units' tests may have been renamed. Where one command runs them all, other units know them too."""
    forgotten: set[str] = set()
    for unit_id in unit_ids:
        forgotten |= known_tests(loop, unit_id)
    if not forgotten:
        return
    for unit_id in loop.state.work:
        names = known_tests(loop, unit_id)
        if names & forgotten:
            _store_names(loop, unit_id, names - forgotten)


UNRESOLVED = ("open", "fixing")
MOST_PER_RUN = 50
"""One broken import can fail thousands of tests. The run's result has the count."""


@lru_cache(maxsize=8)
def _read(path: Path, _version: tuple[int, int]) -> dict[str, Bug]:
    """`_version` is only part of the cache's key, so that a file which has changed is read again."""
    bugs = {}
    for line, _ in logs.lines_from(path):
        if bug := logs.parse(Bug, line):
            bugs[bug.id] = bug
    return bugs


def current_bugs(loop: Loop) -> dict[str, Bug]:
    if loop.bugs is None:
        path = loop.folder / logs.BUGS
        if path.exists():
            stat = path.stat()
            loop.bugs = dict(_read(path, (stat.st_size, stat.st_mtime_ns)))
        else:
            loop.bugs = {}
    return loop.bugs


def bugs_having(loop: Loop, *statuses: str) -> list[Bug]:
    return [bug for bug in current_bugs(loop).values() if bug.status in statuses]


def _store(loop: Loop, bug: Bug) -> Bug:
    current_bugs(loop)[bug.id] = bug
    loop.append(logs.BUGS, bug.dumps(None))
    return bug


def move_bug(
    loop: Loop, bug: Bug, status: BugStatus, by: str = "system", note: str | None = None, **facts: Any
) -> Bug:
    is_reopened = (by, status) == ("human", "open")  # A recurrence does not reopen what a person has closed.
    assert is_reopened or status in BUG_MOVES[bug.status], f"a bug cannot go from {bug.status} to {status}"
    history = [*bug.status_history, BugMove(ts=clock.now(), before=bug.status, to=status, by=by, note=note)]
    loop.log(f"bug_{status}", bug.title, f"bug/{bug.id}", "human" if by == "human" else "system")
    return _store(loop, bug.model_copy(update={**facts, "status": status, "status_history": history}))


class _Symptom(NamedTuple):
    """A failure of a test or of a case, in a bug's terms."""

    test_name: str
    problem: str
    detail: str
    units: list[str]


def report_tests(loop: Loop, unit_id: str, run_id: str, failures: list[Failure]) -> None:
    symptoms = []
    for failure in failures:
        detail = f"expected: {failure.expected}\ngot: {failure.got}\n{failure.stack}"
        symptoms.append(_Symptom(failure.test, failure.hint, detail, [unit_id]))
    _report(loop, unit_id, run_id, symptoms)


def report_cases(loop: Loop, run_id: str, failures: list[CaseFailure]) -> None:
    symptoms = []
    for failure in failures:
        detail = f"{failure.problem}\ngot: {dumps(failure.got)}\n{failure.stderr_excerpt}"
        symptoms.append(_Symptom(failure.case, failure.problem, detail, failure.involves))
    _report(loop, None, run_id, symptoms)


def _report(loop: Loop, unit_id: str | None, run_id: str, symptoms: list[_Symptom]) -> None:
    bugs_by_test = {bug.test_name: bug for bug in current_bugs(loop).values() if bug.unit_id == unit_id}
    for symptom in symptoms[:MOST_PER_RUN]:
        bug = bugs_by_test.get(symptom.test_name)
        if bug is None:
            bug = _file_symptom(loop, unit_id, run_id, symptom)
        elif "open" in BUG_MOVES[bug.status]:
            bug = move_bug(loop, bug, "open", note="It recurred.", run_id=run_id, detail=symptom.detail)
        bugs_by_test[symptom.test_name] = bug


def _file_symptom(loop: Loop, unit_id: str | None, run_id: str, symptom: _Symptom) -> Bug:
    title = f"{excerpt(symptom.test_name, 70)}: {symptom.problem}"
    facts = {"unit_id": unit_id, "run_id": run_id, "test_name": symptom.test_name}
    if unit_id:
        return file_bug(
            loop, "unit_test", symptom.detail, symptom.units, "medium", title, category="impl_bug", **facts
        )
    return file_bug(loop, "integration_test", symptom.detail, symptom.units, "high", title, **facts)


def file_bug(
    loop: Loop,
    source: BugSource,
    detail: str,
    units: list[str],
    severity: Severity,
    title: str = "",
    **facts: Any,
) -> Bug:
    bug = Bug(
        id=f"bug-{time.strftime('%Y%m%d-%H%M', time.gmtime())}-{os.urandom(2).hex()}",
        discovered_at=clock.now(),
        source=source,
        severity=severity,
        title=excerpt(" ".join((title or detail).split()), 120),
        detail=detail,
        affected_units=units,
        status="open",
        status_history=[],
        fix_refs=[],
        **{"category": "unknown", **facts},
    )
    while bug.id in current_bugs(loop):
        bug.id = bug.id[:-4] + os.urandom(2).hex()
    loop.log("bug_open", bug.title, f"bug/{bug.id}", "human" if source == "human" else "system")
    return _store(loop, bug)


def unassigned_reports(loop: Loop) -> list[Bug]:
    """The open bugs that a person filed with no unit."""
    return [bug for bug in bugs_having(loop, "open") if bug.source == "human" and not bug.affected_units]


def assign_reported_bugs(loop: Loop, unit_ids: list[str]) -> None:
    """A person's bug that named no unit belongs to those that the next design changes."""
    if unit_ids:
        for bug in unassigned_reports(loop):
            _store(loop, bug.model_copy(update={"affected_units": unit_ids}))


def classify(loop: Loop, cases: Iterable[str], triage: Triage) -> None:
    """A cause that lies in a unit which no failed case calls is a bug of its own."""
    names = set(cases)
    suspected = {unit for bug in bugs_having(loop, *UNRESOLVED) for unit in bug.affected_units}
    culprits = [unit for unit in triage.affected_units if unit not in suspected]
    if suspected and culprits:
        file_bug(
            loop,
            "triage",
            triage.root_cause,
            culprits,
            triage.severity or "high",
            category=triage.category,
            run_id=triage.run_id,
        )
    for bug in bugs_having(loop, *UNRESOLVED):
        if bug.unit_id is None and bug.test_name in names:
            facts = {
                "category": triage.category,
                "severity": triage.severity or bug.severity,
                "affected_units": triage.affected_units or bug.affected_units,
                "fix_refs": [*bug.fix_refs, f"integration/runs/{triage.run_id}/triage.json"],
            }
            _store(loop, bug.model_copy(update=facts))


def begin_fixing(loop: Loop, unit_id: str) -> None:
    for bug in bugs_having(loop, "open"):
        if unit_id in bug.affected_units:
            move_bug(loop, bug, "fixing", "coder")


def unit_passed(loop: Loop, unit_id: str, run_id: str) -> None:
    """A case's bug is fixed once work on it has begun and all of its units have passed."""
    unfinished = {unit.id for unit in loop.units.units if unit.status != "passed"}
    for bug in bugs_having(loop, *UNRESOLVED):
        is_being_fixed_here = unit_id in bug.affected_units and (bug.unit_id or bug.status == "fixing")
        if is_being_fixed_here and unfinished.isdisjoint(bug.affected_units):
            move_bug(loop, bug, "fixed", fix_refs=[*bug.fix_refs, run_id])


def verify(loop: Loop, run_id: str) -> None:
    for bug in bugs_having(loop, *UNRESOLVED):
        if bug.source != "human":  # No run has shown what a person saw, so none shows that it has gone.
            move_bug(loop, bug, "fixed", note="It no longer fails.", fix_refs=[*bug.fix_refs, run_id])
    for bug in bugs_having(loop, "fixed"):
        move_bug(loop, bug, "verified", note=run_id)

"""The results of the tests that activities ran, and their tables.

A *report* is what one activity's runners said of each test. It is stored in *stretches*: runs of tests, sorted by
id, that end where an id's checksum says so. A new test changes only its own stretch, so a thousand reports of one
suite take little more room than one. A project's oldest reports go when it has too many, or they take too much room.
"""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from mcp_server.activities import store
from mcp_server.activities.models import FailedTest, Tests
from mcp_server.base.database import Database
from mcp_server.host.wire import excerpt

Result = Literal["passed", "failed", "skipped"]

FAILURES_SHOWN = 20
MESSAGES_KEPT = 100
MESSAGE_LENGTH = 600
USUAL_STRETCH = 256
REPORTS_KEPT = 2000
BYTES_KEPT = 200_000_000
"""Of one project's stretches. A suite whose ids differ in each run shares none."""

_AMONG = "number IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class Report:
    results: dict[str, Result]
    """By each test's id."""
    messages: dict[str, str] = field(default_factory=dict)
    """Those of the tests that failed."""
    unloaded: frozenset[str] = frozenset()
    """The failed entries that a runner made up for files that it could not load. Their tests are unknown."""

    def with_result(self, wanted: Result) -> list[str]:
        return [test for test, result in self.results.items() if result == wanted]

    def message_of(self, test: str) -> str:
        return excerpt(self.messages.get(test, ""), MESSAGE_LENGTH)

    def summary(self) -> Tests:
        counts = Counter(self.results.values())
        shown = self.with_result("failed")[:FAILURES_SHOWN]
        return Tests(
            passed=counts["passed"],
            failed=counts["failed"],
            skipped=counts["skipped"],
            failures=[FailedTest(id=test, message=self.message_of(test)) for test in shown],
        )


def save(db: Database, activity_id: str, project_id: str, report: Report) -> None:
    """It takes the place of any earlier report of that activity."""
    details = {
        "messages": {test: report.message_of(test) for test in islice(report.messages, MESSAGES_KEPT)},
        "unloaded": sorted(report.unloaded),
    }
    with db.transaction():
        numbers = [_number_of(db, project_id, stretch) for stretch in _stretches(report.results)]
        stretches = json.dumps(numbers, separators=(",", ":"))
        db.run(f"UPDATE test_stretches SET uses = uses + 1 WHERE {_AMONG}", (stretches,))
        forget(db, activity_id)
        db.insert(
            "test_reports",
            id=activity_id,
            project_id=project_id,
            summary=report.summary().model_dump_json(),
            stretches=stretches,
            details=zlib.compress(json.dumps(details).encode()),
        )
        _forget_oldest(db, project_id)


def _forget_oldest(db: Database, project_id: str) -> None:
    """Never the newest."""
    oldest_first = db.all("SELECT id FROM test_reports WHERE project_id = ? ORDER BY rowid", (project_id,))
    size = "SELECT total(length(results)) FROM test_stretches WHERE project_id = ?"
    for position, (activity_id,) in enumerate(oldest_first[:-1]):
        is_too_old = len(oldest_first) - position > REPORTS_KEPT
        if not is_too_old and db.value(size, (project_id,)) <= BYTES_KEPT:
            return
        forget(db, activity_id)


def forget(db: Database, activity_id: str) -> None:
    with db.transaction():
        stretches = db.value("SELECT stretches FROM test_reports WHERE id = ?", (activity_id,))
        if stretches is None:
            return
        db.run("DELETE FROM test_reports WHERE id = ?", (activity_id,))
        db.run(f"UPDATE test_stretches SET uses = uses - 1 WHERE {_AMONG}", (stretches,))
        db.run(f"DELETE FROM test_stretches WHERE uses = 0 AND {_AMONG}", (stretches,))


def save_problem(db: Database, activity_id: str, problem: str) -> None:
    """`problem` is a clause that says why the activity's files were no report."""
    db.insert("test_report_problems", id=activity_id, problem=excerpt(problem, MESSAGE_LENGTH))


def summary_or_problem(db: Database, activity_id: str) -> Tests | str | None:
    sql = (
        "SELECT (SELECT summary FROM test_reports WHERE id = :id),"
        " (SELECT problem FROM test_report_problems WHERE id = :id)"
    )
    ((summary, problem),) = db.all(sql, {"id": activity_id})
    if summary:
        return Tests.model_validate_json(summary)
    return str(problem) if problem else None


def is_settled(db: Database, activity_id: str) -> bool:
    return summary_or_problem(db, activity_id) is not None


def load(db: Database, activity_id: str) -> Report | None:
    row = db.one("SELECT * FROM test_reports WHERE id = ?", (activity_id,))
    if row is None:
        return None
    stretches = db.all(f"SELECT results FROM test_stretches WHERE {_AMONG}", (row["stretches"],))
    if len(stretches) < len(json.loads(row["stretches"])):  # Another process has just forgotten it.
        return None
    results: dict[str, Result] = {}
    for stretch in sorted((_unpacked(packed) for (packed,) in stretches), key=min):
        results |= stretch
    details = _unpacked(row["details"])
    return Report(results, details["messages"], frozenset(details["unloaded"]))


def results_of(db: Database, test: str, project_id: str | None) -> dict[str, Result]:
    """One test's result in each run that had it. Only the stretches around its id are unpacked."""
    around = (
        "SELECT number, results FROM test_stretches"
        " WHERE project_id = coalesce(?, project_id) AND ? BETWEEN first_test AND last_test"
    )
    by_stretch = {}
    for number, packed in db.all(around, (project_id, test)):
        if result := _unpacked(packed).get(test):
            by_stretch[number] = result
    if not by_stretch:
        return {}
    having = (
        "SELECT test_reports.id, stretch.value FROM test_reports, json_each(stretches) AS stretch"
        " WHERE project_id = coalesce(?, project_id) AND stretch.value IN (SELECT value FROM json_each(?))"
    )
    runs = db.all(having, (project_id, json.dumps(list(by_stretch))))
    return {activity_id: by_stretch[number] for activity_id, number in runs}


def message_of(db: Database, activity_id: str, test: str) -> str | None:
    details = db.value("SELECT details FROM test_reports WHERE id = ?", (activity_id,))
    if details is None:
        return None
    return _unpacked(details)["messages"].get(test) or None


def known_tests(db: Database, project_id: str | None, sessions: store.Sessions | None) -> set[str]:
    """The ids in a project's reports, or in all; with `sessions`, only in those that these may see."""
    sql = "SELECT results FROM test_stretches WHERE project_id = coalesce(:tested, project_id)"
    parameters: dict[str, Any] = {"tested": project_id}
    if sessions:
        session_ids, session_parameters = sessions
        parameters |= session_parameters
        is_visible = (
            f"SELECT 1 FROM activities WHERE id = test_reports.id AND {store.visible_to(session_ids)}"
        )
        sql += f" AND number IN (SELECT value FROM test_reports, json_each(stretches) WHERE EXISTS ({is_visible}))"
    known: set[str] = set()
    for (packed,) in db.all(sql, parameters):
        known.update(_unpacked(packed))
    return known


def _unpacked(packed: bytes) -> dict[str, Any]:
    return dict(json.loads(zlib.decompress(packed)))


def _stretches(results: dict[str, Result]) -> Iterator[dict[str, Result]]:
    stretch: dict[str, Result] = {}
    for test in sorted(results):
        stretch[test] = results[test]
        if zlib.crc32(test.encode()) % USUAL_STRETCH == 0:
            yield stretch
            stretch = {}
    if stretch:
        yield stretch


def _number_of(db: Database, project_id: str, stretch: dict[str, Result]) -> int:
    """The stretch's row, which is made if no earlier report had it."""
    text = json.dumps(stretch, separators=(",", ":")).encode()
    digest = hashlib.sha256(text).hexdigest()[:32]
    finding = "SELECT number FROM test_stretches WHERE project_id = ? AND digest = ?"
    number = db.value(finding, (project_id, digest))
    if number is None:
        db.insert(
            "test_stretches",
            project_id=project_id,
            digest=digest,
            first_test=min(stretch),
            last_test=max(stretch),
            results=zlib.compress(text),
        )
        number = db.value(finding, (project_id, digest))
    return int(number)

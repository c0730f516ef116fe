"""The results of the tests that activities ran, and their tables.

A *report* is what one activity's runners said of each test. It is stored in *stretches*: runs of tests, sorted by
id, that end where an id's checksum says so. A new test changes only its own stretch, so a thousand reports of one
suite take little more room than one.
"""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from mcp_server.activities.models import FailedTest, Tests
from mcp_server.base.database import Database
from mcp_server.host.wire import excerpt

Result = Literal["passed", "failed", "skipped"]

FAILURES_SHOWN = 20
MESSAGES_KEPT = 100
MESSAGE_LENGTH = 600
USUAL_STRETCH = 256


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
        forget(db, activity_id)
        db.insert(
            "test_reports",
            id=activity_id,
            project_id=project_id,
            summary=report.summary().model_dump_json(),
            stretches=json.dumps(numbers, separators=(",", ":")),
            details=zlib.compress(json.dumps(details).encode()),
        )


def forget(db: Database, activity_id: str) -> None:
    db.run("DELETE FROM test_reports WHERE id = ?", (activity_id,))


def load(db: Database, activity_id: str) -> Report | None:
    row = db.one("SELECT * FROM test_reports WHERE id = ?", (activity_id,))
    if row is None:
        return None
    results: dict[str, Result] = {}
    for number in json.loads(row["stretches"]):
        results |= _unpacked(db.value("SELECT results FROM test_stretches WHERE number = ?", (number,)))
    details = _unpacked(row["details"])
    return Report(results, details["messages"], frozenset(details["unloaded"]))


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

"""Reading what `go test -v` prints. A package's line, such as `ok  example.com/a`, follows those of its tests."""

import re
from collections.abc import Iterable, Iterator

from mcp_server.activities.test_results import Result
from mcp_server.workspaces.checking.junit import CutOff

LINES_KEPT = 20

_SPEAKER = re.compile(r"=== (RUN|CONT|NAME|PAUSE) +(\S*)")
_TESTS_END = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \(")
_PACKAGES_END = re.compile(r"(ok  |FAIL|\?   )\t(\S+)(.*)")
_SUMMARY = re.compile(r"(?:PASS|FAIL)$|(?:\t\S+\t+)?coverage: ")
_RESULTS: dict[str, Result] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}

Row = tuple[str, Result, str, bool]
"""A test's id, its result, its message, and whether it is a real test."""


def rows(lines: Iterable[str]) -> Iterator[Row]:
    results: dict[str, Result | None] = {}
    said: dict[str, list[str]] = {}
    speaker = ""
    is_closed = False
    for line in lines:
        if named := _SPEAKER.match(line):
            speaker = named[2]
            is_closed = False
            if named[1] == "RUN":
                results.setdefault(speaker, None)
        # A test's own output may lack a line break, so its result need not begin a line.
        elif (ended := _TESTS_END.search(line)) and ended[2] in results:
            if results[ended[2]] != "failed":
                results[ended[2]] = _RESULTS[ended[1]]
            if ended[1] != "FAIL" and results[ended[2]] != "failed":
                said.pop(ended[2], None)
        elif (package := _PACKAGES_END.match(line)) and line.endswith("\n"):
            yield from _of_package(package, results, said)
            results = {}
            said = {}
            speaker = ""
            is_closed = True
        elif not _SUMMARY.match(line) and len(said.setdefault(speaker, [])) < LINES_KEPT:
            said[speaker].append(line.strip())
    if not is_closed or any(said.values()):
        raise CutOff


def _of_package(
    line: re.Match[str], results: dict[str, Result | None], said: dict[str, list[str]]
) -> Iterator[Row]:
    package = line[2]
    for test, result in results.items():
        message = (
            "\n".join(said.get(test, ())) or "It printed nothing of its own. See its subtests, or the log."
        )
        # A test with no result was running when its package crashed or timed out.
        yield f"{package}::{test}", result or "failed", message, True
    has_crashed = any(text.startswith("panic: ") for texts in said.values() for text in texts)
    if line[1] == "FAIL" and (has_crashed or "failed" not in results.values()):
        yield package, "failed", "\n".join([line[3].strip(), *said.get("", ())]), False

"""Reading what `go test -v` prints. A package's line, such as `ok  example.com/a`, follows those of its tests."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from mcp_server.activities.test_results import Result
from mcp_server.workspaces.checking.junit import CutOff

LINES_KEPT = 20

_SPEAKER = re.compile(r"=== (RUN|CONT|NAME|PAUSE) +(\S*)")
_TESTS_END = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \(")
_PACKAGES_END = re.compile(r"(ok  |FAIL|\?   )\t(\S+)(.*)")
_SUMMARY = re.compile(r"(?:PASS|FAIL)$|(?:\t\S+\t+)?coverage: ")
_BUILD_BEGINS = re.compile(r"# \[?([^\s\]]+)\]?(?: \[(\S+)\.test\])?$")
_OF_THE_COMPILER = re.compile(r"\S+\.\w+:\d+(?::\d+)?: |\t(?!\S+\t+coverage: )")
_STACK_BEGINS = re.compile(r"goroutine \d+ .*\]:$")
_FRAME_OF_GO = re.compile(r"(?:created by )?(?:(?:testing|runtime|reflect)\.|panic\()")
_PLACE_OF_A_FRAME = re.compile(r"\t(.+:\d+)(?: \+0x\w+.*)?$")
_REMARKS_OF_GO = ("go: downloading ", "go: finding ", "go: warning: ", "go: failed to trim ")
_CRASH = ("panic: ", "fatal error: ")
_RESULTS: dict[str, Result] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}

Row = tuple[str, Result | None, str, bool]
"""A test's id, its result, its message, and whether it is a real test.

With no result, it only names something whose tests may not all have run.
"""


@dataclass
class _Package:
    """What has been printed since the last package's line."""

    results: dict[str, Result | None] = field(default_factory=dict)
    said: dict[str, list[str]] = field(default_factory=dict)
    speaker: str = ""
    has_crashed: bool = False

    def end_test(self, test: str, result: Result) -> None:
        if self.results[test] != "failed":
            self.results[test] = result
        if self.results[test] != "failed":
            self.said.pop(test, None)
        if result == "failed":  # A panic is printed after its test's result.
            self.speaker = test

    def hear(self, line: str) -> None:
        said = self.said.setdefault(self.speaker, [])
        if line.startswith(_CRASH):
            self.has_crashed = True
            del said[LINES_KEPT // 4 :]  # To leave room for the stack.
        if len(said) < LINES_KEPT:
            said.append(line.strip())


def rows(lines: Iterable[str]) -> Iterator[Row]:
    package = _Package()
    build_errors: dict[str, list[str]] = {}
    is_closed = False
    for line in _with_short_stacks(_without_builds(lines, build_errors)):
        if named := _SPEAKER.match(line):
            package.speaker = named[2]
            is_closed = False
            if named[1] == "RUN":
                package.results.setdefault(named[2], None)
        # A test's own output may lack a line break, so its result need not begin a line.
        elif (ended := _TESTS_END.search(line)) and ended[2] in package.results:
            package.end_test(ended[2], _RESULTS[ended[1]])
        elif (last_line := _PACKAGES_END.match(line)) and line.endswith("\n"):
            yield from _of_package(last_line, package, build_errors)
            package = _Package()
            is_closed = True
        elif not _SUMMARY.match(line):
            package.hear(line)
        elif None not in package.results.values():
            package.speaker = ""
    if not is_closed or any(package.said.values()):
        raise CutOff


def _without_builds(lines: Iterable[str], errors: dict[str, list[str]]) -> Iterator[str]:
    """Fills `errors`, by package. Other packages' results may come between the errors and their package's line."""
    building = ""
    for line in lines:
        if heading := _BUILD_BEGINS.match(line):
            building = heading[2] or heading[1]
        elif building and _OF_THE_COMPILER.match(line):
            errors.setdefault(building, []).append(line.strip())
        elif not line.startswith(_REMARKS_OF_GO):
            building = ""
            yield line


def _with_short_stacks(lines: Iterable[str]) -> Iterator[str]:
    """A frame is a function's line and then its place. Only the places outside Go's runtime are kept."""
    is_in_stack = False
    function = ""
    for line in lines:
        if _STACK_BEGINS.match(line):
            is_in_stack = True
        elif function and (place := _PLACE_OF_A_FRAME.match(line)):
            if not _FRAME_OF_GO.match(function) and "_testmain.go" not in line:
                yield f"at {place[1]}"
            function = ""
        elif is_in_stack and re.match(r"created by |\S+\(.*\)$", line):
            function = line
        else:
            is_in_stack = False
            function = ""
            yield line


def _of_package(line: re.Match[str], package: _Package, build_errors: dict[str, list[str]]) -> Iterator[Row]:
    name = line[2]
    for test, result in package.results.items():
        said = "\n".join(package.said.get(test, ()))
        message = said or "It printed nothing of its own. See its subtests, or the log."
        # A test with no result was running when its package crashed or timed out.
        yield f"{name}::{test}", result or "failed", message, True
    if line[1] != "FAIL":
        return
    if {"failed", None}.isdisjoint(package.results.values()):
        yield name, "failed", _why_it_failed(line, package, build_errors), False
    elif package.has_crashed or None in package.results.values():
        yield name, None, "", False


def _why_it_failed(line: re.Match[str], package: _Package, build_errors: dict[str, list[str]]) -> str:
    said = package.said.get("", [])
    remark = line[3].strip()
    if not remark.startswith("["):  # It is only the elapsed time.
        return "\n".join(said) or "It failed outside its tests. See the log."
    # A package with no errors of its own imports one that has some.
    errors = build_errors.get(line[2]) or [error for own in build_errors.values() for error in own]
    reasons = (
        errors[:LINES_KEPT]
        or said
        or ["The compiler's errors are in the log. `2>&1` before `| tee` brings them here."]
    )
    return "\n".join([remark, *reasons])

"""One report file's tests, under ids like those that its runner takes. Nothing is concealed here.

Moorage's own reporters write *lines* of JSON: `{"moorage": RUNNER, "sameTests": [PATH]}`, then a row for each test,
then `{"whole": true}`. `sameTests` names the project's own reports of that run, which must not count again.
"""

import io
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from mcp_server.activities.test_results import Result
from mcp_server.workspaces.checking import go_output, junit
from mcp_server.workspaces.checking.go_output import Row
from mcp_server.workspaces.checking.junit import Case, CutOff, Unreadable

PYTEST_START_SECONDS = 0.05

_LINES_BEGIN = b'{"moorage":'
_RUNNERS = {b"pytest": "pytest", b"mocha": "Mocha", b"node": "node:test"}
_GO_EVENTS_BEGIN = (b'{"Time":', b'{"Action":', b'{"ImportPath":')
_RESULTS: dict[str, Result] = {"passed": "passed", "failed": "failed", "skipped": "skipped"}
_PLACE = re.compile(r"[\w./-]{1,200}\.(?:py|[cm]?[jt]sx?|java|kt|scala|groovy|go|rb|php|rs):\d+")
_OF_A_FRAMEWORK = re.compile(
    r"node_modules|site-packages|\bat (?:\S*/)?(?:org\.(?:junit|testng|opentest4j)|java\.)"
)


class Partial(Exception):
    """The text goes after the report's name."""


def _beginning(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip()


def same_tests(file: Path) -> list[Path]:
    """The other files that hold this one's tests."""
    first_line = _beginning(file).partition(b"\n")[0]
    if not first_line.startswith(_LINES_BEGIN) or not first_line.rstrip().endswith(b"}"):
        return []
    return [Path(path) for path in json.loads(first_line)["sameTests"]]


def runner(file: Path) -> str | None:
    """Whose tests are in a file that one of Moorage's reporters wrote."""
    named = re.match(rb'\{"moorage": ?"(\w+)"', _beginning(file))
    return _RUNNERS.get(named[1]) if named else None


def is_of_another_kind(file: Path) -> bool:
    """Such as a coverage report, or Failsafe's summary."""
    beginning = _beginning(file)
    if file.suffix.lower() == ".json" and not beginning.startswith(_GO_EVENTS_BEGIN):
        keys = re.findall(rb'"(\w+)"\s*:', beginning)
        return bool(keys) and not any(key.startswith(b"num") or key == b"testResults" for key in keys)
    return junit.is_other_xml(file)


def rows(file: Path) -> Iterator[Row]:
    beginning = _beginning(file)
    with file.open("rb") as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
        if beginning.startswith(_LINES_BEGIN):
            yield from _of_lines(text)
        elif beginning.startswith(_GO_EVENTS_BEGIN):
            yield from _of_go_events(text)
        elif beginning.startswith(b"{"):
            yield from _of_jest(text)
        elif file.suffix.lower() == ".txt":
            yield from go_output.rows(text)
        else:
            yield from _of_junit(file, junit.parse(stream))


def _of_lines(lines: io.TextIOWrapper) -> Iterator[Row]:
    next(lines)
    while batch := lines.readlines(junit.CHUNK_BYTES):
        if not batch[-1].endswith("\n"):
            raise CutOff
        for entry in json.loads(f"[{','.join(batch)}]"):
            if isinstance(entry, dict):
                if entry["whole"] is not True:
                    raise Partial("is of a run that was interrupted")
                return
            test, result, message, is_real = entry
            yield str(test), _RESULTS[result], str(message), bool(is_real)
    raise CutOff


def _of_go_events(lines: io.TextIOWrapper) -> Iterator[Row]:
    """`go test -json` wraps what `-v` prints, and interleaves the packages."""
    printed: dict[str, io.StringIO] = {}
    built: dict[str, list[str]] = {}
    failed_builds: dict[str, str] = {}
    for event in map(json.loads, lines):
        if "ImportPath" in event:
            built.setdefault(event["ImportPath"], []).append(event.get("Output", ""))
        if "FailedBuild" in event:
            failed_builds[event["Package"]] = event["FailedBuild"]
        if "Package" in event:
            printed.setdefault(event["Package"], io.StringIO()).write(event.get("Output", ""))
    if not printed:
        raise CutOff
    for package, output in printed.items():
        output.seek(0)
        build = io.StringIO("".join(built.get(failed_builds.get(package, ""), ())))
        yield from go_output.rows(chain(build, output))


def _of_jest(text: io.TextIOWrapper) -> Iterator[Row]:
    report = json.load(text, object_hook=_with_only_what_is_used)
    if report.get("wasInterrupted"):
        raise Partial("is of a run that was interrupted")
    if report["numTotalTests"] > sum(len(file["assertionResults"]) for file in report["testResults"]):
        raise Partial("counts tests that it does not list")
    for file in report["testResults"]:
        path = _from_its_checkout(Path(file["name"]))
        for name, result, message in file["assertionResults"]:
            yield f"{path}::{name}", result, message, True
        if file["status"] == "failed" and all(test[1] != "failed" for test in file["assertionResults"]):
            yield path, "failed", str(file["message"]), False


def _with_only_what_is_used(entry: dict[str, Any]) -> Any:
    if "ancestorTitles" not in entry:
        return entry
    name = "::".join([*entry["ancestorTitles"], entry["title"]])
    return name, _RESULTS.get(entry["status"], "skipped"), "\n".join(entry["failureMessages"] or ())


def _from_its_checkout(path: Path) -> str:
    for folder in path.parents:
        if (folder / ".git").exists():
            return str(path.relative_to(folder))
    return str(path)


def _of_junit(file: Path, document: junit.Document) -> Iterator[Row]:
    if document.lacks_cases:
        raise Partial("counts tests that it does not list")
    if file.name == "pytest.xml" and file.parent.parent.name == "pytest":
        # Its folder last changed when the first run made the file, and the file when the last run ended.
        gap = file.stat().st_mtime - file.parent.stat().st_mtime
        if gap > document.seconds + PYTEST_START_SECONDS:
            raise Partial("holds only the last of several runs of pytest")
    previous = ""
    for case in document.cases:
        if case.suites != ("pytest",):
            yield _id_of(case), case.result, _message_of(case), case.is_real
            continue
        if not case.name or case.full_name == "pytest::internal":
            raise Partial("is of a run that was interrupted")
        test = _pytest_id(case)
        # A test that fails, and whose teardown fails too, is written twice.
        if test != previous or not case.message.startswith("failed on teardown"):
            yield test, case.result, _message_of(case), case.is_real
        previous = test


def _id_of(case: Case) -> str:
    if not case.name:
        raise Unreadable("a test case has no name")
    # Node calls every class "test", and has the names in its nested suites.
    if case.classname in ("", "test"):
        return "::".join(filter(None, [*case.suites, case.name]))
    return case.full_name


def _pytest_id(case: Case) -> str:
    if not case.classname:  # A whole file, which was skipped or could not be loaded.
        return case.file or _pytest_parent(case.name, "")
    return f"{_pytest_parent(case.classname, case.file)}::{case.name}"


@lru_cache(maxsize=64)
def _pytest_parent(classname: str, file: str) -> str:
    """`tests.test_a.TestX` as `tests/test_a.py::TestX`. For an inherited test, `file` is the base class's."""
    module = file.removesuffix(".py").replace("/", ".")
    if file and f"{classname}.".startswith(f"{module}."):
        return file + classname.removeprefix(module).replace(".", "::")
    parts = classname.split(".")
    classes: list[str] = []
    while len(parts) > 1 and parts[-1][:1].isupper():
        classes.insert(0, parts.pop())
    return "::".join(["/".join(parts) + ".py", *classes])


def _message_of(case: Case) -> str:
    if case.result != "failed":
        return ""
    if not case.message or case.message in ("Failed", "collection failure"):
        errors = [line for line in case.stack.splitlines() if line.startswith("E ")]
        return "\n".join(errors) or case.stack.strip() or case.message
    own_lines = [line[:500] for line in case.stack.splitlines()[:200] if not _OF_A_FRAMEWORK.search(line)]
    place = _PLACE.search("\n".join(own_lines))
    return f"{place[0]}: {case.message}" if place else case.message

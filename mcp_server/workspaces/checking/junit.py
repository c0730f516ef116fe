"""Reading a JUnit report. Only test cases count: a suite's own total can only lower their number."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from xml.etree.ElementTree import ParseError

MAX_REPORT_BYTES = 64_000_000

_COULD_NOT_LOAD = re.compile(
    r"collection failure|suite failed to run|\[(?:build|setup) failed\]|_FailedTest|initializationError"
    r"|Failed to (?:load|resolve import|import test module)"
    r"|\A(?:(.+\.(?:[cm]?[jt]sx?|py))::\1|test::\S+\.[cm]?[jt]sx?)$",
    re.MULTILINE,
)


_OTHER_XML = re.compile(rb"\A(?:\xef\xbb\xbf)?(?:\s|<[?!][^>]*>)*+<(?!testsuite)\w")
_NOT_XML = re.compile(
    rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(?:x0*1[0-9a-fA-F]|x0*[0-8bcefBCEF]|0*(?:[0-8]|1[124-9]|2\d|3[01]));"
)
"""Runners copy colour codes into their reports, though XML allows no control characters."""
_SOURCE_FILE = re.compile(r"\S+\.[cm]?[jt]sx?")


class Unreadable(Exception):
    """Why there is no report to judge."""


@dataclass(frozen=True)
class Outcome:
    name: str
    result: Literal["passed", "failed", "skipped"]
    message: str = ""
    stack: str = ""
    is_real: bool = True
    """False for the entry that a runner makes up for a file that it could not load."""


def read(path: Path, conceal: Callable[[str], str] = str) -> list[Outcome]:
    """A report, or a folder of them, as Maven and Gradle write."""
    files = sorted(path.rglob("*.xml")) if path.is_dir() else [path]
    if not files or not all(file.is_file() for file in files):
        raise Unreadable("the command wrote no JUnit report to {junit}")
    if sum(file.stat().st_size for file in files) > MAX_REPORT_BYTES:
        raise Unreadable("the JUnit report is over the limit of 64 MB")
    reports = [file.read_bytes() for file in files]
    if path.is_dir():
        # Beside their reports, TestNG and Failsafe write summaries in formats of their own.
        reports = [data for data in reports if not _OTHER_XML.search(data)]
    if not reports:
        raise Unreadable("none of the XML files in {junit} is a JUnit report")
    return [outcome for data in reports for outcome in _parse(data, conceal)]


def _parse(data: bytes, conceal: Callable[[str], str]) -> list[Outcome]:
    from junitparser import JUnitXml, JUnitXmlError, Skipped, TestCase

    is_utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")
    if not is_utf16:
        data = _NOT_XML.sub(b"", data).lstrip()
    try:
        report = JUnitXml.fromstring(data)
        # Node's runner puts cases directly under <testsuites>.
        cases = [*report.iterchildren(TestCase), *(case for suite in report for case in suite)]  # type: ignore[no-untyped-call]
    except (ParseError, SyntaxError, JUnitXmlError, ValueError, LookupError, RecursionError) as problem:
        raise Unreadable(f"the JUnit report cannot be read: {problem}") from None
    # Jest writes a `todo` as a plain case, and leaves it out of the suite's total alone.
    todos = {id(case._elem) for suite in report for case in _uncounted(suite)}
    outcomes = []
    for case in cases:
        name = _name_of(case, conceal)
        fault = next((result for result in case.result if not isinstance(result, Skipped)), None)
        if fault is not None:
            outcomes.append(_failed(name, fault, conceal))
        elif _was_not_run(case) or id(case._elem) in todos:
            outcomes.append(Outcome(name, "skipped"))
        else:
            outcomes.append(Outcome(name, "passed"))
    return outcomes


def _name_of(case: Any, conceal: Callable[[str], str]) -> str:
    full_name = "::".join(part for part in (case.classname, case.name) if part)
    test, bracket, parameters = full_name.partition("[")
    return f"{test}{bracket}{conceal(parameters)}" or "unnamed"


def _failed(name: str, fault: Any, conceal: Callable[[str], str]) -> Outcome:
    stack = conceal(fault.text or "").strip()
    message = conceal(fault.message or stack.partition("\n")[0]).strip()
    is_real = not _COULD_NOT_LOAD.search(f"{name[:500]}\n{message[:200]}")
    return Outcome(name, "failed", message, stack, is_real)


def _was_not_run(case: Any) -> bool:
    """Of a case that has no fault, so any result that it has is a skip."""
    # For a file that holds no test, Node's runner writes one passing case with the file's name.
    is_empty_file = case.classname == "test" and _SOURCE_FILE.fullmatch(case.name or "")
    if case.result or is_empty_file:
        return True
    element = case._elem
    return element.get("status") in ("notrun", "disabled") or element.get("result") in (
        "skipped",
        "suppressed",
    )


def _uncounted(suite: Any) -> list[Any]:
    """The cases beyond the suite's own total: those that passed and took no time."""
    cases = list(suite)
    total = suite._elem.get("tests", "")
    if not total.isdecimal() or suite._elem.find("testsuite") is not None:
        return []
    idle = [
        case for case in cases if not case.result and case._elem.get("time", "0") in ("0", "0.0", "0.000")
    ]
    surplus = len(cases) - int(total)
    if surplus <= 0:
        return []
    return idle[-surplus:]

"""Reading a JUnit report. Only test cases count: a suite's own totals are never believed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import ParseError

MAX_REPORT_BYTES = 64_000_000

_COULD_NOT_LOAD = re.compile(
    r"collection failure|suite failed to run|\[(?:build|setup) failed\]|_FailedTest|initializationError"
    r"|Failed to (?:load|resolve import|import test module)|\.(?:[cm]?[jt]sx?|py)::.*\.(?:[cm]?[jt]sx?|py)$",
    re.MULTILINE,
)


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
    return [outcome for file in files for outcome in _parse(file.read_bytes(), conceal)]


def _parse(data: bytes, conceal: Callable[[str], str]) -> list[Outcome]:
    from junitparser import JUnitXml, JUnitXmlError, Skipped, TestCase

    try:
        report = JUnitXml.fromstring(data.lstrip())
        # Node's runner puts cases directly under <testsuites>.
        cases = [*report.iterchildren(TestCase), *(case for suite in report for case in suite)]  # type: ignore[no-untyped-call]
    except (ParseError, SyntaxError, JUnitXmlError, ValueError, LookupError, RecursionError) as problem:
        raise Unreadable(f"the JUnit report cannot be read: {problem}") from None
    outcomes = []
    for case in cases:
        test, bracket, parameters = "::".join(filter(None, (case.classname, case.name))).partition("[")
        name = f"{test}{bracket}{conceal(parameters)}" or "unnamed"
        fault = next((result for result in case.result if not isinstance(result, Skipped)), None)
        if fault is None:
            outcomes.append(Outcome(name, "skipped" if case.result else "passed"))
            continue
        stack = conceal(fault.text or "").strip()
        message = conceal(fault.message or stack.partition("\n")[0]).strip()
        is_real = not _COULD_NOT_LOAD.search(f"{name[:500]}\n{message[:200]}")
        outcomes.append(Outcome(name, "failed", message, stack, is_real))
    return outcomes

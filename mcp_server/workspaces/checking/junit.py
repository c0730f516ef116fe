"""Reading a JUnit report, as a stream. Only test cases count: a suite's own total can only lower their number."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal
from xml.parsers import expat

MAX_REPORT_BYTES = 64_000_000
CHUNK_BYTES = 256_000
DEEPEST = 200
LONGEST_STACK = 100_000

_COULD_NOT_LOAD = re.compile(
    r"collection failure|suite failed to run|\[(?:build|setup) failed\]|_FailedTest|initializationError"
    r"|Failed to (?:load|resolve import|import test module)"
    r"|\A(?:(.+\.(?:[cm]?[jt]sx?|py))::\1|test::\S+\.[cm]?[jt]sx?)$",
    re.MULTILINE,
)


_OTHER_XML = re.compile(rb"\A(?:\xef\xbb\xbf)?(?:\s|<[?!][^>]*>)*+<(?!testsuite)\w[\w:.-]*+[\s/>]")
_CONTROLS = bytes(code for code in range(32) if code not in b"\t\n\r")
_CONTROL_REFERENCE = re.compile(rb"&#(?:x0*1[0-9a-fA-F]|x0*[0-8bcefBCEF]|0*(?:[0-8]|1[124-9]|2\d|3[01]));")
"""Runners copy colour codes into their reports, though XML allows no control characters."""
_SOURCE_FILE = re.compile(r"\S+\.[cm]?[jt]sx?")


class Unreadable(Exception):
    """Why there is no report to judge."""


class CutOff(Unreadable):
    """It ends before its last element does."""


@dataclass(frozen=True)
class Outcome:
    name: str
    result: Literal["passed", "failed", "skipped"]
    message: str = ""
    stack: str = ""
    is_real: bool = True
    """False for the entry that a runner makes up for a file that it could not load."""


@dataclass(slots=True)
class Case:
    """A <testcase>, with nothing concealed."""

    suites: tuple[str, ...]
    """The names of those around it, the outermost first."""
    classname: str
    name: str
    file: str
    took_time: bool
    result: Literal["passed", "failed", "skipped"] = "passed"
    message: str = ""
    stack: str = ""

    @property
    def full_name(self) -> str:
        if self.classname and self.name:
            return f"{self.classname}::{self.name}"
        return self.classname or self.name

    @property
    def is_real(self) -> bool:
        if self.result != "failed":
            return True
        message = self.message or self.stack.strip().partition("\n")[0]
        return not _COULD_NOT_LOAD.search(f"{self.full_name[:500]}\n{message[:200]}")


@dataclass
class Document:
    cases: list[Case] = field(default_factory=list)
    lacks_cases: bool = False
    """A suite counts more tests than it lists."""
    seconds: float = 0
    """How long its last suite took."""


def read(path: Path, conceal: Callable[[str], str] = str) -> list[Outcome]:
    """A report, or a folder of them, as Maven and Gradle write, under the names that loops store."""
    files = sorted(path.rglob("*.xml")) if path.is_dir() else [path]
    if not files or not all(file.is_file() for file in files):
        raise Unreadable("the command wrote no JUnit report to {junit}")
    if sum(file.stat().st_size for file in files) > MAX_REPORT_BYTES:
        raise Unreadable("the JUnit report is over the limit of 64 MB")
    if path.is_dir():
        files = [file for file in files if not is_other_xml(file)]
    if not files:
        raise Unreadable("none of the XML files in {junit} is a JUnit report")
    outcomes = []
    for file in files:
        try:
            with file.open("rb") as stream:
                outcomes += [_outcome_of(case, conceal) for case in parse(stream).cases]
        except Unreadable as problem:
            raise Unreadable(f"the JUnit report cannot be read: {problem}") from None
    return outcomes


def is_other_xml(file: Path) -> bool:
    """Beside their reports, TestNG and Failsafe write summaries in formats of their own."""
    with file.open("rb") as stream:
        return bool(_OTHER_XML.search(stream.read(CHUNK_BYTES)))


def _outcome_of(case: Case, conceal: Callable[[str], str]) -> Outcome:
    test, bracket, parameters = case.full_name.partition("[")
    name = f"{test}{bracket}{conceal(parameters)}" or "unnamed"
    if case.result != "failed":
        return Outcome(name, case.result)
    stack = conceal(case.stack).strip()
    message = conceal(case.message or stack.partition("\n")[0]).strip()
    return Outcome(name, "failed", message, stack, case.is_real)


def parse(stream: BinaryIO) -> Document:
    reader = _Reader()
    try:
        for chunk in _clean_chunks(stream):
            reader.parser.Parse(chunk)
    except (expat.ExpatError, ValueError, LookupError) as problem:
        raise Unreadable(str(problem)) from None
    try:
        reader.parser.Parse(b"", True)
    except expat.ExpatError as problem:
        raise CutOff(str(problem)) from None
    return reader.document


def _clean_chunks(stream: BinaryIO) -> Iterator[bytes]:
    chunk = stream.read(CHUNK_BYTES).lstrip()
    is_utf16 = chunk[:2] in (b"\xff\xfe", b"\xfe\xff")
    while chunk:
        # A character's reference must not be split between two chunks.
        while b"&" in chunk[-12:].rpartition(b";")[2] and (more := stream.read(1)):
            chunk += more
        if not is_utf16:
            chunk = _CONTROL_REFERENCE.sub(b"", chunk.translate(None, _CONTROLS))
        yield chunk
        chunk = stream.read(CHUNK_BYTES)


@dataclass
class _Suite:
    attributes: dict[str, str]
    names: tuple[str, ...]
    first_case: int
    has_suites: bool = False


class _Reader:
    """Expat's handlers. They keep no tree, and no text but that of failures."""

    def __init__(self) -> None:
        self.document = Document()
        self.suites: list[_Suite] = []
        self.case: Case | None = None
        self.depth = 0
        self.shared_texts: dict[str, str] = {}
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self.start
        self.parser.EndElementHandler = self.end

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        if self.depth > DEEPEST:
            raise Unreadable("its elements are nested too deeply")
        if self.case:
            self.start_in_case(self.case, tag, attributes)
        elif tag in ("testsuite", "testsuites"):
            self.start_suite(tag, attributes)
        elif not self.suites:
            raise Unreadable("it is no JUnit report")
        elif tag == "testcase":
            self.start_case(attributes)

    def start_suite(self, tag: str, attributes: dict[str, str]) -> None:
        names: tuple[str, ...] = ()
        if self.suites:
            names = self.suites[-1].names
            self.suites[-1].has_suites = True
        if tag == "testsuite":
            names = (*names, attributes.get("name", ""))
        self.suites.append(_Suite(attributes, names, len(self.document.cases)))

    def start_case(self, attributes: dict[str, str]) -> None:
        classname = attributes.get("classname", "")
        file = attributes.get("file", "")
        self.case = Case(
            self.suites[-1].names,
            self.shared_texts.setdefault(classname, classname),
            attributes.get("name", ""),
            self.shared_texts.setdefault(file, file),
            attributes.get("time", "0") not in ("0", "0.0", "0.000"),
        )
        # For a file that holds no test, Node's runner writes one passing case with the file's name.
        is_empty_file = classname == "test" and _SOURCE_FILE.fullmatch(self.case.name)
        was_not_run = attributes.get("status") in ("notrun", "disabled")
        if is_empty_file or was_not_run or attributes.get("result") in ("skipped", "suppressed"):
            self.case.result = "skipped"
        self.document.cases.append(self.case)

    def start_in_case(self, case: Case, tag: str, attributes: dict[str, str]) -> None:
        """Surefire's <flakyFailure> and <rerunFailure> are other tries, which leave the result as it is."""
        if case.result == "failed":
            return
        if tag == "skipped":
            case.result = "skipped"
        elif tag in ("failure", "error"):
            case.result = "failed"
            case.message = attributes.get("message", "")
            self.parser.CharacterDataHandler = self.add_to_stack

    def add_to_stack(self, text: str) -> None:
        if self.case and len(self.case.stack) < LONGEST_STACK:
            self.case.stack += text

    def end(self, tag: str) -> None:
        self.depth -= 1
        if tag == "testcase":
            self.case = None
        elif tag in ("failure", "error"):
            self.parser.CharacterDataHandler = None
        elif tag in ("testsuite", "testsuites") and not self.case:
            self.end_suite(tag, self.suites.pop())

    def end_suite(self, tag: str, suite: _Suite) -> None:
        seconds = suite.attributes.get("time", "")
        if re.fullmatch(r"[0-9]+\.?[0-9]*", seconds):
            self.document.seconds = float(seconds)
        total = suite.attributes.get("tests", "")
        if not total.isdecimal():
            return
        cases = self.document.cases[suite.first_case :]
        surplus = len(cases) - int(total)
        # Pytest counts subtests, and does not list them.
        if surplus < 0 and not (cases and cases[0].suites == ("pytest",)):
            self.document.lacks_cases = True
        # Surefire's total leaves out nested classes and what was not rerun.
        is_surefires = "surefire" in suite.attributes.get("xsi:noNamespaceSchemaLocation", "")
        if surplus > 0 and tag == "testsuite" and not suite.has_suites and not is_surefires:
            # Jest writes a `todo` as a plain case, and leaves it out of the suite's total alone.
            idle = [case for case in cases if case.result == "passed" and not case.took_time]
            for case in idle[-surplus:]:
                case.result = "skipped"

"""Asking a project's test runners for a report, and reading what they wrote."""

import json
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from mcp_server.activities.test_results import MESSAGE_LENGTH, Report, Result
from mcp_server.host.wire import excerpt
from mcp_server.workspaces.checking import asking, junit, report_files, report_formats
from mcp_server.workspaces.checking.go_output import Row
from mcp_server.workspaces.checking.report_files import Lying, NoReport

__all__ = ["VARIABLE", "Lying", "NoReport", "read", "variables_that_ask"]

VARIABLE = "MOORAGE_JUNIT"
IDS_CONCEALED_AT_ONCE = 1000
EXTRA_RUNS = "extra-runs"
"""A folder among the reports, for runs that follow the project's check. A test that has run already counts once."""
EXTRA_RUNS_BEGIN = "\n# Extra runs, which write their own reports.\n"
"""The line in a command at which those runs begin."""

_OWN_LINES = re.compile(r"\d+-\d+\.jsonl")
_OWN_XML = re.compile(r"pytest/(?:[^/]+/)?pytest\.xml")
_COLOUR = re.compile(r"(?:\x1b|#x1B)\[[0-9;]*m")
_FRAME_OF_A_RUNNER = re.compile(r"^ +at .*(?:node_modules|node:|<anonymous>\)).*\n?", re.MULTILINE)


def variables_that_ask(
    root: Path, command: str, folder: Path, inherited: Mapping[str, str]
) -> dict[str, str]:
    """Under these, `command` in the checkout at `root` writes reports to `folder`, and goes as it would without.

    For a container, `inherited` has only the project's variables, and none of this machine's.
    """
    command = command.partition(EXTRA_RUNS_BEGIN)[0]
    variables = {VARIABLE: str(folder), "MOORAGE_REPORT_ROOT": os.path.realpath(root)}
    if of_pytest := asking.of_pytest(root, command, folder / asking.PYTESTS_FILE, inherited):
        variables |= of_pytest | asking.of_tox(root, inherited)
    # In a container, Moorage's own files are absent and Node's version is unknown.
    if "PATH" in inherited and "HOME" in inherited:
        variables |= asking.of_node(root, command, inherited) | asking.of_mocha()
    return variables


def read(folder: Path, conceal: Callable[[str], str], lying: Lying | None = None) -> Report | None:
    """None if nothing was written. Raises NoReport."""
    try:
        return _read(folder, conceal, lying)
    except (NoReport, OSError) as problem:
        raise NoReport(_encodable(conceal(str(problem)))) from None


def _read(folder: Path, conceal: Callable[[str], str], lying: Lying | None) -> Report | None:
    names = {file: str(file.relative_to(folder)) for file in report_files.in_folder(folder)}
    root = ""
    if lying:
        names |= {file: str(file.relative_to(lying.root)) for file in report_files.in_checkout(lying)}
        root = os.path.join(os.path.realpath(lying.root), "")
    if not names:
        return None
    tally = _Tally(lambda text: conceal(_encodable(text).replace(root, "")))
    extra_runs = folder / EXTRA_RUNS
    for file in sorted(_reports_among(names), key=lambda file: file.is_relative_to(extra_runs)):
        if file.is_relative_to(extra_runs):
            tally.begin_an_extra_run()
        with _naming_problems(file, names[file]):
            rows = report_formats.rows(file)
            while batch := list(islice(rows, IDS_CONCEALED_AT_ONCE)):
                tally.add(batch)
    return Report(tally.results, tally.messages, frozenset(tally.unloaded))


def _reports_among(names: dict[Path, str]) -> list[Path]:
    reports = []
    repeats: set[Path] = set()
    size = 0
    for file, name in names.items():
        facts = file.lstat()
        if not stat.S_ISREG(facts.st_mode):
            raise NoReport(f"{_title(file, name)} is not a plain file")
        with _naming_problems(file, name):
            if report_formats.is_of_another_kind(file):
                continue
            repeats.update(report_formats.same_tests(file))
        size += facts.st_size
        if size > junit.MAX_REPORT_BYTES:
            raise NoReport(f"{_title(file, name)} goes over the limit of 64 MB")
        reports.append(file)
    if not reports:
        raise NoReport(f"{min(names.values())} is no report of tests")
    return [file for file in reports if not repeats or file.resolve() not in repeats]


def _title(file: Path, name: str) -> str:
    """The names that Moorage gives its own files mean nothing to a user."""
    if _OWN_XML.fullmatch(name):
        return "pytest's report"
    if not _OWN_LINES.fullmatch(name):
        return f"the report {name}"
    with suppress(OSError):
        if stat.S_ISREG(file.lstat().st_mode) and (runner := report_formats.runner(file)):
            return f"{runner}'s report"
    return "a test runner's report"


@contextmanager
def _naming_problems(file: Path, name: str) -> Iterator[None]:
    try:
        yield
    except junit.CutOff:
        raise NoReport(f"{_title(file, name)} is cut off") from None
    except report_formats.Partial as problem:
        raise NoReport(f"{_title(file, name)} {problem}") from None
    except (junit.Unreadable, json.JSONDecodeError, OSError) as problem:
        raise NoReport(f"{_title(file, name)} cannot be read ({problem})") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise NoReport(f"{_title(file, name)} is in no format that Moorage reads") from None


def _encodable(text: str) -> str:
    """JSON and file names can hold lone surrogates, which UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


class _Tally:
    def __init__(self, clean: Callable[[str], str]) -> None:
        self.clean = clean
        self.results: dict[str, Result] = {}
        self.messages: dict[str, str] = {}
        self.unloaded: set[str] = set()
        self.repeats: Counter[str] = Counter()
        self.counted: set[str] = set()
        """The tests that ran before the present extra run."""

    def begin_an_extra_run(self) -> None:
        self.counted = set(self.results)

    def add(self, rows: list[Row]) -> None:
        names = [row[0] for row in rows]
        # Few ids hold a secret, and one search of them all is far quicker than one of each.
        together = "\n".join(names)
        if self.clean(together) != together:
            names = [self.clean(name) for name in names]
        for name, (_, result, message, is_real) in zip(names, rows, strict=True):
            if result is None:
                self.unloaded.add(name)
                continue
            if name in self.counted and result != "failed":
                continue
            test = name if name in self.counted else self.unique(name)
            self.results[test] = result
            if result == "failed":
                plain = _FRAME_OF_A_RUNNER.sub("", _COLOUR.sub("", message))
                self.messages[test] = excerpt(self.clean(plain).strip(), MESSAGE_LENGTH)
            if not is_real:
                self.unloaded.add(test)

    def unique(self, name: str) -> str:
        test = name
        while test in self.results:
            self.repeats[name] += 1
            test = f"{name} #{self.repeats[name] + 1}"
        return test

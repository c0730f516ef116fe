"""A pytest plugin that writes a check's report, in the lines that `workspaces/checking/report_formats.py` reads.

It has no options and prints nothing, so pytest goes as it would without it, and a project's own report stays its own.
Like `sitecustomize.py`, which loads it, it runs in the user's interpreter and uses only the standard library.
"""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ASKING = "MOORAGE_REPORT_ROOT"
LONGEST_MESSAGE = 20_000
BROKEN_OFF = (3, 4)
"""Pytest's exit codes for an internal error and for a wrong command line."""


def pytest_configure(config: Any) -> None:
    if ASKING not in os.environ or "MOORAGE_JUNIT" not in os.environ:
        return
    # While it is unset, neither xdist's workers nor the runs that a test starts write a report.
    root = os.environ.pop(ASKING)
    config.add_cleanup(lambda: os.environ.update({ASKING: root}))
    if not config.getoption("collectonly", False):
        config.pluginmanager.register(Reporter(config, root, os.environ["MOORAGE_JUNIT"]))


class Reporter:
    def __init__(self, config: Any, root: str, folder: str) -> None:
        self.root = os.path.join(root, "")
        self.path = os.path.join(folder, f"{time.time_ns()}-{os.getpid()}.jsonl")
        self.prefix = ""
        pytests_root = os.path.join(str(getattr(config, "rootpath", None) or config.rootdir), "")
        if pytests_root.startswith(self.root):
            self.prefix = pytests_root[len(self.root) :]
        self.same_tests = []
        own_report = config.getoption("xmlpath", None)
        if own_report:
            self.same_tests.append(os.path.realpath(os.path.expanduser(os.path.expandvars(own_report))))
        self.rows: dict[str, list[Any]] = {}
        self.is_whole = True

    def write(self, lines: list[Any]) -> None:
        with suppress(OSError), open(self.path, "a", encoding="ascii") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)

    def note(self, report: Any, result: str, is_real: bool = True) -> None:
        test = (self.prefix + report.nodeid).replace(self.root, "")
        if test in self.rows and self.rows[test][1] == "failed":
            return
        message = ""
        if result == "failed":
            message = message_of(report, self.root).replace(self.root, "")[:LONGEST_MESSAGE]
        self.rows[test] = [test, result, message, is_real]

    def pytest_sessionstart(self) -> None:
        """A run that is killed leaves this line alone, and so is seen."""
        self.write([{"moorage": "pytest", "sameTests": self.same_tests}])

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.note(report, "failed", is_real=False)
        elif report.skipped:
            self.note(report, "skipped")

    def pytest_runtest_logreport(self, report: Any) -> None:
        is_of_a_subtest = hasattr(report, "context")
        if report.failed:
            self.note(report, "failed")
        elif report.skipped and not is_of_a_subtest:
            self.note(report, "skipped")
        elif report.passed and report.when == "call":
            self.note(report, "passed")

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        # Pytest interrupts itself after a failure that the report holds, as of a file that it could not load.
        has_a_failure = any(row[1] == "failed" for row in self.rows.values())
        self.is_whole = excinfo.typename == "Interrupted" and has_a_failure

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self.write([*self.rows.values(), {"whole": self.is_whole and exitstatus not in BROKEN_OFF}])


def place_of(failure: Any, root: str) -> str:
    """The innermost line of a failure that is in the project's code. Unittest's assertions raise in its own files."""
    entries = getattr(getattr(failure, "reprtraceback", None), "reprentries", [])
    places = [getattr(entry, "reprfileloc", None) for entry in reversed(entries)]
    for place in filter(None, [failure.reprcrash, *places]):
        path = os.path.abspath(place.path)
        if path.startswith(root) and "site-packages" not in path and os.path.isfile(path):
            return f"{path}:{place.lineno}"
    return f"{failure.reprcrash.path}:{failure.reprcrash.lineno}"


def message_of(report: Any, root: str) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is not None:
        return f"{place_of(report.longrepr, root)}: {crash.message}"
    lines = str(report.longrepr).splitlines()
    errors = [number for number, line in enumerate(lines) if line.startswith("E ")]
    # The two lines before an error give its place and its source.
    start = max(errors[0] - 2, 0) if errors else 0
    return "\n".join(lines[start:])

"""Asking a project's test runners for a report, and reading what they wrote."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mcp_server.activities.test_results import Report, Result
from mcp_server.workspaces.checking import junit

VARIABLE = "MOORAGE_JUNIT"


class NoReport(Exception):
    """Something was written, and is no report: it is old, partial or unreadable. The text is a clause that says so."""


@dataclass(frozen=True)
class Lying:
    """Where reports may lie in a checkout."""

    root: Path
    patterns: Sequence[str]
    """`[land] junit`."""
    since: float
    """When the check began, by `time.time`."""


def variables_that_ask(
    root: Path, command: str, folder: Path, inherited: Mapping[str, str]
) -> dict[str, str]:
    """Under these, `command` in the checkout at `root` writes reports to `folder`, and goes as it would without."""
    option = shlex.quote(f"--junitxml={folder}/pytest.xml")
    return {
        VARIABLE: str(folder),
        "PYTEST_ADDOPTS": f"{inherited.get('PYTEST_ADDOPTS', '')} {option}".strip(),
    }


def read(folder: Path, conceal: Callable[[str], str], lying: Lying | None = None) -> Report | None:
    """None if nothing was written. Raises NoReport."""
    if not any(folder.glob("*")):
        return None
    try:
        outcomes = junit.read(folder, conceal)
    except junit.Unreadable as problem:
        raise NoReport(str(problem)) from None
    results: dict[str, Result] = {outcome.name: outcome.result for outcome in outcomes}
    messages = {outcome.name: outcome.message for outcome in outcomes if outcome.result == "failed"}
    return Report(results, messages, frozenset(outcome.name for outcome in outcomes if not outcome.is_real))

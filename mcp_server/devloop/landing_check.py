"""The settings under which a loop lands: the project's, with a check that also runs the loop's own tests."""

from typing import NamedTuple

from mcp_server.devloop.engine import test_runs
from mcp_server.devloop.judge import existing_tests
from mcp_server.devloop.judge.ownership import tests_path
from mcp_server.devloop.judge.verdicts import Baseline
from mcp_server.devloop.store.loops import Loop
from mcp_server.workspaces.checking import reports, steps
from mcp_server.workspaces.settings import RepositorySettings

# Node refuses a command's own reporter beside those that a check asks for, unless each has a destination.
_WITHOUT_ASKING_NODE = """[ -z "${NODE_OPTIONS-}" ] ||
NODE_OPTIONS=${NODE_OPTIONS%%--test-reporter=* --test-reporter=data:*}"""

# A Mac's sh goes on after a subshell has failed, even under `set -e`. `|| exit` would switch that off inside it.
_END_IF_IT_FAILED = 'code=$?; [ "$code" = 0 ] || exit "$code"'


class Pair(NamedTuple):
    candidate: RepositorySettings
    target: RepositorySettings
    """For the baseline, which lacks the loop's own tests."""


def settings_for(loop: Loop, projects_own: RepositorySettings) -> Pair:
    state = loop.state
    suite = projects_own.check or _regression_script(loop)
    unit_commands = [
        existing_tests.fill(state.commands.test, {"unit": unit.id, "tests": tests_path(state, unit.id)})
        for unit in loop.units.units
    ]
    check = f"(\n{suite}\n)" if suite else ""
    check += f"{reports.EXTRA_RUNS_BEGIN}{_END_IF_IT_FAILED}\n{_WITHOUT_ASKING_NODE}"
    for number, command in enumerate(dict.fromkeys(unit_commands)):
        check += "\n" + _reporting_to(f"{reports.EXTRA_RUNS}/{number}", command)
        check += "\n" + _END_IF_IT_FAILED
    check += _shown_as(description(loop, projects_own.check))
    environment = projects_own.land.environment or state.environment or ""
    land = projects_own.land.model_copy(update={"environment": environment})
    setup = _one_after_another([projects_own.setup, state.commands.setup or ""])
    candidate = projects_own.model_copy(update={"check": check, "setup": setup, "land": land})
    if projects_own.check or not suite:
        return Pair(candidate, projects_own)
    return Pair(candidate, candidate.model_copy(update={"check": suite}))


def description(loop: Loop, projects_check: str) -> str:
    """What the loop's landing runs, for a sentence."""
    if projects_check:
        return "the project's check and the loop's tests"
    if _regression_script(loop):
        return "the regression command and the loop's tests"
    return "the loop's tests"


def _shown_as(summary: str) -> str:
    return steps.SHOWN_AS + " ".join(summary.split())


def _regression_script(loop: Loop) -> str:
    """Empty if there is none, or if it failed before the loop began: its exit code then says nothing."""
    regression = loop.state.commands.regression
    baseline = loop.load(test_runs.BASELINE, Baseline)
    if not regression or (baseline and not baseline.exited_cleanly):
        return ""
    return _reporting_to("regression", regression)


def _reporting_to(subfolder: str, command: str) -> str:
    """A script that runs one of the loop's commands, with its {junit} among the check's reports."""
    lines = [
        "(",
        f'export {reports.VARIABLE}="${reports.VARIABLE}/{subfolder}"',
        f'mkdir -p "${reports.VARIABLE}"',
        f'export DEVLOOP_JUNIT="${reports.VARIABLE}/junit.xml"',
        "DEVLOOP_DATA=$(mktemp -d)",
        "export DEVLOOP_DATA",
        """trap 'rm -rf "$DEVLOOP_DATA"' EXIT""",
        "(",
        "set +e",  # As in the loop, the command's last exit code is its result.
        existing_tests.fill(command, {}, junit_variable="DEVLOOP_JUNIT"),
        ")",
        ")",
    ]
    return "\n".join(lines)


def _one_after_another(commands: list[str]) -> str:
    """A script that ends at the first of the commands to fail."""
    distinct = dict.fromkeys(filter(None, commands))
    if not distinct:
        return ""
    script = "\n".join(f"(\n{command}\n) || exit" for command in distinct)
    return script + _shown_as(", then ".join(distinct))

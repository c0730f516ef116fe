"""What it means that a project passes, as steps: its set-up, the services that its check needs, and the check.

Nothing here starts or waits for anything. A landing drives the steps in `run.py`, and a loop in its own engine.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from mcp_server.activities import verdicts
from mcp_server.activities.models import Activity
from mcp_server.workspaces.services import wiring
from mcp_server.workspaces.services.running import ServiceView
from mcp_server.workspaces.settings import RepositorySettings

SERVICE_SECONDS = 300
OTHER_PORT_SECONDS = 60
TEARDOWN_SECONDS = 300
ALTERED_FILES = "the check changed tracked files, so what passed is not what was committed"
SHOWN_AS = "\n# Shown as: "
"""Begins the last line of a script that Moorage has put together. The rest of that line says what the script runs."""


@dataclass(frozen=True)
class Step:
    name: str
    command: str
    seconds: int
    environment: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    services: list[str] = field(default_factory=list)
    """These are up while it runs."""

    @property
    def script(self) -> str:
        """A shell goes on after a line has failed, and gives only the last line's exit code."""
        if self.name in ("check", "teardown") and "\n" in self.command:
            return f"set -e\n{self.command}"
        return self.command

    @property
    def shown(self) -> str:
        """The command, as a log names it."""
        summary = self.command.rpartition(SHOWN_AS)[2]
        return self.command if "\n" in summary else summary


class Failure(NamedTuple):
    what: str
    paths: list[str] | None = None
    is_verdict: bool = True
    """False if it says nothing about the code, as when a person stopped the check."""

    @property
    def is_the_checks(self) -> bool:
        """Whether the check itself ran to its end, and not only its set-up or its services."""
        return self.what.startswith("the check exited") or self.what == ALTERED_FILES


def set_up(settings: RepositorySettings, variables: dict[str, str]) -> Step:
    land = settings.land
    return Step("set-up", settings.setup, land.timeout_seconds, land.environment or None, variables)


def check(settings: RepositorySettings) -> Step:
    land = settings.land
    # Under CI, test runners end when they are done, and do not watch for changes.
    variables = {"CI": "true"}
    return Step(
        "check", settings.check, land.timeout_seconds, land.environment or None, variables, land.services
    )


def teardown(settings: RepositorySettings) -> Step:
    return Step(
        "teardown",
        wiring.teardown_script(settings),
        TEARDOWN_SECONDS,
        settings.land.environment or None,
        services=wiring.needed_by_teardown(settings),
    )


def failure_of(step: Step, activity: Activity) -> Failure | None:
    """`activity` ran the step, and its command has ended."""
    verdict = verdicts.of(activity)
    if verdict.outcome == "timed-out":
        return Failure(
            f"the {step.name} did not end within {step.seconds:,} s (`timeout_seconds` under [land])"
        )
    if verdict.outcome != "passed":
        return Failure(f"the {step.name} {verdict.how}", is_verdict=not verdict.was_cut_short)
    return None


def failure_of_services(services: list[ServiceView]) -> Failure | None:
    for service in services:
        if service.problem:
            report = f"the service {service.name} {service.problem}\n{service.tail or ''}"
            return Failure(report.strip().rstrip("."))
    return None

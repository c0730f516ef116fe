"""Checking one commit in a scratch checkout: the project's set-up, the services that its check needs, the check."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcp_server.activities import registry, verdicts
from mcp_server.activities.environments import settings as environments
from mcp_server.activities.models import Activity
from mcp_server.activities.starting import environment
from mcp_server.host.callers import Caller, Channel
from mcp_server.workspaces.checking.scratch import Scratch, stop_everything

SERVICE_SECONDS = 300


class Interrupted(Exception):
    """The worker that runs the check is being stopped."""


class Abandoned(Exception):
    """The check was ended, since its answer is no longer wanted."""


class Failure(NamedTuple):
    what: str
    paths: list[str] | None = None
    is_verdict: bool = True
    """False if it says nothing about the code, as when a person stopped the check."""


def failing_at_any_line(command: str) -> str:
    """A shell goes on after a line has failed, and gives only the last line's exit code."""
    if "\n" in command:
        return f"set -e\n{command}"
    return command


@dataclass(frozen=True)
class Check:
    """Its commands are child activities of the worker that `caller` stands for."""

    scratch: Scratch
    caller: Caller
    stopping: threading.Event
    is_wanted: Callable[[], bool]
    on_start: Callable[[str, str, str], None]
    """Is given each step's name, its command and its activity's id."""

    def of(self, commit: str) -> Failure | None:
        """None if the commit passes."""
        try:
            if failure := self._set_up(commit) or self._start_services():
                return failure
            # A set-up may rewrite tracked files, such as a lock file. It would in a fresh clone too.
            before = self.scratch.differences_from(commit)
            if failure := self._run(
                "check", failing_at_any_line(self.scratch.settings.check), {"CI": "true"}
            ):
                return failure
        finally:
            stop_everything(self.scratch.host, self.scratch.workspace.id)
        after = self.scratch.differences_from(commit)
        if altered := [path for path, content in after.items() if before.get(path) != content]:
            return Failure(
                "the check changed tracked files, so what passed is not what was committed", altered
            )
        return None

    def _set_up(self, commit: str) -> Failure | None:
        scratch = self.scratch
        if not scratch.fill_with(commit):
            return None
        place = environments.choose(scratch.host, scratch.workspace.project_id, self._environment)
        if environments.keeps_no_files(scratch.host, place):
            return None  # There the set-up runs as part of the check.
        if failure := self._run("set-up", scratch.settings.setup, scratch.use_own_submodule_addresses()):
            return failure
        scratch.note_setup(commit)
        return None

    @property
    def _environment(self) -> str | None:
        return self.scratch.settings.land.environment or None

    def _start_services(self) -> Failure | None:
        if not (names := self.scratch.settings.land.services):
            return None
        up = self._call(
            "activity.up", workspaceId=self.scratch.workspace.id, services=names, waitSeconds=SERVICE_SECONDS
        )
        for service in up["services"]:
            if "problem" in service:
                report = f"the service {service['name']} {service['problem']}\n{service.get('tail', '')}"
                return Failure(report.strip().rstrip("."))
        return None

    def _run(self, name: str, command: str, variables: dict[str, str]) -> Failure | None:
        scratch = self.scratch
        seconds = scratch.settings.land.timeout_seconds
        started = self._call(
            "activity.start",
            command=command,
            name=f"landing {name}",
            allowDuplicate=True,
            workspaceId=scratch.workspace.id,
            environment=self._environment,
            env=variables,
            timeoutSeconds=seconds,
        )
        self.on_start(name, command, started["activity"]["id"])
        verdict = verdicts.of(self._await_end(started["activity"]["id"]))
        # A stop of this worker reaches its children a moment before it reaches the worker.
        if verdict.outcome == "stopped" and self.stopping.wait(0.2):
            raise Interrupted
        if verdict.outcome == "timed-out":
            return Failure(f"the {name} did not end within {seconds:,} s (`timeout_seconds` under [land])")
        if verdict.outcome != "passed":
            return Failure(f"the {name} {verdict.how}", is_verdict=not verdict.was_cut_short)
        problem = environment.foreign_code_problem(
            scratch.host, scratch.workspace, command, self.caller.environment
        )
        if problem:
            return Failure(problem, is_verdict=False)
        return None

    def _await_end(self, activity_id: str) -> Activity:
        while not verdicts.is_due(activity := registry.get(self.scratch.host, activity_id)):
            if not self.is_wanted():
                raise Abandoned
            self._call("activity.wait", activityId=activity_id, until="command", waitSeconds=1, tailLines=0)
        return activity

    def _call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        result = self.scratch.host.call(self.caller, operation, arguments, Channel(cancelled=self.stopping))
        if self.stopping.is_set():
            raise Interrupted
        return result

"""Checking one commit in a scratch checkout: a worker takes each of the `steps` in turn, and waits for it."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from mcp_server.activities import registry, test_results, verdicts
from mcp_server.activities.environments import settings as environments
from mcp_server.activities.models import Activity
from mcp_server.activities.starting import environment
from mcp_server.base.errors import MoorageError
from mcp_server.host.callers import Caller, Channel
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces import strangers
from mcp_server.workspaces.checking import conditions, reports, steps
from mcp_server.workspaces.checking.records import CheckRun
from mcp_server.workspaces.checking.scratch import Scratch, stop_everything
from mcp_server.workspaces.checking.steps import Failure, Step
from mcp_server.workspaces.services.running import Services


class Interrupted(Exception):
    """The worker that runs the check is being stopped."""


class Abandoned(Exception):
    """The check was ended, since its answer is no longer wanted."""


@dataclass(frozen=True)
class Check:
    """Its commands are child activities of the worker that `caller` stands for."""

    scratch: Scratch
    caller: Caller
    stopping: threading.Event
    is_wanted: Callable[[], bool]
    on_start: Callable[[str, str, str], None]
    """Is given each step's name, its command and its activity's id."""
    on_look: Callable[[], None]
    """Is called again and again while a step runs, and once when it has ended."""

    def of(self, commit: str) -> CheckRun:
        strangers.require_none_in_commit(self.scratch.host.db, self.scratch.workspace.project_id, commit)
        self._tear_down()  # After a check that was killed or abandoned.
        check = self
        if self.scratch.is_soiled:
            check = replace(self, scratch=self.scratch.renewed(commit))
        try:
            run = check._judge(commit)
        finally:
            check.scratch.empty_reports_folder()  # A runner masks no secret.
        with suppress(Abandoned):  # The run stands, and the next check here tears down.
            failed = check._tear_down()
            if failed:
                self.on_start("failed teardown", failed.command, failed.id)
        return run

    def _tear_down(self) -> Activity | None:
        """Under the settings of the check that soiled the checkout. Returns its activity if that did not pass."""
        scratch = self.scratch
        settings = project_settings.pinned(scratch.host.db, scratch.workspace)
        if not scratch.is_soiled or settings is None or not settings.teardown:
            return None
        step = steps.teardown(settings)
        try:
            with suppress(MoorageError):  # The teardown may well do without them.
                self._start_services(step.services)
            activity = self._await_end(self._start(step))
        except MoorageError:  # It says nothing about the commit, and the next check gets another name.
            return None
        finally:
            stop_everything(scratch.host, scratch.workspace.id)
        if verdicts.of(activity).outcome != "passed":
            return activity
        scratch.note_torn_down()
        return None

    def _judge(self, commit: str) -> CheckRun:
        scratch = self.scratch
        check = steps.check(scratch.settings)
        try:
            failure = self._set_up(commit) or self._start_services(check.services)
            if failure:
                return CheckRun(scratch.host.db, commit, failure)
            # A set-up may rewrite tracked files, such as a lock file. It would in a fresh clone too.
            before = scratch.differences_from(commit)
            check = self._asking_for_a_report(check)
            began = time.time()
            activity_id = self._start(check)
            failure = self._await_verdict(check, activity_id)
        finally:
            stop_everything(scratch.host, scratch.workspace.id)
        run = CheckRun(scratch.host.db, commit, failure or self._altered_files(commit, before))
        return self._with_its_report(run, activity_id, began)

    def _altered_files(self, commit: str, before: dict[str, str]) -> Failure | None:
        after = self.scratch.differences_from(commit)
        altered = [path for path, content in after.items() if before.get(path) != content]
        if altered:
            return Failure(steps.ALTERED_FILES, altered)
        return None

    def _asking_for_a_report(self, check: Step) -> Step:
        scratch = self.scratch
        scratch.empty_reports_folder()
        inherited = scratch.host.project_variables(scratch.workspace)
        unfiltered = {}
        if environments.choose(scratch.host, scratch.workspace.project_id, check.environment) is None:
            unfiltered = conditions.without_test_filters(self.caller.environment, inherited)
            inherited = {**self.caller.environment, **unfiltered, **inherited}
        asking = reports.variables_that_ask(scratch.root, check.command, scratch.reports_folder, inherited)
        return replace(check, variables={**unfiltered, **asking, **check.variables})

    def _with_its_report(self, run: CheckRun, activity_id: str, began: float) -> CheckRun:
        scratch = self.scratch
        host = scratch.host
        lying = reports.Lying(scratch.root, scratch.settings.land.junit, began)
        hide = host.secrets(scratch.workspace).hide
        try:
            report = reports.read(scratch.reports_folder, hide, lying)
        except reports.NoReport as problem:
            return replace(run, why_no_report=hide(str(problem)))
        if report is None:
            return run
        test_results.save(host.db, activity_id, scratch.workspace.project_id, report)
        return replace(run, report_id=activity_id).having(report)

    def _set_up(self, commit: str) -> Failure | None:
        scratch = self.scratch
        if not scratch.fill_with(commit):
            return None
        asked = scratch.settings.land.environment or None
        place = environments.choose(scratch.host, scratch.workspace.project_id, asked)
        if environments.keeps_no_files(scratch.host, place):
            return None  # There the set-up runs as part of the check.
        if failure := self._run(steps.set_up(scratch.settings, scratch.use_own_submodule_addresses())):
            return failure
        scratch.note_setup(commit)
        return None

    def _start_services(self, names: list[str]) -> Failure | None:
        if not names:
            return None
        # `up` soon gives up on a service that listens elsewhere. A verdict waits: its own port may yet follow.
        deadline = time.monotonic() + steps.OTHER_PORT_SECONDS
        while True:
            up = self._call(
                "activity.up",
                workspaceId=self.scratch.workspace.id,
                services=names,
                waitSeconds=steps.SERVICE_SECONDS,
            )
            services = Services.model_validate(up).services
            troubled = [service.activity for service in services if service.problem]
            may_yet_come_up = all(
                activity.is_live and activity.readiness != "failed" for activity in troubled
            )
            is_pending = any(activity.readiness == "pending" for activity in troubled)
            if not (may_yet_come_up and is_pending) or time.monotonic() >= deadline:
                return steps.failure_of_services(services)

    def _start(self, step: Step) -> str:
        started = self._call(
            "activity.start",
            command=step.script,
            name=f"landing {step.name}",
            allowDuplicate=True,
            workspaceId=self.scratch.workspace.id,
            environment=step.environment,
            env=step.variables,
            timeoutSeconds=step.seconds,
        )
        return str(started["activity"]["id"])

    def _run(self, step: Step) -> Failure | None:
        return self._await_verdict(step, self._start(step))

    def _await_verdict(self, step: Step, activity_id: str) -> Failure | None:
        scratch = self.scratch
        self.on_start(step.name, step.shown, activity_id)
        activity = self._await_end(activity_id)
        # A stop of this worker reaches its children a moment before it reaches the worker.
        if verdicts.of(activity).outcome == "stopped" and self.stopping.wait(0.2):
            raise Interrupted
        if failure := steps.failure_of(step, activity):
            return failure
        problem = environment.foreign_code_problem(
            scratch.host, scratch.workspace, step.command, self.caller.environment
        )
        if problem:
            return Failure(problem, is_verdict=False)
        return None

    def _await_end(self, activity_id: str) -> Activity:
        while not verdicts.is_due(activity := registry.get(self.scratch.host, activity_id)):
            if not self.is_wanted():
                raise Abandoned
            self.on_look()
            self._call("activity.wait", activityId=activity_id, until="command", waitSeconds=0.5, tailLines=0)
        self.on_look()
        return activity

    def _call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        channel = Channel(cancelled=self.stopping)
        if reports.VARIABLE in arguments.get("env", ()):
            channel.scratch = self.scratch.reports_folder
        result = self.scratch.host.call(self.caller, operation, arguments, channel)
        if self.stopping.is_set():
            raise Interrupted
        return result

"""Getting a run that counts for a commit, with no run in vain.

A recent pass is reused. A run is made again alone if it failed beside another check, or passed beside one
that served on a fixed port: its tests may have reached that server, and not its own.

A *baseline* is a run of the
target's own commit, which a candidate's is compared with; any earlier run of that commit serves as one.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from mcp_server.activities import test_results
from mcp_server.base import locks
from mcp_server.host.callers import Caller
from mcp_server.host.host import Host
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import objects
from mcp_server.workspaces.checking import conditions, slots
from mcp_server.workspaces.checking.conditions import Conditions
from mcp_server.workspaces.checking.records import CheckRun, Records
from mcp_server.workspaces.checking.run import Abandoned, Check, Interrupted
from mcp_server.workspaces.checking.scratch import (
    Scratch,
    fixed_ports_of_other_checks,
    remove_abandoned_copies,
    stop_orphans,
)
from mcp_server.workspaces.settings import RepositorySettings

POLL_SECONDS = 0.05

OnStart = Callable[[str, str, str], None]
"""Is given each step's name, its command and its activity's id."""


class Judged(NamedTuple):
    run: CheckRun
    is_reused: bool = False
    flakes: tuple[str, ...] = ()
    """The flaky tests that failed in a first run. `run` is then the second."""


@dataclass
class Judge:
    """Its commands are child activities of the worker that `caller` stands for."""

    host: Host
    caller: Caller
    stopping: threading.Event
    primary: Workspace
    settings: RepositorySettings
    queue: str | None
    """The name of the landing queue that it works for. None if what it judges lands nothing."""
    is_wanted: Callable[[], bool]
    say: Callable[[str], None]
    _said: set[str] = field(default_factory=set)

    @property
    def records(self) -> Records:
        return Records(self.host.db, self.primary.project_id)

    @cached_property
    def _variables(self) -> str:
        return conditions.of_variables(self.host, self.caller.environment)

    def conditions(self, variables: str | None = None) -> Conditions:
        return conditions.of(self.host, self.primary, self.settings, variables or self._variables)

    def reusable(self, commit: str, askers_variables: str | None) -> Judged | None:
        tree = objects.tree_of(self.primary.root, commit)
        run = self.records.reusable(commit, tree, self.conditions(askers_variables))
        if run is None:
            return None
        return Judged(run, is_reused=True)

    def candidate(self, commit: str, on_start: OnStart) -> Judged:
        known_flakes = self.records.flaky_tests()
        run = self.run_that_counts(commit, on_start)
        if not (run.failure and run.failure.is_verdict and run.failed_tests):
            return Judged(run)
        if not known_flakes.issuperset(run.failed_tests):
            return Judged(run)
        self.say("Only tests that are known to be flaky failed, so it runs once more.")
        return Judged(self.run_that_counts(commit, on_start), flakes=tuple(run.failed_tests))

    def run_that_counts(self, commit: str, on_start: OnStart) -> CheckRun:
        run = self._in_a_slot(lambda held: self._run(commit, held, on_start), alone=False)
        if run:
            return run
        self.say(
            "Another check ran beside it and may have swayed it, so it runs again alone. Only that run counts."
        )
        run = self._in_a_slot(lambda held: self._run(commit, held, on_start), alone=True)
        assert run, "a run alone always counts"
        return run

    def baseline(self, commit: str, on_start: OnStart, *, newer_than: str = "") -> CheckRun:
        """The latest run of the commit's files, made now if there is none. Those who want the same one share it."""
        tree = objects.tree_of(self.primary.root, commit)
        under = self.conditions()

        def recorded() -> CheckRun | None:
            run = self.records.latest_of_tree(tree, under)
            return run if run and run.ended_at > newer_than else None

        def run_unless_another_has(held: slots.Slots) -> CheckRun | None:
            # Whoever holds this lock has a slot already, so waiting for it cannot deadlock.
            with self._alone_with(tree, held):
                run = recorded()
                is_in_vain = not held.is_alone and self.records.was_swayed_in_company(tree, under)
                if run or is_in_vain:
                    return run
                return self._run(commit, held, on_start)

        run = recorded() or self._in_a_slot(run_unless_another_has, alone=False)
        run = run or self._in_a_slot(run_unless_another_has, alone=True)
        assert run, "a run alone always counts"
        return run

    def _alone_with(self, tree: str, held: slots.Slots) -> ExitStack:
        path = self.host.lock("baseline", f"{self.primary.project_id}-{tree}")
        while (descriptor := locks.acquire(path)) is None:
            if held.must_give_way:
                raise Abandoned
            self._pause()
        holding = ExitStack()
        holding.callback(locks.release_and_remove, path, descriptor)
        return holding

    def _in_a_slot(self, work: Callable[[slots.Slots], CheckRun | None], *, alone: bool) -> CheckRun | None:
        is_for_landing = self.queue is not None
        while True:
            try:
                with slots.taken(
                    self.host, is_for_landing=is_for_landing, alone=alone, pause=self._pause
                ) as held:
                    return work(held)
            except Abandoned:
                if is_for_landing or not self.is_wanted():
                    raise
                self.say("It gave way to a landing, and starts again.")

    def _pause(self) -> None:
        if self.stopping.wait(POLL_SECONDS):
            raise Interrupted
        if not self.is_wanted():
            raise Abandoned
        waiting = "It waits for other checks on this machine (`parallel` under [land] in config.toml)."
        if waiting not in self._said:
            self._said.add(waiting)
            self.say(waiting)

    def _run(self, commit: str, held: slots.Slots, on_start: OnStart) -> CheckRun | None:
        """None if another check may have swayed it."""
        stop_orphans(self.host)
        remove_abandoned_copies(self.host)
        under = self.conditions()
        name = self.queue or f"check-{max(held.held)}"
        scratch = Scratch.open(self.host, self.primary, name, commit, self.settings)

        def is_wanted() -> bool:
            return self.is_wanted() and not held.must_give_way

        others_ports: set[int] = set()

        def look_at_others() -> None:
            if not held.is_alone and held.had_company:
                others_ports.update(fixed_ports_of_other_checks(scratch))

        with scratch.in_use():
            run = Check(scratch, self.caller, self.stopping, is_wanted, on_start, look_at_others).of(commit)
        if run.failure and not run.failure.is_verdict:
            return run
        was_undisturbed = held.is_alone or not held.had_company
        counts = was_undisturbed or (run.failure is None and not others_ports)
        self.records.add(run, objects.tree_of(self.primary.root, commit), under, counts=counts)
        if counts:
            return run
        if run.report_id:
            test_results.forget(self.host.db, run.report_id)
        return None

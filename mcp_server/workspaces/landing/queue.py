"""One round of a landing queue: stack the waiting branches on the target, check them together, and publish."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from mcp_server.activities import registry, verdicts, workers
from mcp_server.activities.environments import settings as environments
from mcp_server.activities.starting import environment
from mcp_server.base.errors import MoorageError
from mcp_server.host.callers import Caller, Channel
from mcp_server.host.host import Host
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import combining, objects, refs
from mcp_server.vcs.combining import Conflict
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.changes import targets
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.checking.scratch import Scratch, stop_everything
from mcp_server.workspaces.landing import publish, store
from mcp_server.workspaces.landing.publish import Blocked
from mcp_server.workspaces.landing.store import Landing
from mcp_server.workspaces.settings import RepositorySettings

LARGEST_BATCH = 32


class Interrupted(Exception):
    """The worker that runs this round is being stopped. The other landings go again under another."""


class Failure(NamedTuple):
    what: str
    paths: list[str] | None = None
    is_verdict: bool = True
    """False if it says nothing about the code, as when a person stopped the check."""


@dataclass
class Round:
    """Run by whichever landing's worker holds the queue's lock. The commands are that worker's child activities."""

    host: Host
    caller: Caller
    stopping: threading.Event
    primary: Workspace
    target_name: str

    def run(self) -> None:
        publish.recover(self.host, self.primary.project_id, self.target_name)
        waiting = store.unfinished(self.host.db, self.primary.project_id, self.target_name)
        for landing in waiting:
            store.change(self.host.db, landing.id, state="queued")
        # A trial is about one branch, and a push must carry no neighbour's commits.
        together = list(takewhile(lambda each: not (each.check_only or each.push), waiting[:LARGEST_BATCH]))
        self._settle(together or waiting[:1])

    def _settle(self, batch: list[Landing]) -> None:
        """Bring each landing to its end, or leave it queued for the next round."""
        if not batch:
            return
        try:
            self._try(batch)
        except Blocked as blocked:
            self._halve_or_end(batch, "blocked", str(blocked), blocked.paths)
        except MoorageError as error:
            if self.stopping.is_set():
                raise Interrupted from None
            self._halve_or_end(batch, "failed", f"{error.message} {error.recovery}")
        except refs.Moved:
            self._mark(batch, state="queued")

    def _halve_or_end(
        self,
        batch: list[Landing],
        state: store.State,
        reason: str,
        paths: list[str] | None = None,
        **columns: Any,
    ) -> None:
        batch = [each for each in batch if store.get(self.host.db, each.id).state in store.UNFINISHED]
        if len(batch) == 1:
            store.change(self.host.db, batch[0].id, state=state, reason=reason, paths=paths or [], **columns)
            return
        self._mark(batch, state="queued")
        self._settle(batch[: len(batch) // 2])
        self._settle(batch[len(batch) // 2 :])

    def _mark(self, batch: Iterable[Landing], **columns: Any) -> None:
        for landing in batch:
            if store.get(self.host.db, landing.id).state in store.UNFINISHED:
                store.change(self.host.db, landing.id, **columns)

    def _try(self, batch: list[Landing]) -> None:
        in_force = project_settings.in_force(self.host.db, self.primary)
        if in_force.withheld and in_force.withheld.check:
            raise Blocked(
                "The project has a check that no person has trusted as it now reads. Review it with `moorage init`."
            )
        target, check_only = targets.named(self.primary.root, self.target_name), batch[0].check_only
        commits = self._stack(batch, target)
        if not (members := [each for each in batch if each.id in commits]):
            return
        candidate = commits[members[-1].id]
        if not check_only:
            publish.checkout_to_update(self.primary, target, candidate)  # No check is run in vain.
        self._mark(members, state="checking")
        if in_force.settings.check and (check_only or candidate != target.local):
            if failure := self._check(members, candidate, in_force.settings):
                reason = f"With {members[0].branch} on top of {target.name}, {failure.what}."
                if failure.is_verdict:
                    self._halve_or_end(members, "failed", reason, failure.paths, verdict="failed")
                else:
                    self._mark(
                        members, state="failed", reason=f"It was not judged: {failure.what}. Land it again."
                    )
                return
            self._mark(members, verdict="passed")
        if check_only:
            self._mark(members, state="passed")
        elif all(map(self._is_still_wanted, members)):
            publish.publish(self.host, self.primary, target, commits, candidate)
        self._mark(members, state="queued")

    def _is_still_wanted(self, landing: Landing) -> bool:
        return (
            workers.observe(self.host, landing.id) == "alive"
            and registry.get(self.host, landing.id).state != "stopping"
        )

    def _stack(self, batch: list[Landing], target: Target) -> dict[str, str]:
        """The commit of each landing that fits on top of those before it. One that conflicts with the target ends."""
        root, db, tip, commits = self.primary.root, self.host.db, target.tip, dict[str, str]()
        for landing in batch:
            if target.diverged_from and not objects.is_ancestor(
                root, objects.merge_base(root, landing.head, target.diverged_from) or tip, tip
            ):
                reason = (
                    f"{target.name} and {refs.short(target.diverged_from)} have diverged, "
                    "and the branch builds on the latter. Join them first."
                )
                store.change(db, landing.id, state="blocked", reason=reason)
                continue
            if any(each.branch == landing.branch for each in batch if each.id in commits):
                continue  # Its earlier commits must be known to have landed first.
            earlier = store.last_landed(db, root, landing.project_id, landing.branch, landing.head, tip)
            store.change(db, landing.id, onto=tip)
            try:
                commits[landing.id] = tip = combining.combine(
                    root,
                    landing.strategy,
                    tip,
                    landing.head,
                    earlier.head if earlier else None,
                    landing.message,
                    landing.branch,
                )
            except Conflict as conflict:
                if not commits:  # Otherwise it may only conflict with a neighbour, which may yet fail.
                    advice = (
                        "Only rebasing causes that: land it by merge or squash."
                        if conflict.only_rebasing
                        else "Sync it, and resolve that."
                    )
                    store.change(
                        db,
                        landing.id,
                        state="conflict",
                        paths=conflict.paths,
                        reason=f"{landing.branch} conflicts with {target.name}. {advice}",
                    )
        return commits

    def _check(self, members: list[Landing], candidate: str, settings: RepositorySettings) -> Failure | None:
        scratch = Scratch.open(self.host, self.primary, self.target_name, candidate, settings)
        what = ", ".join(each.branch for each in members)
        try:
            if scratch.fill_with(candidate):
                if failure := self._run(members, scratch, "set-up", settings.setup, what):
                    return failure
                scratch.after_setup(candidate)
            if settings.land.services and (failure := self._bring_up(scratch)):
                return failure
            if failure := self._run(members, scratch, "check", settings.check, what):
                return failure
        finally:
            stop_everything(self.host, scratch.workspace.id)
        if altered := scratch.altered(candidate):
            return Failure(
                "the check changed tracked files, so what passed is not what was committed", altered
            )
        return None

    def _call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        result = self.host.call(self.caller, operation, arguments, Channel(cancelled=self.stopping))
        if self.stopping.is_set():
            raise Interrupted
        return result

    def _bring_up(self, scratch: Scratch) -> Failure | None:
        asked = {
            "workspaceId": scratch.workspace.id,
            "services": scratch.settings.land.services,
            "waitSeconds": 300,
        }
        problem = next(
            (each for each in self._call("activity.up", **asked)["services"] if "problem" in each), None
        )
        return (
            Failure(
                f"the service {problem['name']} {problem['problem']}\n{problem.get('tail', '')}".strip().rstrip(
                    "."
                )
            )
            if problem
            else None
        )

    def _run(
        self, members: list[Landing], scratch: Scratch, name: str, command: str, what: str
    ) -> Failure | None:
        where = {
            "workspaceId": scratch.workspace.id,
            "environment": scratch.settings.land.environment or None,
        }
        if name != "check" and environments.keeps_no_files(
            self.host, environments.choose(self.host, scratch.workspace.project_id, where["environment"])
        ):
            return None  # There the set-up runs as part of the check.
        started = self._call(
            "activity.start", command=command, name=f"landing {name}", allowDuplicate=True, **where
        )["activity"]["id"]
        for landing in members:
            steps = [
                *store.get(self.host.db, landing.id).steps,
                (f"The {name} of {what} on {self.target_name}: {command}", started),
            ]
            store.change(self.host.db, landing.id, steps=steps)
        while not verdicts.is_due(activity := registry.get(self.host, started)):
            self._call("activity.wait", activityId=started, until="command", waitSeconds=1, tailLines=0)
            if not any(map(self._is_still_wanted, members)):
                return Failure("it was stopped or interrupted", is_verdict=False)
        if self.stopping.wait(0.2 if verdicts.of(activity).outcome == "stopped" else 0):
            raise Interrupted
        verdict = verdicts.of(activity)
        if verdict.outcome != "passed":
            return Failure(f"the {name} {verdict.how}", is_verdict=not verdict.was_cut_short)
        foreign = environment.foreign_code_problem(
            self.host, scratch.workspace, command, self.caller.environment
        )
        return Failure(foreign, is_verdict=False) if foreign else None

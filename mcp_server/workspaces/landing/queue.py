"""One round of a landing queue: stack the waiting branches on the target, check them together, and publish.

A landing that cannot land yet, since it only checks or needs a person's approval, has a round of its own *aside*:
the same steps, outside the queue and up to the publishing. So has one that ends in a pull request.
"""

import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mcp_server.activities import registry, workers
from mcp_server.base.errors import MoorageError
from mcp_server.host.callers import Caller
from mcp_server.host.host import Host
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import objects, refs
from mcp_server.vcs.combining import Conflict
from mcp_server.workspaces import landing_records, verdict
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.changes import target_moves, targets
from mcp_server.workspaces.changes.own_commits import LandedRange
from mcp_server.workspaces.changes.target_moves import Blocked
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.checking.judge import Judge, Judged
from mcp_server.workspaces.checking.run import Abandoned, Interrupted
from mcp_server.workspaces.checking.steps import Failure
from mcp_server.workspaces.forge.pull_requests import Route
from mcp_server.workspaces.landing import candidates, holding, publish, pull_requests, terms
from mcp_server.workspaces.landing.terms import Terms
from mcp_server.workspaces.landing.weighing import Weighed, Weighing
from mcp_server.workspaces.landing_records import Landing

LARGEST_BATCH = 32


@dataclass
class Round:
    """Run by whichever landing's worker holds the queue's lock. The commands are that worker's child activities.

    If that worker is stopped, the round raises Interrupted, and the other landings go again under another.
    """

    host: Host
    caller: Caller
    stopping: threading.Event
    primary: Workspace
    target_name: str
    _began_on: Target | None = None
    """The target before any of this round's batch had landed."""
    _failures: dict[str, Judged] = field(default_factory=dict)
    """By commit. Once a batch's first half has landed, its second half is the candidate that failed."""

    def run(self) -> None:
        publish.recover(self.host, self.primary.project_id, self.target_name)
        unfinished = landing_records.unfinished(self.host.db, self.primary.project_id, self.target_name)
        waiting = [landing for landing in unfinished if not landing.is_aside]
        self._mark(waiting, state="queued")
        self._settle(self._first_batch(waiting))

    def run_aside(self, landing: Landing) -> None:
        self._settle([landing])

    def _first_batch(self, waiting: list[Landing]) -> list[Landing]:
        """The oldest landing, and those after it that can share its check."""
        batch: list[Landing] = []
        for landing in filter(self._is_still_wanted, waiting):
            if batch and (len(batch) == LARGEST_BATCH or not self._can_share_a_check(batch[0], landing)):
                break
            batch.append(landing)
        return batch

    def _can_share_a_check(self, first: Landing, other: Landing) -> bool:
        # A push must carry no neighbour's commits, and a person is asked about one branch at a time.
        if any(own.check_only or own.push or own.needs_person or own.request_id for own in (first, other)):
            return False
        asked = [terms.of(self.host.db, landing.id) for landing in (first, other)]
        return len({own and own.settings.model_dump_json() for own in asked}) == 1

    def _is_still_wanted(self, landing: Landing) -> bool:
        if workers.observe(self.host, landing.worker_id) != "alive":
            return False
        activity = registry.if_recorded(self.host, landing.worker_id)  # None while it is being launched.
        return activity is None or activity.state != "stopping"

    def _settle(self, batch: list[Landing]) -> None:
        """Bring each landing to its end, or leave it queued for the next round."""
        if not batch:
            return
        try:
            self._try(batch)
        except Blocked as blocked:
            self._halve_or_end(batch, state="blocked", reason=str(blocked), paths=blocked.paths)
        except MoorageError as error:
            if self.stopping.is_set():
                raise Interrupted from None
            self._halve_or_end(batch, state="failed", reason=f"{error.message} {error.recovery}")
        except (refs.Moved, Abandoned):
            self._mark(batch, state="queued")

    def _halve_or_end(self, batch: list[Landing], **ending: Any) -> None:
        """A landing that was alone gets this ending. Of several, any may be the cause, so each half goes again."""
        unfinished = self._unfinished(batch)
        if len(unfinished) == 1:
            self._mark(unfinished, **ending)
            return
        self._halve(unfinished)

    def _halve(self, unfinished: list[Landing]) -> None:
        self._mark(unfinished, state="queued", verdict=None, evidence=None)
        middle = len(unfinished) // 2
        self._settle(unfinished[:middle])
        self._settle(unfinished[middle:])

    def _unfinished(self, batch: Iterable[Landing]) -> list[Landing]:
        return [
            landing
            for landing in batch
            if landing_records.get(self.host.db, landing.id).state in landing_records.UNFINISHED
        ]

    def _mark(self, batch: Iterable[Landing], **columns: Any) -> None:
        for landing in self._unfinished(batch):
            landing_records.change(self.host.db, landing.id, **columns)

    def _try(self, batch: list[Landing]) -> None:
        asked = self._terms_of(batch)
        if batch[0].request_id and holding.has_another_target(self.host, batch[0]):
            raise Blocked(
                f"Its target is no longer {self.target_name}, as it was when approved. Land it again."
            )
        target = targets.named(self.primary.root, self.target_name)
        if batch[0].route:
            target = pull_requests.target_on_the_forge(self.host, batch[0], target, self.caller.environment)
        self._began_on = self._began_on or target
        commits = self._stack(batch, target)
        members = [landing for landing in batch if landing.id in commits]
        if not members:
            return
        candidate = commits[members[-1].id]
        check_only = members[0].check_only
        if not check_only:
            target_moves.checkout_to_update(self.primary, target, candidate)  # No check is run in vain.
        self._mark(members, state="checking", verdict=None, evidence=None)
        weighed: Weighed | None = Weighed(verdict.Verdict())
        if asked.settings.check and (check_only or candidate != target.local):
            weighed = self._check(members, asked, target, list(commits.values()))
        if weighed:
            self._go_on(members, target, commits, weighed)

    def _go_on(
        self, members: list[Landing], target: Target, commits: dict[str, str], weighed: Weighed
    ) -> None:
        """With landings that have passed, or that had nothing to check."""
        first = landing_records.get(self.host.db, members[0].id)  # A caller may have lent it rights since.
        candidate = commits[members[-1].id]
        changes_something = first.push or first.route or candidate != target.local
        if first.check_only and not first.route:
            self._mark(members, state="passed")
        elif len(members) > 1 and (weighed.facts or weighed.may_hide_a_concern):
            self._halve(members)
        elif changes_something and holding.is_due(first, weighed):
            own = candidates.own_commits_of(self.host.db, self.primary, first, target)
            holding.hold(self.host, first, target, own, candidate, weighed)
        elif first.route:
            self._send(first)
        elif first.is_aside:
            self._mark(members, state="queued", is_aside=False)
        else:
            if all(map(self._is_still_wanted, members)):
                publish.publish(self.host, self.primary, target, commits, candidate)
            self._mark(members, state="queued")

    def _send(self, landing: Landing) -> None:
        def is_wanted() -> bool:
            return not self.stopping.is_set() and self._is_still_wanted(landing)

        opened = pull_requests.send(self.host, landing, self.caller.environment, is_wanted)
        landing_records.end_in_pull_request(self.host.db, landing.id, opened)

    def _terms_of(self, batch: list[Landing]) -> Terms:
        """Those that its check runs under."""
        in_force = project_settings.in_force(self.host.db, self.primary)
        if in_force.is_check_in_doubt:
            raise Blocked(project_settings.CHECK_IN_DOUBT)
        asked = [terms.of(self.host.db, landing.id) or Terms(settings=in_force.settings) for landing in batch]
        # A landing's own fresh run is not repeated once a person has approved it.
        is_fresh = any(
            own.is_fresh and not landing.request_id for own, landing in zip(asked, batch, strict=True)
        )
        settings = asked[0].settings
        # One that was held may be days old, and the project may have made its check stricter since.
        projects_then = asked[0].projects_settings or settings
        is_outdated = batch[0].request_id is not None and projects_then != in_force.settings
        if is_outdated and asked[0].projects_settings:
            raise Blocked("The project's settings have changed since it was checked. Land it again.")
        if in_force.settings.check and (is_outdated or not settings.check):
            settings = in_force.settings
        return asked[0].model_copy(update={"settings": settings, "is_fresh": is_fresh})

    def _check(
        self, members: list[Landing], asked: Terms, target: Target, commits: list[str]
    ) -> Weighed | None:
        """None if the last of the commits did not pass. The landings have then been dealt with."""
        candidate = commits[-1]
        judge = self._judge_for(members, asked)
        judged = self._failures.get(candidate)
        if judged is None and not asked.is_fresh:
            judged = judge.reusable(candidate, asked.variables)
        if judged is None:
            judged = judge.candidate(candidate, partial(self._add_step, members))
        targets_judge = replace(judge, settings=asked.targets_settings or asked.settings)
        weighing = Weighing(targets_judge, judged, self.target_name, target.tip, asked.is_fresh)
        if judged.run.failure:
            self._fail(members, judge, weighing, judged.run.failure)
            return None
        weighed = weighing.of_a_pass(commits)
        evidence = _evidence(weighed.verdict, judged)
        self._mark(members[:-1], verdict="passed", evidence={**evidence, "checkedUnder": members[-1].branch})
        self._mark(members[-1:], verdict="passed", evidence=evidence)
        return weighed

    def _judge_for(self, members: list[Landing], asked: Terms) -> Judge:
        def are_all_wanted() -> bool:
            # The one that was stopped may be the one that hangs, so its neighbours go again without it.
            return all(map(self._is_still_wanted, members))

        queue = None if members[0].is_aside else publish.queue_name(self.target_name)
        say = partial(self._add_to_logs, members)
        return Judge(
            self.host, self.caller, self.stopping, self.primary, asked.settings, queue, are_all_wanted, say
        )

    def _fail(self, members: list[Landing], judge: Judge, weighing: Weighing, failure: Failure) -> None:
        if not failure.is_verdict:
            self._mark(members, state="failed", reason=f"It was not judged: {failure.what}. Land it again.")
            return
        judged = weighing.judged
        self._failures[judged.run.commit] = judged
        unfinished = self._unfinished(members)
        if len(members) > 1:
            self._halve(unfinished)
            return
        (landing,) = members
        shown = weighing.of_a_failure(landing, partial(self._try_alone, landing, judge, weighing.tip))
        what_failed = f"With {landing.branch} on top of {self.target_name}, {failure.what}."
        self._mark(
            members,
            state="failed",
            verdict="failed",
            reason=f"{what_failed} {verdict.whose_failure(shown, self.target_name)}",
            paths=failure.paths or [],
            evidence=_evidence(shown, judged),
        )

    def _try_alone(self, landing: Landing, judge: Judge, tip: str) -> None:
        """Check it on the target as that was before those ahead of it in its batch had landed."""
        before = self._began_on
        if before is None or before.tip == tip:
            return

        def announce(step: str, _: str, activity_id: str) -> None:
            judge.say(
                f"The {step} of {landing.branch} without its batch, to compare: `moorage logs {activity_id}`"
            )

        own = candidates.own_commits_of(self.host.db, self.primary, landing, before)
        with suppress(Conflict):
            alone = candidates.on_top_of(self.host.db, self.primary, landing, own, before.tip)
            judge.run_that_counts(alone, announce)

    def _stack(self, batch: list[Landing], target: Target) -> dict[str, str]:
        """The commit of each landing that fits on top of those before it. One that conflicts with the target ends."""
        tip = target.tip
        commits: dict[str, str] = {}
        stacked: list[LandedRange] = []
        for landing in batch:
            if reason := self._why_diverged(landing, target):
                self._mark([landing], state="blocked", reason=reason)
                continue
            landing_records.change(self.host.db, landing.id, onto=tip)
            own = candidates.own_commits_of(self.host.db, self.primary, landing, target, stacked)
            landing_records.set_fork_points(self.host.db, landing.id, own.fork_points)
            try:
                tip = candidates.on_top_of(self.host.db, self.primary, landing, own, tip)
            except Conflict as conflict:
                if not commits:  # Otherwise it may only conflict with a neighbour, which may yet fail.
                    reason = f"{landing.branch} conflicts with {target.name}. {_advice_on(conflict, landing)}"
                    self._mark([landing], state="conflict", reason=reason, paths=conflict.paths)
                continue
            commits[landing.id] = tip
            stacked.append(LandedRange(landing.head, own.fork_points))
        return commits

    def _why_diverged(self, landing: Landing, target: Target) -> str | None:
        if target.diverged_from is None:
            return None
        root = self.primary.root
        shared_with_remote = objects.merge_base(root, landing.head, target.diverged_from)
        if shared_with_remote is None or objects.is_ancestor(root, shared_with_remote, target.tip):
            return None
        return (
            f"{target.name} and {refs.short(target.diverged_from)} have diverged, "
            "and the branch builds on the latter. Join them first."
        )

    def _add_step(self, members: list[Landing], name: str, command: str, activity_id: str) -> None:
        branches = ", ".join(landing.branch for landing in members)
        self._add_to_logs(members, f"The {name} of {branches} on {self.target_name}: {command}", activity_id)

    def _add_to_logs(self, members: list[Landing], title: str, activity_id: str = "") -> None:
        for landing in members:
            earlier = landing_records.get(self.host.db, landing.id).steps
            landing_records.change(self.host.db, landing.id, steps=[*earlier, (title, activity_id)])


def _evidence(shown: verdict.Verdict, judged: Judged) -> dict[str, Any]:
    return {**shown.to_wire(), "flakes": list(judged.flakes[:10])}


def _advice_on(conflict: Conflict, landing: Landing) -> str:
    if landing.route and not conflict.only_rebasing:
        return f"Run `{Route.model_validate(landing.route).sync_command}`, and resolve that."
    if not conflict.only_rebasing:
        return "Sync it, and resolve that."
    if landing.strategy == "merge":
        return "Only leaving out another branch's commits causes that: land it by squash."
    return "Only rebasing causes that: land it by merge or squash."

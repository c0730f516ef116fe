"""One round of a landing queue: stack the waiting branches on the target, check them together, and publish."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcp_server.activities import registry, workers
from mcp_server.base.errors import MoorageError
from mcp_server.host.callers import Caller
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import combining, objects, refs
from mcp_server.vcs.combining import Conflict
from mcp_server.workspaces import landing_records
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.changes import own_commits, targets
from mcp_server.workspaces.changes.own_commits import LandedRange, OwnCommits
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.checking.run import Abandoned, Check, Interrupted
from mcp_server.workspaces.checking.scratch import Scratch
from mcp_server.workspaces.checking.steps import Failure
from mcp_server.workspaces.landing import publish, terms
from mcp_server.workspaces.landing.publish import Blocked
from mcp_server.workspaces.landing_records import Landing
from mcp_server.workspaces.settings import RepositorySettings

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

    def run(self) -> None:
        publish.recover(self.host, self.primary.project_id, self.target_name)
        waiting = landing_records.unfinished(self.host.db, self.primary.project_id, self.target_name)
        self._mark(waiting, state="queued")
        self._settle(self._first_batch(waiting))

    def _first_batch(self, waiting: list[Landing]) -> list[Landing]:
        """The oldest landing, and those after it that can share its check."""
        batch: list[Landing] = []
        for landing in filter(self._is_still_wanted, waiting):
            if batch and (len(batch) == LARGEST_BATCH or not self._can_share_a_check(batch[0], landing)):
                break
            batch.append(landing)
        return batch

    def _can_share_a_check(self, first: Landing, other: Landing) -> bool:
        # A trial is about one branch, and a push must carry no neighbour's commits.
        if first.check_only or first.push or other.check_only or other.push:
            return False
        db = self.host.db
        return landing_records.asked_settings(db, first.id) == landing_records.asked_settings(db, other.id)

    def _is_still_wanted(self, landing: Landing) -> bool:
        if workers.observe(self.host, landing.id) != "alive":
            return False
        activity = registry.if_recorded(self.host, landing.id)  # None while its worker is being launched.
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
        self._mark(unfinished, state="queued")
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
        settings = self._settings_for(batch[0])
        target = targets.named(self.primary.root, self.target_name)
        commits = self._stack(batch, target)
        members = [landing for landing in batch if landing.id in commits]
        if not members:
            return
        candidate = commits[members[-1].id]
        check_only = members[0].check_only
        if not check_only:
            publish.checkout_to_update(self.primary, target, candidate)  # No check is run in vain.
        self._mark(members, state="checking", verdict=None)
        if settings.check and (check_only or candidate != target.local):
            failure = self._check(members, candidate, settings)
            if failure:
                self._fail(members, failure)
                return
            self._mark(members, verdict="passed")
        if check_only:
            self._mark(members, state="passed")
        elif all(map(self._is_still_wanted, members)):
            publish.publish(self.host, self.primary, target, commits, candidate)
        self._mark(members, state="queued")

    def _settings_for(self, landing: Landing) -> RepositorySettings:
        in_force = project_settings.in_force(self.host.db, self.primary)
        if in_force.is_check_in_doubt:
            raise Blocked(project_settings.CHECK_IN_DOUBT)
        asked = terms.of(self.host.db, landing.id)
        if asked is None or (in_force.settings.check and not asked.settings.check):
            return in_force.settings
        return asked.settings

    def _fail(self, members: list[Landing], failure: Failure) -> None:
        if not failure.is_verdict:
            self._mark(members, state="failed", reason=f"It was not judged: {failure.what}. Land it again.")
            return
        reason = f"With {members[0].branch} on top of {self.target_name}, {failure.what}."
        self._halve_or_end(
            members, state="failed", verdict="failed", reason=reason, paths=failure.paths or []
        )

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
            own = self._own_commits(landing, target, stacked)
            landing_records.set_fork_points(self.host.db, landing.id, own.fork_points)
            try:
                tip = self._put_on_top(landing, own, tip)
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

    def _own_commits(self, landing: Landing, target: Target, stacked: list[LandedRange]) -> OwnCommits:
        db = self.host.db
        asked = terms.of(db, landing.id)
        shown_as_not_its_own = asked.fork_points if asked else ()
        return own_commits.of(
            db,
            self.primary.root,
            workspaces.get(db, landing.workspace_id),
            landing.head,
            target,
            besides=shown_as_not_its_own,
            landing_with_it=stacked,
        )

    def _put_on_top(self, landing: Landing, own: OwnCommits, onto: str) -> str:
        """`onto`, with the landing's own commits. Raises Conflict."""
        root = self.primary.root
        head = landing.head
        fork_points = own.fork_points
        if landing.strategy == "merge" and fork_points:
            # A merge would put the commits under the fork points into the target's history, as if they were merged.
            try:
                head = combining.combine(root, "rebase", onto, head, fork_points, None, landing.branch)
                fork_points = ()
            except Conflict:
                if own.left_out:  # Those that have landed under other ids do no harm there.
                    raise
        return combining.combine(
            root, landing.strategy, onto, head, fork_points, landing.message, landing.branch
        )

    def _check(self, members: list[Landing], candidate: str, settings: RepositorySettings) -> Failure | None:
        scratch = Scratch.open(
            self.host, self.primary, publish.queue_name(self.target_name), candidate, settings
        )

        def are_all_wanted() -> bool:
            # The one that was stopped may be the one that hangs, so its neighbours go again without it.
            return all(map(self._is_still_wanted, members))

        check = Check(scratch, self.caller, self.stopping, are_all_wanted, partial(self._add_step, members))
        return check.of(candidate)

    def _add_step(self, members: list[Landing], name: str, command: str, activity_id: str) -> None:
        branches = ", ".join(landing.branch for landing in members)
        title = f"The {name} of {branches} on {self.target_name}: {command}"
        for landing in members:
            earlier = landing_records.get(self.host.db, landing.id).steps
            landing_records.change(self.host.db, landing.id, steps=[*earlier, (title, activity_id)])


def _advice_on(conflict: Conflict, landing: Landing) -> str:
    if not conflict.only_rebasing:
        return "Sync it, and resolve that."
    if landing.strategy == "merge":
        return "Only leaving out another branch's commits causes that: land it by squash."
    return "Only rebasing causes that: land it by merge or squash."

"""Opening or updating a branch's pull request: its route, what must hold first, and then the push."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import availability, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import objects, refs
from mcp_server.workspaces import discovery, pull_request_records
from mcp_server.workspaces.changes import own_commits, targets
from mcp_server.workspaces.changes.own_commits import OwnCommits
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.forge import description, leaks, remotes
from mcp_server.workspaces.forge.protocol import Forge, Request
from mcp_server.workspaces.forge.remotes import Remote
from mcp_server.workspaces.pull_request_records import PullRequest
from mcp_server.workspaces.verdict import Verdict

FETCH_SECONDS = 120


class Route(BaseModel):
    """Where a branch is pushed, and what its request is against. An approval is for one route."""

    program: str
    branch: str
    own: Remote
    base: str
    base_remote: Remote
    destination: str
    """A digest of the addresses that it is pushed to."""
    is_base_named: bool

    @property
    def is_from_a_fork(self) -> bool:
        return self.base_remote != self.own

    @property
    def sentence(self) -> str:
        return (
            f"Pushes {self.branch} to {self.own.name} ({self.own.host}/{self.own.repository}), and opens or updates "
            f"its pull request against {self.base} of {self.base_remote.repository}."
        )

    @property
    def sync_command(self) -> str:
        """The one that puts the branch on its base, as the forge has that."""
        words = ["moorage", "sync", self.branch, "--fetch"]
        if self.is_from_a_fork:
            words += ["--target", f"{self.base_remote.name}/{self.base}"]
        elif self.is_base_named:
            words += ["--target", self.base]
        return shlex.join(words)


def route_of(root: Path, branch: str, target: Target, environment: Mapping[str, str]) -> Route:
    """The forge is asked only if the remote may be a fork."""
    if branch in ("HEAD", target.name):
        raise MoorageError(
            "INVALID_STATE",
            f"A pull request needs a branch with commits that {target.name} lacks.",
            "Commit the work on a branch.",
        )
    remote = remotes.pushed_to(root, branch, environment)
    program = remotes.program_for(remote.host, environment)
    forge = remotes.forge_at(remote.host, program, environment)
    return Route(
        program=program,
        branch=branch,
        own=remote,
        base=target.name,
        base_remote=remotes.taking_requests(root, remote, forge, environment),
        destination=refs.digest_of_destination(root, branch),
        is_base_named=target.is_asked_for,
    )


@dataclass(frozen=True)
class Sending:
    """One commit of a branch, on its way to its pull request."""

    host: Host
    workspace: Workspace
    route: Route
    own: OwnCommits
    """Measured against the local target."""
    environment: Mapping[str, str]

    @cached_property
    def _root(self) -> Path:
        """Where the user's pre-push hook expects to run."""
        if availability.observe(self.workspace).availability == "available":
            return self.workspace.root
        return workspaces.primary(self.host.db, self.workspace.project_id).root

    @cached_property
    def _forge(self) -> Forge:
        return remotes.forge_at(self.route.own.host, self.route.program, self.environment)

    def verify(self) -> str:
        """Raises if it cannot be sent now, and changes nothing on the forge. Returns the base's commit there."""
        route = self.route
        if refs.digest_of_destination(self._root, route.branch) != route.destination:
            raise MoorageError(
                "STALE_CHECK",
                f"{route.branch} now goes to another remote. Nothing was pushed.",
                "Ask for it again.",
            )
        requests = self._requests()
        base_tip = self._tip_of_base()
        self._follow_base()
        self._require_unmerged(requests, base_tip)
        self._still_open(requests)
        self._require_only_its_own(base_tip)
        on_the_forge = [base_tip]
        pushed = self._pushed_earlier()
        self._require_shared_branch_unmoved(pushed)
        if pushed:
            on_the_forge.append(pushed)
        secrets = self.host.secrets(self.workspace, search_afresh=True)
        leaks.refuse_in_commits(secrets, self._root, self.own.head, on_the_forge)
        return base_tip

    def send(self, base_tip: str, checked: Verdict | None) -> PullRequest:
        """After `verify`. Each step looks at what is there, so a repeat mends a kill at any point."""
        route = self.route
        head = self.own.head
        if refusal := refs.push(self._root, route.own.name, head, f"refs/heads/{route.branch}"):
            raise MoorageError("GIT_FAILED", refusal, "Nothing was forced. Mend that, and ask for it again.")
        refs.note_pushed(self._root, route.own.name, route.branch, head)
        try:
            seen = self._open_or_update(base_tip, checked)
        except MoorageError as error:
            message = f"{route.branch} was pushed to {route.own.name}. {error.message}"
            raise MoorageError(error.code, message, error.recovery) from None
        pull_request_records.put(
            self.host.db, self.workspace.id, route.branch, route.base_remote.repository, seen
        )
        refs.track_unless_tracking(self._root, route.branch, route.own.name)
        return seen

    def _open_or_update(self, base_tip: str, checked: Verdict | None) -> PullRequest:
        route = self.route
        new_there = objects.commit_ids(self._root, [self.own.head], [base_tip])
        commits = [commit for commit in self.own.commits if commit.id in new_there]
        hide = self.host.secrets(self.workspace).mask_command
        wording = description.write(route.branch, route.base, commits, checked, hide)
        # Read only now: a push's hooks can take minutes, in which a person may edit it.
        existing = self._still_open(self._requests())
        if existing is None:
            return self._forge.open(route.base_remote.repository, route.own.repository, route.branch, wording)
        changes = description.changes_to(existing, wording)
        if changes:
            self._forge.update(existing, changes)
        if existing.head != self.own.head or "base" in changes:  # Those were about something else.
            return existing.seen.model_copy(update={"checks": None, "review": None})
        return existing.seen

    def _requests(self) -> list[Request]:
        """Those from the branch, and from its base if that is a parent."""
        route = self.route
        repository = route.base_remote.repository
        numbers = []
        recorded = pull_request_records.find(self.host.db, self.workspace.id, route.branch)
        if recorded and recorded.repository == repository:  # Many forks may have a branch of this name.
            numbers.append(recorded.seen.number)
        branches = [route.branch]
        if not targets.LASTING_NAME.fullmatch(route.base):
            branches.append(route.base)
        return self._forge.find({repository: numbers}, branches)

    def _still_open(self, requests: list[Request]) -> Request | None:
        """The branch's open request. Raises if a person has chosen another base for it."""
        route = self.route
        still_open = [
            request
            for request in requests
            if request.seen.is_open and request.is_of(route.own.repository, route.branch)
        ]
        for request in still_open:
            if request.base == route.base:
                return request
        if not still_open:
            return None
        request = still_open[0]
        if route.is_base_named or not description.has_a_chosen_base(request):
            return request
        raise MoorageError(
            "INVALID_STATE",
            f"Somebody has set {request.seen.url} against another branch than {route.base}.",
            "Name the one that you mean as the target.",
        )

    def _require_unmerged(self, requests: list[Request], base_tip: str) -> None:
        """A forge may keep a branch that it has merged. Nothing that is merged into that reaches anybody."""
        route = self.route
        for request in requests:
            if request.seen.state != "merged":
                continue
            is_this_one = (request.head, request.base) == (self.own.head, route.base)
            if is_this_one and request.is_of(route.own.repository, route.branch):
                merged = route.branch
            elif request.head == base_tip and request.is_of(route.base_remote.repository, route.base):
                merged = route.base
            else:
                continue
            raise MoorageError(
                "INVALID_STATE",
                f"{merged} has been merged, by {request.seen.url}. Nothing was pushed.",
                f"Run `{self._sync_with_own_target}`.",
            )

    @property
    def _sync_with_own_target(self) -> str:
        """The command after which a delivered parent is no longer the target."""
        return shlex.join(["moorage", "sync", self.route.branch, "--fetch"])

    def _tip_of_base(self) -> str:
        """As the remote has it now."""
        remote = self.route.base_remote.name
        ref = f"refs/heads/{self.route.base}"
        tip = refs.on_remote(self._root, remote, ref).get(ref)
        if tip is None:
            raise MoorageError(
                "INVALID_STATE",
                f"{remote} has no branch {self.route.base} for the request to be against.",
                f"If it has been merged, run `{self._sync_with_own_target}`. Otherwise {self._how_to_send_base}.",
            )
        if refs.commit_of(self._root, tip) is None:
            refs.fetch_ref(self._root, remote, ref, FETCH_SECONDS)
        return tip

    def _follow_base(self) -> None:
        """A fork's own copy of the base never learns of a merge, so a sync must look where the request goes."""
        route = self.route
        remote = None
        if route.is_from_a_fork:
            remote = route.base_remote.name
        refs.follow(self._root, route.base, remote)

    @property
    def _how_to_send_base(self) -> str:
        route = self.route
        if route.is_from_a_fork:
            return f"have {route.base} merged there first: a fork's request cannot be against the fork's own commits"
        if targets.LASTING_NAME.fullmatch(route.base) or not self._has_base_a_worktree():
            return f"run `{shlex.join(['git', 'push', route.own.name, route.base])}`"
        return f"send its parents too, with `moorage land --pr --stack {shlex.quote(route.branch)}`"

    def _has_base_a_worktree(self) -> bool:
        """Only then is it part of a stack."""
        primary = workspaces.primary(self.host.db, self.workspace.project_id)
        return discovery.checked_out_at(primary, self.route.base) not in (None, primary.root)

    def _require_only_its_own(self, base_tip: str) -> None:
        """A forge shows, and merges, all that the head has and its base lacks."""
        route = self.route
        own = self.own
        shown = objects.commit_ids(self._root, [own.head], [base_tip])
        own_ids = {commit.id for commit in own.commits}
        if shown.isdisjoint(own_ids):
            raise MoorageError(
                "INVALID_STATE",
                f"{route.base} on {route.base_remote.name} has all the commits of {route.branch} already.",
                f"Run `{route.sync_command}`.",
            )
        if shown <= own_ids:
            return
        if shown - objects.commit_ids(self._root, [own.head], [own.tip]):
            raise MoorageError(
                "INVALID_STATE",
                f"{route.branch} builds on commits of {route.base} that {route.base_remote.name} lacks.",
                f"If they have been merged, run `{route.sync_command}`. Otherwise {self._how_to_send_base}.",
            )
        # A pushed branch follows by a merge, so a squashed parent's commits stay in its history, and change nothing.
        meeting_point = objects.merge_base(self._root, own.head, base_tip)
        if meeting_point is None or not replace(own, tip=meeting_point).is_current:
            raise MoorageError(
                "INVALID_STATE",
                f"{route.branch} carries commits that are not its own, and the request would show them.",
                self._how_to_shed_other_commits(),
            )

    def _how_to_shed_other_commits(self) -> str:
        """A sync by merge keeps the commits that another branch still has, so only a rebase leaves those behind."""
        route = self.route
        target = targets.named(self._root, route.base)
        if own_commits.for_a_merge(self.host.db, self.workspace, self.own, target) is self.own:
            return f"Run `{route.sync_command}` first."
        rebase = (
            f"They are another branch's. To leave them behind, run `{route.sync_command} --strategy rebase`"
        )
        if not refs.where_it_is_pushed(self._root, route.own.name, f"refs/heads/{route.branch}"):
            return f"{rebase}."
        push = shlex.join(
            ["git", "push", "--force-with-lease", "--force-if-includes", route.own.name, route.branch]
        )
        return (
            f"{rebase}, and then `{push}`: that rewrites the pushed branch, which Moorage never does itself."
        )

    def _pushed_earlier(self) -> str | None:
        """The branch's commit on its remote. Raises if only force could replace that."""
        route = self.route
        ref = f"refs/heads/{route.branch}"
        pushed = refs.where_it_is_pushed(self._root, route.own.name, ref)
        if pushed and not objects.is_ancestor(self._root, pushed, self.own.head):
            raise MoorageError(
                "INVALID_STATE",
                f"{route.branch} on {route.own.name} has commits that it lacks here, and Moorage never forces a push.",
                f"Take them in with `{self._sync_with_own_target}`. If you rewrote them on purpose, push it yourself. "
                "If that branch is somebody else's, rename yours with `git branch -m NAME`.",
            )
        return pushed

    def _require_shared_branch_unmoved(self, pushed: str | None) -> None:
        """Commits that are pushed to a branch that everybody builds on would have got past review."""
        route = self.route
        if route.is_from_a_fork or pushed == self.own.head:
            return
        branches = refs.branches(self._root)
        if not targets.is_shared(self.host.db, self.workspace.project_id, branches, route.branch):
            return
        raise MoorageError(
            "INVALID_STATE",
            f"Its request would first put unreviewed commits on {route.branch} of {route.own.name}. "
            "Nothing was pushed.",
            f"Give them a branch with `moorage new NAME`, and send that, or push {route.branch} yourself.",
        )

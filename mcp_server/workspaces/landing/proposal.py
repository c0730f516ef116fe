"""What a call asks to land, read once: the risk, the approval's text and the queue all see the same commits."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from mcp_server.base import disk
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.call import Call
from mcp_server.host.records import availability, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import NOT_BLANK, Arguments, WaitSeconds, at_most, excerpt
from mcp_server.vcs import checkouts, diffs, objects, refs, status, submodules
from mcp_server.vcs.combining import Strategy
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.snapshots import selection
from mcp_server.workspaces import repository, strangers, sync_record, test_files
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.changes import own_commits, targets
from mcp_server.workspaces.changes.own_commits import OwnCommits
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.forge import pull_requests
from mcp_server.workspaces.forge.pull_requests import Route
from mcp_server.workspaces.landing import publish
from mcp_server.workspaces.models import WorkspaceId
from mcp_server.workspaces.services import wiring
from mcp_server.workspaces.settings import InForce, RepositorySettings


class LandArguments(Arguments):
    workspace_id: WorkspaceId
    target: str | None = Field(default=None, description="A branch. Default: the one it lands on.")
    strategy: Strategy | None = Field(default=None, description="Default: the project's.")
    message: Annotated[str, at_most(64 * 1024), NOT_BLANK] | None = None
    push: bool = Field(default=False, description="Push the target too.")
    pr: bool = Field(False, description="Open a PR instead.")
    check_only: bool = Field(default=False, description="Test, and land nothing.")
    stack: bool = Field(False, description="Its parents first.")
    expected_head: str | None = Field(
        None, pattern=r"^[0-9a-fA-F]{7,64}$", description="Refuse if the branch has left this commit."
    )
    expected_plan: SkipJsonSchema[str | None] = None
    """The `Proposal.digest` of what the console showed. Anything else is refused."""
    # These two are a person's only, so no model need read about them.
    unchecked: SkipJsonSchema[bool] = False
    yes: SkipJsonSchema[bool] = False
    fresh: bool = Field(False, description="Reuse no recent pass.")
    wait_seconds: WaitSeconds = Field(default=45, description="How long to wait for it.")

    @model_validator(mode="after")
    def _one_purpose(self) -> Self:
        if sum([self.push, self.pr, self.check_only]) > 1:
            raise ValueError("push, pr and checkOnly exclude one another")
        if self.stack and self.check_only:
            raise ValueError("stack and checkOnly exclude each other")
        return self

    @property
    def moves_target(self) -> bool:
        return not (self.check_only or self.pr)


@dataclass(frozen=True)
class Obstacle:
    """Why a landing is blocked before it has begun."""

    reason: str
    paths: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Proposal:
    workspace: Workspace
    branch: str
    target: Target
    own: OwnCommits
    in_force: InForce
    obstacle: Obstacle | None
    targets_settings: RepositorySettings | None = None
    projects_settings: RepositorySettings | None = None
    """For these two, see `Terms`."""
    note: str | None = None
    """A sentence for the landing's own note."""
    parents: list["Proposal"] = field(default_factory=list)
    """Of a stack: those that land before it, the lowest first."""
    is_stacked: bool = False
    after: str | None = None
    """The id of its parent's landing, once that has been queued."""
    route: Route | None = None
    """For a pull request."""

    @property
    def head(self) -> str:
        return self.own.head

    @property
    def digest(self) -> str:
        """Changes with each branch that would go, its commits, where it goes, and whether a check runs."""
        members = []
        for member in (*self.parents, self):
            commit_ids = [commit.id for commit in member.own.commits]
            has_check = bool(member.in_force.settings.check)
            members.append(
                (member.branch, member.head, commit_ids, member.target.name, member.route, has_check)
            )
        return hashlib.sha256(repr(members).encode()).hexdigest()

    def left_out_note(self, hide: Callable[[str], str]) -> str | None:
        if self.is_stacked:
            return None
        return note_on_left_out(self.own, self.target, hide)


def note_on_left_out(own: OwnCommits, target: Target, hide: Callable[[str], str]) -> str | None:
    if not own.left_out:
        return None
    newest = f"{own.left_out[-1].id[:10]} {excerpt(hide(own.left_out[-1].subject), 60)}"
    count = "1 commit" if len(own.left_out) == 1 else f"{len(own.left_out):,} commits"
    return f"Left out, as not its own: {count} that it was cut from and {target.name} lacks, up to {newest}."


def of_workspace(call: Call, args: LandArguments) -> Proposal:
    """The workspace's branch as it is now. Raises if that cannot land at all."""
    if args.unchecked and not call.is_unguarded_person:
        raise MoorageError(
            "PERMISSION_DENIED",
            "Only a person can land without a check.",
            "Ask the user to add a check to .moorage.toml, or to run `moorage land --unchecked` themselves.",
        )
    require_a_person_for_yes(call, args)
    workspace = call.find_workspace(args.workspace_id)
    in_force = project_settings.in_force(call.db, workspaces.primary(call.db, workspace.project_id))
    # A task's run has committed all the work itself, and leaves out such files as the set-up's on purpose.
    is_for_a_task = call.opened is not None and call.opened.kind == "task"
    names_the_commit = (args.check_only or is_for_a_task) and args.expected_head is not None
    branch, head = committed_head(workspace, in_force, may_be_dirty=names_the_commit)
    if args.expected_head and not head.startswith(args.expected_head.lower()):
        raise MoorageError(
            "STALE_CHECK",
            f"{branch} has moved from {args.expected_head[:10]} to {head[:10]}. Nothing landed.",
            "Look at its commits as they now are, and land it again.",
            details={"head": head},
        )
    return of_commit(call, workspace, branch, head, in_force, args)


def require_a_person_for_yes(call: Call, args: LandArguments) -> None:
    if args.yes and not call.is_unguarded_person:
        raise MoorageError(
            "PERMISSION_DENIED",
            "Only a person can accept a landing's concerns.",
            "Leave that out. A landing with concerns is held until the user has approved it.",
        )


def of_commit(
    call: Call, workspace: Workspace, branch: str, head: str, in_force: InForce, args: LandArguments
) -> Proposal:
    target = targets.of(call.db, workspace, args.target)
    own = own_commits.of(call.db, workspace.root, workspace, head, target)
    obstacle = _check_obstacle(workspace, own, in_force, args) or _submodule_obstacle(workspace, own)
    # A push runs the worktree's hooks, and what has landed gets everything. Only a person's own landing is their word.
    if in_force.settings.check or args.pr or not call.is_person:
        strangers.require_none(call.db, workspace, head, target.tip)
    route = None
    if args.pr:
        route = pull_requests.route_of(workspace.root, branch, target, call.caller.environment)
    return Proposal(workspace, branch, target, own, in_force, obstacle, route=route)


def committed_head(workspace: Workspace, in_force: InForce, *, may_be_dirty: bool = False) -> tuple[str, str]:
    """The branch and its commit. Raises unless all the work there is committed."""
    repository.common_dir(workspace)
    availability.require(workspace)
    if sync_record.exists(workspace):
        raise MoorageError(
            "INVALID_STATE",
            f"A sync is under way in {workspace.root}.",
            advice(
                "Finish or abort it with {} first.", NextStep("workspace.sync", {"workspaceId": workspace.id})
            ),
        )
    operation = checkouts.operation_in(workspace.git_dir)
    if operation:
        raise MoorageError(
            "INVALID_STATE",
            f"Git is {operation.name} in {workspace.root}.",
            "Finish or abort that with git first.",
        )
    seen = status.read(workspace.root)
    services_data = wiring.data_paths(in_force)
    forgotten = [path for path in seen.untracked if not disk.is_under(path, services_data)]
    if forgotten:  # A cache that git does not ignore is no work.
        work = selection.untracked(workspace.root)
        is_work = {*work.files, *work.repositories}
        forgotten = [path for path in forgotten if path.removesuffix("/") in is_work]
    paths = [*seen.changed, *forgotten]
    if workspace.source == "git-primary":  # There the settings apply as they are trusted, committed or not.
        paths = [path for path in paths if path != project_settings.FILE]
    if paths and not may_be_dirty:
        raise MoorageError(
            "UNRESOLVED_CHANGES",
            f"Only commits land, and these changes are not committed: {', '.join(paths[:10])}.",
            "Commit them, or have git ignore them.",
            details={"paths": paths[:200]},
        )
    if seen.head is None:
        raise MoorageError("INVALID_STATE", f"{workspace.root} has no commit.", "Commit the work first.")
    return repository.recordable(seen.branch) or "HEAD", seen.head


def _check_obstacle(
    workspace: Workspace, own: OwnCommits, in_force: InForce, args: LandArguments
) -> Obstacle | None:
    if in_force.is_check_in_doubt:
        return Obstacle(project_settings.CHECK_IN_DOUBT)
    if in_force.settings.check or args.unchecked or not args.moves_target or not own.commits:
        return None
    # The target counts too, since the branch may have deleted the tests.
    for commit in (own.head, own.tip):
        sign = test_files.sign_of_tests(workspace.root, commit)
        if sign:
            return Obstacle(
                f"This project has tests ({sign}) and no check to run them, so nothing landed. Put the command "
                f'in {project_settings.FILE}, such as check = "{test_files.likely_command(sign)}", and trust it with '
                "`moorage init`. To land untested, a person can pass --unchecked."
            )
    return None


def _submodule_obstacle(workspace: Workspace, own: OwnCommits) -> Obstacle | None:
    if not own.commits or workspace.git_dir is None:
        return None
    root = workspace.root
    base = objects.merge_base(root, own.head, own.known_tip) or objects.empty_tree(root)
    git_dirs = list(dict.fromkeys([workspace.git_dir, repository.common_dir(workspace)]))
    paths = submodules.unpushed(root, git_dirs, diffs.entries(root, base, own.head))
    if paths:
        return Obstacle(
            "The branch points these submodules at commits that no remote has, so nobody else could check it out. "
            "Push those commits from inside each submodule, and land again.",
            paths,
        )
    return None


def describe(proposal: Proposal, args: LandArguments, hide: Callable[[str], str]) -> str:
    """What a person must know to approve it."""
    target = proposal.target
    verb = "Checks" if args.check_only else "Lands"
    lines = []
    for member in (*proposal.parents, proposal):
        heading = f"{verb} {member.branch} on {target.name}:"
        if member.route:
            heading = member.route.sentence
        lines += [heading, *listed(member.own.commits, hide)]
    left_out = proposal.left_out_note(hide)
    if left_out:
        lines.append(left_out)
    if not proposal.in_force.settings.check:
        fate = "is" if args.pr else "lands"
        lines.append(f"The project has no check, so it {fate} untested.")
    if args.push:
        lines += what_a_push_sends(proposal.workspace.root, target, hide)
    return "\n".join(lines)


def what_a_push_sends(root: Path, target: Target, hide: Callable[[str], str]) -> list[str]:
    remote, _ = publish.destination(root, target.name)
    on_remote = refs.commit_of(root, f"refs/remotes/{remote}/{target.name}")
    earlier = objects.commits(root, target.tip, on_remote or f"--remotes={remote}")
    if not earlier:
        return [f"Then pushes {target.name} to {remote}."]
    return [f"Then pushes {target.name} to {remote}, with these earlier commits too:", *listed(earlier, hide)]


def listed(commits: list[Commit], hide: Callable[[str], str]) -> list[str]:
    return [f"  {commit.id[:10]} {excerpt(hide(commit.subject), 100)}" for commit in commits]

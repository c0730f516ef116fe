"""Creating a worktree. The journal's stages are creating, created, furnished and switched."""

import os
import shlex
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from mcp_server.base import spellings
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.call import Call
from mcp_server.host.records import availability, sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments
from mcp_server.vcs import checkouts, objects, refs, worktrees
from mcp_server.workspaces import (
    discovery,
    fork_points,
    pull_request_records,
    repository,
    set_up,
    store,
    strangers,
    switching,
)
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.changes import targets
from mcp_server.workspaces.creation import copied_files, origin, placement
from mcp_server.workspaces.creation.origin import Origin
from mcp_server.workspaces.fork_points import ForkPoint
from mcp_server.workspaces.models import Base, Created
from mcp_server.workspaces.settings import RepositorySettings

if TYPE_CHECKING:
    from mcp_server.workspaces.forge.fetching import Fetched

Name = Annotated[str, Field(min_length=1, max_length=1000)]


class CreateArguments(Arguments):
    branch: Name | None = Field(default=None, description="New, existing, or #12.")
    base_ref: Name | None = Field(default=None, description="Where a new branch starts.")
    fetch: bool = Field(default=False, description="Update remotes first.")
    path: Name | None = None
    continue_here: bool = Field(default=False, description="Switch there too.")
    cancel_approvals: bool = Field(default=False, description="Withdraw pending approvals.")
    sparse_paths: list[Name] | None = Field(default=None, description="Check out only these folders.")
    symlink_directories: list[Name] | None = Field(
        default=None, description="Ignored folders to share with the primary."
    )
    ephemeral: bool = Field(default=False, description="Throwaway.")

    @model_validator(mode="after")
    def _has_a_branch(self) -> Self:
        if self.branch is None and not self.ephemeral:
            raise ValueError("branch: Field required, unless the worktree is ephemeral")
        return self


@dataclass(frozen=True)
class Plan(Origin):
    """What the journal holds of a worktree that is being made."""

    path: str = ""
    branch: str | None = None
    """The one that stands for a pull request, if the call named that by its number."""


def create(call: Call, args: CreateArguments) -> Created:
    primary = discovery.primary(call.db, call.session.project_id)
    repository.common_dir(primary)
    availability.require(primary)
    in_force = project_settings.in_force(call.db, primary)
    if call.stage in ("", "creating"):
        _make(call, args, primary, in_force.settings)
    plan = Plan(**call.noted["plan"])
    workspace = workspaces.get(call.db, call.noted["workspaceId"])
    try:
        if call.stage in ("created", "setting-up"):
            _furnish(call, args, primary, workspace, in_force.settings)
        switched = None
        if args.continue_here:
            switched = switching.switch(call, workspace, cancel_approvals=args.cancel_approvals)
    except MoorageError as error:
        error.side_effects.append(f"The worktree {workspace.root} ({workspace.id}) was created, and is kept.")
        if error.code != "RECONCILE_REQUIRED":
            error.recovery = advice(
                "{} Don't create it again: {} goes there.",
                error.recovery,
                NextStep("workspace.switch", {"targetWorkspaceId": workspace.id}),
            )
        error.details["workspaceId"] = workspace.id
        raise
    created = Created(
        workspace=discovery.view(call.db, workspace),
        base=Base(ref=plan.start, commit=plan.commit),
        copied=call.noted["copied"] or None,
        setup_activity_id=call.noted["setupActivityId"],
        notes=[*plan.notes, *call.noted["notes"], *in_force.notes] or None,
    )
    if switched:
        created.run_id = switched.run_id
        created.continuation_of_run_id = switched.continuation_of_run_id
        created.follow = switched.follow
    return created


def _furnish(
    call: Call, args: CreateArguments, primary: Workspace, workspace: Workspace, settings: RepositorySettings
) -> None:
    """Give the worktree its links and its copies of ignored files, and start its set-up."""
    if objection := strangers.note_on(call.db, workspace):
        call.note("furnished", copied=[], notes=[objection], setupActivityId=None)
        return
    with call.host.occupy(workspace):
        tree = repository.with_git(workspace).working_tree()
        linked = copied_files.link_in(primary, workspace.root, args.symlink_directories or [])
        copied, notes = copied_files.copy_ignored_files(
            call.db, primary, workspace.id, tree, settings.copy_files
        )
    activity_id = None
    if settings.setup and linked:
        notes.append(f"The set-up command was not run: it could change the primary's {linked[0]}.")
    else:
        activity_id = set_up.start(call, workspace, settings.setup)
    call.note("furnished", copied=copied[:50], notes=notes, setupActivityId=activity_id)


def require_still_there(call: Call, args: CreateArguments, result: Created) -> Created:
    """Refuse to repeat a recorded success that is no longer true: the caller would work in the wrong folder."""
    workspace = switching.require_not_gone(call, result.workspace.id)
    if args.continue_here and sessions.get(call.db, call.session.id).workspace_id != workspace.id:
        raise MoorageError(
            "INVALID_STATE",
            f"This call made the worktree {workspace.root}, but the session has left it since.",
            advice(
                "Go back to {} with {}.",
                str(workspace.root),
                NextStep("workspace.switch", {"targetWorkspaceId": workspace.id}),
            ),
            details={"workspaceId": workspace.id},
        )
    return result


def _make(call: Call, args: CreateArguments, primary: Workspace, settings: RepositorySettings) -> None:
    fetched = None
    if not call.stage:
        _check_names(primary, args)
        if args.continue_here and not args.cancel_approvals:
            call.refuse_if_awaiting_approval()
        fetched = _fetch_pull_request(call, args, primary)
        if args.fetch and not fetched:
            _fetch_for_base(call, primary, args.base_ref or "")
    with repository.exclusive(call.host, primary.project_id):
        if fetched:
            call.note("creating", plan=asdict(_plan_for(call, args, primary, settings, fetched)))
        elif not call.stage:
            call.note("creating", plan=asdict(_plan(call, args, primary, settings)))
        plan = Plan(**call.noted["plan"])
        args = args.model_copy(update={"branch": plan.branch or args.branch})
        path = Path(plan.path)
        if not _is_made(call, primary, path, args.branch):
            _add(call, primary, args, plan)
        _register(call, args, plan)
    if fetched:
        request = fetched.request
        pull_request_records.put(
            call.db, call.noted["workspaceId"], fetched.branch, request.repository, request.seen
        )


def _fetch_pull_request(call: Call, args: CreateArguments, primary: Workspace) -> "Fetched | None":
    """None unless `branch` is a request's number, such as #12, and no branch has that name."""
    from mcp_server.workspaces.forge import fetching  # Listing workspaces need not wait for the forges.

    number = fetching.number_in(args.branch)
    if number is None or refs.commit_of(primary.root, f"refs/heads/{args.branch}"):
        return None
    if args.base_ref:
        raise MoorageError("INVALID_ARGUMENT", "A pull request has its own base.", "Give no base.")
    return fetching.fetch(call, primary, number)


def _plan_for(
    call: Call, args: CreateArguments, primary: Workspace, settings: RepositorySettings, fetched: "Fetched"
) -> Plan:
    """A pull request's worktree starts at its head, and has its base as the target."""
    _require_unused(primary, fetched.branch, is_name_chosen=False)
    is_new = refs.commit_of(primary.root, f"refs/heads/{fetched.branch}") is None
    as_branch = args.model_copy(
        update={"branch": fetched.branch, "base_ref": fetched.head if is_new else None}
    )
    plan = replace(_plan(call, as_branch, primary, settings), branch=fetched.branch)
    if not is_new:
        return plan
    points = []
    if fetched.base_ref:
        meeting_points = objects.merge_bases(primary.root, fetched.head, fetched.base_ref)
        points = [ForkPoint(refs.local_name(fetched.base_ref), commit) for commit in meeting_points]
    return replace(
        plan, start=args.branch or "", base_ref=fetched.base_ref, tracks=fetched.tracks, fork_points=points
    )


def _fetch_for_base(call: Call, primary: Workspace, base_name: str) -> None:
    for remote, error in repository.fetch(call.host, primary).items():
        # A remote that is out of reach matters unless the base is plainly on another.
        if f"{remote}/" in base_name or "/" not in base_name:
            raise error


def _check_names(primary: Workspace, args: CreateArguments) -> None:
    for name, value in (("branch", args.branch or ""), ("baseRef", args.base_ref or "")):
        if value.startswith("-"):
            raise MoorageError("INVALID_ARGUMENT", f"{name} cannot start with '-'.", "Give a git name.")
    for folder in (*(args.sparse_paths or ()), *(args.symlink_directories or ())):
        if Path(folder).is_absolute() or {"..", ".git"} & set(Path(folder).parts):
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"{folder[:200]!r} is not a folder inside the repository.",
                "Give its path from the repository's top folder, such as packages/web.",
            )
    if args.branch and not refs.is_valid_branch_name(primary.root, args.branch):
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{args.branch[:200]!r} is not a valid branch name.",
            "Use a short name such as fix/login, without spaces, `..` or any of ~^:?*[\\.",
        )


def _plan(call: Call, args: CreateArguments, primary: Workspace, settings: RepositorySettings) -> Plan:
    if args.branch is None:
        start = origin.of_detached(call.workspace.root, args.base_ref)
    else:
        _require_unused(primary, args.branch)
        start = origin.of_branch(call, args.branch, args.base_ref)
    path = _path(call, args, primary, settings, args.branch or f"job-{start.commit[:8]}")
    if args.branch and start.new_branch:
        targets.release_name(call.db, primary.project_id, args.branch)
    return Plan(**asdict(start), path=str(path))


def _path(
    call: Call,
    args: CreateArguments,
    primary: Workspace,
    settings: RepositorySettings,
    name: str,
) -> Path:
    if args.path:
        path = placement.given_path(call.workspace.root, args.path)
    else:
        path = placement.default_path(call, primary, settings.worktree_directory, name)
    placement.require_free(call.db, primary, path)
    return path


def _require_unused(primary: Workspace, branch: str, *, is_name_chosen: bool = True) -> None:
    """The caller does not choose the name of a pull request's branch."""
    root = discovery.checked_out_at(primary, branch)
    if root is None:
        return
    if is_name_chosen and spellings.stored(repository.common_dir(primary) / "refs/heads", branch) != branch:
        return  # It is another spelling of that branch, for which `origin` has a clearer refusal.
    git_dir = discovery.git_dir_at(root)
    if not root.is_dir():
        way_out = "That folder is gone or out of reach. If it was deleted, clean up its workspace first"
    elif git_dir and discovery.is_being_made(git_dir):
        way_out = f"It is only half made. If nothing is still making it, {_how_to_drop(root)}"
    else:
        way_out = advice("Go there with {}", NextStep("workspace.switch", {"targetWorkspaceId": str(root)}))
    if is_name_chosen:
        way_out = advice("{}; or choose another branch name", way_out)
    raise MoorageError(
        "INVALID_STATE", f"The branch {branch} is already checked out at {root}.", advice("{}.", way_out)
    )


def _how_to_drop(half_made: Path) -> str:
    return f"remove it with `git worktree remove --force --force {shlex.quote(str(half_made))}`"


def _is_absent_or_empty(path: Path) -> bool:
    return not os.path.lexists(path) or not any(path.iterdir())


def _is_made(call: Call, primary: Workspace, path: Path, branch: str | None) -> bool:
    """Whether an interrupted call has already made this worktree. Raises if it is there in part."""
    git_dir = discovery.git_dir_at(path)
    if git_dir is None and _is_absent_or_empty(path):
        return False
    # The git that a killed server started may still be at work.
    if git_dir and call.wait(lambda: not discovery.is_being_made(git_dir), 20, "Waiting for git"):
        checkout = checkouts.checkout_at(path)
        if checkout.common_dir == primary.common_dir and checkouts.branch_of(git_dir) == branch:
            return True
        if not os.path.lexists(path):
            return False
    raise MoorageError(
        "RECONCILE_REQUIRED",
        f"{path} holds something other than the finished worktree that this call began. It was left as it is.",
        advice(
            "Look at it. Once it is moved away or removed with git, try again; or a person runs {}.",
            NextStep("operation.settle"),
        ),
        details={"path": str(path)},
    )


def _add(call: Call, primary: Workspace, args: CreateArguments, plan: Plan) -> None:
    common = repository.common_dir(primary)
    path = Path(plan.path)
    branch_ref = f"refs/heads/{args.branch}"
    placement.hide(primary, path)
    is_new = plan.new_branch and not refs.commit_of(common, branch_ref)
    checkout = worktrees.checkout_words(args.branch, plan.commit, is_new=is_new, tracks=plan.tracks)
    # With a relative core.hooksPath, the hooks are files of the commit.
    is_own_code = strangers.in_commit(call.db, primary.project_id, plan.commit) is None
    try:
        worktrees.add(common, primary.root, path, checkout, args.sparse_paths or [], hooks=is_own_code)
    except MoorageError as error:
        git_dir = discovery.git_dir_at(path)
        # Git keeps the worktree, and has unlocked it, when only its post-checkout hook has failed.
        if git_dir and not discovery.is_being_made(git_dir) and (git_dir / "index").exists():
            plan.notes.append(f"The worktree is whole, but its post-checkout hook failed. {error.message}")
            call.note("creating", plan=asdict(plan))
            return
        if plan.new_branch and refs.commit_of(common, branch_ref):
            error.side_effects.append(
                f"The branch {args.branch} was created, and is kept. A new call will use it."
            )
        if git_dir:
            error.recovery = f"Look at it, {_how_to_drop(path)}, and create it again."
            error.side_effects.append(f"The worktree {path} was created in part, and is kept.")
        raise


def _register(call: Call, args: CreateArguments, plan: Plan) -> None:
    # A branch that is taken from a remote was not cut here: the commits that it comes with are its own.
    is_cut_here = plan.new_branch and not plan.tracks
    base_commit = plan.commit if is_cut_here else None
    with call.db.transaction():
        workspace = workspaces.register(call.db, checkouts.checkout_at(Path(plan.path)), call.session.id)
        store.record(
            call.db,
            workspace.id,
            base_ref=plan.base_ref,
            base_commit=base_commit,
            branch=checkouts.branch_of(workspace.git_dir),
        )
        fork_points.add(call.db, workspace.id, map(ForkPoint._make, plan.fork_points))
        if args.ephemeral:
            store.mark_ephemeral(call.db, workspace.id)
        call.note("created", workspaceId=workspace.id)

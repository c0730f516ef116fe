"""Asking for a landing: its risk, what its approval shows, its place in the queue, and the wait for its end."""

from typing import Annotated, Any, Self

from pydantic import model_validator

from mcp_server.activities import registry, workers
from mcp_server.activities import store as activity_store
from mcp_server.activities.models import Activity
from mcp_server.base import locks
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.grants import Risk
from mcp_server.host.records import availability, bindings, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import NOT_BLANK, Arguments, Model, WaitSeconds, at_most, excerpt
from mcp_server.vcs import checkouts, combining, objects, refs, status
from mcp_server.vcs.combining import Strategy
from mcp_server.vcs.objects import Commit
from mcp_server.workspaces import repository
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.changes import sync, targets
from mcp_server.workspaces.landing import publish, store
from mcp_server.workspaces.landing.store import LandingView
from mcp_server.workspaces.models import WorkspaceId


class LandArguments(Arguments):
    workspace_id: WorkspaceId
    target: str | None = None
    strategy: Strategy | None = None
    message: Annotated[str, at_most(64 * 1024), NOT_BLANK] | None = None
    push: bool = False
    check_only: bool = False
    wait_seconds: WaitSeconds = 45

    @model_validator(mode="after")
    def _one_purpose(self) -> Self:
        if self.push and self.check_only:
            raise ValueError("push and checkOnly exclude each other")
        return self


class Landed(Model):
    activity: Activity
    landing: LandingView
    tail: str | None = None


def _settings(call: Call, workspace: Workspace) -> project_settings.InForce:
    return project_settings.in_force(call.db, workspaces.primary(call.db, workspace.project_id))


def risk(call: Call, args: LandArguments) -> Risk:
    workspace = call.find_workspace(args.workspace_id)
    committed_head(workspace)  # Nobody is asked about what cannot be done.
    settings = _settings(call, workspace).settings
    return (
        "medium" if args.check_only or (settings.land.auto and settings.check and not args.push) else "high"
    )


def explain(call: Call, args: LandArguments) -> str:
    workspace = call.find_workspace(args.workspace_id)
    target, (branch, head) = targets.of(call.db, workspace, args.target), committed_head(workspace)

    def listed(commits: list[Commit]) -> list[str]:
        return [f"  {each.id[:10]} {excerpt(each.subject, 100)}" for each in commits]

    landed = targets.landed_head(call.db, workspace.root, workspace, head, target.tip)
    lines = [
        f"{'Checks' if args.check_only else 'Lands'} {branch} on {target.name}:",
        *listed(objects.commits(workspace.root, head, target.tip, *filter(None, [landed]))),
    ]
    if not _settings(call, workspace).settings.check:
        lines.append("The project has no trusted check, so nothing is tested.")
    if args.push:
        remote, _ = publish.destination(workspace.root, target.name)
        there = refs.commit_of(workspace.root, f"refs/remotes/{remote}/{target.name}")
        earlier = objects.commits(workspace.root, target.tip, there or f"--remotes={remote}")
        lines += [
            f"Then pushes {target.name} to {remote}{', with these earlier commits too:' if earlier else '.'}",
            *listed(earlier),
        ]
    return "\n".join(lines)


def committed_head(workspace: Workspace) -> tuple[str, str]:
    repository.common_dir(workspace)
    availability.require(workspace)
    seen = status.read(workspace.root)
    if seen.is_dirty:
        paths = [*seen.changed, *seen.untracked]
        raise MoorageError(
            "UNRESOLVED_CHANGES",
            f"Only commits land, and these changes are not committed: {', '.join(paths[:10])}.",
            "Commit them, or have git ignore them.",
            details={"paths": paths[:200]},
        )
    if seen.head is None or checkouts.operation_in(workspace.git_dir) or sync.is_unfinished(workspace):
        raise MoorageError(
            "INVALID_STATE",
            f"{workspace.root} has no commit, or is in the middle of a rebase, merge or sync.",
            "Finish that first.",
        )
    return repository.recordable(seen.branch) or "HEAD", seen.head


def land(call: Call, args: LandArguments) -> Landed:
    workspace = call.find_workspace(args.workspace_id)
    branch, head = committed_head(workspace)
    return enqueue(call, workspace, branch, head, targets.of(call.db, workspace, args.target), args)


def enqueue(
    call: Call, workspace: Workspace, branch: str, head: str, target: targets.Target, args: LandArguments
) -> Landed:
    if not (call.stage and registry.if_recorded(call.host, call.noted["landingId"])):
        with locks.hold(call.host.lock("landing-request", workspace.id)):
            same = _same_landing(call, workspace, head, target, args)
            call.note("queuing", landingId=same.id if same else new_id("act"))
            if same:
                activity_store.share(call.db, same.id, call.session.id)
            else:
                _start(call, workspace, branch, head, target, args)
    return Landed(
        activity=registry.get(call.host, call.noted["landingId"]),
        landing=store.observe(call.host, store.get(call.db, call.noted["landingId"])),
    )


def _same_landing(
    call: Call, workspace: Workspace, head: str, target: targets.Target, args: LandArguments
) -> store.Landing | None:
    """The landing of this very commit that is under way, or that is done."""
    for each in store.latest(call.db, "workspace_id", workspace.id):
        if (each.head, each.target, each.check_only) == (head, target.name, args.check_only) and (
            each.push or not args.push
        ):
            state = store.observe(call.host, each).state
            is_done = (
                state == "landed"
                and (each.pushed or not args.push)
                and objects.is_ancestor(workspace.root, each.commit_id or "", target.tip)
            )
            if (state in store.UNFINISHED or is_done) and registry.if_recorded(call.host, each.id):
                return each
    return None


def _start(
    call: Call, workspace: Workspace, branch: str, head: str, target: targets.Target, args: LandArguments
) -> None:
    in_force, root = _settings(call, workspace), workspace.root
    has_check = bool((in_force.withheld or in_force.settings).check)
    if has_check:
        call.require(["activity.start"], "The project's check")
    elif args.check_only:
        raise MoorageError(
            "INVALID_STATE",
            "This project has no check.",
            'Add one to .moorage.toml, such as check = "make test", and trust it with `moorage init`.',
            details={"noCheck": True},
        )
    own = objects.commits(root, head, target.tip)
    if not args.check_only and (branch == target.name or not (own or args.push)):
        raise MoorageError(
            "INVALID_STATE",
            f"{branch} has no commit that {target.name} lacks.",
            "Commit the work in a worktree first, or name another target.",
        )
    if args.push:
        publish.destination(root, target.name)
    usual = in_force.settings.land.strategy
    landing_id = call.noted["landingId"]
    with workers.launching(call.host, landing_id):
        session = call.host.open_session(
            workspace, "landing", call.delegate_approved("medium"), parent=call.session, shared=True
        )
        store.insert(
            call.db,
            id=landing_id,
            project_id=workspace.project_id,
            workspace_id=workspace.id,
            branch=branch,
            head=head,
            tree=objects.tree_of(root, head),
            target=target.name,
            strategy=args.strategy
            or ("merge" if usual == "rebase" and combining.holds_a_merge(own) else usual),
            message=args.message,
            check_only=args.check_only,
            push=args.push,
            approved_tip=target.tip if args.push and call.channel.approved else None,
        )
        try:
            workers.start(
                call,
                landing_id,
                "landing",
                session,
                session.id,
                name=f"{'check' if args.check_only else 'land'} {branch}",
            )
        except BaseException:
            bindings.close(call.db, session.id)
            raise


def wait_for_the_end(call: Call, args: Any, result: Landed) -> Landed:
    return outcome(call, result.landing.id, args.wait_seconds)


def outcome(call: Call, landing_id: str, seconds: float) -> Landed:
    call.wait(
        lambda: workers.observe(call.host, landing_id) != "alive",
        seconds,
        "Waiting for the landing",
    )
    landing = store.get(call.db, landing_id)
    if landing.state in store.UNFINISHED and workers.observe(call.host, landing_id) != "alive":
        publish.recover_unless_busy(call.host, landing)
    view = store.observe(call.host, store.get(call.db, landing_id))
    tail = registry.log(call.host, landing_id).tail(60, 6000).text if view.state == "failed" else None
    return Landed(activity=registry.get(call.host, landing_id), landing=view, tail=tail)

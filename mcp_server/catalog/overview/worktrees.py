"""Workspaces as the console shows them, with their sessions, their work and their landings."""

from contextlib import suppress
from typing import cast

from mcp_server.base.errors import MoorageError
from mcp_server.catalog import agent_states
from mcp_server.catalog.console_reads import NO_LIMIT, InProject, masked_if_guarded, read
from mcp_server.catalog.overview.sessions import SessionView, view_of_session
from mcp_server.host.call import Call
from mcp_server.host.records import sessions, workspaces
from mcp_server.host.wire import Arguments, Model
from mcp_server.vcs import checkouts
from mcp_server.workspaces import discovery, landing_records, set_up, strangers
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.changes import work
from mcp_server.workspaces.forge import remotes
from mcp_server.workspaces.landing import proposal, stacks
from mcp_server.workspaces.models import AgentState, FailedSetup, OnlyAgents, Work, WorkspaceView


class NamedWorkspaces(Arguments):
    workspace_ids: list[str]


class Workspaces(Model):
    workspaces: list[WorkspaceView]


@read("overview.workspaces")
def named_workspaces(call: Call, args: NamedWorkspaces) -> Workspaces:
    """Those of these workspaces that are on record, in any project, even if removed or forgotten."""
    on_record = []
    for workspace_id in set(args.workspace_ids):
        workspace = workspaces.find(call.db, workspace_id)
        if workspace:
            on_record.append(discovery.view(call.db, workspace))
    return Workspaces(workspaces=on_record)


class WorktreeRow(WorkspaceView):
    sessions: list[SessionView]
    failed_setup: FailedSetup | None = None


class Worktrees(Model):
    workspaces: list[WorktreeRow]


@read("overview.worktrees")
def worktrees(call: Call, args: InProject) -> Worktrees:
    """A project's workspaces, oldest first, each with the sessions that are bound there."""
    present = discovery.refresh(call.db, args.project_id)
    removed = workspaces.removed_from(call.db, args.project_id, 0, NO_LIMIT)
    open_sessions = sessions.open_in_project(call.db, args.project_id)
    lasting_sessions = [session for session in open_sessions if session.kind != "person"]
    rows = []
    for workspace in present + removed:
        view = discovery.view(call.db, workspace)
        bound = [session for session in lasting_sessions if session.workspace_id == workspace.id]
        row = WorktreeRow(**dict(view), sessions=[view_of_session(call, session) for session in bound])
        row.failed_setup = set_up.failure(call.host, workspace)
        rows.append(row)
    return Worktrees(workspaces=rows)


class Works(Model):
    work: dict[str, Work | OnlyAgents]
    delivered_parents: dict[str, str]
    """By a worktree's id, the worktree that it was cut from and that has been delivered since."""


@read("overview.work")
def describe_work(call: Call, args: InProject) -> Works:
    """What each of a project's worktrees has done, and the agents in each workspace, by its id."""
    present = discovery.refresh(call.db, args.project_id)
    worktree_ids = {workspace.id for workspace in present if workspace.source == "git-worktree"}
    agents = agent_states.of_project(call.host, args.project_id)
    works: dict[str, Work | OnlyAgents] = {key: OnlyAgents(agents=states) for key, states in agents.items()}
    for workspace_id, measured in work.of_project(call.host, present, worktree_ids).items():
        measured.agents = agents.get(workspace_id, [])
        works[workspace_id] = measured
    with_work = [workspace for workspace in present if isinstance(works.get(workspace.id), Work)]
    delivered_parents = {}
    for workspace in with_work:
        target = cast(Work, works[workspace.id]).target
        parent = stacks.delivered_parent(call.db, workspace, target, with_work)
        if parent:
            delivered_parents[workspace.id] = parent.id
    return Works(work=works, delivered_parents=delivered_parents)


class AgentsByWorkspace(Model):
    agents: dict[str, list[AgentState]]


@read("overview.agentStates")
def agent_states_of(call: Call, args: InProject) -> AgentsByWorkspace:
    """The agents in each of a project's workspaces, by its id."""
    return AgentsByWorkspace(agents=agent_states.of_project(call.host, args.project_id))


class OneWorkspace(Arguments):
    workspace_id: str


class ForgeStanding(Model):
    has_remote: bool
    """Whether its branch is pushed to a host that could take a pull request. The host is not asked."""
    strangers_request: int | None = None
    """The number of the pull request whose code it holds, until a person has agreed to that."""
    blocks_check: bool = False
    """Whether the project's check would run that code, so that checking and landing are refused."""


@read("overview.forge")
def forge_standing(call: Call, args: OneWorkspace) -> ForgeStanding:
    """Whether a worktree could get a pull request, and whether it holds a stranger's code."""
    workspace = call.find_workspace(args.workspace_id)
    stranger = strangers.in_workspace(call.db, workspace)
    standing = ForgeStanding(has_remote=False, strangers_request=stranger.number if stranger else None)
    if stranger:
        primary = workspaces.primary(call.db, workspace.project_id)
        with suppress(MoorageError):
            standing.blocks_check = bool(project_settings.in_force(call.db, primary).settings.check)
    branch = checkouts.branch_in_use(workspace.git_dir)
    if branch:
        with suppress(MoorageError):
            remotes.pushed_to(workspace.root, branch, call.caller.environment)
            standing.has_remote = True
    return standing


class PlanArguments(OneWorkspace):
    pr: bool = False
    stack: bool = False


class BranchPlan(Model):
    branch: str
    head: str
    target: str
    subjects: list[str]
    """Of the commits that would land."""
    remote: str | None = None
    """For a pull request: where the branch is pushed."""


class LandingPlan(BranchPlan):
    parents: list[BranchPlan]
    """Of a stack, the lowest first."""
    digest: str
    """For `workspace.land`'s `expectedPlan`."""
    has_check: bool
    skips_tests: bool
    """Whether the project has tests and no check, so that only `unchecked` lands it."""
    obstacle: str | None = None
    paths: list[str] | None = None
    note: str | None = None


class Uncommitted(Model):
    uncommitted: list[str]


class Planned(Model):
    plan: LandingPlan | Uncommitted


@read("overview.landingPlan")
def plan_landing(call: Call, args: PlanArguments) -> Planned:
    """What landing a worktree would do now, or what stands in its way. Nothing is queued."""
    asked = proposal.LandArguments.model_validate(
        {"workspaceId": args.workspace_id, "pr": args.pr, "stack": args.stack}
    )
    try:
        proposed = stacks.proposal_for(call, asked)
    except MoorageError as error:
        if error.code != "UNRESOLVED_CHANGES" or not error.details:
            raise
        return Planned(plan=Uncommitted(uncommitted=error.details["paths"]))
    has_check = bool(proposed.in_force.settings.check)
    skips_tests = False
    if _first_obstacle(proposed) and not has_check:
        proposed = stacks.proposal_for(call, asked.model_copy(update={"unchecked": True}))
        skips_tests = _first_obstacle(proposed) is None
    plan = LandingPlan(
        **dict(_branch_plan(proposed)),
        parents=[_branch_plan(parent) for parent in proposed.parents],
        digest=proposed.digest,
        has_check=has_check,
        skips_tests=skips_tests,
        note=proposed.left_out_note(call.host.secrets(proposed.workspace).mask),
    )
    workspace = call.find_workspace(args.workspace_id)
    for branch in (plan, *plan.parents):
        branch.subjects = masked_if_guarded(call, workspace, branch.subjects)
    obstacle = _first_obstacle(proposed)
    if obstacle:
        plan.obstacle = obstacle.reason
        plan.paths = obstacle.paths
    return Planned(plan=plan)


def _first_obstacle(proposed: proposal.Proposal) -> proposal.Obstacle | None:
    return next((member.obstacle for member in (*proposed.parents, proposed) if member.obstacle), None)


def _branch_plan(proposed: proposal.Proposal) -> BranchPlan:
    return BranchPlan(
        branch=proposed.branch,
        head=proposed.head,
        target=proposed.target.name,
        subjects=[commit.subject for commit in proposed.own.commits],
        remote=proposed.route.own.name if proposed.route else None,
    )


class LandingRow(landing_records.LandingView):
    created_at: str


class Landings(Model):
    landings: list[LandingRow]


@read("overview.landings")
def list_landings(call: Call, args: InProject) -> Landings:
    """A project's latest landings, newest first."""
    rows = []
    for landing in landing_records.latest(call.db, "project_id", args.project_id):
        view = landing_records.observe(call.host, landing)
        rows.append(LandingRow(**dict(view), created_at=landing.created_at))
    return Landings(landings=rows)

"""Workspaces as the console shows them, with their sessions, their work and their landings."""

from mcp_server.base.errors import MoorageError
from mcp_server.catalog import agent_states
from mcp_server.catalog.console_reads import NO_LIMIT, InProject, read
from mcp_server.catalog.overview.sessions import SessionView, view_of_session
from mcp_server.host.call import Call
from mcp_server.host.records import sessions, workspaces
from mcp_server.host.wire import Arguments, Model
from mcp_server.workspaces import discovery, landing_records, set_up
from mcp_server.workspaces.changes import work
from mcp_server.workspaces.landing import proposal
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
    return Works(work=works)


class AgentsByWorkspace(Model):
    agents: dict[str, list[AgentState]]


@read("overview.agentStates")
def agent_states_of(call: Call, args: InProject) -> AgentsByWorkspace:
    """The agents in each of a project's workspaces, by its id."""
    return AgentsByWorkspace(agents=agent_states.of_project(call.host, args.project_id))


class OneWorkspace(Arguments):
    workspace_id: str


class LandingPlan(Model):
    head: str
    target: str
    subjects: list[str]
    """Of the commits that would land."""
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
def plan_landing(call: Call, args: OneWorkspace) -> Planned:
    """What landing a worktree would do now, or what stands in its way. Nothing is queued."""
    asked = proposal.LandArguments.model_validate({"workspaceId": args.workspace_id})
    try:
        proposed = proposal.of_workspace(call, asked)
    except MoorageError as error:
        if error.code != "UNRESOLVED_CHANGES" or not error.details:
            raise
        return Planned(plan=Uncommitted(uncommitted=error.details["paths"]))
    has_check = bool(proposed.in_force.settings.check)
    skips_tests = False
    if proposed.obstacle and not has_check:
        proposed = proposal.of_workspace(call, asked.model_copy(update={"unchecked": True}))
        skips_tests = proposed.obstacle is None
    plan = LandingPlan(
        head=proposed.head,
        target=proposed.target.name,
        subjects=[commit.subject for commit in proposed.own.commits],
        has_check=has_check,
        skips_tests=skips_tests,
        note=proposed.left_out_note,
    )
    if proposed.obstacle:
        plan.obstacle = proposed.obstacle.reason
        plan.paths = proposed.obstacle.paths
    return Planned(plan=plan)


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

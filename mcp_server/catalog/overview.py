"""Person-only reads that span features, for the console. They are polled, so none starts a git process."""

from functools import partial
from typing import Annotated

from mcp_server.activities import registry
from mcp_server.activities import store as activities
from mcp_server.activities.models import Activity
from mcp_server.agents import views
from mcp_server.agents.conversation import records
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.grants import Risk
from mcp_server.host.operations import Unfinished
from mcp_server.host.records import runs, sessions, workspaces
from mcp_server.host.records.approvals import Approval
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import Arguments, Model, PageArguments, offset, page
from mcp_server.knowledge.store import inbox_count
from mcp_server.planning.projects import store as plans
from mcp_server.planning.projects.store import Completion, Plan
from mcp_server.planning.tasks import store as tasks
from mcp_server.planning.tasks.models import CLOSED, Status
from mcp_server.workspaces import discovery
from mcp_server.workspaces.models import WorkspaceView

IDLE_SESSIONS_SHOWN = 3
"""Every conversation of a client leaves a session behind, so the overview has only the newest idle ones."""
TASKS_SHOWN = 12
ACTIVITIES_SHOWN = 50
ALL = -1


def _looking(call: Call, _: Arguments) -> Risk:
    return "low"


# The guard rail is against acting as a person. Looking passes it, or a guarded console would be blank.
read = partial(operation, effect="read", risk="person", risk_of=_looking)


class SessionView(Model):
    id: str
    project_id: str
    kind: sessions.Kind
    title: str | None = None
    attached: bool
    agent_state: views.State | None = None
    task_id: str | None = None
    parent_session_id: str | None = None
    workspace_id: str
    created_at: str
    closed_at: str | None = None


def _session(call: Call, session: Session) -> SessionView:
    record = records.find(call.db, session.id) if session.kind == "agent" else None
    return SessionView(
        **vars(session),
        attached=call.host.is_attached(session.id),
        agent_state=views.state_of(call.host, record) if record else None,
    )


def _conversations(call: Call, project_id: str) -> list[Session]:
    """Newest first. The other kinds of session belong to a command, a loop or a workflow."""
    return [
        each for each in sessions.open_in_project(call.db, project_id) if each.kind in ("client", "agent")
    ]


class TaskRow(Model):
    id: str
    title: str
    status: Status
    session_id: str | None = None
    workspace_id: str | None = None


class ProjectRow(Model):
    id: str
    name: str
    host_project_id: str | None = None
    folder: str
    primary_workspace_id: str | None = None
    completion: Completion
    tasks: list[TaskRow]
    """Those that are under way."""
    sessions: list[SessionView]
    session_count: int


def _tasks_under_way(call: Call, plan: Plan) -> list[TaskRow]:
    listed = tasks.listed(call.db, plan.id, "current", None, 0, ALL)
    begun = [
        task for task in listed if task.status not in CLOSED and (task.session_id or task.status != "todo")
    ]
    return [
        TaskRow(
            id=task.id,
            title=task.title,
            status=task.status,
            session_id=task.session_id,
            workspace_id=task.session_id and sessions.get(call.db, task.session_id).workspace_id,
        )
        for task in begun[:TASKS_SHOWN]
    ]


def _project(call: Call, plan: Plan, busy: set[str]) -> ProjectRow:
    # A package of a monorepo shares its repository's sessions, which are listed once, under that.
    own = _conversations(call, plan.home_id) if plan.home_id and not plan.folder else []
    active = {each.id for each in own if each.id in busy or call.host.is_attached(each.id)}
    shown = active.union([each.id for each in own if each.id not in active][:IDLE_SESSIONS_SHOWN])
    return ProjectRow(
        id=plan.id,
        name=plan.name,
        host_project_id=plan.home_id,
        folder=plan.folder,
        primary_workspace_id=plan.home_id and workspaces.project(call.db, plan.home_id).primary_workspace_id,
        completion=plans.completion(call.db, plan.id),
        tasks=_tasks_under_way(call, plan),
        sessions=[_session(call, each) for each in own if each.id in shown],
        session_count=len(own),
    )


class Request(Approval):
    session_kind: sessions.Kind
    session_title: str | None = None


def _request(call: Call, approval: Approval) -> Request:
    session = sessions.get(call.db, approval.session_id)
    return Request(**dict(approval), session_kind=session.kind, session_title=session.title)


class Overview(Model):
    projects: list[ProjectRow]
    activities: list[Activity]
    approvals: list[Request]
    interrupted: list[Unfinished]
    workspaces: list[WorkspaceView]
    """Those that the other fields name."""
    inbox_count: int
    guard: str | None = None
    """Why this caller may not approve."""


@read("overview.get")
def get(call: Call, args: Arguments) -> Overview:
    """Every project with its tasks under way and its sessions, what is running, and what waits for a person."""
    live = registry.live(call.host)
    waiting = [_request(call, each) for each in call.host.pending_approvals()]
    busy = {each.owner_session_id for each in live} | {each.session_id for each in waiting}
    projects = [_project(call, plan, busy) for plan in plans.listed(call.db, ("1", {}), "active", 0, ALL)]
    named = {
        *(each.workspace_id for each in live),
        *(each.workspace_id for each in waiting),
        *(project.primary_workspace_id for project in projects),
        *(task.workspace_id for project in projects for task in project.tasks),
        *(session.workspace_id for project in projects for session in project.sessions),
    }
    return Overview(
        projects=projects,
        activities=live,
        approvals=waiting,
        interrupted=[Unfinished.of(entry) for entry in call.host.interrupted()],
        workspaces=[
            discovery.view(call.db, call.find_workspace(each)) for each in sorted(filter(None, named))
        ],
        inbox_count=inbox_count(call.db),
        guard=call.caller.guard,
    )


class NamedWorkspaces(Arguments):
    workspace_ids: list[str]


class Workspaces(Model):
    workspaces: list[WorkspaceView]


@read("overview.workspaces")
def named_workspaces(call: Call, args: NamedWorkspaces) -> Workspaces:
    """Those of these workspaces that are on record, in any project, even if removed or forgotten."""
    found = (workspaces.find(call.db, each) for each in set(args.workspace_ids))
    return Workspaces(workspaces=[discovery.view(call.db, each) for each in found if each])


class InProject(Arguments):
    project_id: str


class WorktreeRow(WorkspaceView):
    sessions: list[SessionView]


class Worktrees(Model):
    workspaces: list[WorktreeRow]


@read("overview.worktrees")
def worktrees(call: Call, args: InProject) -> Worktrees:
    """A project's workspaces, oldest first, each with the sessions that are bound there."""
    known = discovery.refresh(call.db, args.project_id) + workspaces.removed_from(
        call.db, args.project_id, 0, ALL
    )
    bound = [each for each in sessions.open_in_project(call.db, args.project_id) if each.kind != "person"]
    return Worktrees(
        workspaces=[
            WorktreeRow(
                **dict(discovery.view(call.db, workspace)),
                sessions=[_session(call, each) for each in bound if each.workspace_id == workspace.id],
            )
            for workspace in known
        ]
    )


class PageInProject(InProject, PageArguments):
    pass


class Sessions(Model):
    sessions: list[SessionView]
    next_cursor: str | None = None


@read("overview.sessions")
def list_sessions(call: Call, args: PageInProject) -> Sessions:
    """A project's open sessions of clients and hosted agents, newest first."""
    listed = _conversations(call, workspaces.project(call.db, args.project_id).id)
    found, cursor = page((_session(call, each) for each in listed[offset(args.cursor) :]), args)
    return Sessions(sessions=found, next_cursor=cursor)


class OneSession(Arguments):
    session_id: Annotated[str, Visible(Call.find_session)]


class RunRow(Model):
    id: str
    workspace_id: str
    reason: str
    created_at: str


class SessionDetail(Model):
    session: SessionView
    runs: list[RunRow]
    activities: list[Activity]


@read("overview.session")
def describe_session(call: Call, args: OneSession) -> SessionDetail:
    """One session, with every workspace that it has been bound to, and its live and latest activities."""
    only = ("SELECT :session", {"session": args.session_id})
    rows = activities.visible_unfinished(call.db, only)
    rows += activities.visible_finished(call.db, only, activities.Filter(), 0, ACTIVITIES_SHOWN)
    return SessionDetail(
        session=_session(call, call.find_session(args.session_id)),
        runs=[RunRow(**vars(run)) for run in runs.of_session(call.db, args.session_id)],
        activities=list(registry.observe_all(call.host, {row.id: row for row in rows}.values())),
    )

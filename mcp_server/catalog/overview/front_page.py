"""The console's front page: every project's tasks and sessions, what runs, and what waits for a person."""

from pathlib import Path
from typing import Any

from mcp_server.activities import registry
from mcp_server.activities.models import Activity
from mcp_server.catalog import request_words
from mcp_server.catalog.console_reads import NO_LIMIT, read
from mcp_server.catalog.overview.sessions import SessionView, of_clients_and_agents, view_of_session
from mcp_server.host.call import Call
from mcp_server.host.operations import Unfinished
from mcp_server.host.records import approvals, sessions, workspaces
from mcp_server.host.records.approvals import Approval
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import Arguments, Model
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
_EVERY_PROJECT: tuple[str, dict[str, Any]] = ("1", {})
"""An SQL condition that always holds, and its parameters."""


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
    tasks_left_out: int
    sessions: list[SessionView]
    session_count: int


def _tasks_under_way(call: Call, plan: Plan) -> list[TaskRow]:
    rows = []
    for _, task in tasks.listed(call.db, plan.id, "current", None, None, NO_LIMIT):
        has_begun = bool(task.session_id) or task.status != "todo"
        if task.status in CLOSED or not has_begun:
            continue
        row = TaskRow(id=task.id, title=task.title, status=task.status, session_id=task.session_id)
        if task.session_id:
            row.workspace_id = sessions.get(call.db, task.session_id).workspace_id
        rows.append(row)
    return rows


def _sessions_to_show(call: Call, open_sessions: list[Session], busy_ids: set[str]) -> list[Session]:
    """Those that are busy or attached, and the first few of the others."""
    shown = []
    idle_count = 0
    for session in open_sessions:
        if session.id in busy_ids or call.host.is_attached(session.id):
            shown.append(session)
        elif idle_count < IDLE_SESSIONS_SHOWN:
            shown.append(session)
            idle_count += 1
    return shown


def _project(call: Call, plan: Plan, busy_ids: set[str]) -> ProjectRow:
    open_sessions = []
    # A package of a monorepo shares its repository's sessions, which are listed once, under that.
    if plan.home_id and not plan.folder:
        open_sessions = of_clients_and_agents(call, plan.home_id)
    shown_sessions = _sessions_to_show(call, open_sessions, busy_ids)
    under_way = _tasks_under_way(call, plan)
    primary_workspace_id = None
    if plan.home_id:
        primary_workspace_id = workspaces.project(call.db, plan.home_id).primary_workspace_id
    return ProjectRow(
        id=plan.id,
        name=plan.name,
        host_project_id=plan.home_id,
        folder=plan.folder,
        primary_workspace_id=primary_workspace_id,
        completion=plans.completion(call.db, plan.id),
        tasks=under_way[:TASKS_SHOWN],
        tasks_left_out=len(under_way[TASKS_SHOWN:]),
        sessions=[view_of_session(call, session) for session in shown_sessions],
        session_count=len(open_sessions),
    )


class EarlierAnswer(Model):
    state: str
    choice: str | None = None
    answered_at: str


class Request(Approval):
    session_kind: sessions.Kind
    session_title: str | None = None
    acts_in: str
    """The workspace that the call names, or else the one that its session is bound to."""
    earlier: list[EarlierAnswer]
    action: str
    """Its operation, in a person's words."""


def _request(call: Call, approval: Approval) -> Request:
    session = sessions.get(call.db, approval.session_id)
    return Request(
        **dict(approval),
        action=request_words.action_of(approval.operation),
        session_kind=session.kind,
        session_title=session.title,
        acts_in=_acts_in(call, approval, session.project_id),
        earlier=[EarlierAnswer(**row) for row in approvals.earlier_answers(call.db, approval)],
    )


def _acts_in(call: Call, approval: Approval, project_id: str) -> str:
    """The id of the workspace that a requested call names by its id or by an absolute `cwd`, or else is bound to."""
    arguments = approval.arguments
    named_id = arguments.get("workspaceId") or arguments.get("targetWorkspaceId")
    named = workspaces.find(call.db, str(named_id))
    if named:
        return named.id
    cwd = Path(str(arguments.get("cwd")))
    if cwd.is_absolute():
        in_project = discovery.refresh(call.db, project_id)
        around = [workspace for workspace in in_project if cwd.is_relative_to(workspace.root)]
        if around:
            innermost = max(around, key=lambda workspace: len(workspace.root.parts))
            return innermost.id
    return approval.workspace_id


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
    waiting = [_request(call, approval) for approval in call.host.pending_approvals()]
    busy_ids = {activity.owner_session_id for activity in live}
    busy_ids.update(request.session_id for request in waiting)
    active = plans.listed(call.db, _EVERY_PROJECT, "active", None, NO_LIMIT)
    projects = [_project(call, plan, busy_ids) for _, plan in active]
    workspace_ids = _named_workspace_ids(live, waiting, projects)
    return Overview(
        projects=projects,
        activities=live,
        approvals=waiting,
        interrupted=[Unfinished.of(entry) for entry in call.host.interrupted()],
        workspaces=[
            discovery.view(call.db, call.find_workspace(workspace_id)) for workspace_id in workspace_ids
        ],
        inbox_count=inbox_count(call.db),
        guard=call.caller.guard,
    )


def _named_workspace_ids(
    live: list[Activity], waiting: list[Request], projects: list[ProjectRow]
) -> list[str]:
    named: set[str | None] = {activity.workspace_id for activity in live}
    named.update(request.acts_in for request in waiting)
    for project in projects:
        named.add(project.primary_workspace_id)
        named.update(task.workspace_id for task in project.tasks)
        named.update(session.workspace_id for session in project.sessions)
    return sorted(workspace_id for workspace_id in named if workspace_id)

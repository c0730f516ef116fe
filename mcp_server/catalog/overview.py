"""Person-only reads that span features, for the console. They are polled, so only `overview.work` runs git."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from mcp_server.activities import registry
from mcp_server.activities import store as activities
from mcp_server.activities.history import Moment
from mcp_server.activities.logs.reading import LogPage
from mcp_server.activities.models import Activity
from mcp_server.agents import views
from mcp_server.agents.conversation import records
from mcp_server.catalog import health
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.grants import Risk
from mcp_server.host.operations import Unfinished
from mcp_server.host.records import approvals, runs, sessions, workspaces
from mcp_server.host.records.approvals import Approval
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import (
    Arguments,
    Key,
    Model,
    PageArguments,
    at_most,
    excerpt,
    last_key,
    page_after,
    page_of_list,
)
from mcp_server.knowledge import models as knowledge_models
from mcp_server.knowledge import search
from mcp_server.knowledge import store as knowledge
from mcp_server.knowledge.store import inbox_count
from mcp_server.llm import probing, providers, routing
from mcp_server.planning.projects import store as plans
from mcp_server.planning.projects.store import Completion, Plan
from mcp_server.planning.tasks import store as tasks
from mcp_server.planning.tasks.models import CLOSED, Status, Task
from mcp_server.planning.workflows import store as executions
from mcp_server.workspaces import discovery, landing_records
from mcp_server.workspaces.changes import work
from mcp_server.workspaces.models import Work, WorkspaceView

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
    tasks_left_out: int
    sessions: list[SessionView]
    session_count: int


def _tasks_under_way(call: Call, plan: Plan) -> list[TaskRow]:
    listed = [task for _, task in tasks.listed(call.db, plan.id, "current", None, None, ALL)]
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
        for task in begun
    ]


def _project(call: Call, plan: Plan, busy: set[str]) -> ProjectRow:
    # A package of a monorepo shares its repository's sessions, which are listed once, under that.
    own = _conversations(call, plan.home_id) if plan.home_id and not plan.folder else []
    active = {each.id for each in own if each.id in busy or call.host.is_attached(each.id)}
    shown = active.union([each.id for each in own if each.id not in active][:IDLE_SESSIONS_SHOWN])
    under_way = _tasks_under_way(call, plan)
    return ProjectRow(
        id=plan.id,
        name=plan.name,
        host_project_id=plan.home_id,
        folder=plan.folder,
        primary_workspace_id=plan.home_id and workspaces.project(call.db, plan.home_id).primary_workspace_id,
        completion=plans.completion(call.db, plan.id),
        tasks=under_way[:TASKS_SHOWN],
        tasks_left_out=len(under_way[TASKS_SHOWN:]),
        sessions=[_session(call, each) for each in own if each.id in shown],
        session_count=len(own),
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


def _request(call: Call, approval: Approval) -> Request:
    session, given = sessions.get(call.db, approval.session_id), approval.arguments
    named = workspaces.find(call.db, str(given.get("workspaceId") or given.get("targetWorkspaceId")))
    if not named and os.path.isabs(folder := str(given.get("cwd"))):
        around = (
            each
            for each in discovery.refresh(call.db, session.project_id)
            if Path(folder).is_relative_to(each.root)
        )
        named = max(around, key=lambda each: len(each.root.parts), default=None)
    return Request(
        **dict(approval),
        session_kind=session.kind,
        session_title=session.title,
        acts_in=named.id if named else approval.workspace_id,
        earlier=[EarlierAnswer(**row) for row in approvals.earlier_answers(call.db, approval)],
    )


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
    active = plans.listed(call.db, ("1", {}), "active", None, ALL)
    projects = [_project(call, plan, busy) for _, plan in active]
    named = {
        *(each.workspace_id for each in live),
        *(each.acts_in for each in waiting),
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
    shown, cursor = page_of_list(
        listed,
        args,
        key=lambda session: (session.created_at, session.id),
        show=partial(_session, call),
        descending=True,
    )
    return Sessions(sessions=shown, next_cursor=cursor)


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
    rows += activities.visible_finished(call.db, only, activities.Filter(), ACTIVITIES_SHOWN)
    return SessionDetail(
        session=_session(call, call.find_session(args.session_id)),
        runs=[RunRow(**vars(run)) for run in runs.of_session(call.db, args.session_id)],
        activities=list(registry.observe_all(call.host, {row.id: row for row in rows}.values())),
    )


class FailuresArguments(PageArguments):
    since: Moment


class Activities(Model):
    activities: list[Activity]
    next_cursor: str | None = None


@read("overview.failures")
def failures(call: Call, args: FailuresArguments) -> Activities:
    """What has failed since then, newest first. A step of a loop, a landing or an agent is its parent's to judge."""
    failed, cursor = page_of_list(
        activities.failed_since(call.db, args.since, 0, ALL),
        args,
        key=lambda row: (row.ended_at or "", row.id),
        show=lambda row: registry.get(call.host, row.id),
        descending=True,
    )
    return Activities(activities=failed, next_cursor=cursor)


class LogArguments(Arguments):
    activity_id: registry.ActivityId
    cursor: int = Field(0, ge=0)


@read("overview.log")
def read_log(call: Call, args: LogArguments) -> LogPage:
    """A log in large pages, for a download."""
    return registry.log(call.host, args.activity_id).large_page(args.cursor)


class Works(Model):
    work: dict[str, Work]


@read("overview.work")
def describe_work(call: Call, args: InProject) -> Works:
    """What each of a project's worktrees has done, by its id."""
    known = discovery.refresh(call.db, args.project_id)
    return Works(
        work=work.of_project(call.host, known, {each.id for each in known if each.source == "git-worktree"})
    )


class LandingRow(landing_records.LandingView):
    created_at: str


class Landings(Model):
    landings: list[LandingRow]


@read("overview.landings")
def list_landings(call: Call, args: InProject) -> Landings:
    """A project's latest landings, newest first."""
    return Landings(
        landings=[
            LandingRow(**dict(landing_records.observe(call.host, each)), created_at=each.created_at)
            for each in landing_records.latest(call.db, "project_id", args.project_id)
        ]
    )


class BoardArguments(InProject):
    shelf: tasks.Shelf = "current"


class Board(Model):
    counts: dict[str, int]


@read("overview.board")
def board(call: Call, args: BoardArguments) -> Board:
    """How many tasks have each status."""
    return Board(counts=tasks.counts(call.db, args.project_id, args.shelf))


class OneTask(Arguments):
    task_id: str


class Tasks(Model):
    tasks: list[Task]


@read("overview.dependencies")
def dependencies(call: Call, args: OneTask) -> Tasks:
    """A task, with those that it waits for and those that wait for it."""
    task = tasks.get(call.db, args.task_id)
    related = [*(task.depends_on or ()), *tasks.dependants(call.db, task.id)]
    return Tasks(tasks=[task, *(tasks.get(call.db, each) for each in related)])


class OneExecution(Arguments):
    execution_id: str


class Graph(Model):
    needs: dict[str, list[str]]


@read("overview.workflow")
def workflow(call: Call, args: OneExecution) -> Graph:
    """The nodes that each node of a workflow needs."""
    steps = executions.steps(call.db, executions.get(call.db, args.execution_id).id)
    return Graph(needs={step.id: list(step.needs) for step in steps.values()})


class KnowledgeArguments(PageArguments):
    shelf: Literal["inbox", "published", "archived"]
    query: Annotated[str, at_most(1000)] = ""
    kind: knowledge_models.Kind | None = None


class Entries(Model):
    entries: list[knowledge_models.Entry]
    next_cursor: str | None = None


@read("overview.knowledge")
def find_knowledge(call: Call, args: KnowledgeArguments) -> Entries:
    """What an agent's search would find, and then every other entry of the shelf that holds all of the words."""

    def brief(entry: knowledge_models.Entry) -> knowledge_models.Entry:
        return entry.model_copy(update={"content": excerpt(entry.content, 300)})

    entries, cursor = page_after(_knowledge_after_cursor(call, args), args, brief)
    return Entries(entries=entries, next_cursor=cursor)


def _knowledge_after_cursor(
    call: Call, args: KnowledgeArguments
) -> Iterator[tuple[Key, knowledge_models.Entry]]:
    """A key holds the ids that the first page's search found, how many of them have been given, and the shelf's
    own key. A second search could rank an entry above the cursor that no page has given."""
    last = last_key(args.cursor, str, int, str, int) or (" ".join(_best_ids(call, args)), 0, "", 0)
    best_ids = str(last[0]).split()
    for count, entry_id in enumerate(best_ids, 1):
        if count <= int(last[1]):
            continue
        entry = knowledge.find(call.db, entry_id)
        if entry and entry.status == "published":
            yield (last[0], count, "", 0), entry
    statuses = knowledge_models.DRAFTS if args.shelf == "inbox" else (args.shelf,)
    shelf_key = last[2:] if last[3] else None
    words = args.query.casefold().split()
    for key, entry in knowledge.keyed_listing(call.db, statuses=statuses, kind=args.kind, after=shelf_key):
        if entry.id not in best_ids and _holds_words(entry, words):
            yield (last[0], len(best_ids), *key), entry


def _best_ids(call: Call, args: KnowledgeArguments) -> list[str]:
    if args.shelf != "published" or not args.query:
        return []
    return [entry.id for entry, _ in search.search(call.host, args.query, kind=args.kind, limit=20).hits]


def _holds_words(entry: knowledge_models.Entry, words: list[str]) -> bool:
    text = " ".join([entry.title, entry.content, *entry.tags]).casefold()
    return all(word in text for word in words)


class Health(Model):
    resources: list[health.Resource]


@read("overview.health")
def describe_health(call: Call, args: Arguments) -> Health:
    """The providers, runners and environments. Only the environments are contacted."""
    return Health(resources=[*health.for_agents(call.host.config), *health.environments(call.host.config)])


class ProbeArguments(Arguments):
    provider: str


class Probed(Model):
    problem: str | None = None


@operation("overview.probe", effect="read", risk="person", reaches_out=True)
def probe(call: Call, args: ProbeArguments) -> Probed:
    """Send a provider one real request, as `moorage doctor --providers` does."""
    named = [each for each in providers.configured(call.host.config) if each.name == args.provider]
    choices = routing.route(named, routing.Need("chat"))
    return Probed(
        problem=probing.problem_with(call.host.config, choices[0])
        if choices
        else "It has no model that takes tools."
    )

"""Sessions as the console shows them: a project's list, and one in full."""

from functools import partial
from typing import Annotated

from mcp_server.activities import registry, store
from mcp_server.activities.models import Activity
from mcp_server.agents import views
from mcp_server.agents.conversation import records
from mcp_server.catalog.console_reads import InProject, read
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.host.records import runs, sessions, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import Arguments, Model, PageArguments, page_of_list

ACTIVITIES_SHOWN = 50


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


def view_of_session(call: Call, session: Session) -> SessionView:
    agent_state = None
    if session.kind == "agent":
        record = records.find(call.db, session.id)
        if record:
            agent_state = views.state_of(call.host, record)
    return SessionView(**vars(session), attached=call.host.is_attached(session.id), agent_state=agent_state)


def of_clients_and_agents(call: Call, project_id: str) -> list[Session]:
    """Newest first. The other kinds of session belong to a command, a loop or a workflow."""
    open_sessions = sessions.open_in_project(call.db, project_id)
    return [session for session in open_sessions if session.kind in ("client", "agent")]


class PageInProject(InProject, PageArguments):
    pass


class Sessions(Model):
    sessions: list[SessionView]
    next_cursor: str | None = None


@read("overview.sessions")
def list_sessions(call: Call, args: PageInProject) -> Sessions:
    """A project's open sessions of clients and hosted agents, newest first."""
    listed = of_clients_and_agents(call, workspaces.project(call.db, args.project_id).id)
    shown, cursor = page_of_list(
        listed,
        args,
        key=lambda session: (session.created_at, session.id),
        show=partial(view_of_session, call),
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
    only_this_session = ("SELECT :session", {"session": args.session_id})
    rows = store.visible_unfinished(call.db, only_this_session)
    rows += store.visible_finished(call.db, only_this_session, store.Filter(), ACTIVITIES_SHOWN)
    # One that finished between the two reads is in both.
    rows_by_id = {row.id: row for row in rows}
    return SessionDetail(
        session=view_of_session(call, call.find_session(args.session_id)),
        runs=[RunRow(**vars(run)) for run in runs.of_session(call.db, args.session_id)],
        activities=list(registry.observe_all(call.host, rows_by_id.values())),
    )

"""The session tools. Their answers span features, so they live above them."""

import sqlite3
from contextlib import suppress
from typing import Annotated, Literal

from mcp_server.activities import registry, store
from mcp_server.activities.models import Activity, State
from mcp_server.base import locks
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.base.secrets import Secrets
from mcp_server.host.brief_results import BOOKKEEPING, LeftOut, Usually
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.grants import Risk
from mcp_server.host.host import Host
from mcp_server.host.records import approvals, availability, bindings, sessions, workspaces
from mcp_server.host.records.approvals import Approval
from mcp_server.host.records.journal import JournalEntry
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model, excerpt
from mcp_server.knowledge import team_folder
from mcp_server.knowledge.team_folder import Convention
from mcp_server.workspaces import notes, set_up
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.checkpoints import triggers
from mcp_server.workspaces.landing import recovery
from mcp_server.workspaces.models import FailedSetup, Note
from mcp_server.workspaces.notes import ReviewComment
from mcp_server.workspaces.services import running as services

SHOWN = 10
"""How many of each kind a status lists. The counts are always whole."""
DENIALS_SHOWN = 3


class Running(Model):
    """All that a client learns of another session's activity."""

    name: str
    state: State
    workspace_id: str
    ports: Annotated[list[int], Usually([])]


class OtherSession(Model):
    session_id: str
    kind: str
    attached: bool
    workspace_id: str
    activities: list[Running]


class Waiting(Model):
    id: str
    session_id: str
    operation: str
    summary: str


class Denial(Model):
    id: str
    summary: str
    reason: str | None = None


class Interrupted(Model):
    operation_id: str | None = None
    name: str
    stage: str
    details: str


class ServiceState(Model):
    name: str
    state: State | Literal["down"]
    crashed: bool | None = None
    activity_id: str | None = None
    url: str | None = None


class Status(Model):
    session_id: str
    project_id: Annotated[str, BOOKKEEPING]
    run_id: Annotated[str, BOOKKEEPING]
    task_id: str | None = None
    paused: Annotated[bool, Usually(False)]
    paused_because: str | None = None
    activities: list[Activity]
    activity_count: Annotated[int, LeftOut(lambda status, _: status.activity_count == len(status.activities))]
    pending_approvals: Annotated[list[Waiting], Usually([])]
    denials: list[Denial] | None = None
    unfinished_operations: Annotated[list[Interrupted], Usually([])]
    other_sessions: Annotated[list[OtherSession], Usually([])]
    other_session_count: Annotated[
        int, LeftOut(lambda status, _: status.other_session_count == len(status.other_sessions))
    ]
    knowledge_inbox_count: Annotated[int, Usually(0)]
    paused_loops: list[str] | None = None
    note: Note | None = None
    failed_setup: FailedSetup | None = None
    services: list[ServiceState] | None = None
    conventions: list[Convention] | None = None
    more_conventions: int | None = None
    review_comments: list[ReviewComment] | None = None
    """What the person wrote on this workspace's diff, for this session."""
    unprotected: str | None = None
    """Why this workspace has no current checkpoint."""


def _status(call: Call, session: Session) -> Status:
    from mcp_server.knowledge.store import inbox_count

    host = call.host
    workspace = workspaces.get(call.db, session.workspace_id)
    observation = availability.observe(workspace)
    visible = sessions.visible_to(session, whole_project=host.config.general().share_within_project is True)
    visible_ids = {row.id for row in store.visible_unfinished(call.db, visible)}
    live_in_project = registry.live(host, project_id=session.project_id)
    own = [activity for activity in live_in_project if activity.id in visible_ids]
    others = _other_sessions(call, session, live_in_project)
    team_folder.take_in(host, session.project_id)
    conventions, left_out = team_folder.conventions(call.db, session.project_id)
    comments = [
        notes.at_present_line(call.db, workspace.root, saved)
        for saved in _comments_for(call, session)[:SHOWN]
    ]
    paused_because = None
    if observation.why:
        paused_because = f"The workspace at {workspace.root} {observation.why}."
    return Status(
        session_id=session.id,
        project_id=session.project_id,
        run_id=session.run_id,
        task_id=session.task_id,
        paused=observation.availability != "available",
        paused_because=paused_because,
        activities=own[:SHOWN],
        activity_count=len(own),
        pending_approvals=[_describe_request(request) for request in host.pending_approvals(visible)[:SHOWN]],
        denials=_denials(call, session) or None,
        unfinished_operations=[
            _describe_interrupted(entry) for entry in host.interrupted(session.id)[:SHOWN]
        ],
        other_sessions=[_describe_other(call, other, live_in_project) for other in others[:SHOWN]],
        other_session_count=len(others),
        knowledge_inbox_count=inbox_count(call.db),
        paused_loops=_paused_loops(host, session.project_id) or None,
        note=notes.get(call.db, workspace.id),
        failed_setup=set_up.failure(host, workspace),
        services=_services(host, workspace) or None,
        conventions=conventions or None,
        more_conventions=left_out or None,
        review_comments=[_masked(host.secrets(workspace), comment) for comment in comments] or None,
        unprotected=triggers.why_unprotected(host, workspace),
    )


def _masked(secrets: Secrets, comment: ReviewComment) -> ReviewComment:
    return comment.model_copy(update={"text": secrets.mask(comment.text)})


def _comments_for(call: Call, session: Session) -> list[ReviewComment]:
    """The comments on its workspace that no session has had, then those that this one has."""
    comments = notes.comments(call.db, session.workspace_id)
    undelivered = [comment for comment in comments if comment.delivered_to is None]
    delivered_here = [comment for comment in comments if comment.delivered_to == session.id]
    return undelivered + delivered_here


def _describe_request(request: Approval) -> Waiting:
    return Waiting(
        id=request.id,
        session_id=request.session_id,
        operation=request.operation,
        summary=excerpt(request.summary, 500),
    )


def _denials(call: Call, session: Session) -> list[Denial]:
    return [
        Denial(id=request.id, summary=excerpt(request.summary.partition("\n")[0], 200), reason=request.choice)
        for request in approvals.latest_denials(call.db, session, DENIALS_SHOWN)
    ]


def _describe_interrupted(entry: JournalEntry) -> Interrupted:
    details = excerpt(str({**entry.arguments, **entry.data}), 400)
    return Interrupted(operation_id=entry.operation_id, name=entry.name, stage=entry.stage, details=details)


def _paused_loops(host: Host, project_id: str) -> list[str]:
    if not (host.home / "data").exists():  # Most users have no loop, and need not wait for DevLoop's import.
        return []
    from mcp_server.devloop.status import paused_in

    return paused_in(host, project_id)[:SHOWN]


def _services(host: Host, workspace: Workspace) -> list[ServiceState]:
    """The declared services, in their order, then any other that runs."""
    running = services.live(host, workspace.id)
    names = _declared_service_names(host, workspace)
    names += [name for name in running if name not in names]
    return [_describe_service(host, name, running.get(name)) for name in names]


def _declared_service_names(host: Host, workspace: Workspace) -> list[str]:
    with suppress(MoorageError, OSError):  # `moorage doctor` reports a faulty file.
        primary = workspaces.primary(host.db, workspace.project_id)
        if availability.observe(primary).availability == "available":
            in_force = project_settings.in_force(host.db, primary)
            settings = in_force.withheld or in_force.settings
            return list(settings.services)
    return []


def _describe_service(host: Host, name: str, activity: Activity | None) -> ServiceState:
    if activity is None:
        return ServiceState(name=name, state="down")
    return ServiceState(
        name=name,
        state=services.state_of(activity),
        crashed=activity.crashed,
        activity_id=activity.id,
        url=services.url_of(host, activity),
    )


def _other_sessions(call: Call, session: Session, live: list[Activity]) -> list[Session]:
    """Those that run something first, then the newest."""
    busy_ids = {activity.owner_session_id for activity in live}
    busy = []
    idle = []
    for other in sessions.open_in_project(call.db, session.project_id):
        if other.id == session.id:
            continue
        if other.id in busy_ids:
            busy.append(other)
        elif other.kind != "person":
            idle.append(other)
    return busy + idle


def _describe_other(call: Call, other: Session, live: list[Activity]) -> OtherSession:
    owned = [activity for activity in live if activity.owner_session_id == other.id]
    return OtherSession(
        session_id=other.id,
        kind=other.kind,
        attached=call.host.is_attached(other.id),
        workspace_id=other.workspace_id,
        activities=[Running(**dict(activity)) for activity in owned[:SHOWN]],
    )


@operation("session.status", effect="read")
def status(call: Call, args: Arguments) -> Status:
    """Where you are bound, its note, services and conventions, what runs and what waits. Call it first, and after
    STALE_BINDING."""
    call.opened = sessions.get(call.db, call.session.id)
    recovery.settle_project(call, call.session.project_id)
    result = _status(call, call.session)
    if not call.channel.takes_comments:
        result.review_comments = None
    if result.review_comments and not call.is_person:
        for comment in result.review_comments:
            with suppress(sqlite3.OperationalError):  # On a full disk it is given again.
                notes.mark_delivered(call.db, comment.id, call.session.id)
    if result.denials and not call.is_person:
        from mcp_server.catalog import request_evidence  # Most statuses need none of its imports.

        for denial in result.denials:
            with suppress(sqlite3.OperationalError):
                request_evidence.mark_delivered(call, denial.id, call.session.id)
    return result


@operation("session.describe", effect="read", listed=False)
def describe(call: Call, args: Arguments) -> Status:
    """As session.status, for the resource. A client may read that unseen, so it acknowledges no revision."""
    return _status(call, call.session)


def _in_project(call: Call, session_id: str) -> None:
    if sessions.get(call.db, session_id).project_id != call.session.project_id:
        raise sessions.not_found(session_id)


class ResumeArguments(Arguments):
    session_id: Annotated[str, Visible(_in_project)]


def _check_resumable(call: Call, target: Session) -> None:
    if call.caller.kind == "agent":
        raise MoorageError("PERMISSION_DENIED", "A hosted agent keeps its own session.", "Do without it.")
    if target.closed_at or target.kind not in ("client", "person"):
        what = "has been closed" if target.closed_at else f"belongs to a hosted {target.kind}"
        raise MoorageError(
            "INVALID_STATE",
            f"That session {what}.",
            advice("See {} for the others.", NextStep("session.status")),
        )
    if call.host.is_attached(target.id):
        raise MoorageError(
            "INVALID_STATE",
            "That session is attached: another client is using it.",
            "Wait until that client exits, or ask the user to share an activity with activity.share.",
        )


def _resume_risk(call: Call, args: ResumeArguments) -> Risk:
    if args.session_id == call.session.id:
        return "low"
    # Nobody is asked about what cannot be done.
    _check_resumable(call, sessions.get(call.db, args.session_id))
    return "high"


@operation("session.resume", idempotent=True, effect="resumable", risk="high", risk_of=_resume_risk)
def resume(call: Call, args: ResumeArguments) -> Status:
    """Take over a detached session of this project, with its binding and activities. A person must approve."""
    if args.session_id != call.session.id:
        _take_over(call, args.session_id)
    call.opened = sessions.get(call.db, args.session_id)
    return _status(call, call.session)


def _take_over(call: Call, session_id: str) -> None:
    with locks.hold(call.host.lock("session", session_id)):
        target = sessions.get(call.db, session_id)
        _check_resumable(call, target)  # Again, since another client may have resumed it meanwhile.
        with call.db.transaction():
            sessions.change(call.db, target.id, kind="client")
            # What the caller had started stays within its reach.
            for row in store.unfinished(call.db, owner_session_id=call.session.id):
                store.share(call.db, row.id, target.id)
            if call.caller.key:
                sessions.set_key(call.db, target, call.caller.key)
        with call.caller.opening:
            call.host.attach(call.caller, target.id)


class CloseArguments(Arguments):
    session_id: Annotated[str | None, Visible(Call.find_session)] = None


class Closed(Model):
    session_id: str
    closed: bool


@operation("session.close", effect="resumable", risk="person")
def close(call: Call, args: CloseArguments) -> Closed:
    """End a session (default: the caller's), so that it holds no workspace. Its history stays."""
    session_id = args.session_id or call.session.id
    with locks.hold(call.host.lock("session", session_id), seconds=5):
        rows = store.unfinished(call.db, owner_session_id=session_id)
        rows += store.unfinished(call.db, worker_session_id=session_id)
        live_ids = [activity.id for activity in registry.observe_all(call.host, rows) if activity.is_live]
        if live_ids:
            raise MoorageError(
                "ACTIVITIES_RUNNING",
                f"The session has live activities: {', '.join(live_ids[:20])}.",
                "Stop them first, with `moorage stop`.",
            )
        bindings.close(call.db, session_id)
    return Closed(session_id=session_id, closed=True)

"""Conversations, their messages and their queues, as callers see them."""

from collections import Counter
from dataclasses import asdict
from typing import Any, Literal

from mcp_server.activities import store as activity_store
from mcp_server.activities import workers
from mcp_server.agents.conversation import queue, records, transcript
from mcp_server.agents.conversation.records import Conversation
from mcp_server.agents.conversation.transcript import Role, TranscriptEntry
from mcp_server.base import clock, locks
from mcp_server.host.grants import Risk
from mcp_server.host.host import Host
from mcp_server.host.records import approvals, runs, sessions, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import Model, dumps, excerpt, fitting, map_text
from mcp_server.llm.messages import ToolCall
from mcp_server.workspaces.models import AgentState

State = Literal["running", "awaiting-approval", "finished", "failed", "stopped", "interrupted"]

TEXT_ROOM = 8000
_CALLS_ROOM = 6000
SLOW_REPLY_SECONDS = 20
ENDED_SHOWN = 3
"""For each workspace."""
DAYS_SHOWN_IN_PRIMARY = 7


class Tokens(Model):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


class CallView(Model):
    id: str
    name: str
    arguments: dict[str, Any] | None = None


class Citation(Model):
    id: str
    title: str
    why: str


class MessageView(Model):
    id: int
    role: Role
    text: str
    truncated: bool | None = None
    tool_calls: list[CallView] | None = None
    tool_call_id: str | None = None
    tool: str | None = None
    is_error: bool | None = None
    images: int | None = None
    knowledge: list[Citation] | None = None
    stop_reason: str | None = None
    provider: str | None = None
    model: str | None = None
    usage: Tokens | None = None
    run_id: str
    created_at: str


class QueueItem(Model):
    id: str
    session_id: str
    message: str
    state: queue.State
    workspace_id: str
    binding_revision: int
    created_at: str


class AgentView(Model):
    session_id: str
    project_id: str
    title: str | None = None
    state: State
    reason: str | None = None
    failure: records.Failure | None = None
    activity_id: str | None = None
    workspace_id: str
    allow: Risk
    skill: str | None = None
    runner: str
    accepts_messages: bool
    message_count: int
    usage: Tokens | None = None
    tokens: int | None = None
    token_budget: int | None = None
    created_at: str


def _call_view(call: ToolCall, room: int) -> CallView:
    """Arguments that exceed `room` have their texts shortened. If that is not enough, they are left out."""
    arguments = call.arguments
    if len(dumps(arguments)) > room:
        arguments = map_text(arguments, lambda text: excerpt(text, max(room // 4, 40)))
    if len(dumps(arguments)) > room:
        arguments = None
    return CallView(id=call.id, name=excerpt(call.name, 80), arguments=arguments)


def message(entry: TranscriptEntry) -> MessageView:
    text = fitting(entry.text, TEXT_ROOM)
    calls = [_call_view(call, _CALLS_ROOM // len(entry.calls)) for call in entry.calls]
    has_cut_calls = any(
        view.arguments != call.arguments for view, call in zip(calls, entry.calls, strict=True)
    )
    is_truncated = text != entry.text or has_cut_calls
    # None keeps a field out of the result.
    return MessageView(
        id=entry.id,
        role=entry.role,
        text=text,
        truncated=is_truncated or None,
        tool_calls=calls or None,
        tool_call_id=entry.call_id,
        tool=entry.tool,
        is_error=entry.is_error if entry.role == "tool" else None,
        images=entry.image_count or None,
        knowledge=[Citation(**citation) for citation in entry.knowledge] or None,
        stop_reason=entry.stop_reason,
        provider=entry.provider,
        model=entry.model,
        usage=Tokens(**asdict(entry.usage)) if entry.usage.total else None,
        run_id=entry.run_id,
        created_at=entry.created_at,
    )


def whole_text(entry: TranscriptEntry) -> str:
    """A message's text, and then each of its calls on a line."""
    lines = []
    if entry.text:
        lines.append(entry.text)
    for call in entry.calls:
        lines.append(f"{call.name} {dumps(call.arguments)}")
    return "\n".join(lines)


def queue_item(host: Host, item: queue.Item) -> QueueItem:
    session = sessions.get(host.db, item.session_id)
    return QueueItem(
        id=item.id,
        session_id=item.session_id,
        message=fitting(excerpt(item.message, 250), 300),
        state=queue.state_of(item, session.workspace_id, session.revision),
        workspace_id=item.workspace_id,
        binding_revision=item.revision,
        created_at=item.created_at,
    )


def state_of(host: Host, record: Conversation) -> State:
    return _record_and_state(host, record)[1]


def _record_and_state(host: Host, record: Conversation) -> tuple[Conversation, State]:
    """The state as it is observed now, with the record that belongs to it."""
    if record.state != "running":
        return record, record.state
    if locks.is_held(records.driver_lock(host, record.id)):
        return record, "awaiting-approval" if approvals.blocking(host.db, record.id) else "running"
    worker = workers.observe(host, record.activity_id)
    if worker == "alive" and not _has_lost_its_process(host, record):
        return record, "running"
    # It may have ended properly since the record was read.
    fresh = records.get(host.db, record.id)
    if fresh != record:
        return _record_and_state(host, fresh)
    return record, "stopped" if worker == "stopped" else "interrupted"


def _has_lost_its_process(host: Host, record: Conversation) -> bool:
    """A killed worker's activity goes on running until the rest of its tree, such as Claude Code, has gone too."""
    worker = records.latest_worker(host, record)
    return worker is not None and worker.state == "running" and worker.command_exit is not None


def _last_started_at(host: Host, record: Conversation) -> str:
    """Empty if no worker is on record."""
    worker = activity_store.find(host.db, record.activity_id or "")
    return worker.started_at if worker else ""


def _why_it_waits(host: Host, record: Conversation) -> str | None:
    """For a running agent: its provider's latest fault, or that its model is slow to answer."""
    entries = transcript.ending(host.db, record.id)
    if not transcript.needs_reply(entries):
        return None
    since = max(entries[0].created_at, _last_started_at(host, record))
    faults = [note.text for note in entries[1:] if note.is_error and note.created_at >= since]
    seconds = clock.seconds_since(since)
    if not faults and seconds < SLOW_REPLY_SECONDS:
        return None
    return " ".join([f"It has waited {seconds:.0f} s for its model's reply.", *faults[-1:]])


def current(host: Host, project_id: str) -> list[AgentView]:
    """A project's agents that are at work, and those that ended last in each workspace. The latest comes first."""
    found = [records.find(host.db, session.id) for session in sessions.open_in_project(host.db, project_id)]
    # A controller's role has no worker of its own, and is shown by its controller.
    started = [(_last_started_at(host, record), record) for record in found if record and record.activity_id]
    started.sort(key=lambda pair: pair[0], reverse=True)
    ended_counts: Counter[str] = Counter()
    shown = []
    for started_at, record in started:
        if state_of(host, record) not in ("running", "awaiting-approval"):
            session = sessions.get(host.db, record.id)
            if _is_bygone(host, session, started_at) or ended_counts[session.workspace_id] >= ENDED_SHOWN:
                continue
            ended_counts[session.workspace_id] += 1
        shown.append(agent(host, record.id))
    return shown


def in_brief(host: Host, view: AgentView) -> AgentState:
    """The agent in the states that it shares with clients."""
    worker = activity_store.find(host.db, view.activity_id or "")
    began = worker.started_at if worker else view.created_at
    if view.state == "running":
        return AgentState(name=view.session_id, state="working", since=began)
    if view.state == "awaiting-approval":
        requests = [approvals.get(host.db, each) for each in approvals.blocking(host.db, view.session_id)]
        asked = min((request.created_at for request in requests), default=began)
        detail = requests[0].operation if requests else None
        return AgentState(name=view.session_id, state="waiting", since=asked, detail=detail)
    last_said = max((entry.created_at for entry in transcript.ending(host.db, view.session_id)), default="")
    ended = max(began, last_said)
    if view.state in ("finished", "stopped"):
        return AgentState(name=view.session_id, state="idle", since=ended, detail=view.state)
    detail = "interrupted" if view.state == "interrupted" else view.failure
    return AgentState(name=view.session_id, state="failed", since=ended, detail=detail)


def _is_bygone(host: Host, session: Session, started_at: str) -> bool:
    """Whether an ended agent is in the primary only because its worktree has gone, or has been there for long."""
    if workspaces.get(host.db, session.workspace_id).source == "git-worktree":
        return False
    has_unseen_move = session.acknowledged_revision < session.revision
    if has_unseen_move and runs.first_at(host.db, session.id, session.revision).reason in (
        "release",
        "fallback",
    ):
        return True
    return clock.seconds_since(started_at or session.created_at) > DAYS_SHOWN_IN_PRIMARY * 86_400


def agent(host: Host, session_id: str) -> AgentView:
    record, state = _record_and_state(host, records.get(host.db, session_id))
    session = sessions.get(host.db, session_id)
    count, usage = transcript.totals(host.db, session_id)
    reason = record.reason
    if state == "running":
        reason = _why_it_waits(host, record)
    allow = runs.get(host.db, session.run_id).grant.ceiling
    if records.is_allowance_due(host.db, session_id):
        allow = "medium"
    is_counted = usage.total > 0 or record.brief.runner in records.BUILT_IN_RUNNERS
    return AgentView(
        session_id=session_id,
        project_id=session.project_id,
        title=session.title,
        state=state,
        reason=reason and excerpt(reason, 1000),
        failure=record.failure,
        activity_id=record.activity_id,
        workspace_id=session.workspace_id,
        allow=allow,
        skill=record.brief.skill,
        runner=record.brief.runner,
        accepts_messages=record.activity_id is not None and session.closed_at is None,
        message_count=count,
        usage=Tokens(**asdict(usage)) if is_counted else None,
        tokens=records.tokens_used(host.db, session_id) if is_counted else None,
        token_budget=records.token_budget(host.db, session_id),
        created_at=session.created_at,
    )

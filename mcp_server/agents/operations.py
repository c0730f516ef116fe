"""The `agents` toolset. The operations that only read or propose are declared here."""

from itertools import islice
from typing import Annotated

from pydantic import Field

from mcp_server.agents import allowing, deleting, messaging, skills, starting, views
from mcp_server.agents.conversation import queue, records, titles_and_lessons, transcript
from mcp_server.agents.runners import one_question
from mcp_server.agents.settings import AgentId, Name
from mcp_server.agents.views import AgentView, MessageView, QueueItem
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.grants import OWN_TRANSCRIPT
from mcp_server.host.names import WORKSPACE
from mcp_server.host.records import bindings, sessions
from mcp_server.host.wire import (
    PAGE_CHARACTERS,
    Arguments,
    Model,
    PageArguments,
    offset,
    page_after,
    page_of_list,
    page_of_text,
    unchanged,
)


class TranscriptArguments(PageArguments):
    session_id: AgentId
    message_id: int | None = Field(None, ge=1, lt=2**53)
    limit: int = Field(200, ge=1, le=1000)


class Transcript(Model):
    agent: AgentView
    messages: list[MessageView]
    queue: list[QueueItem]
    next_cursor: str | None = None


@operation("agent.transcript", effect="read")
def read_transcript(call: Call, args: TranscriptArguments) -> Transcript:
    """An agent's state and token use, its messages (oldest first; the cursor is a count of them) and those that
    wait in its queue. To read all of a `truncated` message, pass its id as messageId."""
    waiting = [views.queue_item(call.host, item) for item in queue.waiting(call.db, args.session_id)]
    result = Transcript(agent=views.agent(call.host, args.session_id), messages=[], queue=waiting)
    if args.message_id is not None:
        _show_one_message(call, args, args.message_id, result)
    else:
        _show_page_of_messages(call, args, result)
    return result


def _show_one_message(call: Call, args: TranscriptArguments, message_id: int, result: Transcript) -> None:
    """Add to `result` as much of the message's whole text as the page has room for."""
    entry = transcript.find(call.db, args.session_id, message_id)
    room = PAGE_CHARACTERS - len(result.model_dump_json())
    text, result.next_cursor = page_of_text(views.whole_text(entry), args.cursor, room)
    message = views.message(entry)
    truncated = True if result.next_cursor else None
    result.messages = [message.model_copy(update={"text": text, "tool_calls": None, "truncated": truncated})]


def _show_page_of_messages(call: Call, args: TranscriptArguments, result: Transcript) -> None:
    start = offset(args.cursor)
    # A transcript only grows at its end, so a message's count is its key.
    counted = enumerate(transcript.read(call.db, args.session_id, skip=start), start + 1)
    keyed = (((count,), entry) for count, entry in counted)
    result.messages, result.next_cursor = page_after(keyed, args, views.message)
    if not result.queue:
        return
    # The queue shares the page.
    while len(result.messages) > 1 and len(result.model_dump_json(exclude_none=True)) > PAGE_CHARACTERS:
        result.messages.pop()
        result.next_cursor = str(start + len(result.messages))


class RecallArguments(Arguments):
    message_id: int = Field(ge=1, lt=2**53, description="The first message to read.")
    cursor: str | None = None


class Recalled(Model):
    text: str
    next_cursor: str | None = None


@operation(OWN_TRANSCRIPT, effect="read", listed=False)
def recall(call: Call, args: RecallArguments) -> Recalled:
    """Read back messages of this conversation that were left out to fit your window, from messageId on."""
    entries = transcript.read(call.db, call.session.id)
    wanted = (entry for entry in entries if entry.id >= args.message_id and entry.role != "note")
    lines = [f"[{entry.id}] {entry.role}: {views.whole_text(entry)}" for entry in islice(wanted, 50)]
    text, cursor = page_of_text("\n".join(lines), args.cursor, views.TEXT_ROOM)
    return Recalled(text=text, next_cursor=cursor)


class OneAgent(Arguments):
    session_id: AgentId


class MoveArguments(OneAgent):
    workspace_id: Annotated[str, WORKSPACE]


class Moved(Model):
    agent: AgentView


def _as_it_is_now(call: Call, args: MoveArguments, _: Moved) -> Moved:
    return Moved(agent=views.agent(call.host, args.session_id))


@operation("agent.move", effect="resumable", risk="person", then=_as_it_is_now)
def move(call: Call, args: MoveArguments) -> Moved:
    """Move a hosted agent to another workspace of its project. It is told before its next model call."""
    target = call.find_workspace(args.workspace_id)
    session = sessions.get(call.db, args.session_id)
    if target.project_id != session.project_id:
        raise MoorageError(
            "INVALID_ARGUMENT", f"{target.root} is in another project.", "Name a workspace of its own."
        )
    if not views.agent(call.host, session.id).accepts_messages:
        raise MoorageError(
            "INVALID_STATE", "That agent is closed, or plays a role for a controller.", "Start another."
        )
    in_agents_session = Call(call.host, call.caller, call.channel, session)
    with in_agents_session.alone_in_session(), call.host.occupy(target):
        session = sessions.get(call.db, session.id)
        if session.workspace_id != target.id:
            in_agents_session.refuse_if_retained()
            bindings.move(call.db, session, target, "switch")
    return Moved(agent=views.agent(call.host, session.id))


class Agents(Model):
    agents: list[AgentView]
    next_cursor: str | None = None


@operation("agent.list", effect="read", listed=False)
def list_agents(call: Call, args: PageArguments) -> Agents:
    """The hosted agents that the caller sees, newest first."""
    numbers = records.numbers(call.db, call.visible_sessions())
    agents, cursor = page_of_list(
        numbers,
        args,
        key=lambda session_id: (numbers[session_id],),
        show=lambda session_id: views.agent(call.host, session_id),
        descending=True,
    )
    return Agents(agents=agents, next_cursor=cursor)


class Extracted(Model):
    candidate_ids: list[str]
    summary: str


@operation("agent.extract", effect="resumable", listed=False)
def extract(call: Call, args: OneAgent) -> Extracted:
    """Propose knowledge from the part of a conversation that no extraction has read, whatever the settings say."""
    if not call.host.worker(args.session_id).grant.includes(titles_and_lessons.PROPOSE):
        raise MoorageError(
            "PERMISSION_DENIED",
            "That agent was started without the knowledge toolset, so nothing is proposed in its name.",
            "Read its transcript, and use knowledge.createCandidate.",
        )
    entries = titles_and_lessons.not_yet_extracted(call.host, args.session_id)
    if not entries:
        return Extracted(candidate_ids=[], summary="Nothing has been said since the last extraction.")
    ask = one_question.to_program_of(call.host, args.session_id, call.channel.cancelled)
    extraction = titles_and_lessons.extract(call.host, args.session_id, entries, call.channel.cancelled, ask)
    return Extracted(candidate_ids=extraction.candidate_ids, summary=extraction.account)


class SkillArguments(PageArguments):
    query: Name | None = None


class SkillView(Model):
    name: str
    description: str
    kind: skills.Kind
    scope: skills.Scope
    path: str
    user_invocable: bool
    problem: str | None = None


class Skills(Model):
    skills: list[SkillView]
    next_cursor: str | None = None


@operation("skill.list", effect="read")
def list_skills(call: Call, args: SkillArguments) -> Skills:
    """The Claude and Codex skills and commands of this workspace, the user and their plugins, for agent.start's
    `skill`.
    query keeps those with that text in their name or description."""
    wanted = (args.query or "").casefold()
    root = call.workspace.root if call.opened else None
    matching = [
        SkillView(**{**vars(skill), "path": str(skill.path)})
        for skill in skills.discover(root, call.caller.environment)
        if wanted in f"{skill.name} {skill.description}".casefold()
    ]
    listed, cursor = page_of_list(matching, args, key=lambda skill: (skill.name.casefold(),), show=unchanged)
    return Skills(skills=listed, next_cursor=cursor)


OPERATIONS = (
    starting.start,
    messaging.send,
    messaging.resolve_queued,
    read_transcript,
    list_agents,
    allowing.allow,
    recall,
    move,
    deleting.delete,
    extract,
    list_skills,
)

"""The `agents` toolset. The operations that only read or propose are declared here."""

from pydantic import Field

from mcp_server.agents import messaging, skills, starting, views
from mcp_server.agents.conversation import queue, records, titles_and_lessons, transcript
from mcp_server.agents.settings import AgentId, Name
from mcp_server.agents.views import AgentView, MessageView, QueueItem
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.wire import PAGE_CHARACTERS, Arguments, Model, PageArguments, offset, page, page_of_text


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
        entry = transcript.find(call.db, args.session_id, args.message_id)
        room = PAGE_CHARACTERS - len(result.model_dump_json())
        text, result.next_cursor = page_of_text(views.whole_text(entry), args.cursor, room)
        whole = {"text": text, "tool_calls": None, "truncated": bool(result.next_cursor) or None}
        result.messages = [views.message(entry).model_copy(update=whole)]
        return result
    start = offset(args.cursor)
    result.messages, result.next_cursor = page(
        map(views.message, transcript.read(call.db, args.session_id, skip=start)), args
    )
    # The queue shares the page.
    while (
        waiting
        and len(result.messages) > 1
        and len(result.model_dump_json(exclude_none=True)) > PAGE_CHARACTERS
    ):
        result.messages.pop()
        result.next_cursor = str(start + len(result.messages))
    return result


class Agents(Model):
    agents: list[AgentView]
    next_cursor: str | None = None


@operation("agent.list", effect="read", listed=False)
def list_agents(call: Call, args: PageArguments) -> Agents:
    """The hosted agents that the caller sees, newest first."""
    ids = records.ids(call.db, call.visible_sessions())[offset(args.cursor) :]
    found, cursor = page((views.agent(call.host, session_id) for session_id in ids), args)
    return Agents(agents=found, next_cursor=cursor)


class ExtractArguments(Arguments):
    session_id: AgentId


class Extracted(Model):
    candidate_ids: list[str]
    summary: str


@operation("agent.extract", effect="resumable", listed=False)
def extract(call: Call, args: ExtractArguments) -> Extracted:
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
    harvest = titles_and_lessons.extract(call.host, args.session_id, entries, call.channel.cancelled)
    return Extracted(candidate_ids=harvest.candidate_ids, summary=harvest.account)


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
    """The Claude skills and commands of this workspace, the user and their plugins, for agent.start's `skill`.
    query keeps those with that text in their name or description."""
    wanted = (args.query or "").casefold()
    matching = [
        SkillView(**{**vars(skill), "path": str(skill.path)})
        for skill in skills.discover(call.workspace.root if call.opened else None, call.caller.environment)
        if wanted in f"{skill.name} {skill.description}".casefold()
    ]
    found, cursor = page(matching[offset(args.cursor) :], args)
    return Skills(skills=found, next_cursor=cursor)


OPERATIONS = (
    starting.start,
    messaging.send,
    messaging.resolve_queued,
    read_transcript,
    list_agents,
    extract,
    list_skills,
)

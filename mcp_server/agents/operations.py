"""The `agents` toolset."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, Field

from mcp_server.activities import launch, registry
from mcp_server.activities.models import Activity
from mcp_server.agents import (
    authority,
    chores,
    conversation,
    images,
    queue,
    settings,
    skills,
    transcript,
    views,
    waking,
)
from mcp_server.agents.conversation import Brief
from mcp_server.agents.views import AgentView, MessageView, QueueItem
from mcp_server.base.errors import MoorageError
from mcp_server.base.ids import new_id
from mcp_server.host import runs, sessions
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.grants import Ceiling, Risk
from mcp_server.host.wire import (
    PAGE_CHARACTERS,
    Arguments,
    Model,
    PageArguments,
    at_most,
    offset,
    page,
    page_of_text,
)
from mcp_server.llm import routing


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _find_agent(call: Call, session_id: str) -> None:
    conversation.get(call.db, call.find_session(session_id).id)


def _find_item(call: Call, item_id: str) -> None:
    if not call.sees(queue.get(call.db, item_id).session_id):
        raise queue.not_found(item_id)


Text = Annotated[str, at_most(256 * 1024), AfterValidator(_not_blank)]
Name = Annotated[str, at_most(200), AfterValidator(_not_blank)]
AgentId = Annotated[str, Visible(_find_agent)]


class StartArguments(Arguments):
    prompt: Text
    workspace_id: Annotated[str | None, Visible(Call.find_workspace)] = None
    model: Name | None = None
    toolsets: list[Name] | None = Field(None, max_length=20)
    allow: Ceiling = "low"
    max_turns: int | None = Field(None, ge=1, le=settings.MOST_TURNS)
    images: list[str] = Field(default_factory=list, max_length=20, description="File paths or data: URLs.")
    skill: Name | None = None
    name: Name | None = None


class Started(Model):
    activity: Activity
    session_id: str
    allow: Risk


def _open_conversation(call: Call, args: StartArguments) -> None:
    """The session, its conversation and the journal's note of them commit together."""
    host = call.host
    workspace = call.find_workspace(args.workspace_id) if args.workspace_id else call.workspace
    authority.check_depth(call)
    tools = authority.tools_for(call, args.toolsets)
    pictures = [images.load(call, source) for source in args.images]
    model = routing.choose(host.config, "chat", model=args.model, images=bool(pictures))[0].card.name
    brief = Brief(
        system=skills.instructions(workspace.root, args.skill, args.prompt) if args.skill else "",
        tools=tools,
        max_turns=args.max_turns or settings.load(host.config).max_turns,
        model=args.model,
        recall=True,
        skill=args.skill,
    )
    title = chores.first_line(transcript.storable(host, args.name or args.prompt))
    grant, activity_id = call.caller.grant.narrow(args.allow, tools), new_id("act")
    with host.occupy(workspace), call.db.transaction():
        session = sessions.create(
            call.db, workspace, "agent", grant, parent=call.session, title=title, model=model
        )
        conversation.begin(host, session.id, brief, args.prompt, images=pictures, activity_id=activity_id)
        call.note("opened", sessionId=session.id, activityId=activity_id)


@operation(
    "agent.start",
    effect="resumable",
    binding="acts",
    risk_of=lambda call, args: authority.risk_of_starting(call, args.allow),
    then=lambda call, _, done: done.model_copy(
        update={"activity": registry.get(call.host, done.activity.id)}
    ),
)
def start(call: Call, args: StartArguments) -> Started:
    """Hand a task to a sub-agent that runs in the background, in workspaceId (default: the bound workspace).

    It sees only the prompt, so make that complete. Above `allow` (default low: it only reads; never more than
    your own) its calls wait for a person: pass medium to let it edit and run commands. Defaults: maxTurns 10;
    toolsets session, workspace, activity, knowledge, files. Follow it with activity.wait; end it with activity.stop.
    """
    if not call.stage:
        _open_conversation(call, args)
    session = sessions.get(call.db, call.noted["sessionId"])
    occasion = "start" if args.name else "start-untitled"
    activity = launch.start_worker(
        call, call.noted["activityId"], "agent", session, session.id, occasion, name=session.title
    )
    return Started(
        activity=activity, session_id=session.id, allow=runs.get(call.db, session.run_id).grant.ceiling
    )


class Queued(Model):
    queue_item: QueueItem
    activity: Activity | None = None


def _change_queue(call: Call, session_id: str, change: Callable[[], str], *, wakes: bool) -> Queued:
    """Apply `change`, which names its item, exactly once; then see that what is due gets read."""
    with waking.one_at_a_time(call, session_id):
        if not call.stage:
            if wakes:
                waking.check_reachable(call, session_id)
            with call.db.transaction():
                call.note("queued", queueItemId=change())
        record = conversation.get(call.db, session_id)
        activity = waking.wake(call, session_id) if wakes else waking.latest_worker(call.host, record)
    item = queue.get(call.db, call.noted["queueItemId"])
    return Queued(queue_item=views.queue_item(call.host, item), activity=activity)


def _as_it_is_now(call: Call, _: Arguments, done: Queued) -> Queued:
    item = views.queue_item(call.host, queue.get(call.db, done.queue_item.id))
    return Queued(queue_item=item, activity=done.activity and registry.get(call.host, done.activity.id))


class SendArguments(Arguments):
    session_id: AgentId
    message: Text


@operation(
    "agent.send",
    effect="resumable",
    risk_of=lambda call, args: authority.risk_of_messaging(call, args.session_id),
    then=_as_it_is_now,
)
def send(call: Call, args: SendArguments) -> Queued:
    """Send an agent a message. A working one reads it once it has answered the last; one that has ended goes on,
    as a new activity. If its workspace changes first, the message is blocked until agent.resolveQueued."""

    def add() -> str:
        sender = call.opened.id if call.opened else None
        return queue.add(call.host, sessions.get(call.db, args.session_id), args.message, sender)

    return _change_queue(call, args.session_id, add, wakes=True)


class ResolveArguments(Arguments):
    queue_item_id: Annotated[str, Visible(_find_item)]
    action: queue.Action


def _risk_of_resolving(call: Call, args: ResolveArguments) -> Risk:
    session_id = queue.get(call.db, args.queue_item_id).session_id
    return "medium" if args.action == "cancel" else authority.risk_of_messaging(call, session_id)


@operation("agent.resolveQueued", effect="resumable", risk_of=_risk_of_resolving, then=_as_it_is_now)
def resolve_queued(call: Call, args: ResolveArguments) -> Queued:
    """Decide about a waiting message, such as one that is blocked-workspace-change: `rebind` delivers it where the
    agent is now, `keep` holds it until the agent is back in the workspace that it was sent for, `cancel` drops it."""
    item = queue.get(call.db, args.queue_item_id)
    is_there = sessions.get(call.db, item.session_id).workspace_id == item.workspace_id

    def resolve() -> str:
        queue.resolve(call.host, item.id, args.action, "a person" if call.is_person else call.session.id)
        return item.id

    wakes = args.action == "rebind" or (args.action == "keep" and is_there)
    return _change_queue(call, item.session_id, resolve, wakes=wakes)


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
    ids = conversation.ids(call.db, call.visible_sessions())[offset(args.cursor) :]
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
    if not call.host.worker(args.session_id).grant.includes(chores.PROPOSE):
        raise MoorageError(
            "PERMISSION_DENIED",
            "That agent was started without the knowledge toolset, so nothing is proposed in its name.",
            "Read its transcript, and use knowledge.createCandidate.",
        )
    entries = chores.unmined(call.host, args.session_id)
    if not entries:
        return Extracted(candidate_ids=[], summary="Nothing has been said since the last extraction.")
    harvest = chores.extract(call.host, args.session_id, entries, call.line.cancelled)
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
        for skill in skills.discover(call.workspace.root if call.opened else None)
        if wanted in f"{skill.name} {skill.description}".casefold()
    ]
    found, cursor = page(matching[offset(args.cursor) :], args)
    return Skills(skills=found, next_cursor=cursor)

"""`agent.send` and `agent.resolveQueued`, and starting a worker when a message is due."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Annotated

from pydantic import Field

from mcp_server.activities import registry, workers
from mcp_server.activities.models import Activity
from mcp_server.agents import rights, runners, skills, views
from mcp_server.agents.conversation import images, queue, records
from mcp_server.agents.conversation.records import Conversation, latest_worker
from mcp_server.agents.settings import AgentId, Name, Text, TokenBudget
from mcp_server.agents.views import QueueItem
from mcp_server.base import locks
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.grants import Risk
from mcp_server.host.host import Host
from mcp_server.host.records import availability, sessions, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Arguments, Model

SETTLING_SECONDS = 10
"""For a worker that is starting to take over its conversation, or for its keeper to record that it has died."""


def _is_listening(host: Host, record: Conversation) -> bool:
    worker = latest_worker(host, record)
    if record.state != "running" or worker is None:
        return False
    return worker.state in ("starting", "running") and worker.command_exit is None


def one_at_a_time(call: Call, session_id: str) -> AbstractContextManager[None]:
    """Senders take turns, so that two of them do not both start a worker."""
    busy = MoorageError("FOREGROUND_BUSY", "Another call is still starting this agent.", "Try again.")
    return call.exclusively(call.host.lock("waking", session_id), busy)


def check_reachable(call: Call, session_id: str) -> None:
    """Refuse, before anything is queued, a message that nobody could answer."""
    record = records.get(call.db, session_id)
    session = sessions.get(call.db, session_id)
    if record.activity_id is None:
        raise MoorageError(
            "INVALID_STATE",
            "That agent plays a role for a controller, and takes no messages.",
            "Start another.",
        )
    if session.closed_at:
        raise MoorageError(
            "INVALID_STATE",
            "That agent's session was closed.",
            advice("Start another with {}.", NextStep("agent.start")),
        )
    if not _is_listening(call.host, record):
        runners.require_usable(call.host, record.brief.runner, record.brief.model)
        _require_its_workspace(workspaces.get(call.db, session.workspace_id))


def _require_its_workspace(workspace: Workspace) -> None:
    try:
        availability.require(workspace)
    except MoorageError as error:
        error.recovery = advice(
            "Nothing was sent. A person can give the agent another workspace with {}; then send it again.",
            NextStep("agent.move"),
        )
        raise


def wake(call: Call, session_id: str, *, is_due: bool = False) -> Activity | None:
    """The worker that will read the queue, started if need be, and then the parent of what the last left
    running. With nothing due, the latest one."""
    record = records.get(call.db, session_id)
    session = sessions.get(call.db, session_id)
    if _is_listening(call.host, record) or not (is_due or queue.next_due(call.db, session)):
        return latest_worker(call.host, record)
    activity_id = new_id("act")
    try:
        with workers.launching(call.host, activity_id):
            call.db.update("conversations", session_id, activity_id=activity_id, state="running", reason=None)
            return workers.start(
                call, activity_id, "agent", session, session_id, "continue", name=session.title
            )
    except MoorageError as error:
        call.db.update(
            "conversations", session_id, activity_id=record.activity_id, state="failed", reason=error.message
        )
        error.side_effects.append(
            "The message is queued. agent.resolveQueued can rebind it, to try again, or cancel it."
        )
        raise


class Queued(Model):
    queue_item: QueueItem
    activity: Activity | None = None
    note: str | None = None


def _change_queue(call: Call, session_id: str, change: Callable[[], str], *, wakes: bool) -> Queued:
    """Apply `change`, which names its item, exactly once; then see that what is due gets read."""
    with one_at_a_time(call, session_id):
        if not call.stage:
            if wakes:
                check_reachable(call, session_id)
            with call.db.transaction():
                item_id = change()
                call.note("queued", queueItemId=item_id)
        record = records.get(call.db, session_id)
        activity = wake(call, session_id) if wakes else latest_worker(call.host, record)
    item = queue.get(call.db, call.noted["queueItemId"])
    return Queued(queue_item=views.queue_item(call.host, item), activity=activity)


def _as_it_is_now(call: Call, _: Arguments, done: Queued) -> Queued:
    item = views.queue_item(call.host, queue.get(call.db, done.queue_item.id))
    result = Queued(queue_item=item)
    if done.activity:
        result.activity = registry.get(call.host, done.activity.id)
    if item.state == "blocked-workspace-change":
        meant = workspaces.get(call.db, item.workspace_id).root
        present = workspaces.get(call.db, sessions.get(call.db, item.session_id).workspace_id).root
        result.note = (
            f"The message was not delivered: it is meant for {meant}, and the agent is now in {present}. "
            "It waits until it is rebound or cancelled."
        )
    return result


class SendArguments(Arguments):
    session_id: AgentId
    message: Text
    images: list[str] = Field(default_factory=list, max_length=20, description="File paths or data: URLs.")
    model: Name | None = Field(None, description="From this message on.")
    skill: Name | None = Field(default=None, description="A name from skill.list.")
    token_budget: TokenBudget | None = Field(None, description="A new total for the whole conversation.")


def _extras(call: Call, args: SendArguments) -> queue.Extras:
    brief = records.get(call.db, args.session_id).brief
    session = sessions.get(call.db, args.session_id)
    pictures = [images.load(call, source) for source in args.images]
    model = None
    if args.model:
        model = rights.model_to_ask(call, args.model, brief.runner)
    if pictures or model:
        runners.require_usable(call.host, brief.runner, model or brief.model, images=bool(pictures))
    root = workspaces.get(call.db, session.workspace_id).root
    instructions = ""
    if args.skill:
        instructions = skills.instructions(root, call.caller.environment, args.skill, args.message)
    return queue.Extras(pictures, model, instructions)


def resume_after_answer(call: Call, session_id: str) -> None:
    """Start again an agent that crashed while it waited for this person. Without its key here, it waits on."""
    record = records.find(call.db, session_id)
    if record is None:
        return

    def state() -> views.State:
        return views.state_of(call.host, records.get(call.db, session_id))

    # With nobody driving it, a worker that seems to run may have been killed a moment ago.
    driver_lock = records.driver_lock(call.host, session_id)
    call.wait(lambda: locks.is_held(driver_lock) or state() != "running", SETTLING_SECONDS)
    if state() == "interrupted":
        with one_at_a_time(call, session_id), suppress(MoorageError):
            check_reachable(call, session_id)
            wake(call, session_id, is_due=True)


@operation(
    "agent.send",
    reaches_out=True,
    effect="resumable",
    destructive=True,
    risk_of=lambda call, args: rights.risk_of_messaging(call, args.session_id),
    then=_as_it_is_now,
)
def send(call: Call, args: SendArguments) -> Queued:
    """Send an agent a message. A working one reads it at its next turn; one that has ended goes on,
    as a new activity. If its workspace changes first, the message is blocked until agent.resolveQueued."""

    extras = None
    if not call.stage:  # A resumed call has queued its message already.
        extras = _extras(call, args)

    def add() -> str:
        if args.token_budget:
            records.set_token_budget(call.db, args.session_id, args.token_budget)
        sender = call.opened.id if call.opened else None
        return queue.add(call.host, sessions.get(call.db, args.session_id), args.message, sender, extras)

    return _change_queue(call, args.session_id, add, wakes=True)


def _find_item(call: Call, item_id: str) -> None:
    if not call.sees(queue.get(call.db, item_id).session_id):
        raise queue.not_found(item_id)


class ResolveArguments(Arguments):
    queue_item_id: Annotated[str, Visible(_find_item)]
    action: queue.Action = Field(description="What to do with the message.")


def _risk_of_resolving(call: Call, args: ResolveArguments) -> Risk:
    session_id = queue.get(call.db, args.queue_item_id).session_id
    if args.action == "cancel":
        return "medium"
    return rights.risk_of_messaging(call, session_id)


@operation(
    "agent.resolveQueued",
    reaches_out=True,
    effect="resumable",
    destructive=True,
    risk_of=_risk_of_resolving,
    then=_as_it_is_now,
)
def resolve_queued(call: Call, args: ResolveArguments) -> Queued:
    """Decide about a waiting message, such as one that is blocked-workspace-change: `rebind` delivers it where the
    agent is now, `keep` holds it until the agent is back in the workspace that it was sent for, `cancel` drops it."""
    item = queue.get(call.db, args.queue_item_id)
    is_there = sessions.get(call.db, item.session_id).workspace_id == item.workspace_id

    def resolve() -> str:
        decider = "a person" if call.is_person else call.session.id
        queue.resolve(call.host, item.id, args.action, decider)
        return item.id

    wakes = args.action == "rebind" or (args.action == "keep" and is_there)
    return _change_queue(call, item.session_id, resolve, wakes=wakes)

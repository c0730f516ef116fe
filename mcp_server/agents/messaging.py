"""`agent.send` and `agent.resolveQueued`."""

from collections.abc import Callable
from typing import Annotated

from mcp_server.activities import registry
from mcp_server.activities.models import Activity
from mcp_server.agents import (
    authority,
    conversation,
    queue,
    views,
    waking,
)
from mcp_server.agents.arguments import AgentId, Text
from mcp_server.agents.views import QueueItem
from mcp_server.host import sessions
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.grants import Risk
from mcp_server.host.wire import (
    Arguments,
    Model,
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
    destructive=True,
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


def _find_item(call: Call, item_id: str) -> None:
    if not call.sees(queue.get(call.db, item_id).session_id):
        raise queue.not_found(item_id)


class ResolveArguments(Arguments):
    queue_item_id: Annotated[str, Visible(_find_item)]
    action: queue.Action


def _risk_of_resolving(call: Call, args: ResolveArguments) -> Risk:
    session_id = queue.get(call.db, args.queue_item_id).session_id
    return "medium" if args.action == "cancel" else authority.risk_of_messaging(call, session_id)


@operation(
    "agent.resolveQueued",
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
        queue.resolve(call.host, item.id, args.action, "a person" if call.is_person else call.session.id)
        return item.id

    wakes = args.action == "rebind" or (args.action == "keep" and is_there)
    return _change_queue(call, item.session_id, resolve, wakes=wakes)

"""Messages that wait for an agent. Each keeps the binding that it was sent under, and is read under no other."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from mcp_server.agents.conversation import transcript
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.base import clock
from mcp_server.base.database import Database, new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.host import Host
from mcp_server.host.records import runs, sessions
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import dumps, printable
from mcp_server.llm.messages import Image

MAX_WAITING = 20

State = Literal["queued", "blocked-workspace-change", "kept", "delivered", "cancelled"]
Action = Literal["rebind", "keep", "cancel"]


@dataclass(frozen=True)
class Item:
    id: str
    session_id: str
    message: str
    state: State
    workspace_id: str
    revision: int
    sender_session_id: str | None
    created_at: str


@dataclass(frozen=True)
class Extras:
    """What comes with a message besides its text."""

    images: Sequence[Image] = ()
    model: str | None = None
    """The model from this message on."""
    instructions: str = ""
    """A skill's."""


def take(db: Database, item: Item) -> Extras:
    """Mark it delivered."""
    db.update("conversation_queue", item.id, state="delivered")
    stored_text = db.value("SELECT extras FROM queued_message_extras WHERE id = ?", (item.id,))
    stored = json.loads(stored_text or "{}")
    db.run("DELETE FROM queued_message_extras WHERE id = ?", (item.id,))
    stored["images"] = [Image(**image) for image in stored.get("images", ())]
    return Extras(**stored)


def state_of(item: Item, workspace_id: str, revision: int) -> State:
    """Where an item stands under this binding. Only a `queued` one may be delivered."""
    if item.state == "queued" and item.revision != revision:
        return "blocked-workspace-change"
    if item.state == "kept" and item.workspace_id == workspace_id:
        return "queued"
    return item.state


def find(db: Database, item_id: str) -> Item | None:
    row = db.one("SELECT * FROM conversation_queue WHERE id = ?", (item_id,))
    return Item(**row) if row else None


def get(db: Database, item_id: str) -> Item:
    item = find(db, item_id)
    if item:
        return item
    raise not_found(item_id)


def not_found(item_id: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND",
        f"There is no queued message {item_id[:80]!r}.",
        advice("See {}.", NextStep("agent.transcript", {"sessionId": None})),
    )


def waiting(db: Database, session_id: str) -> list[Item]:
    sql = (
        "SELECT * FROM conversation_queue WHERE session_id = ? AND state IN ('queued', 'kept') ORDER BY rowid"
    )
    return [Item(**row) for row in db.all(sql, (session_id,))]


def next_due(db: Database, session: Session) -> Item | None:
    for item in waiting(db, session.id):
        if state_of(item, session.workspace_id, session.revision) == "queued":
            return item
    return None


def add(
    host: Host, session: Session, message: str, sender_session_id: str | None, extras: Extras | None = None
) -> str:
    if len(waiting(host.db, session.id)) >= MAX_WAITING:
        raise MoorageError(
            "LIMIT_EXCEEDED",
            f"{MAX_WAITING} messages are waiting for this agent already.",
            "Let it catch up, or cancel some with agent.resolveQueued.",
        )
    # If its worktree went while the agent was not looking, the sender still means that worktree, not the primary.
    run = runs.first_at(host.db, session.id, session.revision)
    has_unseen_move = session.acknowledged_revision < session.revision
    if has_unseen_move and run.reason in ("release", "fallback") and run.continuation_of_run_id:
        run = runs.get(host.db, run.continuation_of_run_id)
    item_id = new_id("msg")
    host.db.insert(
        "conversation_queue",
        id=item_id,
        session_id=session.id,
        message=host.secrets_of_session(session.id).mask(printable(message)),
        state="queued",
        workspace_id=run.workspace_id,
        revision=run.revision,
        sender_session_id=sender_session_id,
        created_at=clock.now(),
    )
    if extras and any(vars(extras).values()):
        instructions = host.secrets_of_session(session.id).mask(printable(extras.instructions))
        stored = dumps({**asdict(extras), "instructions": instructions})
        host.db.insert("queued_message_extras", id=item_id, extras=stored)
    return item_id


def resolve(host: Host, item_id: str, action: Action, by: str) -> None:
    """Carry out the choice, and record it in the transcript."""
    with host.db.transaction():
        item = get(host.db, item_id)
        session = sessions.get(host.db, item.session_id)
        if item.state in ("delivered", "cancelled"):
            raise MoorageError(
                "INVALID_STATE", f"That message was already {item.state}.", "Send a new one with agent.send."
            )
        if action == "rebind":
            here = {"workspace_id": session.workspace_id, "revision": session.revision}
            host.db.update("conversation_queue", item.id, state="queued", **here)
            account = f"rebound to {session.workspace_id} at revision {session.revision}"
        else:
            account = "kept" if action == "keep" else "cancelled"
            host.db.update("conversation_queue", item.id, state=account)
        text = f"Message {item.id}, sent for {item.workspace_id} at revision {item.revision}, was {account} by {by}."
        transcript.append(host, session, TranscriptEntry("note", text))

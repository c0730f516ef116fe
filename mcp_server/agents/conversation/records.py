"""A conversation's record: what its agent was told to be, and how it last ended."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from mcp_server.activities import registry
from mcp_server.activities.models import Activity
from mcp_server.agents.conversation import queue, transcript
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.host import Host
from mcp_server.host.records import sessions
from mcp_server.host.wire import dumps, printable
from mcp_server.llm.messages import Image, Usage

DEFAULT_MAX_TURNS = 200
DEFAULT_TOKEN_BUDGET = 2_000_000


def _checked_name(runner: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", runner):
        raise ValueError("a runner's name has at most 64 letters, digits, hyphens and underscores")
    return runner


RunnerName = Annotated[str, AfterValidator(_checked_name)]
BUILT_IN_RUNNERS = ("api", "claude-code", "codex")
"""Any other runner is a program that speaks the Agent Client Protocol."""
Ending = Literal["finished", "failed", "stopped"]
Failure = Literal["provider", "credentials", "budget", "turns"]
"""The kinds of failure that a caller can act on.

provider     It is down, busy, unreachable, or out of quota or credit, so a later try may work.
credentials  A key or a login is missing, or was refused.
budget       The conversation has used its tokens.
turns        The agent reached its limit of turns, or kept repeating one call.
"""


@dataclass(frozen=True)
class Brief:
    system: str = ""
    """It follows the rules that every hosted agent is given."""
    tools: Sequence[str] = ()
    """The operations to offer, by their dotted names. The session's grant has the last word."""
    max_turns: int = DEFAULT_MAX_TURNS
    """Model calls for each message."""
    model: str | None = None
    recall: bool = False
    """Whether knowledge that matches each message is injected."""
    skill: str | None = None
    runner: RunnerName = "api"
    resume_id: str | None = None
    """The id under which the runner's program keeps the conversation."""


@dataclass(frozen=True)
class Conversation:
    id: str
    """Its session's."""
    brief: Brief
    activity_id: str | None
    state: Literal["running"] | Ending
    """As last written: a worker that was killed leaves `running`. `views.state_of` looks."""
    reason: str | None
    wants_title: bool
    """It was given no name, and no model has written one yet."""
    extracted_through: int
    failure: Failure | None
    """None unless its state is `failed`, and for a failure of any other kind."""


def find(db: Database, session_id: str) -> Conversation | None:
    row = db.one(
        "SELECT conversations.*, failures.failure FROM conversations LEFT JOIN conversation_failures AS failures "
        "ON failures.id = conversations.id AND failures.reason = conversations.reason AND state = 'failed' "
        "WHERE conversations.id = ?",
        (session_id,),
    )
    if not row:
        return None
    brief = Brief(**json.loads(row["brief"]))
    return Conversation(**{**row, "brief": brief})


def get(db: Database, session_id: str) -> Conversation:
    conversation = find(db, session_id)
    if conversation:
        return conversation
    raise MoorageError(
        "NOT_FOUND",
        f"The session {session_id[:80]!r} is not a hosted agent's.",
        advice("Give the session's id that {} returned.", NextStep("agent.start")),
    )


def begin(
    host: Host,
    session_id: str,
    brief: Brief,
    message: str,
    *,
    images: Sequence[Image] = (),
    activity_id: str | None = None,
    wants_title: bool = False,
) -> None:
    """Give a session its conversation and first message. If it has one already, nothing changes."""
    with host.db.transaction():
        if find(host.db, session_id) is not None:
            return
        system = host.secrets_of_session(session_id).mask(printable(brief.system))
        stored = dumps({**asdict(brief), "tools": list(brief.tools), "system": system})
        host.db.insert(
            "conversations",
            id=session_id,
            brief=stored,
            activity_id=activity_id,
            state="running",
            wants_title=wants_title,
        )
        session = sessions.get(host.db, session_id)
        transcript.append(host, session, TranscriptEntry("user", message, images))


def amend(db: Database, session_id: str, brief: Brief) -> None:
    db.update("conversations", session_id, brief=dumps(asdict(brief)))


def set_state(
    db: Database,
    session_id: str,
    activity_id: str | None,
    state: Literal["running"] | Ending,
    reason: str | None = None,
    failure: Failure | None = None,
) -> None:
    """Record how the run of the worker `activity_id` stands. Once a later worker has started, nothing changes."""
    with db.transaction():
        latest = get(db, session_id).activity_id
        if latest not in (None, activity_id):
            return
        db.update("conversations", session_id, state=state, reason=reason)
        db.run("INSERT OR REPLACE INTO conversation_failures VALUES (?, ?, ?)", (session_id, failure, reason))


def tokens_used(db: Database, session_id: str, unrecorded: Usage | None = None) -> int:
    """What counts against a conversation's budget so far. Input that was read from the cache counts for a tenth."""
    _, usage = transcript.totals(db, session_id)
    usage += unrecorded or Usage()
    return usage.fresh + usage.cache_read_tokens // 10


def token_budget(db: Database, session_id: str) -> int | None:
    """The tokens that a conversation may use in all. None for a controller's role: its controller keeps the budget."""
    stored: int | None = db.value("SELECT tokens FROM conversation_budgets WHERE id = ?", (session_id,))
    if stored is None and get(db, session_id).activity_id is not None:
        return DEFAULT_TOKEN_BUDGET
    return stored


def set_token_budget(db: Database, session_id: str, tokens: int) -> None:
    db.run("INSERT OR REPLACE INTO conversation_budgets VALUES (?, ?)", (session_id, tokens))


def allow_medium(db: Database, session_id: str) -> None:
    """The driver raises the session's rights between two calls: a new run now would void the call's approval."""
    db.run("INSERT OR IGNORE INTO conversation_allowances VALUES (?)", (session_id,))


def is_allowance_due(db: Database, session_id: str) -> bool:
    return bool(db.value("SELECT 1 FROM conversation_allowances WHERE id = ?", (session_id,)))


def drop_allowance(db: Database, session_id: str) -> None:
    db.run("DELETE FROM conversation_allowances WHERE id = ?", (session_id,))


def erase(db: Database, session_id: str) -> None:
    with db.transaction():
        for table in ("conversation_queue", "conversation_messages"):
            db.run(f"DELETE FROM {table} WHERE session_id = ?", (session_id,))
        db.run("DELETE FROM conversations WHERE id = ?", (session_id,))


def tell(host: Host, session_id: str, message: str) -> None:
    """Queue a message, under the present binding, for the next `converse` or the one that is running."""
    queue.add(host, sessions.get(host.db, session_id), message, None)


def driver_lock(host: Host, session_id: str) -> Path:
    """Held by whoever runs the conversation, so that there is only ever one."""
    return host.lock("conversation", session_id)


def numbers(db: Database, among: tuple[str, dict[str, Any]]) -> dict[str, int]:
    """By session id, a number that is higher for a newer conversation. `among` is a subquery for session ids."""
    subquery, parameters = among
    rows = db.all(f"SELECT id, rowid AS number FROM conversations WHERE id IN ({subquery})", parameters)
    return {row["id"]: row["number"] for row in rows}


def latest_worker(host: Host, record: Conversation) -> Activity | None:
    """None for a controller's role, and when whoever was starting the worker died first."""
    return registry.if_recorded(host, record.activity_id)

"""What the model is sent each turn: its rules, what has changed, and the messages that fit its window."""

import math
from collections.abc import Sequence
from itertools import groupby

from mcp_server.agents import briefing, tool_calls
from mcp_server.agents.conversation import transcript
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.agents.driver import Driver
from mcp_server.agents.prompts import prompt
from mcp_server.base.errors import MoorageError
from mcp_server.host.grants import OWN_TRANSCRIPT
from mcp_server.host.records import runs, sessions, workspaces
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import dumps
from mcp_server.llm.messages import Message, Request, Tool
from mcp_server.llm.routing import Choice

PROTECTED = 6
TOKENS_PER_BYTE = 0.35
"""Bytes, not characters: a Chinese character is three of them, and about one token."""
TOKENS_PER_IMAGE = 1600


def tokens_in(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) * TOKENS_PER_BYTE)


def cost(entry: TranscriptEntry) -> int:
    if entry.verbatim:
        written = dumps(list(entry.verbatim))
    else:
        written = dumps([entry.text, *(call.arguments for call in entry.calls)])
    return tokens_in(written) + TOKENS_PER_IMAGE * len(entry.images)


def groups(entries: Sequence[TranscriptEntry]) -> list[list[TranscriptEntry]]:
    """What goes as one: calls, their results and the text that sums them up; a message and its context."""
    grouped: list[list[TranscriptEntry]] = []
    for entry in entries:
        if grouped and _belongs_to(grouped[-1], entry):
            grouped[-1].append(entry)
        else:
            grouped.append([entry])
    return grouped


def _belongs_to(group: Sequence[TranscriptEntry], entry: TranscriptEntry) -> bool:
    if entry.role in ("tool", "context"):
        return True
    is_text_alone = entry.role == "assistant" and not entry.calls
    return is_text_alone and bool(group[0].calls)


def fit(entries: Sequence[TranscriptEntry], budget: int) -> list[TranscriptEntry]:
    """Drop the oldest groups until the rest fits, but never a user's own message or the last six of any kind."""
    spoken = [entry for entry in entries if entry.role != "note"]
    excess = sum(map(cost, spoken)) - budget
    if excess <= 0:
        return spoken
    # Dropping in large steps keeps the beginning the same for many turns, and with it the provider's cache.
    step = max(budget // 4, 1)
    to_drop = math.ceil(excess / step) * step
    tasks = [entry for entry in spoken if entry.role == "user"]
    protected = {entry.id for entry in [*tasks, *spoken[-PROTECTED:]]}
    kept: list[TranscriptEntry] = []
    for group in groups(spoken):
        if to_drop > 0 and protected.isdisjoint(entry.id for entry in group):
            to_drop -= sum(map(cost, group))
        else:
            kept += group
    return kept


_LOST = (
    "Your workspace is gone, and you are now in the project's primary one, at {root}. It is not a copy that was set "
    "aside for you: if your task was meant for the other, stop and report that."
)
_MOVED = "You are now in the workspace at {root}. Calls from here on act there, and what you read before may differ."


def tell_what_changed(driver: Driver, session: Session) -> None:
    """Add what the model has yet to hear."""
    last = transcript.last_spoken(driver.entries)
    heard = [entry for entry in driver.entries if entry.role in ("assistant", "context")]
    last_heard = heard[-1] if heard else driver.entries[0]
    if last_heard.revision != session.revision:
        run = runs.first_at(driver.host.db, session.id, session.revision)
        news = _LOST if run.reason in ("fallback", "release") else _MOVED
        branch = briefing.about_the_branch(driver.host, workspaces.get(driver.host.db, run.workspace_id))
        driver.add(
            TranscriptEntry("context", f"{news.format(root=run.cwd)} {branch}".strip()), during=session
        )
    sessions.acknowledge(driver.host.db, session)
    if last.stop_reason == "max_tokens":
        cut = "Your reply was cut off at the output limit. Go on from where it ended."
        driver.add(TranscriptEntry("context", cut), during=session)
    if last.stop_reason == "stopped":
        driver.add(TranscriptEntry("context", "You were interrupted. Carry on."), during=session)
    if last.role == "user" and driver.brief.recall:
        _recall(driver, session, last.text)


def _recall(driver: Driver, session: Session, message: str) -> None:
    from mcp_server.knowledge import recall

    try:
        matches = recall.inject(
            driver.host,
            message,
            session_id=session.id,
            purpose="a hosted agent's message",
            provider=driver.caller.provider,
        )
    except MoorageError as error:
        driver.add(TranscriptEntry("note", f"Knowledge was not consulted: {error.message}"))
        return
    if not matches:
        return
    parts = ["These reviewed notes match the message. Use them only where they apply."]
    for match in matches:
        parts.append(f"## {match.title} ({match.id}, {match.kind}; {match.why})\n{match.content}")
    citations = [{"id": match.id, "title": match.title, "why": match.why} for match in matches]
    driver.add(TranscriptEntry("context", "\n\n".join(parts), knowledge=citations), during=session)


def system_prompt(driver: Driver) -> str:
    """It stays the same for the whole conversation, so that the provider's cache and signed thinking stay valid."""
    first_run = runs.get(driver.host.db, driver.entries[0].run_id)
    parts = [prompt("rules")]
    if driver.brief.system:
        parts.append(driver.brief.system)
    parts.append(f"You begin in the workspace {first_run.workspace_id}, at {first_run.cwd}.")
    return "\n\n".join(parts)


def request(driver: Driver, tools: Sequence[Tool], choices: Sequence[Choice]) -> Request:
    """It fits the smallest of the models that may be asked."""
    system = system_prompt(driver)
    room = min(choice.card.context_tokens - choice.card.reply_tokens for choice in choices)
    fixed = tokens_in(system + dumps([vars(tool) for tool in tools]))
    # The count is an estimate, good to about 15%.
    budget = int(room * 0.85) - fixed
    kept_ids = {entry.id for entry in fit(driver.entries, budget)}
    spoken = [entry for entry in driver.entries if entry.role != "note"]
    messages: list[Message] = []
    for is_kept, neighbours in groupby(spoken, lambda entry: entry.id in kept_ids):
        if is_kept:
            messages += [entry.to_message() for entry in neighbours]
        else:
            messages.append(_notice_of_gap(driver, list(neighbours)))
    if len(kept_ids) < len(spoken):
        tools = [*tools, tool_calls.as_tool(driver, OWN_TRANSCRIPT)]
    return Request(system, messages, tools)


def _notice_of_gap(driver: Driver, trimmed: Sequence[TranscriptEntry]) -> Message:
    first = trimmed[0]
    last = trimmed[-1]
    return TranscriptEntry(
        "context",
        f"{len(trimmed)} messages are left out here to fit your window, with ids from {first.id} to {last.id}. "
        f"agent_recall reads them back. After them you were in {runs.get(driver.host.db, last.run_id).cwd}.",
    ).to_message()

"""What the model is told before each turn: its rules, where it is, and what is known already."""

from collections.abc import Sequence

from mcp_server.agents import transcript, window
from mcp_server.agents.driver import Driver
from mcp_server.agents.prompts import prompt
from mcp_server.agents.transcript import Entry
from mcp_server.base.errors import MoorageError
from mcp_server.host import runs, sessions
from mcp_server.host.sessions import Session
from mcp_server.host.wire import dumps
from mcp_server.llm.messages import Request, Tool
from mcp_server.llm.routing import Choice

_LOST = (
    "Your workspace is gone, and you are now in the project's primary one, at {root}. It is not a copy that was set "
    "aside for you: if your task was meant for the other, stop and report that."
)
_MOVED = "You are now in the workspace at {root}. Calls from here on act there, and what you read before may differ."


def orient(driver: Driver, session: Session) -> None:
    """Add what the model has yet to hear."""
    last = transcript.last_spoken(driver.entries)
    heard = [entry for entry in driver.entries if entry.role in ("assistant", "context")]
    if (heard or driver.entries[:1])[-1].revision != session.revision:
        run = runs.get(driver.host.db, session.run_id)
        news = _LOST if run.reason in ("fallback", "release") else _MOVED
        driver.add(Entry("context", news.format(root=run.cwd)), during=session)
    sessions.acknowledge(driver.host.db, session)
    if last.stop_reason == "stopped":
        driver.add(Entry("context", "You were interrupted. Carry on."), during=session)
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
        driver.add(Entry("note", f"Knowledge was not consulted: {error.message}"))
        return
    if matches:
        parts = [
            f"## {match.title} ({match.id}, {match.kind}; {match.why})\n{match.content}" for match in matches
        ]
        text = "\n\n".join(
            ["These reviewed notes match the message. Use them only where they apply.", *parts]
        )
        cited = [{"id": match.id, "title": match.title, "why": match.why} for match in matches]
        driver.add(Entry("context", text, knowledge=cited), during=session)


def request(driver: Driver, session: Session, tools: Sequence[Tool], choices: Sequence[Choice]) -> Request:
    """It fits the smallest of the models that may be asked."""
    root = runs.get(driver.host.db, session.run_id).cwd
    place = f"Your workspace is {session.workspace_id}, at {root}."
    system = "\n\n".join(filter(None, [prompt("rules"), driver.brief.system, place]))
    room = min(choice.card.context_tokens - choice.card.reply_tokens for choice in choices)
    fixed = window.tokens_in(system + dumps([vars(tool) for tool in tools]))
    # The count is an estimate, good to about 15%.
    kept = window.fit(driver.entries, int(room * 0.85) - fixed)
    return Request(system, [entry.to_message() for entry in kept], tools)

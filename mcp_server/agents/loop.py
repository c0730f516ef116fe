"""The agent loop: ask the model, store its reply, run its calls, and again until it has no more."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcp_server.agents import tool_calls
from mcp_server.agents.conversation import model_input, queue, transcript
from mcp_server.agents.conversation.records import Ending
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.agents.driver import Driver, take_over
from mcp_server.base.errors import explain
from mcp_server.host.host import Host
from mcp_server.llm import pool, routing
from mcp_server.llm.messages import Tool, Usage


@dataclass(frozen=True)
class Outcome:
    state: Ending
    reason: str = ""
    """Why it failed or was stopped."""
    text: str = ""
    """The model's last words."""
    turns: int = 0
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)


def converse(
    host: Host,
    session_id: str,
    *,
    activity_id: str | None = None,
    cancelled: threading.Event | None = None,
    before_call: Callable[[], str | None] = lambda: None,
    after_call: Callable[[Usage], object] = lambda _: None,
    say: Callable[[str], None] = lambda _: None,
    queue_first: bool = False,
) -> Outcome:
    """Run a conversation (see `conversation.begin`) to its end in this thread, from wherever it was left.

    activity_id  What the agent starts becomes this activity's child.
    cancelled    Set it to stop at once. The text so far is kept.
    before_call  Asked before each model call. A reason, if it gives one, stops the run.
    after_call   Told what each model call cost.
    say          Given the story, a line at a time.
    queue_first  A waiting message takes over from unfinished work, instead of following it.
    """
    with take_over(host, session_id, activity_id, cancelled or threading.Event(), say) as driver:
        if driver is None:
            return Outcome("stopped", "It was stopped before it began.")
        known = len(driver.entries)
        _record(driver, "running")
        try:
            state, reason = _run(driver, before_call, after_call, queue_first)
        except pool.ProviderFailure as failure:
            after_call(failure.usage)
            driver.add(
                TranscriptEntry("note", f"Failed: {failure.message} {failure.recovery}", usage=failure.usage)
            )
            state, reason = "failed", failure.message
        except Exception as failure:
            _record(driver, "failed", explain(failure).message)
            raise
        else:
            if reason:
                driver.add(TranscriptEntry("note", f"{state.capitalize()}: {reason}"))
        if state != "finished":
            _record(driver, state, reason)
        added = driver.entries[known:]
        return Outcome(
            state,
            reason,
            next((entry.text for entry in reversed(driver.entries) if entry.role == "assistant"), ""),
            sum(entry.role == "assistant" for entry in added),
            sum((entry.usage for entry in added), Usage()),
        )


def _run(
    driver: Driver,
    before_call: Callable[[], str | None],
    after_call: Callable[[Usage], object],
    queue_first: bool,
) -> tuple[Ending, str]:
    driver.caller.provider = routing.named_provider(driver.host.config, driver.brief.model)
    queue_first = queue_first and queue.next_due(driver.host.db, driver.session()) is not None
    if interrupted := transcript.open_calls(driver.entries):
        tool_calls.answer(driver, interrupted[0], first=interrupted[1], superseded=queue_first)
    offered, turns = tool_calls.offered(driver), 0
    while not driver.cancelled.is_set():
        if queue_first or not transcript.needs_reply(driver.entries):
            if not _next_message(driver):
                return "finished", ""
            queue_first, turns = False, 0
        if turns == driver.brief.max_turns:
            return (
                "failed",
                f"It reached the limit of {turns} turns with work left. Send it a message to go on.",
            )
        if reason := before_call():
            return "stopped", reason
        if driver.session().closed_at:
            return "stopped", "Its session was closed."
        turns += 1
        reply = _ask(driver, offered)
        after_call(reply.usage)
        tool_calls.answer(driver, reply)
        if reply.stop_reason == "refusal":
            return "failed", "The model refused to go on."
        if reply.stop_reason == "max_tokens" and not reply.calls:
            driver.add(TranscriptEntry("note", "That reply was cut off at the model's output limit."))
    return "stopped", "It was asked to stop."


def _ask(driver: Driver, offered: Sequence[Tool]) -> TranscriptEntry:
    config, session = driver.host.config, driver.session()
    model_input.tell_what_changed(driver, session)
    has_images = any(entry.images for entry in driver.entries)
    choices = routing.choose(config, "chat", model=driver.brief.model, images=has_images)

    def note(fault: str) -> None:
        driver.add(TranscriptEntry("note", fault))

    reply = pool.ask(
        config,
        choices,
        model_input.request(driver, session, offered, choices),
        give_up=driver.cancelled.is_set,
        conversation=session.id,
        on_fault=note,
    )
    entry = TranscriptEntry(
        "assistant",
        reply.text,
        calls=reply.calls,
        verbatim=reply.verbatim,
        stop_reason=reply.stop_reason,
        provider=reply.provider,
        model=reply.model,
        usage=reply.usage,
    )
    return driver.add(entry, during=session)


def _next_message(driver: Driver) -> bool:
    """Take one from the queue, or finish. It is one transaction, so a sender is either heard or sees the end."""
    with driver.host.db.transaction():
        if item := queue.next_due(driver.host.db, driver.session()):
            driver.host.db.update("conversation_queue", item.id, state="delivered")
            driver.add(TranscriptEntry("user", item.message))
        elif not transcript.needs_reply(driver.entries):
            _record(driver, "finished")
            return False
    return True


def _record(driver: Driver, state: str, reason: str | None = None) -> None:
    # Once a later worker has been started, the state is that one's to write.
    driver.host.db.run(
        "UPDATE conversations SET state = ?, reason = ? WHERE id = ? AND (activity_id IS NULL OR activity_id IS ?)",
        (state, reason, driver.session_id, driver.caller.activity_id),
    )

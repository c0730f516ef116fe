"""The agent loop: give the runner each message in turn, and record how the conversation ends."""

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from mcp_server.agents import runners
from mcp_server.agents.conversation import queue, records, transcript
from mcp_server.agents.conversation.records import Ending, Failure
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.agents.driver import ASKED_TO_STOP, HAS_NEWS, Driver, Halt, take_over
from mcp_server.base.errors import explain
from mcp_server.host.host import Host
from mcp_server.host.records import bindings
from mcp_server.llm import pool
from mcp_server.llm.messages import Usage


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
    queue_first  A waiting message takes over from unfinished work, instead of waiting for its next step.
    """
    with take_over(host, session_id, activity_id, cancelled or threading.Event(), say) as driver:
        if driver is None:
            return Outcome("stopped", "It was stopped before it began.")
        entries_before = len(driver.entries)
        driver.before_call = before_call
        driver.after_call = after_call
        _record(driver, "running")
        halt = _run_and_note_failure(driver, queue_first)
        # A finish is on record already: `_next_message` writes it as it finds the queue empty.
        if halt.state != "finished":
            _record(driver, halt.state, halt.reason, halt.failure)
        added = driver.entries[entries_before:]
        return Outcome(
            halt.state,
            halt.reason,
            text=driver.secrets().mask(_last_words(driver.entries)),
            turns=sum(entry.role == "assistant" for entry in added),
            usage=sum((entry.usage for entry in added), Usage()),
        )


def _last_words(entries: list[TranscriptEntry]) -> str:
    for entry in reversed(entries):
        if entry.role == "assistant":
            return entry.text
    return ""


def _run_and_note_failure(driver: Driver, queue_first: bool) -> Halt:
    """Run, and add a note to the transcript of why the run failed or was stopped."""
    try:
        with closing(runners.open_runner(driver)) as runner:
            halt = _run(driver, runner, queue_first)
    except pool.ProviderFailure as failure:
        driver.after_call(failure.usage)
        text = f"Failed: {failure.message} {failure.recovery}"
        driver.add(TranscriptEntry("note", text, usage=failure.usage))
        return Halt("failed", failure.message, failure.cause)
    except Exception as failure:
        error = explain(failure)
        _record(driver, "failed", error.message, "credentials" if error.code == "NO_PROVIDER" else None)
        raise
    if halt.reason:
        driver.add(TranscriptEntry("note", f"{halt.state.capitalize()}: {halt.reason}"))
    return halt


def _run(driver: Driver, runner: runners.Runner, queue_first: bool) -> Halt:
    queue_first = queue_first and queue.next_due(driver.host.db, driver.session()) is not None
    interrupted = transcript.open_calls(driver.entries)
    if interrupted:
        reply, answered = interrupted
        runner.finish_calls(reply, answered, superseded=queue_first)
    while not driver.cancelled.is_set():
        if queue_first or not transcript.needs_reply(driver.entries):
            if not _next_message(driver):
                return Halt("finished")
            queue_first = False
        halt = driver.reason_to_halt() or runner.work()
        if halt is HAS_NEWS:
            _tell_the_news(driver)
        elif halt is not None:
            return halt
    return ASKED_TO_STOP


def _tell_the_news(driver: Driver) -> None:
    """In the middle of its work, the agent hears every message that is due, or else that it repeats itself."""
    with driver.host.db.transaction():
        while item := queue.next_due(driver.host.db, driver.session()):
            _deliver(driver, item)
    if driver.repetition.needs_telling:
        driver.add(TranscriptEntry("context", driver.repetition.tell()))


def _next_message(driver: Driver) -> bool:
    """Take one from the queue, or finish. It is one transaction, so a sender is either heard or sees the end."""
    with driver.host.db.transaction():
        item = queue.next_due(driver.host.db, driver.session())
        if item:
            _deliver(driver, item)
        elif not transcript.needs_reply(driver.entries):
            _record(driver, "finished")
            return False
    return True


def _deliver(driver: Driver, item: queue.Item) -> None:
    extras = queue.take(driver.host.db, item)
    if extras.model:
        driver.amend(model=extras.model)
        bindings.change_model(driver.host.db, driver.session_id, extras.model)
    if extras.instructions:
        driver.add(TranscriptEntry("context", extras.instructions))
    driver.add(TranscriptEntry("user", item.message, extras.images))
    driver.turns = 0


def _record(
    driver: Driver,
    state: Literal["running"] | Ending,
    reason: str | None = None,
    failure: Failure | None = None,
) -> None:
    records.set_state(driver.host.db, driver.session_id, driver.caller.activity_id, state, reason, failure)

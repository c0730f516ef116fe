"""A hosted agent's process. What it prints is its activity's log."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from mcp_server.activities import registry, workers
from mcp_server.agents import settings
from mcp_server.agents.conversation import log_lines, queue, records, titles_and_lessons, transcript
from mcp_server.agents.loop import Outcome, converse
from mcp_server.agents.runners import one_question
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import sessions
from mcp_server.host.wire import printable
from mcp_server.knowledge import models


def main(host: Host, activity_id: str, session_id: str, occasion: str) -> int:
    """`occasion` is `start` or `continue`."""
    cancelled = workers.stop_event()
    if occasion == "start":
        first_message = next(transcript.read(host.db, session_id, images=True))
        _say(log_lines.of_entry(first_message, host.secrets()))
    outcome = converse(
        host,
        session_id,
        activity_id=activity_id,
        cancelled=cancelled,
        say=_say,
        queue_first=occasion == "continue",
    )
    if outcome.state == "finished":
        _do_chores(host, activity_id, session_id, cancelled)
    _say_what_is_left(host, session_id, outcome)
    _say(_summary(outcome))
    return 0 if outcome.state == "finished" else 1


def _say(line: str) -> None:
    print(printable(line))


def _say_what_is_left(host: Host, session_id: str, outcome: Outcome) -> None:
    waiting = queue.waiting(host.db, session_id)
    if waiting:
        item_ids = ", ".join(item.id for item in waiting)
        _say(f"Still waiting: {item_ids}. See agent.transcript and agent.resolveQueued.")
    live = registry.live(host, session_id=session_id)
    left_running = [activity for activity in live if activity.worker_session_id != session_id]
    if left_running and outcome.state != "stopped":
        names = ", ".join(f"{activity.name} ({activity.id})" for activity in left_running)
        _say(f"Left running: {names}.")


def _summary(outcome: Outcome) -> str:
    usage = outcome.usage
    turns = "turn" if outcome.turns == 1 else "turns"
    return (
        f"{outcome.state.capitalize()} after {outcome.turns} {turns}: "
        f"{usage.total - usage.output_tokens:,} tokens in ({usage.cache_read_tokens:,} cached), "
        f"{usage.output_tokens:,} out."
    )


def _do_chores(host: Host, activity_id: str, session_id: str, cancelled: threading.Event) -> None:
    """Extract knowledge and write a title, side by side. Each chore returns its line for the log, if it has one."""
    chores: list[Callable[[], str]] = [lambda: extract_if_due(host, activity_id, session_id, cancelled)]
    if records.get(host.db, session_id).wants_title and settings.load(host.config).titles:
        chores.append(lambda: titles_and_lessons.write_title(host, session_id, cancelled))
    with ThreadPoolExecutor() as threads:
        for account in threads.map(_forgiving, chores):
            if account:
                _say(account)


def _forgiving(chore: Callable[[], str]) -> str:
    """The work is done, so a chore that fails is told of and no more."""
    try:
        return chore()
    except MoorageError as error:
        return f"A title or an extraction was skipped: {error.message}"


def extract_if_due(host: Host, activity_id: str | None, session_id: str, cancelled: threading.Event) -> str:
    knowledge_settings = models.load_settings(host.config)
    may_propose = host.worker(session_id).grant.includes(titles_and_lessons.PROPOSE)
    is_automatic = knowledge_settings.auto_extract and knowledge_settings.trigger_mode != "manual_only"
    if not (is_automatic and may_propose):
        return ""
    if records.get(host.db, session_id).brief.runner not in records.BUILT_IN_RUNNERS:
        return ""  # Its program cannot be asked without its tools.
    entries = titles_and_lessons.not_yet_extracted(host, session_id)
    if len(entries) < max(knowledge_settings.min_messages, 1):
        return ""
    idle_until = time.monotonic()
    if knowledge_settings.trigger_mode == "on_idle":
        idle_until += knowledge_settings.idle_timeout_ms / 1000
    # A new message starts another worker, which reads these entries along with its own.
    while records.get(host.db, session_id).activity_id == activity_id and not cancelled.is_set():
        if sessions.get(host.db, session_id).closed_at:
            break
        if time.monotonic() >= idle_until:
            ask = one_question.to_program_of(host, session_id, cancelled)
            return titles_and_lessons.extract(host, session_id, entries, cancelled, ask).account
        cancelled.wait(0.1)
    return ""

"""A hosted agent's process. What it prints is its activity's log."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from mcp_server.activities import registry, workers
from mcp_server.agents import driver, settings
from mcp_server.agents.conversation import queue, records, titles_and_lessons, transcript
from mcp_server.agents.loop import converse
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import sessions
from mcp_server.host.wire import printable
from mcp_server.knowledge import models


def main(host: Host, activity_id: str, session_id: str, occasion: str) -> int:
    """`occasion` is `start` or `continue`."""
    cancelled = workers.stop_event()

    def say(line: str) -> None:
        print(printable(line))

    if occasion == "start":
        say(driver.log_line_of_entry(next(transcript.read(host.db, session_id, images=True)), host.secrets()))
    outcome = converse(
        host,
        session_id,
        activity_id=activity_id,
        cancelled=cancelled,
        say=say,
        queue_first=occasion == "continue",
    )
    if outcome.state == "finished":
        jobs: list[Callable[[], str]] = [lambda: extract_if_due(host, activity_id, session_id, cancelled)]
        if records.get(host.db, session_id).wants_title and settings.load(host.config).titles:
            jobs.append(lambda: titles_and_lessons.write_title(host, session_id, cancelled))
        with ThreadPoolExecutor() as threads:
            for account in filter(None, threads.map(_forgiving, jobs)):
                say(account)
    if left := queue.waiting(host.db, session_id):
        say(
            f"Still waiting: {', '.join(item.id for item in left)}. See agent.transcript and agent.resolveQueued."
        )
    running = [
        each for each in registry.live(host, session_id=session_id) if each.worker_session_id != session_id
    ]
    if running and outcome.state != "stopped":
        say(f"Left running: {', '.join(f'{each.name} ({each.id})' for each in running)}.")
    usage = outcome.usage
    say(
        f"{outcome.state.capitalize()} after {outcome.turns} turn{'' if outcome.turns == 1 else 's'}: "
        f"{usage.total - usage.output_tokens:,} tokens in ({usage.cache_read_tokens:,} cached), "
        f"{usage.output_tokens:,} out."
    )
    return 0 if outcome.state == "finished" else 1


def _forgiving(chore: Callable[[], str]) -> str:
    """The work is done, so a chore that fails is told of and no more."""
    try:
        return chore()
    except MoorageError as error:
        return f"A title or an extraction was skipped: {error.message}"


def extract_if_due(host: Host, activity_id: str | None, session_id: str, cancelled: threading.Event) -> str:
    wanted = models.load_settings(host.config)
    may_propose = host.worker(session_id).grant.includes(titles_and_lessons.PROPOSE)
    # A conversation that the user gave to their own program is sent to no provider unasked.
    may_propose &= records.get(host.db, session_id).brief.runner == "api"
    if not (wanted.auto_extract and may_propose) or wanted.trigger_mode == "manual_only":
        return ""
    entries = titles_and_lessons.not_yet_extracted(host, session_id)
    if len(entries) < max(wanted.min_messages, 1):
        return ""
    idle_until = time.monotonic() + (wanted.idle_timeout_ms / 1000 if wanted.trigger_mode == "on_idle" else 0)
    # A new message starts another worker, which reads these entries along with its own.
    while records.get(host.db, session_id).activity_id == activity_id and not cancelled.is_set():
        if sessions.get(host.db, session_id).closed_at:
            break
        if time.monotonic() >= idle_until:
            return titles_and_lessons.extract(host, session_id, entries, cancelled).account
        cancelled.wait(0.1)
    return ""

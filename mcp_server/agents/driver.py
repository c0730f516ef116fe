"""The thread that runs a conversation: it holds the conversation's lock, stores entries and logs them."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from mcp_server.agents.conversation import records, transcript
from mcp_server.agents.conversation.records import Brief
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.base import locks
from mcp_server.base.secrets import Secrets
from mcp_server.host.callers import Caller
from mcp_server.host.host import Host
from mcp_server.host.records import sessions
from mcp_server.host.records.sessions import Session
from mcp_server.host.wire import dumps, excerpt
from mcp_server.llm.messages import ToolCall


def log_line_of_call(call: ToolCall, name: str, secrets: Secrets) -> str:
    return f"-> {name} {excerpt(dumps(secrets.mask_data(call.arguments or {})), 300)}"


def log_line_of_entry(entry: TranscriptEntry, secrets: Secrets) -> str:
    """Empty when there is nothing to tell. Text is masked before it is cut, so no secret is left half-shown."""
    if entry.role == "user":
        return f"Message: {excerpt(entry.text, 2000)}" + (
            f" [{len(entry.images)} images]" if entry.images else ""
        )
    if entry.role == "assistant":
        return f"Agent: {secrets.mask(entry.text.strip())}" if entry.text.strip() else ""
    if entry.role == "tool":
        return f"<- {_of_result(secrets.mask_data(json.loads(entry.text)), entry.is_error)}"
    if entry.knowledge:
        return "\n".join(
            f"Recalled: {each['title']} ({each['id']}; {each['why']})" for each in entry.knowledge
        )
    return entry.text


def _of_result(result: dict[str, Any], is_error: bool) -> str:
    if is_error:
        error = result["error"]
        return f"{error['code']}: {excerpt(error['message'], 500)}"
    if isinstance(activity := result.get("activity"), dict):
        code = activity.get("exit", {}).get("code")
        last_line = excerpt(result.get("tail", "").strip().rpartition("\n")[2], 200)
        return (
            f"{activity['id']} {activity['state']}{f' with code {code}' if code else ''}. {last_line}".strip()
        )
    return excerpt(dumps({name: value for name, value in result.items() if name != "binding"}), 300)


@dataclass
class Driver:
    host: Host
    session_id: str
    caller: Caller
    brief: Brief
    entries: list[TranscriptEntry]
    cancelled: threading.Event
    say: Callable[[str], None]

    def session(self) -> Session:
        """As it is now. A person, or the loss of its folder, can move it at any time."""
        return sessions.get(self.host.db, self.session_id)

    def secrets(self) -> Secrets:
        return self.host.secrets_of_session(self.session_id)

    def add(
        self,
        entry: TranscriptEntry,
        *,
        during: TranscriptEntry | Session | None = None,
        approved: bool = False,
    ) -> TranscriptEntry:
        """Store an entry and tell it. It belongs to the present run, or to the run of `during`."""
        session = self.session()
        if during:
            session = replace(session, run_id=during.run_id, revision=during.revision)
        self.entries.append(stored := transcript.append(self.host, session, entry, approved=approved))
        told = transcript.find(self.host.db, self.session_id, stored.id) if approved else stored
        if line := log_line_of_entry(told, self.secrets()):
            self.say(line)
        return stored


@contextmanager
def take_over(
    host: Host,
    session_id: str,
    activity_id: str | None,
    cancelled: threading.Event,
    say: Callable[[str], None],
) -> Iterator[Driver | None]:
    """Wait for any earlier driver to let go. None if cancelled first."""
    path = records.driver_lock(host, session_id)
    while (descriptor := locks.acquire(path)) is None:
        if cancelled.wait(0.02):
            yield None
            return
    try:
        brief = records.get(host.db, session_id).brief
        caller = host.worker(session_id, activity_id=activity_id)
        host.attach(caller, session_id)
        try:
            entries = list(transcript.read(host.db, session_id, images=True))
            yield Driver(host, session_id, caller, brief, entries, cancelled, say)
        finally:
            host.detach(caller)
    finally:
        locks.release_and_remove(path, descriptor)

"""The hold that one thread has on a conversation while it runs it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from mcp_server.agents import conversation, story, transcript
from mcp_server.agents.conversation import Brief
from mcp_server.agents.transcript import Entry
from mcp_server.base import locks
from mcp_server.base.secrets import Secrets
from mcp_server.host import sessions
from mcp_server.host.callers import Caller
from mcp_server.host.host import Host
from mcp_server.host.sessions import Session


@dataclass
class Driver:
    host: Host
    session_id: str
    caller: Caller
    brief: Brief
    entries: list[Entry]
    cancelled: threading.Event
    say: Callable[[str], None]

    def session(self) -> Session:
        """As it is now. A person, or the loss of its folder, can move it at any time."""
        return sessions.get(self.host.db, self.session_id)

    def secrets(self) -> Secrets:
        return self.host.secrets_of_session(self.session_id)

    def add(self, entry: Entry, *, during: Entry | Session | None = None, approved: bool = False) -> Entry:
        """Store an entry and tell it. It belongs to the present run, or to the run of `during`."""
        session = self.session()
        if during:
            session = replace(session, run_id=during.run_id, revision=during.revision)
        self.entries.append(stored := transcript.append(self.host, session, entry, approved=approved))
        told = transcript.find(self.host.db, self.session_id, stored.id) if approved else stored
        if line := story.of_entry(told, self.secrets()):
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
    path = conversation.driver_lock(host, session_id)
    while (descriptor := locks.acquire_passing(path)) is None:
        if cancelled.wait(0.02):
            yield None
            return
    try:
        brief = conversation.get(host.db, session_id).brief
        caller = host.worker(session_id, activity_id=activity_id)
        host.attach(caller, session_id)
        try:
            entries = list(transcript.read(host.db, session_id, images=True))
            yield Driver(host, session_id, caller, brief, entries, cancelled, say)
        finally:
            host.detach(caller)
    finally:
        locks.release_passing(path, descriptor)

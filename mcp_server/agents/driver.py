"""The thread that runs a conversation: it holds the conversation's lock, stores entries and logs them."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mcp_server.agents.conversation import log_lines, queue, records, transcript
from mcp_server.agents.conversation.records import Brief, Ending, Failure
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.agents.repetition import Repetition
from mcp_server.base import locks
from mcp_server.base.secrets import Secrets
from mcp_server.host.callers import Caller, Channel
from mcp_server.host.host import Host
from mcp_server.host.records import bindings, sessions
from mcp_server.host.records.sessions import Session
from mcp_server.llm.messages import Usage

_WHOLE_SENTENCES = re.compile(r"(?s).*(?:\n|[.!?] |[。！？])")


class Halt(NamedTuple):
    """How a run ends, and why if it did not finish."""

    state: Ending
    reason: str = ""
    failure: Failure | None = None


ASKED_TO_STOP = Halt("stopped", "It was asked to stop.")
HAS_NEWS = Halt("stopped", "There is something that it must hear first.")
"""This one ends only the runner's turn. The loop adds the news to the transcript, and has the runner go on."""


@dataclass
class Driver:
    host: Host
    session_id: str
    caller: Caller
    brief: Brief
    entries: list[TranscriptEntry]
    cancelled: threading.Event
    say: Callable[[str], None]
    before_call: Callable[[], str | None] = lambda: None
    """Asked before each model call. A reason, if it gives one, stops the run."""
    after_call: Callable[[Usage], object] = lambda _: None
    turns: int = 0
    """The model calls that the present message has had."""
    repetition: Repetition = field(default_factory=Repetition)
    unrecorded: Usage = Usage()  # noqa: RUF009 (it is frozen)
    """The tokens that a runner has spent, and that no entry holds yet."""
    _streamed: str = ""
    """The part of the reply under way that is in the log already."""
    _streamed_at: float | None = None

    def reason_to_halt(self) -> Halt | None:
        """Why the model may not be called again."""
        if self.cancelled.is_set():
            return ASKED_TO_STOP
        if self.has_news():
            return HAS_NEWS
        if self.repetition.is_hopeless:
            return Halt(
                "failed",
                f"It made the same call of {self.repetition.tool} {self.repetition.count} times in a row, with the "
                "same result, and went on when it was told. Send it a message that says what to do instead.",
                "turns",
            )
        if self.turns >= self.brief.max_turns:
            return Halt(
                "failed",
                f"It reached the limit of {self.turns} turns with work left. Send it a message to go on.",
                "turns",
            )
        if over_budget := self.over_budget():
            return over_budget
        if reason := self.before_call():
            return Halt("stopped", reason)
        if self.session().closed_at:
            return Halt("stopped", "Its session was closed.")
        return None

    def has_news(self) -> bool:
        """Whether the agent is between two steps of its work, and a message is due or it is going in circles."""
        if transcript.last_spoken(self.entries).role != "tool":
            return False
        return self.repetition.needs_telling or queue.next_due(self.host.db, self.session()) is not None

    def note_fault(self, text: str) -> None:
        """Say that the provider has failed, and is tried again. Until the model answers, it is the agent's `reason`."""
        self.add(TranscriptEntry("note", text, is_error=True))

    def _take_up_allowance(self) -> None:
        db = self.host.db
        if not records.is_allowance_due(db, self.session_id):
            return
        grant = replace(self.caller.grant, ceiling="medium")
        with db.transaction():
            bindings.regrant(db, self.session_id, grant)
            records.drop_allowance(db, self.session_id)
        self.caller.grant = grant
        self.say("   A person has allowed it medium risk from here on.")

    def over_budget(self, unsettled: int = 0, *, is_estimate: bool = False) -> Halt | None:
        """The budget is read each time, since a sender can change it during a run.

        `unsettled` tokens are spent, and not yet in `unrecorded`.
        """
        budget = records.token_budget(self.host.db, self.session_id)
        used = records.tokens_used(self.host.db, self.session_id, self.unrecorded) + unsettled
        if budget is None or used < budget:
            return None
        amount = f"an estimated {used:,}" if is_estimate else f"{used:,}"
        return Halt(
            "failed",
            f"It has used {amount} tokens of its budget of {budget:,}, with work left. "
            "To go on, send it a message with a higher token budget.",
            "budget",
        )

    def amend(self, **changes: Any) -> None:
        self.brief = replace(self.brief, **changes)
        records.amend(self.host.db, self.session_id, self.brief)

    def channel(self) -> Channel:
        """For one call. A wait reports itself every second; the log needs to hear of it once."""
        has_told = False

        def report(_done: float, _total: float, message: str) -> None:
            nonlocal has_told
            if message and not has_told:
                has_told = True
                self.say(f"   {message}")

        return Channel(self.cancelled, report)

    def stream(self, text: str) -> None:
        """Log the whole sentences of a reply that is still arriving, twice a second at most."""
        if not text:
            return
        self._streamed_at = self._streamed_at or time.monotonic()
        if time.monotonic() - self._streamed_at < 0.5:
            return
        sentences = _WHOLE_SENTENCES.match(text)
        if not sentences:
            return
        self._streamed_at = time.monotonic()
        secrets = self.secrets()
        # A secret with spaces or lines in it could be cut in two, so the rest of such a reply waits for its end.
        first_words = [value.split()[0] for value in secrets.values if len(value.split()) > 1]
        if any(word in text for word in ("-----BEGIN", *first_words)):
            return
        self._say_new_part(f"Agent: {secrets.mask(sentences[0].strip())}")

    def _say_new_part(self, line: str) -> None:
        new_part = line.removeprefix(self._streamed).strip()
        if new_part:
            self.say(new_part)
        self._streamed = line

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
        added = transcript.append(self.host, session, entry, approved=approved)
        self.entries.append(added)
        for_the_log = added
        if approved:
            # The model may see the secret file that a person approved. The log gets the stored copy, which lacks it.
            for_the_log = transcript.find(self.host.db, self.session_id, added.id)
        line = log_lines.of_entry(for_the_log, self.secrets())
        if line:
            self._say_new_part(line)
        self._streamed = ""
        self._streamed_at = None
        self.repetition.see(added)
        if added.role == "tool":
            self._take_up_allowance()
        return added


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

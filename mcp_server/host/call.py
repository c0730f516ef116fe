"""What an operation's function is given: the caller, the checked binding, and the journal."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from mcp_server.base import locks
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.base.secrets import Secrets
from mcp_server.host.callers import Caller, Channel
from mcp_server.host.grants import Ceiling, Grant, exceeds
from mcp_server.host.host import Host
from mcp_server.host.records import approvals, bindings, journal, runs, sessions, workspaces
from mcp_server.host.records.runs import Run
from mcp_server.host.records.sessions import Session
from mcp_server.host.records.workspaces import Workspace

T = TypeVar("T")

SWITCH_PATIENCE_SECONDS = 3.0


@dataclass
class Call:
    host: Host
    caller: Caller
    channel: Channel
    opened: Session | None
    """The caller's session as the gate checked it. A person may have none."""
    entry: journal.JournalEntry | None = None
    held: ExitStack = field(default_factory=ExitStack)
    """The shared locks that keep a switch and a cleanup out while this call acts in the binding."""
    arrived: float = field(default_factory=time.monotonic)
    assessed: Any = None
    """What an operation's `risk_of` has read, kept so that it runs on the very thing that was judged and approved."""

    @property
    def db(self) -> Database:
        return self.host.db

    @property
    def is_person(self) -> bool:
        return self.caller.kind == "person"

    @property
    def is_unguarded_person(self) -> bool:
        """A person outside any activity and any agent's shell, where the caller might be a model."""
        return self.is_person and not self.caller.guard

    @property
    def session(self) -> Session:
        if self.opened is None:
            raise MoorageError(
                "INVALID_STATE", "This operation needs a project.", "Run it in one, or pass --root."
            )
        return self.opened

    @property
    def run(self) -> Run:
        """The run that this call belongs to. A resumed operation stays in the one where it began."""
        if self.entry and self.entry.run_id:
            return runs.get(self.db, self.entry.run_id)
        return runs.get(self.db, self.session.run_id)

    @property
    def workspace(self) -> Workspace:
        return workspaces.get(self.db, self.run.workspace_id)

    @cached_property
    def secrets(self) -> Secrets:
        """The values to hide, in the workspace that the caller is bound to."""
        if self.opened is None:
            return self.host.secrets(None)
        return self.host.secrets(workspaces.get(self.db, self.opened.workspace_id))

    def require(self, operations: Iterable[str], what: str) -> None:
        """Refuse a caller that would have operations run on its behalf which it may not call itself."""
        lacking = sorted(name for name in operations if not self.caller.grant.includes(name))
        if lacking:
            raise MoorageError(
                "PERMISSION_DENIED",
                f"{what} needs {', '.join(lacking)}, which your grant does not include.",
                "Ask whoever started you to do it.",
                stage="scope",
            )

    def delegate_approved(self, risk: Ceiling) -> Grant:
        """A grant for work that goes on after this call, which the gate has admitted at `risk` or above.

        The work has the caller's operations and paths, and `risk` as its ceiling, so it need not ask again.
        """
        assert self.entry, "a read delegates nothing"
        operation = self.host.find(self.entry.name)
        assert operation
        assert not exceeds(risk, operation.risk), "nobody has approved that much"
        return replace(self.caller.grant, ceiling=risk)

    def known_revision(self) -> int | None:
        """The last revision that the calling conversation acknowledged. A person acknowledges none."""
        if self.opened is None or self.is_person:
            return None
        if self.caller.kind == "agent":
            return self.opened.acknowledged_revision
        return self.caller.conversations.known_revision(self.db, self.opened, self.channel.conversation)

    def acknowledge(self, session: Session) -> None:
        """Record that the calling conversation knows this revision of the binding."""
        if self.is_person:
            return
        self.caller.conversations.acknowledge(self.db, session, self.channel.conversation)
        with suppress(sqlite3.OperationalError):  # On a full disk, the caller must still get its result.
            sessions.acknowledge(self.db, session)

    def visible_sessions(self) -> tuple[str, dict[str, Any]]:
        """A subquery for the ids of the sessions that the caller sees, and its named parameters."""
        if self.is_person:
            return "SELECT id FROM sessions", {}
        is_shared = self.host.config.general().share_within_project is True
        return sessions.visible_to(self.session, whole_project=is_shared)

    def sees(self, session_id: str) -> bool:
        if self.is_person or session_id == self.session.id:
            return True
        sql, parameters = self.visible_sessions()
        return bool(self.db.value(f"SELECT :seen IN ({sql})", {**parameters, "seen": session_id}))

    def find_session(self, session_id: str) -> Session:
        if not self.sees(session_id):
            raise sessions.not_found(session_id)
        return sessions.get(self.db, session_id)

    def find_workspace(self, workspace_id: str) -> Workspace:
        workspace = workspaces.get(self.db, workspace_id)
        if not self.is_person and workspace.project_id != self.session.project_id:
            raise workspaces.not_found(workspace_id)
        return workspace

    @property
    def stage(self) -> str:
        """The last stage noted. On entry it is empty, unless an interrupted operation is being resumed."""
        if self.entry is None:
            return ""
        return self.entry.stage

    @property
    def noted(self) -> dict[str, Any]:
        if self.entry is None:
            return {}
        return self.entry.data

    def note(self, stage: str, **data: Any) -> None:
        """Journal what is about to happen, or has. Inside a transaction, it commits with that."""
        assert self.entry, "a read has no journal entry"
        journal.note(self.db, self.entry, stage, data)

    def wait(self, check: Callable[[], T | None], seconds: float, message: str = "") -> T | None:
        """Poll until `check` gives something true; None at the deadline or on cancel. Hold no lock here."""
        began = time.monotonic()
        reported_at = began
        seconds = min(seconds, self.channel.deadline - began)
        while True:
            outcome = check()
            if outcome:
                return outcome
            waited = time.monotonic() - began
            if waited >= seconds:
                return None
            # The pause grows with the wait, so a quick outcome is noticed quickly and a slow one costs little.
            pause = min(0.001 + waited / 50, 0.1, seconds - waited)
            if self.channel.cancelled.wait(pause):
                return None
            if self.channel.progress and time.monotonic() - reported_at >= 1:
                reported_at = time.monotonic()
                self.channel.progress(waited, seconds, message)

    @contextmanager
    def exclusively(self, lock: Path, busy: MoorageError, message: str = "") -> Iterator[None]:
        """Hold `lock` alone for the block. The wait for it can be cancelled, and after 45 s raises `busy`."""
        descriptor = self.wait(lambda: locks.acquire(lock), 45, message)
        if descriptor is None:
            raise busy
        try:
            yield
        finally:
            locks.release_and_remove(lock, descriptor)

    @contextmanager
    def alone_in_session(self) -> Iterator[None]:
        """Wait briefly for the session's other calls in flight, and keep new ones out."""
        self.held.close()  # A switch never waits for its own call.
        busy = MoorageError(
            "FOREGROUND_BUSY",
            "Another call is still working in this session's workspace.",
            "Repeat once it is done.",
        )
        lock = self.host.lock("session", self.session.id)
        with locks.hold(lock, seconds=SWITCH_PATIENCE_SECONDS, busy=busy):
            yield

    @property
    def retention_lock(self) -> Path:
        """Held by a hosted agent's runner while its program runs something that a move would end."""
        return self.host.lock("retention", self.session.id)

    def refuse_if_retained(self) -> None:
        """Call this inside `alone_in_session`, which keeps the runner from beginning another command."""
        if locks.is_held(self.retention_lock):
            raise MoorageError(
                "CONTROLLER_RETENTION_REQUIRED",
                "The agent's program is running a command, a background shell or a sub-agent, which a move would end.",
                advice(
                    "Repeat once that has ended. Or find it with {}, and end it, or the agent, with {}.",
                    NextStep("activity.list"),
                    NextStep("activity.stop", {"activityId": None}),
                ),
            )

    def refuse_if_awaiting_approval(self) -> None:
        request_ids = approvals.blocking(self.db, self.session.id, still_possible=self.host.is_still_possible)
        if request_ids:
            raise MoorageError(
                "PENDING_APPROVAL",
                f"A request in this workspace still awaits a person: {', '.join(request_ids)}.",
                "Have it answered, or pass cancelApprovals: true to withdraw it.",
                details={"requestIds": request_ids},
            )

    def switch(self, target: Workspace, *, cancel_approvals: bool = False) -> Run:
        """Move the caller's binding and return the new run; the present one if it is there already."""
        if run_id := self.noted.get("switchedToRunId"):
            return runs.get(self.db, run_id)
        with self.alone_in_session(), self.host.occupy(target), self.db.transaction():
            session = sessions.get(self.db, self.session.id)
            if session.revision != self.run.revision:
                raise bindings.stale(session, self.run.revision)
            if session.workspace_id != target.id:
                self.refuse_if_retained()
                if not cancel_approvals:
                    self.refuse_if_awaiting_approval()
                journal_id = self.entry.id if self.entry else None
                session = bindings.move(self.db, session, target, "switch", journal_id=journal_id)
            self.note("switched", switchedToRunId=session.run_id)
        return runs.get(self.db, session.run_id)

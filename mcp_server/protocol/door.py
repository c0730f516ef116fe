"""One connection's way to the host. The host is loaded by the first call, so that start-up stays quick."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread

from mcp_server.base import clock
from mcp_server.base.errors import MoorageError
from mcp_server.protocol.given_bindings import GivenBindings

if TYPE_CHECKING:
    from mcp_server.host.callers import Caller
    from mcp_server.host.grants import Ceiling
    from mcp_server.host.host import Host

Progress = Callable[[float, float | None, str], Coroutine[Any, Any, None]]

ANSWER_WITHIN_SECONDS = 50
"""Clients give up on a call after 60 s, unless they are sent progress."""

_CLIENTS_WITH_UNNAMED_CHATS = ("cursor",)
"""How the `clientInfo` name begins, for clients that put all their chats on one connection and name none."""


@dataclass
class Door:
    root: Path
    key: str | None
    allow: "Ceiling"
    toolsets: tuple[str, ...]
    home: Path | None
    before_first_call: Callable[[], None] | None = None
    hook_name: str | None = None
    client_name: str | None = None
    given_bindings: GivenBindings = field(default_factory=GivenBindings)
    _connected_at: str = field(default_factory=clock.now)
    _opened: "tuple[Host, Caller] | None" = None
    _opening: threading.Lock = field(default_factory=threading.Lock)
    # Waits occupy a thread each, and must not starve the calls that would end them.
    _threads: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(math.inf))

    @property
    def has_unnamed_chats(self) -> bool:
        """Whether the client puts several chats on this connection, and does not say which one is calling."""
        return (self.client_name or "").casefold().startswith(_CLIENTS_WITH_UNNAMED_CHATS)

    async def call(
        self,
        name: str,
        arguments: Any,
        progress: Progress | None = None,
        conversation: str | None = None,
        *,
        brief: bool = False,
    ) -> dict[str, Any]:
        """Run an operation as this connection's client. A cancel ends its waiting, never its half-made change."""
        cancelled = threading.Event()
        refusal: MoorageError | None
        when_sent: list[Callable[[], None]] = []
        doing = f"Running {name}"
        deadline = math.inf
        if progress is None:
            deadline = time.monotonic() + ANSWER_WITHIN_SECONDS

        def report(done: float, total: float, message: str) -> None:
            nonlocal doing
            doing = message

        async def keep_the_client_waiting(send_progress: Progress) -> None:
            for seconds in itertools.count(1):
                await anyio.sleep(1)
                with suppress(Exception):  # The client may have gone.
                    await send_progress(seconds, None, doing)

        def work() -> dict[str, Any]:
            from mcp_server.host.callers import Channel

            host, caller = self._open()
            channel = Channel(
                cancelled,
                report,
                conversation=conversation,
                when_sent=when_sent,
                deadline=deadline,
                brief=brief,
            )
            return host.call(caller, name, arguments, channel)

        async with anyio.create_task_group() as beside:
            if progress:
                beside.start_soon(keep_the_client_waiting, progress)
            try:
                result = await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)
            except MoorageError as error:  # Raised outside the group, which would wrap it.
                refusal = error
            else:
                refusal = None
            finally:
                cancelled.set()
                beside.cancel_scope.cancel()
        if refusal:
            raise refusal
        await anyio.lowlevel.checkpoint_if_cancelled()
        for acknowledge in when_sent:  # Not in a thread: no cancellation may come between this and the reply.
            acknowledge()
        return result

    async def relay_answer(self, request_id: str, approve: bool) -> None:
        """Record what the person answered in the client's own prompt."""

        def work() -> None:
            host, caller = self._open()
            person = host.person(session_id=caller.session_id, guarded=False)
            host.call(person, "approval.answer", {"requestId": request_id, "approve": approve})

        await anyio.to_thread.run_sync(work, limiter=self._threads)

    async def summary_of(self, request_id: str) -> str:
        """What a request shows the person. It is no part of a result, since only they need read it."""

        def work() -> str:
            from mcp_server.host.records import approvals

            host, _ = self._open()
            return approvals.get(host.db, request_id).summary

        return await anyio.to_thread.run_sync(work, limiter=self._threads)

    def close(self) -> None:
        if self._opened:
            host, _ = self._opened
            host.close()

    async def may_have_records(self) -> bool:
        """False for a connection that has made no call, unless its key already leads to a session."""
        if self._opened:
            return True
        return await anyio.to_thread.run_sync(self._has_known_key, limiter=self._threads)

    def _has_known_key(self) -> bool:
        if not self.key:
            return False
        from mcp_server.catalog.opening import has_state, open_host
        from mcp_server.host.records import sessions

        if not has_state(self.home):
            return False
        try:
            with open_host(self.home) as host:
                return sessions.is_key_in_use(host.db, self.key)
        except Exception:  # A call reports what is wrong with the state directory.
            return True

    def _open(self) -> "tuple[Host, Caller]":
        with self._opening:
            if self._opened is None:
                from mcp_server.catalog.opening import open_host
                from mcp_server.host.records.conversations import Conversations

                if self.before_first_call:
                    self.before_first_call()
                host = open_host(self.home)
                caller = host.client(self.root, key=self.key, allow=self.allow, toolsets=self.toolsets)
                caller.client_name = self.client_name
                caller.conversations = Conversations(
                    connected_at=self._connected_at,
                    has_unnamed_chats=self.has_unnamed_chats,
                    hook_name=self.hook_name or self.key,
                )
                self._opened = host, caller
            return self._opened

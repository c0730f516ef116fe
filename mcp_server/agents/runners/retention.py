"""Keeping an agent where it is while its program runs something, since a move starts the program afresh."""

from mcp_server.base import locks
from mcp_server.host.call import Call


class Retention:
    """It holds a lock, which `Call.refuse_if_retained` looks at. So it ends with the process that holds it."""

    def __init__(self, call: Call) -> None:
        self._path = call.retention_lock
        self._session_lock = call.host.lock("session", call.session.id)
        self._descriptor: int | None = None
        self._running: set[str] = set()

    def add(self, key: str) -> None:
        """Something has begun. When this returns, a move has either been made already or will be refused."""
        self._running.add(key)
        if self._descriptor is None:
            with locks.hold(self._session_lock, shared=True):
                self._descriptor = locks.acquire(self._path, seconds=5)

    def discard(self, key: str) -> None:
        self._running.discard(key)
        if not self._running and self._descriptor is not None:
            locks.release_and_remove(self._path, self._descriptor)
            self._descriptor = None

    def clear(self) -> None:
        for key in list(self._running):
            self.discard(key)

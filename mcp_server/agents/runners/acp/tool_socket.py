"""A private socket on which a program's MCP messages arrive, so that the driver's thread can answer them."""

import json
import queue
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mcp_server.agents.runners.acp import relay
from mcp_server.agents.runners.pipe import Json, messages_in

_LONGEST_FOLDER = 70
"""A socket's whole path may have about 100 bytes."""


class ToolSocket:
    def __init__(self) -> None:
        is_short = len(tempfile.gettempdir().encode()) < _LONGEST_FOLDER
        self._folder = tempfile.TemporaryDirectory(prefix="moorage-", dir=None if is_short else "/tmp")
        path = str(Path(self._folder.name, "tools"))
        self.command = [sys.executable, "-I", "-S", relay.__file__, path]
        """What the program starts as its MCP server."""
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(path)
        self._listener.listen()
        self._listener.setblocking(False)
        self._connections: list[socket.socket] = []
        self._received: queue.SimpleQueue[tuple[socket.socket, Json]] = queue.SimpleQueue()
        self._sender = ThreadPoolExecutor(1)
        """A program that has stopped reading must not hold up the driver."""

    def answer_one(self, serve: Callable[[Json], Json]) -> None:
        """Answer the oldest request, if one waits. `serve` gives its `result` or its `error`."""
        with suppress(BlockingIOError):
            self._accept()
        if self._received.empty():
            return
        connection, request = self._received.get()
        answer = {"jsonrpc": "2.0", "id": request["id"], **serve(request)}
        self._sender.submit(connection.sendall, json.dumps(answer).encode() + b"\n")

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        connection.setblocking(True)
        self._connections.append(connection)
        threading.Thread(target=self._read, args=(connection,), daemon=True).start()

    def _read(self, connection: socket.socket) -> None:
        with suppress(OSError), connection.makefile("rb") as lines:
            for message in messages_in(lines):
                if "id" in message and "method" in message:
                    self._received.put((connection, message))

    def close(self) -> None:
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
        self._sender.shutdown(cancel_futures=True)
        self._listener.close()
        self._folder.cleanup()

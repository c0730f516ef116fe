"""The front of the stdio server: it answers a client's opening requests while the SDK is still being imported.

The SDK takes about a second to import, and some clients begin a turn without a server that slow. So this module
uses the standard library alone, and has no knowledge of its own: `make generate` records the SDK's replies in
`opening.json`. Whatever it does not recognise exactly is held until the SDK takes over.
"""

import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

MAX_LINE_BYTES = 16 * 1024 * 1024
"""Room for the largest call, however its JSON is escaped."""
REPEATED_ID = "moorage-opening"
"""The SDK learns of the client from a repeat of its first request. That has this id, and its reply is dropped."""
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w.:-]{0,100}")'
_ENVELOPE = "io.modelcontextprotocol/"
"""How the names in `_meta` begin by which a request of the stateless era introduces its client."""


def tool_definitions(toolsets: tuple[str, ...], tool_names: str) -> list[dict[str, Any]]:
    tools = json.loads(Path(__file__).with_name("tools.json").read_bytes())
    separator = "." if tool_names == "dots" else "_"
    return [
        {**tool, "name": tool["name"].replace("_", separator, 1)}
        for toolset, tool in tools
        if toolset in toolsets
    ]


def instructions(*, has_hooks: bool) -> str:
    """What the server tells the client's model. With hooks, the client tells Moorage of its own commands and edits."""
    if has_hooks:
        saving = "Files are saved as you work, also before git reset, git clean and rm."
    else:
        saving = (
            "Files are saved on a timer, and before Moorage runs or writes anything, but not before your own "
            "commands. So before one that destroys files, call workspace_checkpoints, which saves them."
        )
    text = Path(__file__).with_name("instructions.md").read_text("utf-8")
    return text.replace("{when_files_are_saved}", saving)


class Front:
    """Owns stdin and stdout for the life of the process."""

    def __init__(self, tools: list[dict[str, Any]], *, has_hooks: bool = False) -> None:
        self.wire = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # A stray `print`, or a child's output, must not reach the client.
        self._tools = tools
        self._instructions = instructions(has_hooks=has_hooks)
        self._replies = json.loads(Path(__file__).with_name("opening.json").read_bytes())
        self._held: list[bytes] = []
        self._deliver: Callable[[bytes], None] | None = None
        self._turn = threading.Lock()
        self._opened_with: tuple[str, str] | None = None
        """The method and protocol version of the first request, if it was answered here."""
        self._is_initialized = False
        threading.Thread(target=self._read, daemon=True).start()

    def hand_over(self, deliver: Callable[[bytes], None]) -> list[bytes]:
        """Returns the lines held so far. Later ones go to `deliver`, from a thread. An empty line is the end."""
        with self._turn:
            self._deliver = deliver
            return self._held

    def _read(self) -> None:
        for line in _lines():
            with self._turn:
                deliver = self._deliver
                if deliver is None:
                    self._answer_or_hold(line)
            if deliver:
                deliver(line)

    def _answer_or_hold(self, line: bytes) -> None:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, OSError):
            message = json.loads(line.decode())
            self._is_initialized |= message == {"jsonrpc": "2.0", "method": "notifications/initialized"}
            if recognised := self._recognise(message):
                method, version = recognised
                result = self._replies[version][method]
                if method == "tools/list":
                    result = {**result, "tools": self._tools}
                else:
                    result = {**result, "instructions": self._instructions}
                reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
                self.wire.write(json.dumps(reply, separators=(",", ":")).encode() + b"\n")
                self.wire.flush()
                if self._opened_with:
                    return
                self._opened_with, line = recognised, json.dumps({**message, "id": REPEATED_ID}).encode()
        self._held.append(line)

    def _recognise(self, message: dict[str, Any]) -> tuple[str, str] | None:
        """The method and protocol version of a request whose reply is known. A malformed one may raise."""
        method, params = message["method"], message.get("params", {})
        meta = params.get("_meta", {})
        is_plain = message.keys() <= {"jsonrpc", "id", "method", "params"} and message["jsonrpc"] == "2.0"
        if not is_plain or type(message["id"]) not in (int, str) or (self._held and not self._opened_with):
            return None
        if type(meta.get("progressToken", 0)) not in (int, str):
            return None
        if method == "initialize":
            is_usual = not self._opened_with and _is_client(params["capabilities"], params["clientInfo"])
            return (method, params["protocolVersion"]) if is_usual else None
        if params.keys() - {"_meta"}:
            return None
        version = meta.get(f"{_ENVELOPE}protocolVersion")
        if self._opened_with and self._opened_with[0] == "initialize":
            is_usual = self._is_initialized and f"{_ENVELOPE}protocolVersion" not in meta
            return (method, self._opened_with[1]) if is_usual else None
        is_stateless = "server/discover" in self._replies[version]
        is_usual = _is_client(meta[f"{_ENVELOPE}clientCapabilities"], meta[f"{_ENVELOPE}clientInfo"])
        return (method, version) if is_stateless and is_usual else None


def _is_client(capabilities: dict[str, Any], about: dict[str, Any]) -> bool:
    is_named = isinstance(about["name"], str) and isinstance(about["version"], str)
    return is_named and all(isinstance(each, dict) for each in capabilities.values())


def _lines() -> Iterator[bytes]:
    """The client's messages. One past the limit is never held in memory: a short invalid one stands in for it."""
    stdin = sys.stdin.buffer
    with suppress(OSError):
        while line := stdin.readline(MAX_LINE_BYTES):
            if len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                head, tail = line[:300], line[-300:]
                while not tail.endswith(b"\n") and (line := stdin.readline(1 << 20)):
                    tail = (tail + line[-300:])[-300:]
                found = re.search(_ID, head.partition(b'"params"')[0]) or re.search(
                    _ID + rb"[^{}]*\}\s*$", tail
                )
                line = b'{"id":%s,"tooLong":true}' % (found[1] if found else b"null")
            yield line
    yield b""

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
from typing import Any, BinaryIO, Literal, NamedTuple

MAX_LINE_BYTES = 16 * 1024 * 1024
"""Room for the largest call, however its JSON is escaped."""
REPEATED_ID = "moorage-opening"
"""The SDK learns of the client from a repeat of its first request. That has this id, and its reply is dropped."""
_END_BYTES = 300
"""How much of each end of a line past the limit is searched for its id."""
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w.:-]{0,100}")'
_ENVELOPE = "io.modelcontextprotocol/"
"""How the names in `_meta` begin by which a request of the stateless era introduces its client."""
_CLIENTS_OF_MODELS = (
    "claude-code",
    "codex",
    "cursor",
    "gemini-cli",
    "visual studio code",
    "visual-studio-code",
)
"""How the `clientInfo` name begins, for clients that hand each result to a model."""
_ONLY_IN_FULL = ("outputSchema", "title")
"""The parts of a tool's definition that a model has no use for."""

Results = Literal["brief", "full"]


class _Recognised(NamedTuple):
    """A request whose reply is recorded."""

    method: str
    protocol_version: str
    client_name: str


def tool_definitions(toolsets: tuple[str, ...], tool_names: str) -> list[dict[str, Any]]:
    tools = json.loads(Path(__file__).with_name("tools.json").read_bytes())
    separator = "." if tool_names == "dots" else "_"
    return [
        {**tool, "name": tool["name"].replace("_", separator, 1)}
        for toolset, tool in tools
        if toolset in toolsets
    ]


def results_for(client_name: str) -> Results:
    """The results that a client gets unless `--results` says otherwise."""
    if client_name.casefold().startswith(_CLIENTS_OF_MODELS):
        return "brief"
    return "full"


def listed_tools(definitions: list[dict[str, Any]], results: Results) -> list[dict[str, Any]]:
    """The definitions as `tools/list` gives them."""
    if results == "full":
        return definitions
    return [{key: part for key, part in tool.items() if key not in _ONLY_IN_FULL} for tool in definitions]


def instructions(*, has_hooks: bool) -> str:
    """What the server tells the client's model. With hooks, the client tells Moorage of its own commands and edits."""
    if has_hooks:
        saving = "Files are saved as you work, also before git reset, git clean and rm."
    else:
        saving = (
            "Files are saved on a timer, and before Moorage runs or writes anything, not always before your "
            "own commands. So before one that destroys files, call workspace_checkpoints, which saves them."
        )
    text = Path(__file__).with_name("instructions.md").read_text("utf-8")
    return text.replace("{when_files_are_saved}", saving)


class Front:
    """Owns stdin and stdout for the life of the process."""

    def __init__(
        self, tools: list[dict[str, Any]], *, has_hooks: bool = False, results: Results | None = None
    ) -> None:
        self.wire = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # A stray `print`, or a child's output, must not reach the client.
        self._tools = tools
        self._results = results
        self._instructions = instructions(has_hooks=has_hooks)
        self._replies = json.loads(Path(__file__).with_name("opening.json").read_bytes())
        self._held: list[bytes] = []
        self._deliver: Callable[[bytes], None] | None = None
        self._turn = threading.Lock()
        self._opened_with: _Recognised | None = None
        """The first request, if it was answered here."""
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
            if message == {"jsonrpc": "2.0", "method": "notifications/initialized"}:
                self._is_initialized = True
            if request := self._recognise(message):
                self._answer(message["id"], request)
                if self._opened_with:
                    return
                line = json.dumps({**message, "id": REPEATED_ID}).encode()
                self._opened_with = request
        self._held.append(line)

    def _answer(self, request_id: int | str, request: _Recognised) -> None:
        """Raises LookupError, and writes nothing, if no reply to that method is recorded for that version."""
        result = dict(self._replies[request.protocol_version][request.method])
        if request.method == "tools/list":
            result["tools"] = listed_tools(self._tools, self._results or results_for(request.client_name))
        else:
            result["instructions"] = self._instructions
        reply = {"jsonrpc": "2.0", "id": request_id, "result": result}
        self.wire.write(json.dumps(reply, separators=(",", ":")).encode() + b"\n")
        self.wire.flush()

    def _recognise(self, message: dict[str, Any]) -> _Recognised | None:
        """The request, if it has the usual form and comes in the usual order. A malformed one may raise."""
        if not _is_plain_request(message):
            return None
        if self._held and not self._opened_with:  # The client's first message was left to the SDK.
            return None
        method = message["method"]
        params = message.get("params", {})
        if method == "initialize":
            if self._opened_with or not _is_client(params["capabilities"], params["clientInfo"]):
                return None
            return _Recognised(method, params["protocolVersion"], params["clientInfo"]["name"])
        if params.keys() - {"_meta"}:
            return None
        meta = params.get("_meta", {})
        if self._opened_with and self._opened_with.method == "initialize":
            if not self._is_initialized or f"{_ENVELOPE}protocolVersion" in meta:
                return None
            return self._opened_with._replace(method=method)
        version = meta.get(f"{_ENVELOPE}protocolVersion")
        is_stateless = "server/discover" in self._replies[version]
        if is_stateless and _is_client(
            meta[f"{_ENVELOPE}clientCapabilities"], meta[f"{_ENVELOPE}clientInfo"]
        ):
            return _Recognised(method, version, meta[f"{_ENVELOPE}clientInfo"]["name"])
        return None


def _is_plain_request(message: dict[str, Any]) -> bool:
    if message.keys() - {"jsonrpc", "id", "method", "params"} or message["jsonrpc"] != "2.0":
        return False
    meta = message.get("params", {}).get("_meta", {})
    # By `type`, since `isinstance` takes a boolean for a number.
    return type(message["id"]) in (int, str) and type(meta.get("progressToken", 0)) in (int, str)


def _is_client(capabilities: dict[str, Any], about: dict[str, Any]) -> bool:
    is_named = isinstance(about["name"], str) and isinstance(about["version"], str)
    return is_named and all(isinstance(capability, dict) for capability in capabilities.values())


def _lines() -> Iterator[bytes]:
    """The client's messages. One past the limit is never held in memory: a short invalid one stands in for it."""
    stdin = sys.stdin.buffer
    with suppress(OSError):
        while line := stdin.readline(MAX_LINE_BYTES):
            if len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                tail = _skip_rest_of_line(stdin, line[-_END_BYTES:])
                line = b'{"id":%s,"tooLong":true}' % _id_in(line[:_END_BYTES], tail)
            yield line
    yield b""


def _skip_rest_of_line(stdin: BinaryIO, tail: bytes) -> bytes:
    """Returns the line's last bytes. `tail` is the last that were read so far."""
    while not tail.endswith(b"\n"):
        chunk = stdin.readline(1 << 20)
        if not chunk:
            break
        tail = (tail + chunk[-_END_BYTES:])[-_END_BYTES:]
    return tail


def _id_in(head: bytes, tail: bytes) -> bytes:
    """A request's id as JSON, given the two ends of its line. An `id` inside its parameters is not the request's."""
    before_params = head.partition(b'"params"')[0]
    if match := re.search(_ID, before_params):
        return match[1]
    if match := re.search(_ID + rb"[^{}]*\}\s*$", tail):
        return match[1]
    return b"null"

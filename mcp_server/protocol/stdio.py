"""Serving on stdio."""

import asyncio
import json
import select
import threading
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import anyio
import anyio.to_thread
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from mcp_server.protocol.front import REPEATED_ID, Front

if TYPE_CHECKING:
    from mcp.shared._stream_protocols import ReadStream, WriteStream


async def _lines(front: Front) -> AsyncIterator[str]:
    loop = asyncio.get_running_loop()
    arrived = asyncio.Queue[bytes]()
    room = threading.Semaphore(8)  # A client that writes faster than we read waits.

    def deliver(line: bytes) -> None:
        room.acquire()
        loop.call_soon_threadsafe(arrived.put_nowait, line)

    for line in front.hand_over(deliver):
        arrived.put_nowait(line)
    while line := await arrived.get():
        room.release()
        yield line.decode(errors="replace")


@dataclass
class _Output:
    """The file to which the SDK writes, a whole message at a time."""

    wire: BinaryIO

    async def write(self, text: str) -> None:
        if text.startswith(f'{{"jsonrpc":"2.0","id":"{REPEATED_ID}"'):
            return
        data = text.encode()
        if len(data) <= select.PIPE_BUF and self._is_writable():
            self._send(data)  # It cannot block, and a thread would cost a third of a small call's time.
        else:
            await anyio.to_thread.run_sync(self._send, data)

    async def flush(self) -> None:
        """`write` has done it."""

    def _is_writable(self) -> bool:
        _, writable, _ = select.select([], [self.wire], [], 0)
        return bool(writable)

    def _send(self, data: bytes) -> None:
        self.wire.write(data)
        self.wire.flush()


async def serve(server: Server[Any], front: Front) -> None:
    files = cast("list[anyio.AsyncFile[str]]", [_lines(front), _Output(front.wire)])
    async with stdio_server(*files) as (reader, writer):
        messages = cast("ReadStream[SessionMessage | Exception]", _answering_garbage(reader, writer))
        await server.run(messages, writer, server.create_initialization_options())


async def _answering_garbage(
    reader: "ReadStream[SessionMessage | Exception]", writer: "WriteStream[SessionMessage]"
) -> AsyncIterator[SessionMessage | Exception]:
    """The SDK answers a bad request, but drops in silence a line that is no message at all."""
    async with reader:
        async for item in reader:
            if isinstance(item, ValidationError):
                reply = _reply_to(item)
                if reply:
                    await writer.send(SessionMessage(reply))
            yield item


def _reply_to(invalid: ValidationError) -> types.JSONRPCError | None:
    first = invalid.errors()[0]
    if first["type"] == "json_invalid":
        return _reply_to_bad_json(first["input"])
    # Only then is the problem's input the whole message, and not one of its fields.
    if len(first["loc"]) == 1 or first["type"] == "missing":
        return _reply_to_non_message(first["input"])
    return None


def _reply_to_bad_json(line: str) -> types.JSONRPCError | None:
    problem = _not_json(line)
    if not problem:
        return None
    error = types.ErrorData(code=types.PARSE_ERROR, message=f"Parse error: {problem}")
    return types.JSONRPCError(jsonrpc="2.0", id=None, error=error)


def _reply_to_non_message(given: Any) -> types.JSONRPCError | None:
    why = "not an object with a method"
    request_id = None
    if isinstance(given, dict):
        if given.keys() & {"method", "result", "error"}:
            return None
        if "tooLong" in given:  # The front's stand-in for a line past its limit.
            why = "LIMIT_EXCEEDED: a call may be 4 MiB at most"
        if type(given.get("id")) in (int, str):
            request_id = given["id"]
    error = types.ErrorData(code=types.INVALID_REQUEST, message=f"Invalid request: {why}")
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)


def _not_json(line: str) -> str | None:
    try:
        if line.strip():
            json.loads(line)
    except json.JSONDecodeError as problem:
        return str(problem)
    except (ValueError, RecursionError):  # The SDK has answered these.
        pass
    return None

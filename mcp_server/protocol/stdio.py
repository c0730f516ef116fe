"""Serving on stdio."""

import json
import re
import sys
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, cast

import anyio
import anyio.to_thread
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

if TYPE_CHECKING:
    from mcp.shared._stream_protocols import ReadStream, WriteStream


MAX_LINE_BYTES = 16 * 1024 * 1024
"""Room for the largest call, however its JSON is escaped."""
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w.:-]{0,100}")'


async def _lines() -> AsyncIterator[str]:
    """The client's messages. One past the limit is never held in memory: a short invalid one stands in for it."""
    stdin = sys.stdin.buffer
    while line := await anyio.to_thread.run_sync(stdin.readline, MAX_LINE_BYTES, abandon_on_cancel=True):
        if len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
            head, tail = line[:300], line[-300:]
            while not tail.endswith(b"\n") and (
                line := await anyio.to_thread.run_sync(stdin.readline, 1 << 20)
            ):
                tail = (tail + line[-300:])[-300:]
            found = re.search(_ID, head.partition(b'"params"')[0]) or re.search(_ID + rb"[^{}]*\}\s*$", tail)
            line = b'{"id":%s,"tooLong":true}' % (found[1] if found else b"null")
        yield line.decode(errors="replace")


async def serve(server: Server[Any]) -> None:
    async with stdio_server(cast("anyio.AsyncFile[str]", _lines())) as (reader, writer):
        messages = cast("ReadStream[SessionMessage | Exception]", _answering_garbage(reader, writer))
        await server.run(messages, writer, server.create_initialization_options())


async def _answering_garbage(
    reader: "ReadStream[SessionMessage | Exception]", writer: "WriteStream[SessionMessage]"
) -> AsyncIterator[SessionMessage | Exception]:
    """The SDK answers a bad request, but drops in silence a line that is no message at all."""
    async with reader:
        async for item in reader:
            if isinstance(item, ValidationError) and (reply := _reply_to(item)):
                await writer.send(SessionMessage(reply))
            yield item


def _reply_to(invalid: ValidationError) -> types.JSONRPCError | None:
    first = invalid.errors()[0]
    given, request_id = first["input"], None
    if first["type"] == "json_invalid":
        if not (problem := _not_json(given)):
            return None
        error = types.ErrorData(code=types.PARSE_ERROR, message=f"Parse error: {problem}")
    else:
        is_whole = len(first["loc"]) == 1 or first["type"] == "missing"
        if not is_whole or (isinstance(given, dict) and given.keys() & {"method", "result", "error"}):
            return None
        too_long = isinstance(given, dict) and "tooLong" in given
        why = "LIMIT_EXCEEDED: a call may be 4 MiB at most" if too_long else "not an object with a method"
        error = types.ErrorData(code=types.INVALID_REQUEST, message=f"Invalid request: {why}")
        request_id = (
            given.get("id") if isinstance(given, dict) and type(given.get("id")) in (int, str) else None
        )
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

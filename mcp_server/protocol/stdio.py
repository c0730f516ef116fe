"""Serving on stdio."""

import json
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, cast

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

if TYPE_CHECKING:
    from mcp.shared._stream_protocols import ReadStream, WriteStream


async def serve(server: Server[Any]) -> None:
    async with stdio_server() as (reader, writer):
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
        error = types.ErrorData(
            code=types.INVALID_REQUEST, message="Invalid request: not an object with a method"
        )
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

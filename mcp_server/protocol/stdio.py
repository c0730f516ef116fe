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
    """The SDK answers a bad request, but drops in silence a line that is not JSON at all."""
    async with reader:
        async for item in reader:
            if isinstance(item, ValidationError) and (problem := _not_json(item.errors()[0]["input"])):
                error = types.ErrorData(code=types.PARSE_ERROR, message=f"Parse error: {problem}")
                await writer.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=None, error=error)))
            yield item


def _not_json(line: object) -> str | None:
    try:
        if isinstance(line, str) and line.strip():
            json.loads(line)
    except json.JSONDecodeError as problem:
        return str(problem)
    except (ValueError, RecursionError):  # The SDK has answered these.
        pass
    return None

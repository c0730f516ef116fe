"""`POST /api/OPERATION`: the page's one way to read or change anything."""

import json
from typing import Any

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from mcp_server.base.errors import Code, MoorageError
from mcp_server.catalog import page_words
from mcp_server.console.access import Access
from mcp_server.host.host import Host
from mcp_server.host.wire import MAX_CALL_BYTES

_STATUSES: dict[Code, int] = {
    "INVALID_ARGUMENT": 400,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "LIMIT_EXCEEDED": 413,
    "INTERNAL": 500,
}


def status_of(error: MoorageError) -> int:
    return _STATUSES.get(error.code, 409)


def unauthorised(access: Access, request: Request) -> Response | None:
    if access.admits(request.headers.get("authorization", "").removeprefix("Bearer ")):
        return None
    error = MoorageError(
        "PERMISSION_DENIED", "The token is missing or out of date.", "Open the link that the console printed."
    )
    return JSONResponse(error.to_wire(), 401)


async def answer(host: Host, access: Access, request: Request) -> Response:
    if refusal := unauthorised(access, request):
        return refusal
    name = request.path_params["operation"]
    root = request.query_params.get("root")
    try:
        arguments = await _arguments(request)
        result = await to_thread.run_sync(_call, host, name, arguments, root)
        return JSONResponse(result)
    except MoorageError as error:
        return JSONResponse(page_words.refusal(error), status_of(error))


def _call(host: Host, name: str, arguments: Any, root: str | None) -> dict[str, Any]:
    """With `root` the person has a passing session there, as a command does. It owns what the call starts."""
    caller = host.person(root)
    try:
        return host.call(caller, name, arguments)
    finally:
        host.detach(caller)


async def _arguments(request: Request) -> Any:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_CALL_BYTES:
            raise MoorageError(
                "LIMIT_EXCEEDED", f"The call is over the limit of {MAX_CALL_BYTES:,} bytes.", "Send less."
            )
    try:
        return json.loads(body or "{}")
    except (ValueError, RecursionError) as problem:
        raise MoorageError(
            "INVALID_ARGUMENT", f"The body is not valid JSON: {problem}.", "Send the arguments as an object."
        ) from None

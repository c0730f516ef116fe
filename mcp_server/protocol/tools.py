"""`tools/call`, and asking the person for approval in either protocol era."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from mcp_server.base.errors import MoorageError
from mcp_server.base.invisible import made_visible
from mcp_server.protocol.door import Door

LONGEST_QUESTION = 12_000
_ABOUT_A_LANDING = "landing:"
_NO_FIELDS: dict[str, Any] = {"type": "object", "properties": {}}
_CONVERSATION_FIELDS = ("vscode.conversationId", "threadId")
"""Where VS Code and Codex name the calling chat, in a request's `_meta`."""


def as_text(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))


async def call_tool(
    door: Door, ctx: ServerRequestContext[Any], params: types.CallToolRequestParams, *, brief: bool
) -> types.CallToolResult | types.InputRequiredResult:
    try:
        result = await _call_asking_for_approval(door, ctx, params, brief=brief)
    except MoorageError as error:
        door.given_bindings.forget(_conversation(ctx))  # The error may tell of another binding.
        is_unknown_tool = error.code == "NOT_FOUND" and error.stage == "arguments"
        if is_unknown_tool:  # That is the protocol's error, and not a tool's.
            raise MCPError(types.INVALID_PARAMS, error.message, error.to_wire()) from None
        failure = error.to_brief_wire() if brief else error.to_wire()
        return types.CallToolResult(content=[types.TextContent(text=as_text(failure))], is_error=True)
    if isinstance(result, types.InputRequiredResult):
        return result
    if brief and not door.has_unnamed_chats:
        result = door.given_bindings.without_repeat(_conversation(ctx), params.name, result)
    content: list[types.ContentBlock] = [types.TextContent(text=as_text(result))]
    if activity := result.get("activity"):
        content.append(
            types.ResourceLink(
                uri=activity["logUri"], name=f"log of {activity['name']}", mime_type="text/plain"
            )
        )
    return types.CallToolResult(content=content, structured_content=result)


async def _call_asking_for_approval(
    door: Door, ctx: ServerRequestContext[Any], params: types.CallToolRequestParams, *, brief: bool
) -> dict[str, Any] | types.InputRequiredResult:
    """Make the call. If it needs approval and the client can ask its person, ask, and make it again."""
    conversation = _conversation(ctx)
    progress = None
    if ctx.meta and ctx.meta.get("progress_token") is not None:
        progress = ctx.session.report_progress
    call = partial(door.call, progress=progress, conversation=conversation, brief=brief)
    try:
        result = await call(params.name, _arguments_of(params))
    except MoorageError as refusal:
        # A call too long to show in a prompt is left to `moorage approvals`, which shows all of it.
        if refusal.code != "APPROVAL_REQUIRED" or not refusal.details.get("isWhole") or not _can_ask(ctx):
            raise
        question = f"Allow this {refusal.details['risk']}-risk call?\n\n{refusal.details['summary']}"
        answer = await _ask(ctx, params, refusal.details["requestId"], question)
        if isinstance(answer, types.InputRequiredResult):
            return answer
        if answer == "late":
            refusal.message = f"The answer came too late, and no longer applies. {refusal.message}"
        if answer not in ("accept", "decline"):
            raise
        await _record(door, refusal.details["requestId"], answer == "accept")
        result = await call(params.name, params.arguments)
    if _can_ask(ctx):
        return await _ask_about_held_landings(door, ctx, params, result, call)
    return result


def _arguments_of(params: types.CallToolRequestParams) -> dict[str, Any] | None:
    """A call that is repeated to carry an answer is about the landing that has had its fresh run already."""
    arguments = params.arguments or {}
    is_about_a_landing = (params.request_state or "").startswith(_ABOUT_A_LANDING)
    if not is_about_a_landing or "operationId" in arguments:  # With that id, it is replayed.
        return params.arguments
    return {name: value for name, value in arguments.items() if name != "fresh"}


async def _ask_about_held_landings(
    door: Door,
    ctx: ServerRequestContext[Any],
    params: types.CallToolRequestParams,
    result: dict[str, Any],
    call: Callable[[str, Any], Awaitable[dict[str, Any]]],
) -> dict[str, Any] | types.InputRequiredResult:
    """One after another, since each of a stack is held in its turn."""
    seconds = (params.arguments or {}).get("waitSeconds", 45)
    while request_id := _held_request_in(result):
        question = await door.summary_of(request_id)
        if len(question) > LONGEST_QUESTION:
            break
        answer = await _ask(ctx, params, f"{_ABOUT_A_LANDING}{request_id}", question)
        if isinstance(answer, types.InputRequiredResult):
            return answer
        if answer not in ("accept", "decline"):
            break
        await _record(door, request_id, answer == "accept")
        params = params.model_copy(update={"input_responses": None})
        result = await call(
            "workspace.landing", {"landingId": result["landing"]["id"], "waitSeconds": seconds}
        )
    return result


def _held_request_in(result: dict[str, Any]) -> str | None:
    if "landing" not in result:
        return None
    landings = [*result.get("parents", ()), result["landing"]]
    return next((landing["requestId"] for landing in landings if landing["state"] == "held"), None)


def _conversation(ctx: ServerRequestContext[Any]) -> str | None:
    meta = dict(ctx.meta or {})
    for name in _CONVERSATION_FIELDS:
        if meta.get(name):
            return str(meta[name])[:200]
    return None


def _can_ask(ctx: ServerRequestContext[Any]) -> bool:
    capabilities = ctx.session.client_capabilities
    if capabilities is None or capabilities.elicitation is None:
        return False
    offered = capabilities.elicitation
    # A client that names neither mode takes forms.
    return offered.form is not None or offered.url is None


async def _ask(
    ctx: ServerRequestContext[Any], params: types.CallToolRequestParams, request_id: str, text: str
) -> str | types.InputRequiredResult:
    """The person's answer, or `late` for one that was given to an earlier request."""
    message = made_visible(text)
    if ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
        try:
            elicited = await ctx.session.elicit_form(message, _NO_FIELDS, ctx.request_id)
        except MCPError:
            return "cancel"
        return elicited.action
    # In the stateless era the client repeats the call, carrying the answer. An answer counts only for
    # the request that this very call has just been refused with.
    response = (params.input_responses or {}).get("approval")
    if isinstance(response, types.ElicitResult):
        if params.request_state == request_id:
            return response.action
        return "late"
    question = types.ElicitRequestFormParams(message=message, requested_schema=_NO_FIELDS)
    return types.InputRequiredResult(
        input_requests={"approval": types.ElicitRequest(params=question)}, request_state=request_id
    )


async def _record(door: Door, request_id: str, approve: bool) -> None:
    try:
        await door.relay_answer(request_id, approve)
    except MoorageError as error:
        if error.code != "INVALID_STATE":  # Already answered elsewhere: that answer stands.
            raise

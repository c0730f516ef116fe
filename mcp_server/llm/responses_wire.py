"""One streamed request in OpenAI's Responses format, the only one in which its reasoning models take tools."""

import json
from typing import Any

import openai
from openai.types.responses import Response, ResponseUsage

from mcp_server.llm.faults import Fault, classify, whole_object
from mcp_server.llm.messages import Message, Reply, Request, StopReason, ToolCall, Usage
from mcp_server.llm.openai_wire import client_options
from mcp_server.llm.routing import Choice


async def stream(choice: Choice, request: Request, reply: Reply) -> None:
    """Fill in `reply`, or raise a Fault."""
    streaming = False
    ending = None
    items: list[dict[str, Any]] = []
    try:
        async with (
            openai.AsyncOpenAI(**client_options(choice.provider)) as client,
            await client.responses.create(stream=True, **encode(choice, request)) as events,
        ):
            streaming = True
            async for event in events:
                if event.type in ("response.output_text.delta", "response.refusal.delta"):
                    reply.pieces.append(event.delta)
                elif event.type == "response.output_item.done":
                    items.append(event.item.to_dict(exclude_none=True))
                elif event.type in ("response.completed", "response.incomplete", "response.failed"):
                    ending = event.response
    except Exception as failure:
        raise classify(failure, choice.provider, streaming=streaming) from failure
    if ending is None:
        raise Fault("broken", "the stream ended before the reply did")
    if ending.error:
        raise Fault("broken", ending.error.message)
    _fill_in(reply, ending, items)


def _fill_in(reply: Reply, ending: Response, items: list[dict[str, Any]]) -> None:
    if ending.usage:
        reply.usage = _usage(ending.usage)
    reply.calls = [
        ToolCall(item["call_id"], item["name"], whole_object(item["arguments"]))
        for item in items
        if item["type"] == "function_call"
    ]
    if ending.incomplete_details and ending.incomplete_details.reason:
        is_filtered = ending.incomplete_details.reason == "content_filter"
        reply.stop_reason = "refusal" if is_filtered else "max_tokens"
        return
    if any(item["type"] == "reasoning" for item in items):
        reply.verbatim = items
    reply.stop_reason = _stop_reason_of_whole_reply(reply, items)


def _stop_reason_of_whole_reply(reply: Reply, items: list[dict[str, Any]]) -> StopReason:
    for item in items:
        if any(part["type"] == "refusal" for part in item.get("content", ())):
            return "refusal"
    if reply.calls:
        return "tool_use"
    return "end_turn"


def _usage(usage: ResponseUsage) -> Usage:
    cached = 0
    if usage.input_tokens_details:
        cached = usage.input_tokens_details.cached_tokens
    return Usage(usage.input_tokens - cached, usage.output_tokens, cached)


def encode(choice: Choice, request: Request) -> dict[str, Any]:
    return {
        "model": choice.card.name,
        "max_output_tokens": choice.card.reply_tokens_within(request.max_tokens),
        "instructions": request.system,
        "input": [item for message in request.messages for item in _items(message, choice)],
        # A strict schema could have no optional argument.
        "tools": [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.schema,
                "strict": False,
            }
            for tool in request.tools
        ],
        # The provider keeps nothing, so reasoning goes there and back in encrypted form.
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }


def _items(message: Message, choice: Choice) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.call_id, "output": message.text}]
    if message.role == "user":
        pictures = [
            {"type": "input_image", "image_url": image.data_url, "detail": "auto"} for image in message.images
        ]
        return [{"role": "user", "content": [*pictures, {"type": "input_text", "text": message.text}]}]
    verbatim = message.verbatim_for(choice.provider.name, choice.card.name)
    if verbatim:
        return list(verbatim)
    items = []
    if message.text:
        items.append({"role": "assistant", "content": message.text})
    for call in message.calls:
        arguments = json.dumps(call.arguments or {}, ensure_ascii=False)
        items.append({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
    return items

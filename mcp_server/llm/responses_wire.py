"""One streamed request in OpenAI's Responses format, the only one in which its reasoning models take tools."""

import json
from typing import Any

import openai

from mcp_server.llm.faults import Fault, classify, whole_object
from mcp_server.llm.messages import Message, Reply, Request, ToolCall, Usage
from mcp_server.llm.openai_wire import client_options
from mcp_server.llm.routing import Choice


async def stream(choice: Choice, request: Request, reply: Reply) -> None:
    """Fill in `reply`, or raise a Fault."""
    streaming, ending = False, None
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
    if ending is None or ending.error:
        raise Fault("broken", ending.error.message if ending else "the stream ended before the reply did")
    if usage := ending.usage:
        cached = usage.input_tokens_details.cached_tokens if usage.input_tokens_details else 0
        reply.usage = Usage(usage.input_tokens - cached, usage.output_tokens, cached)
    reply.calls = [
        ToolCall(item["call_id"], item["name"], whole_object(item["arguments"]))
        for item in items
        if item["type"] == "function_call"
    ]
    if cut_by := ending.incomplete_details and ending.incomplete_details.reason:
        reply.stop_reason = "refusal" if cut_by == "content_filter" else "max_tokens"
        return
    if any(item["type"] == "reasoning" for item in items):
        reply.verbatim = items
    refused = any(part["type"] == "refusal" for item in items for part in item.get("content", ()))
    reply.stop_reason = "refusal" if refused else "tool_use" if reply.calls else "end_turn"


def encode(choice: Choice, request: Request) -> dict[str, Any]:
    return {
        "model": choice.card.name,
        "max_output_tokens": min(request.max_tokens or choice.card.reply_tokens, choice.card.reply_tokens),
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
        urls = (f"data:{image.media_type};base64,{image.base64}" for image in message.images)
        pictures = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]
        return [{"role": "user", "content": [*pictures, {"type": "input_text", "text": message.text}]}]
    return list(message.verbatim_for(choice.provider.name, choice.card.name)) or [
        *([{"role": "assistant", "content": message.text}] if message.text else []),
        *(
            {
                "type": "function_call",
                "call_id": call.id,
                "name": call.name,
                "arguments": json.dumps(call.arguments or {}, ensure_ascii=False),
            }
            for call in message.calls
        ),
    ]

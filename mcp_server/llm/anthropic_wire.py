"""One streamed request in Anthropic's Messages format."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import anthropic

from mcp_server.llm.faults import Fault, classify, whole_object
from mcp_server.llm.messages import Message, Reply, Request, StopReason, ToolCall, Usage
from mcp_server.llm.routing import Choice

_STOP_REASONS: dict[str, StopReason] = {
    "tool_use": "tool_use",
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "pause_turn": "pause_turn",
    "refusal": "refusal",
}
_CACHED = {"cache_control": {"type": "ephemeral"}}


async def stream(choice: Choice, request: Request, reply: Reply) -> None:
    """Fill in `reply`, or raise a Fault."""
    provider = choice.provider
    written: dict[int, list[str]] = defaultdict(list)
    streaming = finished = False
    try:
        async with (
            anthropic.AsyncAnthropic(
                api_key=provider.token,
                base_url=provider.endpoint,
                timeout=anthropic.Timeout(provider.idle_seconds, connect=provider.connect_seconds),
                max_retries=0,
                default_headers=provider.headers(anthropic.omit),
            ) as client,
            client.messages.stream(**encode(choice, request)) as events,
        ):
            streaming = True
            async for event in events:
                if event.type == "text":
                    reply.pieces.append(event.text)
                elif event.type == "content_block_delta" and event.delta.type == "input_json_delta":
                    written[event.index].append(event.delta.partial_json)
                elif event.type in ("message_start", "message_delta"):
                    reply.usage = _usage(events.current_message_snapshot.usage)
                elif event.type == "message_stop":
                    finished = True
            # The SDK raises nothing when a stream is cut cleanly.
            message = events.current_message_snapshot if finished else None
    except Exception as failure:
        raise classify(failure, provider, streaming=streaming) from failure
    if message is None or message.stop_reason is None:
        raise Fault("broken", "the stream ended before the reply did")
    if message.stop_reason == "schema_enforcement_failed":
        raise Fault("broken", "the provider withdrew the reply: it did not match its schema")
    reply.pieces = [block.text for block in message.content if block.type == "text"]
    # The SDK completes half-written JSON, so the arguments are read from what was really sent.
    reply.calls = [
        ToolCall(
            block.id, block.name, whole_object("".join(written[index])) if written[index] else block.input
        )
        for index, block in enumerate(message.content)
        if block.type == "tool_use"
    ]
    if any(block.type in ("thinking", "redacted_thinking") for block in message.content):
        reply.verbatim = [
            block.to_dict(exclude_none=True)
            for block in message.content
            if block.type != "text" or block.text
        ]
    reply.stop_reason = _STOP_REASONS.get(message.stop_reason, "end_turn")


def _usage(usage: anthropic.types.Usage) -> Usage:
    return Usage(
        usage.input_tokens or 0,
        usage.output_tokens or 0,
        usage.cache_read_input_tokens or 0,
        usage.cache_creation_input_tokens or 0,
    )


def encode(choice: Choice, request: Request) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": choice.card.name,
        "max_tokens": min(request.max_tokens or choice.card.reply_tokens, choice.card.reply_tokens),
        "messages": _turns(request.messages, choice.card.name),
    }
    if request.system:
        body["system"] = [{"type": "text", "text": request.system}]
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in request.tools
        ]
        # One mark covers the tools and the system prompt, and one the conversation so far. A request
        # without tools is a one-off, and writing to the cache costs more than not using it.
        for blocks in filter(None, [body.get("system"), body["messages"][-1]["content"]]):
            if "thinking" not in blocks[-1]["type"]:
                blocks[-1] = blocks[-1] | _CACHED
    return body


def _turns(messages: Sequence[Message], model: str) -> list[dict[str, Any]]:
    """Neighbours on the same side share a turn: all of a reply's tool results must be in the next one."""
    turns: list[dict[str, Any]] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        blocks = _blocks(message, model)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns


def _blocks(message: Message, model: str) -> list[dict[str, Any]]:
    if message.role == "tool":
        result = {"tool_use_id": _id(message.call_id), "content": message.text, "is_error": message.is_error}
        return [{"type": "tool_result", **result}]
    if message.verbatim and message.model == model:
        return list(message.verbatim)
    return [
        *(
            {
                "type": "image",
                "source": {"type": "base64", "media_type": image.media_type, "data": image.base64},
            }
            for image in message.images
        ),
        *([{"type": "text", "text": message.text}] if message.text.strip() else []),
        *(
            {"type": "tool_use", "id": _id(call.id), "name": call.name, "input": call.arguments or {}}
            for call in message.calls
        ),
    ]


def _id(call_id: str) -> str:
    """After a fallback, the conversation holds ids that another provider made up."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", call_id)

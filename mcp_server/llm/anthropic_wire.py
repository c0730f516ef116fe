"""One streamed request in Anthropic's Messages format."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import anthropic

from mcp_server.llm.faults import Fault, classify, whole_object
from mcp_server.llm.messages import Message, Reply, Request, StopReason, ToolCall, Usage
from mcp_server.llm.providers import Provider
from mcp_server.llm.routing import Choice

_STOP_REASONS: dict[str, StopReason] = {
    "tool_use": "tool_use",
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "window_full",
    "pause_turn": "pause_turn",
    "refusal": "refusal",
}
_CACHED = {"cache_control": {"type": "ephemeral"}}


def client_options(provider: Provider) -> dict[str, Any]:
    return {
        "api_key": provider.token,
        "base_url": provider.endpoint,
        "timeout": anthropic.Timeout(provider.idle_seconds, connect=provider.connect_seconds),
        "max_retries": 0,
        "default_headers": provider.headers(anthropic.omit),
    }


def limits(choice: Choice, seconds: float) -> tuple[int | None, int | None]:
    """The model's window and its longest reply, as the provider states them."""
    with anthropic.Anthropic(**client_options(choice.provider)) as client:
        facts = client.models.retrieve(choice.card.name, timeout=seconds)
    return facts.max_input_tokens, facts.max_tokens


async def stream(choice: Choice, request: Request, reply: Reply) -> None:
    """Fill in `reply`, or raise a Fault."""
    provider = choice.provider
    json_pieces: dict[int, list[str]] = defaultdict(list)
    streaming = False
    finished = False
    body, reply.prefix = encode(choice, request)
    try:
        async with (
            anthropic.AsyncAnthropic(**client_options(provider)) as client,
            client.messages.stream(**body) as events,
        ):
            streaming = True
            async for event in events:
                if event.type == "text":
                    reply.pieces.append(event.text)
                elif event.type == "content_block_delta" and event.delta.type == "input_json_delta":
                    json_pieces[event.index].append(event.delta.partial_json)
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
    _fill_in(reply, message.content, json_pieces)
    reply.stop_reason = _STOP_REASONS.get(message.stop_reason, "end_turn")


def _fill_in(
    reply: Reply, blocks: Sequence[anthropic.types.ContentBlock], json_pieces: dict[int, list[str]]
) -> None:
    """`json_pieces` holds each tool call's arguments as they were streamed, by the index of its block."""
    reply.pieces = [block.text for block in blocks if block.type == "text"]
    for index, block in enumerate(blocks):
        if block.type != "tool_use":
            continue
        arguments: dict[str, Any] | None = block.input
        if json_pieces[index]:
            # The SDK completes half-written JSON, so the arguments are read from what was really sent.
            arguments = whole_object("".join(json_pieces[index]))
        reply.calls.append(ToolCall(block.id, block.name, arguments))
    if any(block.type in ("thinking", "redacted_thinking") for block in blocks):
        reply.verbatim = [
            block.to_dict(exclude_none=True) for block in blocks if block.type != "text" or block.text
        ]


def _usage(usage: anthropic.types.Usage) -> Usage:
    return Usage(
        usage.input_tokens or 0,
        usage.output_tokens or 0,
        usage.cache_read_input_tokens or 0,
        usage.cache_creation_input_tokens or 0,
    )


def encode(choice: Choice, request: Request) -> tuple[dict[str, Any], str]:
    """The request's body, and the digest of its text."""
    turns, digest = _turns(choice, request)
    body: dict[str, Any] = {
        "model": choice.card.name,
        "max_tokens": choice.card.reply_tokens_within(request.max_tokens),
        "messages": turns,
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
        if request.system:
            _mark_for_cache(body["system"])
        _mark_for_cache(turns[-1]["content"])
    return body, digest


def _mark_for_cache(blocks: list[dict[str, Any]]) -> None:
    if "thinking" not in blocks[-1]["type"]:
        blocks[-1] = blocks[-1] | _CACHED


def _turns(choice: Choice, request: Request) -> tuple[list[dict[str, Any]], str]:
    """Neighbours on the same side share a turn: all of a reply's tool results must be in the next one.

    Thinking is signed together with all that came before it, so it is left out once any of that has changed.
    """
    turns: list[dict[str, Any]] = []
    so_far = hashlib.sha256(json.dumps([request.system, [vars(tool) for tool in request.tools]]).encode())
    for message in request.messages:
        role = "assistant" if message.role == "assistant" else "user"
        signed = message.verbatim_for(choice.provider.name, choice.card.name)
        if signed and message.prefix == so_far.hexdigest():
            blocks = list(signed)
        else:
            blocks = _blocks(message)
        so_far.update(json.dumps(blocks).encode())
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns, so_far.hexdigest()


def _blocks(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        result = {"tool_use_id": _id(message.call_id), "content": message.text, "is_error": message.is_error}
        return [{"type": "tool_result", **result}]
    blocks: list[dict[str, Any]] = []
    for image in message.images:
        source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
        blocks.append({"type": "image", "source": source})
    if message.text.strip():
        blocks.append({"type": "text", "text": message.text})
    for call in message.calls:
        blocks.append(
            {"type": "tool_use", "id": _id(call.id), "name": call.name, "input": call.arguments or {}}
        )
    return blocks


def _id(call_id: str) -> str:
    """After a fallback, the conversation holds ids that another provider made up."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", call_id)

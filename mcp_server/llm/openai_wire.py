"""One streamed request in OpenAI's chat format, which most other providers also speak."""

import json
from dataclasses import dataclass, field
from typing import Any

import openai
from openai.types.chat.chat_completion_chunk import ChoiceDeltaToolCall

from mcp_server.base.database import new_id
from mcp_server.llm.faults import Fault, classify, whole_object
from mcp_server.llm.messages import Message, Reply, Request, StopReason, ToolCall, Usage
from mcp_server.llm.providers import Provider
from mcp_server.llm.routing import Choice

_STOP_REASONS: dict[str, StopReason] = {
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}


@dataclass
class _Draft:
    """A tool call whose pieces are still arriving."""

    index: int
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None
    """Where Gemini puts the signature of the thought that led to the call."""


def _add(drafts: list[_Draft], piece: ChoiceDeltaToolCall) -> None:
    name = ""
    arguments = ""
    if piece.function:
        name = piece.function.name or ""
        arguments = piece.function.arguments or ""
    index = piece.index or 0
    draft = next((earlier for earlier in reversed(drafts) if earlier.index == index), None)
    if draft is None or _begins_another_call(piece, name, draft):
        draft = _Draft(index)
        drafts.append(draft)
    draft.id = draft.id or piece.id or ""
    draft.name = draft.name or name
    draft.extra_content = getattr(piece, "extra_content", None) or draft.extra_content
    draft.arguments.append(arguments)


def _begins_another_call(piece: ChoiceDeltaToolCall, name: str, draft: _Draft) -> bool:
    """Some providers send no index, or 0 for every call. Then a name under another id begins the next one."""
    if not (name and draft.name):
        return False
    if piece.id:
        return piece.id != draft.id
    return piece.index is None


def client_options(provider: Provider) -> dict[str, Any]:
    return {
        "api_key": provider.token,
        "default_headers": provider.headers(openai.omit),
        "base_url": provider.endpoint,
        "timeout": openai.Timeout(provider.idle_seconds, connect=provider.connect_seconds),
        "max_retries": 0,
    }


def limits(choice: Choice, seconds: float) -> tuple[int | None, int | None]:
    """The model's window, where the server lists it: vLLM, OpenRouter and llama.cpp do, and OpenAI does not."""
    with openai.OpenAI(**client_options(choice.provider)) as client:
        listed = {model.id: model.to_dict() for model in client.models.list(timeout=seconds).data}
    facts: Any = listed.get(choice.card.name, {})
    window = facts.get("max_model_len") or facts.get("context_length") or facts.get("meta", {}).get("n_ctx")
    return window, (facts.get("top_provider") or {}).get("max_completion_tokens")


async def stream(choice: Choice, request: Request, reply: Reply) -> None:
    """Fill in `reply`, or raise a Fault."""
    drafts: list[_Draft] = []
    reasoning = ""
    streaming = False
    finish_reason = None
    try:
        async with (
            openai.AsyncOpenAI(**client_options(choice.provider)) as client,
            await client.chat.completions.create(stream=True, **encode(choice, request)) as chunks,
        ):
            streaming = True
            async for chunk in chunks:
                if chunk.usage:
                    reply.usage = _usage(chunk.usage)
                for part in chunk.choices or ():
                    finish_reason = part.finish_reason or finish_reason
                    if part.delta:
                        reply.pieces.append(part.delta.content or part.delta.refusal or "")
                        reasoning += getattr(part.delta, "reasoning_content", None) or ""
                        for piece in part.delta.tool_calls or ():
                            _add(drafts, piece)
    except Exception as failure:
        raise classify(failure, choice.provider, streaming=streaming) from failure
    if finish_reason is None:
        raise Fault("broken", "the stream ended before the reply did")
    if finish_reason in ("error", "abort", "insufficient_system_resource"):  # OpenRouter, vLLM, DeepSeek.
        raise Fault("broken", f"the provider gave up on the reply: {finish_reason}")
    drafts.sort(key=lambda draft: draft.index)
    reply.calls = [
        ToolCall(draft.id or new_id("call"), draft.name, whole_object("".join(draft.arguments)))
        for draft in drafts
    ]
    if reasoning or any(draft.extra_content for draft in drafts):
        reply.verbatim = [{"reasoning": reasoning, "extras": [draft.extra_content for draft in drafts]}]
    reply.stop_reason = _STOP_REASONS.get(finish_reason, "end_turn")


def _usage(usage: openai.types.CompletionUsage) -> Usage:
    cached = 0
    if usage.prompt_tokens_details:
        cached = usage.prompt_tokens_details.cached_tokens or 0
    return Usage((usage.prompt_tokens or 0) - cached, usage.completion_tokens or 0, cached)


def encode(choice: Choice, request: Request) -> dict[str, Any]:
    # OpenAI's newer models refuse the older name, and many compatible servers know no other.
    limit = "max_completion_tokens" if choice.provider.is_vendor else "max_tokens"
    messages = []
    if request.system:
        messages.append({"role": "system", "content": request.system})
    for message in request.messages:
        if message.text or message.calls or message.images:
            messages.append(_message(message, choice))
    body: dict[str, Any] = {
        "model": choice.card.name,
        limit: choice.card.reply_tokens_within(request.max_tokens),
        "messages": messages,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": tool.name, "description": tool.description, "parameters": tool.schema},
            }
            for tool in request.tools
        ]
    return body


def _message(message: Message, choice: Choice) -> dict[str, Any]:
    encoded: dict[str, Any] = {"role": message.role, "content": message.text or None}
    if message.role == "tool":
        encoded["tool_call_id"] = message.call_id
    if message.images:
        pictures = [{"type": "image_url", "image_url": {"url": image.data_url}} for image in message.images]
        encoded["content"] = [*pictures, {"type": "text", "text": message.text}]
    if message.calls:
        encoded["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {
                    "name": call.name,
                    "arguments": json.dumps(call.arguments or {}, ensure_ascii=False),
                },
            }
            for call in message.calls
        ]
    # DeepSeek and Gemini refuse a conversation that has lost these.
    for kept in message.verbatim_for(choice.provider.name, choice.card.name):
        if kept.get("reasoning"):
            encoded["reasoning_content"] = kept["reasoning"]
        for call, extra in zip(encoded.get("tool_calls", ()), kept.get("extras", ()), strict=False):
            if extra:
                call["extra_content"] = extra
    return encoded

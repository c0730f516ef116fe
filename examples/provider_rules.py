"""What the real providers are documented to refuse with status 400, for the scripted model to refuse too."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def tokens_in(body: Json) -> int:
    """An image counts as a thousand tokens, however many bytes it has."""
    return len(re.sub(r"[A-Za-z0-9+/]{4000,}", "i" * 4000, json.dumps(body, ensure_ascii=False))) // 4


def signature(body: Json, earlier: list[Json]) -> str:
    """Anthropic signs thinking together with the system prompt, the tools and the messages before it."""

    def plain(blocks: Any) -> list[Json]:
        listed = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks or []
        return [{name: value for name, value in block.items() if name != "cache_control"} for block in listed]

    covered = [
        plain(body.get("system")),
        plain(body.get("tools")),
        [plain(each["content"]) for each in earlier],
    ]
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def refusal(path: str, body: Json, window: int, longest_reply: int) -> str | None:
    rules = _anthropic if path.endswith("/messages") else _responses if path.endswith("/responses") else _chat
    if not body.get("model"):
        return "model: Field required"
    if tokens_in(body) > window:
        return f"prompt is too long: {tokens_in(body)} tokens > {window} maximum"
    if rules is _anthropic and not 0 < body.get("max_tokens", 0) <= longest_reply:
        return f"max_tokens: required, and at most {longest_reply}"
    return next(rules(body), None)


def _tool_names(names: list[str], longest: int) -> Iterator[str]:
    if len(set(names)) < len(names):
        yield "tools: names must be unique"
    yield from (
        f"tools: {name!r} is not a valid name"
        for name in names
        if not re.fullmatch(rf"[a-zA-Z0-9_-]{{1,{longest}}}", name)
    )


def _anthropic(body: Json) -> Iterator[str]:
    yield from _tool_names([tool["name"] for tool in body.get("tools", [])], 128)
    if any(
        {"anyOf", "oneOf", "allOf"} & tool.get("input_schema", {}).keys() for tool in body.get("tools", [])
    ):
        yield "input_schema does not support oneOf, allOf, or anyOf at the top level"
    if json.dumps(body).count('"cache_control": {') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided"
    awaited: set[str] = set()
    for index, message in enumerate(body["messages"]):
        if message["role"] == "system":
            continue
        blocks = message["content"] if isinstance(message["content"], list) else []
        if not message["content"] or any(
            each["type"] == "text" and not each["text"].strip() for each in blocks
        ):
            yield f"messages.{index}: text content blocks must contain non-whitespace text"
        results = [each.get("tool_use_id") for each in blocks]
        if set(results[: len(awaited)]) != awaited or any(results[len(awaited) :]):
            yield f"messages.{index}: each tool_use needs its tool_result at the start of the next message"
        awaited = {each["id"] for each in blocks if each["type"] == "tool_use"}
        if any(
            each["type"] == "thinking" and each["signature"] != signature(body, body["messages"][:index])
            for each in blocks
        ):
            yield f"messages.{index}: Invalid `signature` in `thinking` block"
    if awaited:
        yield "messages: tool_use ids were found without tool_result blocks"


def _chat(body: Json) -> Iterator[str]:
    model = body["model"]
    yield from _tool_names([tool["function"]["name"] for tool in body.get("tools", [])], 64)
    if body.get("tools") and re.match(r"gpt-[6-9]", model):
        yield f"Function tools are not supported for {model} in /v1/chat/completions. Please use /v1/responses."
    awaited: set[str] = set()
    for message in body["messages"]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in awaited:
                yield "messages with role 'tool' must be a response to a preceding message with 'tool_calls'"
            awaited.discard(message["tool_call_id"])
            continue
        if awaited:
            break
        calls = message.get("tool_calls", [])
        awaited = {call["id"] for call in calls}
        if calls and model.startswith("deepseek") and "reasoning_content" not in message:
            yield "Missing `reasoning_content` field in the assistant message"
        if calls and model.startswith("gemini") and "extra_content" not in calls[0]:
            yield "Function call is missing a thought_signature"
    if awaited:
        yield "An assistant message with 'tool_calls' must be followed by tool messages responding to each"


def _responses(body: Json) -> Iterator[str]:
    yield from _tool_names([tool["name"] for tool in body.get("tools", []) if tool["type"] == "function"], 64)
    items = body["input"]
    calls, outputs = (
        {each["call_id"] for each in items if each.get("type") == kind}
        for kind in ("function_call", "function_call_output")
    )
    yield from (f"No tool output found for function call {each}" for each in calls - outputs)
    yield from (f"No tool call found for function call output {each}" for each in outputs - calls)
    if body.get("store") is False and any(
        each.get("type") == "reasoning" and not each.get("encrypted_content") for each in items
    ):
        yield "Item not found. Items are not persisted when `store` is set to false."

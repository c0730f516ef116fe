"""What a model really offers: the limits that its provider states, and whether it is shown all that it is sent."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

from mcp_server.llm.messages import Reply, Request
from mcp_server.llm.routing import Choice

LONGEST_REPLY = 64_000
"""A longer allowance would take room from the conversation, and no turn needs it."""
_stated: dict[tuple[str, str], tuple[int, int]] = {}


def with_stated_limits(choice: Choice) -> Choice:
    """Limits that config.toml leaves open come from the provider, which a process asks once. Else defaults stay."""
    card = choice.card
    has_window = "context_tokens" in card.model_fields_set
    if has_window and card.max_tokens:
        return choice
    stated_window, stated_reply = _stated_limits(choice)
    window = card.context_tokens
    if stated_window and not has_window:
        window = stated_window
    max_tokens = card.max_tokens
    if stated_reply and not max_tokens:
        max_tokens = min(stated_reply, LONGEST_REPLY, window // 4)
    return replace(choice, card=card.model_copy(update={"context_tokens": window, "max_tokens": max_tokens}))


def _stated_limits(choice: Choice) -> tuple[int, int]:
    """The model's window and its longest reply, in tokens. 0 is a limit that the provider does not state."""
    key = (choice.provider.endpoint, choice.card.name)
    if key not in _stated:
        _stated[key] = (0, 0)
        with suppress(Exception):  # Many compatible servers have no such listing, or one of their own shape.
            wire = import_module(f"mcp_server.llm.{choice.provider.type}_wire")
            window, longest_reply = wire.limits(choice, seconds=3)
            _stated[key] = (int(window or 0), int(longest_reply or 0))
    return _stated[key]


def unseen_part(request: Request, reply: Reply) -> str | None:
    """What a server has silently dropped, judged by the number of tokens that it says it read."""
    tokens_read = reply.usage.total - reply.usage.output_tokens
    messages_text = " ".join([request.system, *(message.text for message in request.messages)])
    tools_text = " ".join(f"{tool.name} {tool.description}" for tool in request.tools)
    schemas_text = json.dumps([tool.schema for tool in request.tools])
    size = len(messages_text.encode()) + len(schemas_text) + len(tools_text)
    # Windows are powers of two, and few texts have five bytes to a token.
    fills_a_window = any(0 <= 2**power - tokens_read <= 8 for power in range(11, 16))
    if fills_a_window and size / 5 > tokens_read:
        return (
            f"Its server cut the request to {tokens_read:,} tokens. Raise its context length (for Ollama, "
            "OLLAMA_CONTEXT_LENGTH), and set the model's context_tokens to the same."
        )
    has_called = reply.calls or any(message.calls for message in request.messages)
    word_count = len(re.findall(r"\w+", f"{messages_text} {tools_text}"))
    argument_count = sum(len(tool.schema.get("properties", ())) for tool in request.tools)
    # A word is at least one token, and a tool's argument, with its type, at least five.
    fewest_tokens = word_count + 5 * argument_count
    if tokens_read and request.tools and not has_called and tokens_read < fewest_tokens:
        return (
            f"It read only {tokens_read:,} tokens, too few to hold the tools. Its chat template drops them, or its "
            "server cuts the context. Use a template with tools (for llama.cpp, --jinja) and a longer context."
        )
    return None

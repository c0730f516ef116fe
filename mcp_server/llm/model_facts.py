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
_stated: dict[tuple[str, str], tuple[int | None, int | None]] = {}


def with_stated_limits(choice: Choice) -> Choice:
    """Limits that config.toml leaves open come from the provider, which a process asks once. Else defaults stay."""
    card, key = choice.card, (choice.provider.endpoint, choice.card.name)
    has_window = "context_tokens" in card.model_fields_set
    if has_window and card.max_tokens:
        return choice
    if key not in _stated:
        _stated[key] = (None, None)
        with suppress(Exception):  # Many compatible servers have no such listing, or one of their own shape.
            window, longest = import_module(f"mcp_server.llm.{choice.provider.type}_wire").limits(choice, 3)
            _stated[key] = (window and int(window), longest and int(longest))
    window, longest = _stated[key]
    window = card.context_tokens if has_window or not window else window
    reply = card.max_tokens or (longest and min(longest, LONGEST_REPLY, window // 4))
    return replace(choice, card=card.model_copy(update={"context_tokens": window, "max_tokens": reply}))


def unseen_part(request: Request, reply: Reply) -> str | None:
    """What a server has silently dropped, judged by the number of tokens that it says it read."""
    seen = reply.usage.total - reply.usage.output_tokens
    said = " ".join([request.system, *(message.text for message in request.messages)])
    tools = " ".join(f"{tool.name} {tool.description}" for tool in request.tools)
    size = len(said.encode()) + len(json.dumps([tool.schema for tool in request.tools])) + len(tools)
    # Windows are powers of two, and few texts have five bytes to a token.
    if any(0 <= 2**power - seen <= 8 for power in range(11, 16)) and size / 5 > seen:
        return (
            f"Its server cut the request to {seen:,} tokens. Raise its context length (for Ollama, "
            "OLLAMA_CONTEXT_LENGTH), and set the model's context_tokens to the same."
        )
    has_called = reply.calls or any(message.calls for message in request.messages)
    # A word is at least one token, and a tool's argument, with its type, at least five.
    least = len(re.findall(r"\w+", f"{said} {tools}")) + 5 * sum(
        len(tool.schema.get("properties", ())) for tool in request.tools
    )
    if seen and tools and not has_called and seen < least:
        return (
            f"It read only {seen:,} tokens, too few to hold the tools. Its chat template drops them, or its server "
            "cuts the context. Use a template with tools (for llama.cpp, --jinja) and a longer context."
        )
    return None

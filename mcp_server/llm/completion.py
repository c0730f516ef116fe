"""One question and one answer, for titles, extraction and planning."""

import json
import re
import threading
import time
from collections.abc import Sequence
from typing import Any

from mcp_server.base.config import Config
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.llm import pool
from mcp_server.llm.messages import Image, Message, Reply, Request
from mcp_server.llm.routing import Purpose, choose

_OPENING = re.compile(r"[{\[]")
_MOST_BRACKETS = 2000


def complete(
    config: Config,
    *,
    secrets: Secrets,
    system: str,
    prompt: str,
    purpose: Purpose = "planning",
    model: str | None = None,
    seconds: float = 60,
    max_tokens: int = 4096,
    images: Sequence[Image] = (),
    conversation: str | None = None,
    cancelled: threading.Event | None = None,
) -> Reply:
    """The reply, with its `text` and `usage`. `seconds` covers all of it: waiting for a slot, and retries.

    Raises NO_PROVIDER when none is configured, and TARGET_UNAVAILABLE when none answers in time.
    """
    choices = choose(config, purpose, model=model, images=bool(images))
    deadline = time.monotonic() + seconds
    stop = cancelled or threading.Event()
    reply = pool.ask(
        config,
        choices,
        Request(system, [Message("user", secrets.mask(prompt), images)], max_tokens=max_tokens),
        give_up=lambda: stop.is_set() or time.monotonic() > deadline,
        conversation=conversation,
    )
    if reply.stop_reason == "stopped":
        why = "was cancelled" if stop.is_set() else f"took over {seconds:g} s"
        raise MoorageError("TARGET_UNAVAILABLE", f"The call to {reply.provider} {why}.", "Try again.")
    return reply


def json_values(text: str) -> list[Any]:
    """The outermost JSON objects and arrays in a reply. Prose has brackets too, so the first may not be the answer."""
    decoder = json.JSONDecoder()
    values = []
    end = 0
    for _ in range(_MOST_BRACKETS):
        opening = _OPENING.search(text, end)
        if not opening:
            break
        try:
            value, end = decoder.raw_decode(text, opening.start())
            values.append(value)
        except (ValueError, RecursionError):
            end = opening.end()
    return values

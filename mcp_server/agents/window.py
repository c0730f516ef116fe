"""The part of a transcript that a model is sent."""

import math
from collections.abc import Sequence

from mcp_server.agents.transcript import Entry
from mcp_server.host.wire import dumps

PROTECTED = 6
TOKENS_PER_BYTE = 0.35
"""Bytes, not characters: a Chinese character is three of them, and about one token."""
TOKENS_PER_IMAGE = 1600


def tokens_in(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) * TOKENS_PER_BYTE)


def cost(entry: Entry) -> int:
    written = dumps(list(entry.verbatim) or [entry.text, *(call.arguments for call in entry.calls)])
    return tokens_in(written) + TOKENS_PER_IMAGE * len(entry.images)


def groups(entries: Sequence[Entry]) -> list[list[Entry]]:
    """What goes as one: calls, their results and the text that sums them up; a message and its context."""
    grouped: list[list[Entry]] = []
    for entry in entries:
        sums_up = entry.role == "assistant" and not entry.calls and bool(grouped and grouped[-1][0].calls)
        if grouped and (entry.role in ("tool", "context") or sums_up):
            grouped[-1].append(entry)
        else:
            grouped.append([entry])
    return grouped


def fit(entries: Sequence[Entry], budget: int) -> list[Entry]:
    """Drop the oldest groups until the rest fits, but never a user's own message or the last six of any kind."""
    spoken = [entry for entry in entries if entry.role != "note"]
    excess = sum(map(cost, spoken)) - budget
    if excess <= 0:
        return spoken
    # Dropping in large steps keeps the beginning the same for many turns, and with it the provider's cache.
    step = max(budget // 4, 1)
    to_drop = math.ceil(excess / step) * step
    tasks = [entry for entry in spoken if entry.role == "user"]
    protected = {entry.id for entry in [*tasks, *spoken[-PROTECTED:]]}
    kept: list[Entry] = []
    for group in groups(spoken):
        if to_drop > 0 and protected.isdisjoint(entry.id for entry in group):
            to_drop -= sum(map(cost, group))
        else:
            kept += group
    return kept

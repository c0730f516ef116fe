"""Counting the tokens that a program tells of. The protocol lets it tell none, and then they are estimated."""

from collections.abc import Sequence

from acp import schema

from mcp_server.agents import model_input
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.agents.runners.acp_programs import Counting
from mcp_server.llm.messages import Usage

USUAL_WINDOW = 200_000
"""In tokens. A program shortens a conversation that outgrows its model's window."""


def estimate_untold(entries: Sequence[TranscriptEntry]) -> int:
    """What the entries since the last told count would cost against a budget, going by their text.

    Each text counts once, and each reply reads all before it from the cache, for a tenth.
    """
    context = 0
    untold = 0
    for entry in entries:
        if entry.role == "note":
            continue
        size = model_input.cost(entry)
        untold += size
        if entry.role == "assistant":
            untold += min(context, USUAL_WINDOW) // 10
        if entry.usage.total:
            untold = 0
        context += size
    return untold


class Meter:
    """For one run of a program. Each method returns the tokens that are newly spent."""

    def __init__(self, counting: Counting, *, is_resumed: bool) -> None:
        self._counting = counting
        self._is_cumulative = False
        self._so_far: Usage | None = None if is_resumed else Usage()
        """The last total of the whole conversation. A resumed one's is not known until it is told."""
        self.unsettled = 0
        """The totals of this turn's model calls. They count against the budget until the turn's own count comes."""

    def on_update(self, update: schema.UsageUpdate) -> Usage:
        if update.cumulative_usage is None:
            if self._counting == "calls":
                self.unsettled += update.used
            return Usage()
        self._is_cumulative = True
        before = self._so_far
        now = _usage_of(update.cumulative_usage)
        self._so_far = now
        if before is None:
            return Usage()
        return Usage(
            max(0, now.input_tokens - before.input_tokens),
            max(0, now.output_tokens - before.output_tokens),
            max(0, now.cache_read_tokens - before.cache_read_tokens),
            max(0, now.cache_write_tokens - before.cache_write_tokens),
        )

    def on_end_of_turn(self, told: schema.Usage | None) -> Usage:
        unsettled = self.unsettled
        self.unsettled = 0
        if self._is_cumulative or self._counting == "unusable":
            return Usage()
        if told is None:
            return Usage(input_tokens=unsettled)
        return _usage_of(told)


def _usage_of(told: schema.Usage | schema.CumulativeUsage) -> Usage:
    """Whatever the total holds beyond the other counts is taken as input."""
    output = told.output_tokens or 0
    cache_read = told.cached_read_tokens or 0
    cache_written = told.cached_write_tokens or 0
    uncached = max(0, told.total_tokens - output - cache_read - cache_written)
    return Usage(uncached, output, cache_read, cache_written)

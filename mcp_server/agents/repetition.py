"""Noticing an agent that makes the very same call, with the same result, many times in a row."""

import json
from dataclasses import dataclass, field
from typing import Any

from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.llm.messages import ToolCall

PATIENCE = 5
"""The calls in a row before the agent is told, and as many again before it is ended."""

_DIFFERENT_EACH_TIME = ("operationId", "activityId", "observedAt", "binding")


@dataclass
class Repetition:
    tool: str = ""
    count: int = 0
    _call_and_result: object = None
    _count_when_told: int | None = None
    _open_calls: dict[str, ToolCall] = field(default_factory=dict)

    def see(self, entry: TranscriptEntry) -> None:
        if entry.role == "user":
            self._begin_again(None)
        self._open_calls.update({call.id: call for call in entry.calls})
        call = self._open_calls.pop(entry.call_id or "", None)
        if call is None:
            return
        result = json.loads(entry.text)
        if result.get("timedOut"):  # To wait again for a long command is no loop.
            self._begin_again(None)
            return
        call_and_result = (call.name, call.arguments, _substance(result))
        if call_and_result != self._call_and_result:
            self._begin_again(call_and_result)
        self.tool = call.name
        self.count += 1

    def _begin_again(self, call_and_result: object) -> None:
        self._call_and_result = call_and_result
        self.count = 0
        self._count_when_told = None

    @property
    def needs_telling(self) -> bool:
        return self.count >= PATIENCE and self._count_when_told is None

    def tell(self) -> str:
        """What to say to the agent. From now on it counts as told."""
        self._count_when_told = self.count
        return (
            f"You have made the same call of {self.tool} {self.count} times in a row, with the same result. "
            "Do something different, or end with a report of what stops you. "
            "If you go on repeating it, you will be ended."
        )

    @property
    def is_hopeless(self) -> bool:
        return self._count_when_told is not None and self.count >= self._count_when_told + PATIENCE


def _substance(result: Any) -> Any:
    """A result without the ids and times in which two runs of one command always differ."""
    if isinstance(result, list):
        return [_substance(item) for item in result]
    if not isinstance(result, dict):
        return result
    if "logUri" in result:  # An activity.
        return (result.get("state"), result.get("readiness"), result.get("exit", {}).get("code"))
    return {name: _substance(value) for name, value in result.items() if name not in _DIFFERENT_EACH_TIME}

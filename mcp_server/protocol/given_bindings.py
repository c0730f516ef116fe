"""Leaves `binding` out of a brief result when its conversation was last given that very one.

This is the last step before a result is sent. The gate cannot take it: one `tools/call` may pass the gate several
times, around a question to the person, and only its last result reaches the model.
"""

from dataclasses import dataclass, field
from typing import Any

_TOOLS_THAT_ALWAYS_TELL = ("session_status", "session_resume", "activity_status")


@dataclass
class GivenBindings:
    """The binding that each conversation of one connection was last given, by the client's id for the chat."""

    _last: dict[str | None, dict[str, Any] | None] = field(default_factory=dict)

    def without_repeat(self, conversation: str | None, tool: str, result: dict[str, Any]) -> dict[str, Any]:
        """The result to send, which from now on counts as given."""
        last = self._last.get(conversation)
        self._last[conversation] = result["binding"]
        if last is None or last != result["binding"] or tool.replace(".", "_") in _TOOLS_THAT_ALWAYS_TELL:
            return result
        return {name: value for name, value in result.items() if name != "binding"}

    def forget(self, conversation: str | None) -> None:
        """Make the conversation's next result carry its binding."""
        self._last.pop(conversation, None)

"""The conversation so far as one text, for a program that cannot take up its own copy again."""

from collections.abc import Sequence

from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.host.wire import dumps, excerpt

_ROOM_FOR_STEPS = 60_000
_ROOM_FOR_A_STEP = 2000


def of(entries: Sequence[TranscriptEntry]) -> str:
    """It has every message of the user's, and the latest of the other steps."""
    room = _ROOM_FOR_STEPS
    lines = []
    for entry in reversed(entries):
        if entry.role == "user":
            lines.append(f"User: {entry.text}")
        elif entry.role != "note" and room > 0:
            line = excerpt(_step(entry), _ROOM_FOR_A_STEP)
            lines.append(line)
            room -= len(line)
    if not lines:
        return ""
    story = "\n".join(reversed(lines))
    return f"[Moorage] You were started afresh. This is the conversation so far, shortened:\n{story}\n[End of it]"


def _step(entry: TranscriptEntry) -> str:
    if entry.role == "tool":
        return f"Result: {entry.text}"
    if entry.role == "context":
        return entry.to_message().text
    calls = [f"(called {call.name} {dumps(call.arguments)})" for call in entry.calls]
    return " ".join(["You:", entry.text, *calls])

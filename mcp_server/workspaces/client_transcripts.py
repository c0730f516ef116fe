"""Seeing an interrupt in the file where a client keeps a conversation, since no hook need tell of one.

Claude Code, Codex and Gemini CLI each write one JSON object a line, and mark an interrupt or a refused permission
there. Only the file's end is read, and none of its text is kept.
"""

import json
import os
import stat
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

_TAIL_BYTES = 256 * 1024
_CLAUDE_MARKS = ("[Request interrupted by user]", "[Request interrupted by user for tool use]")
_GEMINI_MARK = "Request cancelled."
_CODEX_TURNS = ("task_started", "task_complete", "user_message")


@dataclass(frozen=True)
class Transcript:
    written_at: float
    shows_interrupts: bool = False
    """It is in a form in which an interrupt would be seen."""
    interrupted_at: float | None = None
    """None unless the conversation ends with an interrupt."""


def read(path: str | None) -> Transcript | None:
    """None if there is no such file."""
    if not path:
        return None
    try:
        facts = os.stat(path)
        if not stat.S_ISREG(facts.st_mode):  # Opening a pipe could wait for ever.
            return None
        with open(path, "rb") as file:
            file.seek(max(0, facts.st_size - _TAIL_BYTES))
            lines = file.read(_TAIL_BYTES).splitlines()
    except (OSError, ValueError):
        return None
    for line in reversed(lines):
        try:
            entry = json.loads(line)
            kind = _kind_of(entry)
            if kind == "interrupt":
                return Transcript(
                    facts.st_mtime, True, datetime.fromisoformat(entry["timestamp"]).timestamp()
                )
        except (
            ValueError,
            TypeError,
            KeyError,
            AttributeError,
        ):  # A line that is cut, or of an unknown shape.
            continue
        if kind == "turn":
            return Transcript(facts.st_mtime, shows_interrupts=True)
    return Transcript(facts.st_mtime)


def _kind_of(entry: dict[str, Any]) -> Literal["interrupt", "turn", "other"]:
    if entry["type"] == "event_msg":
        event = entry["payload"]["type"]
        if event == "turn_aborted":
            return "interrupt"
        return "turn" if event in _CODEX_TURNS else "other"
    if entry["type"] == "info" and entry["content"] == _GEMINI_MARK:
        return "interrupt"
    if entry["type"] in ("user", "gemini") and "content" in entry:
        return "turn"
    if entry["type"] not in ("user", "assistant") or entry.get("isSidechain") or entry.get("isMeta"):
        return "other"
    content = entry["message"]["content"]
    if isinstance(content, list):
        content = content[-1].get("text") if content else None
    if entry["type"] == "user" and content in _CLAUDE_MARKS:
        return "interrupt"
    return "turn"

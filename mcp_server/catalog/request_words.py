"""A call that waits for approval, in a person's words. Its record keeps the tool's name and its JSON."""

import json
import re
from collections.abc import Mapping
from typing import Any

from mcp_server.catalog import toolsets
from mcp_server.catalog.command_words import spaced

_ACTIONS = {
    "activity.start": "Run a command",
    "activity.stop": "Stop a command",
    "activity.up": "Start services",
    "agent.start": "Start an agent",
    "files.edit": "Edit a file",
    "files.read": "Read a file",
    "files.write": "Write a file",
    "task.run": "Hand tasks to agents",
    "workspace.cleanup": "Remove a worktree",
    "workspace.createWorktree": "Make a worktree",
    "workspace.land": "Land a worktree",
}
"""Any other operation is worded from its name."""
_NEEDS_NO_QUOTES = re.compile(r"[\w./@+=~-]+")
_LONGEST = 500


def summary_of(request: Mapping[str, Any]) -> str:
    """`request` is as it is on the wire. What follows its first line, such as a diff, stays as it is."""
    summary: str = request["summary"]
    operation = request["operation"]
    if request["kind"] != "call" or not summary.startswith(f"{operation} {{"):
        return summary
    first_line, newline, explanation = summary.partition("\n")
    call = first_line.removeprefix(f"{operation} ")
    try:
        arguments, end = json.JSONDecoder().raw_decode(call)
        listed = arguments_of(arguments, operation)
        place = call[end:]
    except ValueError:  # The record's summary was shortened.
        listed = arguments_of(request["arguments"], operation)[:_LONGEST] + "…"
        place = "".join(call.rpartition(" in /")[1:])
    if listed:
        listed = f" ({listed})"
    return f"{action_of(operation)}{listed}{place}{newline}{explanation}"


def arguments_of(arguments: Mapping[str, Any], operation: str) -> str:
    """All of them, but for a title that only repeats the tool's name."""
    return "; ".join(
        f"{_name(name)}: {_value(value)}"
        for name, value in arguments.items()
        if (name, value) != ("title", operation)
    )


def _name(name: str) -> str:
    """A model chooses the names in a call of a runner's own tool, so an odd one is quoted."""
    if _NEEDS_NO_QUOTES.fullmatch(name):
        return spaced(name)
    return _value(name)


def action_of(operation: str) -> str:
    if operation in _ACTIONS:
        return _ACTIONS[operation]
    subject, dot, verb = operation.partition(".")
    if not dot:  # A runner's own tool.
        return operation[:1].upper() + operation[1:]
    if toolsets.find(operation) is None:  # A runner's own tool, whose dot may be a file's or a server's.
        return operation
    return f"{subject.capitalize()}: {spaced(verb)}"


def _value(value: Any) -> str:
    """Text is quoted unless it is one plain word, so that it cannot pass for further arguments."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list) and value:
        return ", ".join(map(_value, value))
    if isinstance(value, dict):  # Its names may be a user's, such as those of variables.
        return "(" + "; ".join(f"{_value(name)}: {_value(inner)}" for name, inner in value.items()) + ")"
    if isinstance(value, str) and _NEEDS_NO_QUOTES.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False)

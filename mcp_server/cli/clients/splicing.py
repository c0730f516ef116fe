"""Changing one member of a valid JSON text, leaving every other character as it is."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Member:
    key: str
    start: int
    value: int
    end: int


def put(text: str, keys: Sequence[str], value: Any) -> str:
    """Set the member at `keys`, making the objects on the way. Those that exist must be objects."""
    opening = _skip(text, 0)
    members, closing = _members(text, opening)
    depth = 1
    while found := _find(members, keys[depth - 1]):
        if depth == len(keys):
            return text[: found.value] + _render(text, value, depth) + text[found.end :]
        opening, depth = found.value, depth + 1
        members, closing = _members(text, opening)
    for key in reversed(keys[depth:]):
        value = {key: value}
    member = f"{_break(text, depth)}{json.dumps(keys[depth - 1])}: {_render(text, value, depth)}"
    if members:
        return f"{text[: members[-1].end]},{member}{text[members[-1].end :]}"
    return text[: opening + 1] + member + _break(text, depth - 1) + text[closing:]


def remove(text: str, keys: Sequence[str]) -> str:
    """Delete the member at `keys`, which must exist."""
    inside = _skip(text, 0)
    for key in keys:
        opening = inside
        members, closing = _members(text, opening)
        found = _find(members, key)
        assert found
        inside = found.value
    assert found
    position = members.index(found)
    if position:
        return text[: members[position - 1].end] + text[found.end :]
    if len(members) > 1:
        return text[: found.start] + text[members[1].start :]
    return text[: opening + 1] + text[closing:]


def _skip(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _members(text: str, opening: int) -> tuple[list[_Member], int]:
    """The members of the object that opens here, and where it closes."""
    members, position = [], _skip(text, opening + 1)
    while text[position] != "}":
        key, after_key = _DECODER.raw_decode(text, position)
        value = _skip(text, _skip(text, after_key) + 1)
        end = _DECODER.raw_decode(text, value)[1]
        members.append(_Member(key, position, value, end))
        position = _skip(text, end)
        if text[position] == ",":
            position = _skip(text, position + 1)
    return members, position


def _find(members: list[_Member], key: str) -> _Member | None:
    found = [member for member in members if member.key == key]
    if len(found) > 1:
        raise ValueError(f"it has the key {json.dumps(key)} twice")
    return found[0] if found else None


def _indent(text: str) -> str | None:
    """One level of the text's own indentation; None for a text on one line."""
    if match := re.search(r'^([ \t]+)"', text, re.MULTILINE):
        return match[1]
    return None if '"' in text and "\n" not in text.strip() else "  "


def _break(text: str, depth: int) -> str:
    indent = _indent(text)
    return "" if indent is None else ("\r\n" if "\r\n" in text else "\n") + indent * depth


def _render(text: str, value: Any, depth: int) -> str:
    return json.dumps(value, indent=_indent(text), ensure_ascii=False).replace("\n", _break(text, depth))

"""Changing one member of a JSON text, leaving every other character as it is, comments and trailing commas included."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_SPACE = re.compile(r"[ \t\r\n]*")
_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(?<![\[{{])(,)(?=\s*+[\]}}])")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Member:
    key: str
    start: int
    value: int
    end: int


def as_json(text: str) -> str:
    """The text with blanks in place of its comments and trailing commas, so that every position stays the same."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda found: re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0], text)
    return text


def put(text: str, keys: Sequence[str], value: Any) -> str:
    """Set the member at `keys`, making the objects on the way. Those that exist must be objects."""
    plain = as_json(text)
    opening = _skip(plain, 0)
    members, closing = _members(plain, opening)
    depth = 1
    while found := _find(members, keys[depth - 1]):
        if depth == len(keys):
            if (
                plain[found.value : found.end] != text[found.value : found.end]
            ):  # It holds comments of its own.
                for key in (
                    json.loads(plain[found.value : found.end]).keys() - value.keys()
                    if isinstance(value, dict)
                    else ()
                ):
                    text = remove(text, [*keys, key])
                if isinstance(value, dict) and plain[found.value] == "{":
                    old = json.loads(plain[found.value : found.end])
                    for key in (key for key in value if key not in old or old[key] != value[key]):
                        text = put(text, [*keys, key], value[key])
                    return text
            return text[: found.value] + _render(text, value, depth) + text[found.end :]
        opening, depth = found.value, depth + 1
        members, closing = _members(plain, opening)
    for key in reversed(keys[depth:]):
        value = {key: value}
    member = f"{_break(text, depth)}{json.dumps(keys[depth - 1])}: {_render(text, value, depth)}"
    end = members[-1].end if members else opening + 1
    if text[end:closing].strip():  # A comment or a comma follows the last member, so the new one goes first.
        return f"{text[: opening + 1]}{member}{',' * bool(members)}{text[opening + 1 :]}"
    if members:
        return f"{text[:end]},{member}{text[end:]}"
    return text[: opening + 1] + member + _break(text, depth - 1) + text[closing:]


def remove(text: str, keys: Sequence[str]) -> str:
    """Delete the member at `keys`, which must exist."""
    plain = as_json(text)
    inside = _skip(plain, 0)
    for key in keys:
        opening = inside
        members, closing = _members(plain, opening)
        found = _find(members, key)
        assert found
        inside = found.value
    assert found
    start, position = len(text[: found.start].rstrip(" \t\r\n")), members.index(found)
    if plain[start - 1] == " " or plain[start - 1] != text[start - 1]:  # A line comment needs its line break.
        start = found.start
    without_comments = _COMMENT.sub(lambda each: " " * len(each[0]) if each[1] else each[0], text)
    if without_comments[after := _skip(without_comments, found.end)] == ",":
        return text[:start] + text[found.end : after] + text[after + 1 :]
    if position:
        comma = _skip(plain, members[position - 1].end)
        return text[:comma] + text[comma + 1 : start] + text[found.end :]
    rest = text[found.end : closing]
    return text[:start] + (rest if rest.strip() else "") + text[closing:]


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

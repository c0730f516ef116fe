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
_ENDS_ITS_LINE = re.compile(r",?\r?\n")
_DECODER = json.JSONDecoder()

Key = str | int


@dataclass(frozen=True)
class _Member:
    """A key and its value, with their positions in the text. In an array, the key is the item's index."""

    key: Key
    start: int
    value_start: int
    end: int


def as_json(text: str) -> str:
    """The text with blanks in place of its comments and trailing commas, so that every position stays the same."""
    without_comments = _COMMENT.sub(_blank_but_for_line_breaks, text)
    return _TRAILING_COMMA.sub(_blank_but_for_line_breaks, without_comments)


def _blank_but_for_line_breaks(match: re.Match[str]) -> str:
    if not match[1]:  # A string. The patterns match those only to step over them.
        return match[0]
    return re.sub(r"[^\r\n]", " ", match[0])


def _blank_wholly(match: re.Match[str]) -> str:
    if not match[1]:
        return match[0]
    return " " * len(match[0])


def put(text: str, keys: Sequence[Key], value: Any) -> str:
    """Set the member at `keys`, making the objects on the way. The index after an array's last item adds one."""
    plain = as_json(text)
    opening = _skip_space(plain, 0)
    for depth, key in enumerate(keys, 1):
        members, closing = _members(plain, opening)
        member = _find(members, key)
        if member is None:
            for inner_key in reversed(keys[depth:]):
                value = {inner_key: value}
            label = "" if isinstance(key, int) else f"{json.dumps(key)}: "
            new_member = _break(text, depth) + label + _render(text, value, depth)
            return _insert(text, new_member, members, opening, closing, depth)
        opening = member.value_start
    assert member
    old_json = plain[member.value_start : member.end]
    holds_comments = old_json != text[member.value_start : member.end]
    if holds_comments and isinstance(value, dict) and old_json.startswith("{"):
        return _put_key_by_key(text, keys, json.loads(old_json), value)
    return text[: member.value_start] + _render(text, value, len(keys)) + text[member.end :]


def _put_key_by_key(text: str, keys: Sequence[Key], old: dict[str, Any], new: dict[str, Any]) -> str:
    """So that the comments among the object's members stay."""
    for key in old.keys() - new.keys():
        text = remove(text, [*keys, key])
    for key, value in new.items():
        if key not in old or old[key] != value:
            text = put(text, [*keys, key], value)
    return text


def _insert(
    text: str, new_member: str, members: list[_Member], opening: int, closing: int, depth: int
) -> str:
    """Add to the object or array that holds `members`, and whose brackets are at `opening` and `closing`."""
    inside = opening + 1
    end = members[-1].end if members else inside
    if members and text[opening] == "[":
        return _append(text, new_member, end, closing)
    if text[end:closing].strip():  # A comment or a comma follows the last member, so the new one goes first.
        if members:
            new_member += ","
        return text[:inside] + new_member + text[inside:]
    if members:
        return text[:end] + "," + new_member + text[end:]
    return text[:inside] + new_member + _break(text, depth - 1) + text[closing:]


def _append(text: str, new_item: str, end: int, closing: int) -> str:
    """An array's order matters, so its new item goes last, after any comment on the item that ends at `end`."""
    after_comments = len(text[:closing].rstrip(" \t\r\n"))
    between = text[end:after_comments]
    if "//" in between and "\n" not in new_item:  # A line comment would swallow it.
        after_comments = closing
        between = text[end:closing]
    if "," in _COMMENT.sub(_blank_wholly, between):
        return text[:after_comments] + new_item + "," + text[after_comments:]
    return text[:end] + "," + between + new_item + text[after_comments:]


def remove(text: str, keys: Sequence[Key]) -> str:
    """Delete the member at `keys`, which must exist."""
    plain = as_json(text)
    member, members, closing = _locate(plain, keys)
    # The space before the member goes with it.
    start = len(text[: member.start].rstrip(" \t\r\n"))
    follows_a_comment = plain[start - 1] == " " or plain[start - 1] != text[start - 1]
    if follows_a_comment and not _ENDS_ITS_LINE.match(text, member.end):  # A line comment needs a line break.
        start = member.start
    # Not `plain`, in which a trailing comma is blank too.
    without_comments = _COMMENT.sub(_blank_wholly, text)
    following = _skip_space(without_comments, member.end)
    if without_comments[following] == ",":
        return text[:start] + text[member.end : following] + text[following + 1 :]
    index = members.index(member)
    if index > 0:  # It is the last of several, so the comma before it goes.
        comma = _skip_space(plain, members[index - 1].end)
        return text[:comma] + text[comma + 1 : start] + text[member.end :]
    rest = text[member.end : closing]
    if not rest.strip() and not follows_a_comment:
        rest = ""
    return text[:start] + rest + text[closing:]


def text_at(text: str, keys: Sequence[Key]) -> str:
    """The value at `keys`, which must exist, as it is written."""
    member = _locate(as_json(text), keys)[0]
    return text[member.value_start : member.end]


def _locate(plain: str, keys: Sequence[Key]) -> tuple[_Member, list[_Member], int]:
    """The member at `keys`, all the members of what holds it, and where that closes."""
    opening = _skip_space(plain, 0)
    for key in keys:
        members, closing = _members(plain, opening)
        member = _find(members, key)
        assert member
        opening = member.value_start
    assert member
    return member, members, closing


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    assert match  # The pattern matches nothing at all, too.
    return match.end()


def _members(text: str, opening: int) -> tuple[list[_Member], int]:
    """The members of the object or array that opens here, and where it closes."""
    members: list[_Member] = []
    position = _skip_space(text, opening + 1)
    while text[position] not in "}]":
        key: Key = len(members)
        value_start = position
        if text[opening] == "{":
            key, after_key = _DECODER.raw_decode(text, position)
            colon = _skip_space(text, after_key)
            value_start = _skip_space(text, colon + 1)
        _, end = _DECODER.raw_decode(text, value_start)
        members.append(_Member(key, position, value_start, end))
        position = _skip_space(text, end)
        if text[position] == ",":
            position = _skip_space(text, position + 1)
    return members, position


def _find(members: list[_Member], key: Key) -> _Member | None:
    matches = [member for member in members if member.key == key]
    if not matches:
        return None
    if len(matches) > 1:
        raise ValueError(f"it has the key {json.dumps(key)} twice")
    return matches[0]


def _indent(text: str) -> str | None:
    """One level of the text's own indentation; None for a text on one line."""
    if match := re.search(r'^([ \t]+)"', text, re.MULTILINE):
        return match[1]
    if '"' in text and "\n" not in text.strip():
        return None
    return "  "


def _break(text: str, depth: int) -> str:
    """What leads to a member at this depth: a line break and its indentation, or nothing in a text on one line."""
    indent = _indent(text)
    if indent is None:
        return ""
    newline = "\r\n" if "\r\n" in text else "\n"
    return newline + indent * depth


def _render(text: str, value: Any, depth: int) -> str:
    return json.dumps(value, indent=_indent(text), ensure_ascii=False).replace("\n", _break(text, depth))

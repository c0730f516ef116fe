"""The shapes that cross the gate, and the limits on them."""

import base64
import json
import os
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from mcp_server.base.errors import MoorageError

MAX_CALL_BYTES = 4 * 1024 * 1024
MAX_CALL_DEPTH = 64
MAX_RESULT_CHARACTERS = 30_000
PAGE_CHARACTERS = 24_000
"""What one page of a list or a text may take, as JSON. The rest is for the result's other fields."""

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

Key = tuple[int | float | str, ...]
"""An item's place in a list: the values that the list is sorted by, the last of which no other item shares.

A list's cursor holds the key of the last item given, and the next page begins after that key. So the items that
come, go or move between two pages shift no other item, as they would if a cursor counted them.
"""


class Model(BaseModel):
    """A result, or part of one: snake_case here, camelCase on the wire, where None is left out."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def to_wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


class Arguments(Model):
    """An operation's input. Unknown names are refused, and so is a wrong type, unless it has one meaning."""

    model_config = ConfigDict(extra="forbid", strict=True)


class PageArguments(Arguments):
    cursor: str | None = None
    limit: int = Field(50, ge=1, le=1000)


def at_most(limit: int) -> AfterValidator:
    """For `Annotated[str, ...]`: refuse text over `limit` bytes of UTF-8."""

    def check(text: str) -> str:
        if len(text.encode()) > limit:
            raise ValueError(f"longer than the limit of {limit:,} bytes")
        return text

    return AfterValidator(check)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


NOT_BLANK = AfterValidator(_not_blank)


WaitSeconds = Annotated[float, Field(ge=0, le=300)]


def dumps(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))


def offset(cursor: str | None) -> int:
    """The number in a cursor, for a text or a list that only ever grows at its end."""
    if not cursor:
        return 0
    if not _is_number(cursor):
        raise _foreign_cursor()
    return int(cursor)


def _is_number(cursor: str) -> bool:
    return cursor.isascii() and cursor.isdigit() and len(cursor) < 16


def _foreign_cursor() -> MoorageError:
    return MoorageError(
        "INVALID_ARGUMENT", "cursor is not one that this list gave.", "Pass its last nextCursor, or none."
    )


def cursor_of(key: Key) -> str:
    """A key as a cursor, which needs no quoting in a URI or a shell. A key of one number is that number."""
    if len(key) == 1 and isinstance(key[0], int) and key[0] >= 0:
        return str(key[0])
    as_json = json.dumps(key, separators=(",", ":"))
    return base64.urlsafe_b64encode(as_json.encode()).decode().rstrip("=")


def last_key(cursor: str | None, *types: type) -> Key | None:
    """The key in a cursor, or None for the first page. `types` are those of the parts of this list's keys."""
    if not cursor:
        return None
    key = _decoded(cursor)
    if tuple(map(type, key)) != types:
        raise _foreign_cursor()
    return key


def _decoded(cursor: str) -> Key:
    if _is_number(cursor):
        return (int(cursor),)
    try:
        parts = json.loads(base64.urlsafe_b64decode(cursor + "=="))
    except (ValueError, RecursionError):
        raise _foreign_cursor() from None
    # SQLite takes no larger number.
    if not isinstance(parts, list) or any(isinstance(part, int) and abs(part) >= 2**63 for part in parts):
        raise _foreign_cursor()
    return tuple(parts)


def page_after(
    keyed: Iterable[tuple[Key, T]], args: PageArguments, show: Callable[[T], M]
) -> tuple[list[M], str | None]:
    """One page, and the next cursor. `keyed` gives the records after `last_key`, in order, and is read lazily."""
    items: list[M] = []
    size = 0
    key_of_last_item: Key = ()
    for key, record in keyed:
        if len(items) == args.limit:
            return items, cursor_of(key_of_last_item)
        item = show(record)
        size += len(item.model_dump_json(exclude_none=True)) + 1
        if items and size > PAGE_CHARACTERS:
            return items, cursor_of(key_of_last_item)
        items.append(item)
        key_of_last_item = key
    return items, None


def page_of_list(
    records: Iterable[T],
    args: PageArguments,
    *,
    key: Callable[[T], Key],
    show: Callable[[T], M],
    descending: bool = False,
) -> tuple[list[M], str | None]:
    """As `page_after`, given the whole list, in any order."""
    keyed = sorted(((key(record), record) for record in records), key=itemgetter(0), reverse=descending)
    if not keyed:
        if args.cursor:
            _decoded(args.cursor)  # One that no list gave is refused, however few items there are.
        return [], None
    first_key, _ = keyed[0]
    last = last_key(args.cursor, *map(type, first_key))
    if last is not None and descending:
        keyed = [(place, record) for place, record in keyed if place < last]
    elif last is not None:
        keyed = [(place, record) for place, record in keyed if place > last]
    return page_after(keyed, args, show)


def unchanged(item: M) -> M:
    """The `show` of a list whose records are its items."""
    return item


def fitting(text: str, room: int = PAGE_CHARACTERS) -> str:
    """A start of `text`, as long as is practical, that takes at most `room` characters as JSON."""
    text = text[:room]
    while True:
        size = len(dumps(text)) - 2  # Without its quotes.
        if size <= room:
            return text
        text = text[: len(text) * room // size]


def page_of_text(text: str, cursor: str | None, room: int = PAGE_CHARACTERS) -> tuple[str, str | None]:
    start = offset(cursor)
    part = fitting(text[start : start + room], room)
    end = start + len(part)
    if end < len(text):
        return part, str(end)
    return part, None


def excerpt(text: str, length: int = 200) -> str:
    if len(text) <= length:
        return text
    return text[: length - 1] + "…"


def map_text(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, str):
        return change(data)
    if isinstance(data, list | tuple):
        return [map_text(item, change) for item in data]
    if isinstance(data, dict):
        return {change(str(key)): map_text(value, change) for key, value in data.items()}
    return data


def printable(text: str) -> str:
    """Text without NULs or lone surrogates, which break clients."""
    return text.replace("\0", "\ufffd").encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def deliverable(result: dict[str, Any], *, bounded: bool = True) -> dict[str, Any]:
    """The last line of defence: no NUL, no lone surrogate, and within the size limit.

    Operations page their own results. One that still overflows is cut, and says so in `truncated`.
    """
    text = dumps(result)
    has_surrogates = not text.isascii() and printable(text) != text
    if "\\u0000" in text or has_surrogates:
        result = map_text(result, printable)
    room = 8192
    while bounded and len(text) > MAX_RESULT_CHARACTERS and room:
        result = {**_cut(result, room), "binding": result.get("binding"), "truncated": True}
        text = dumps(result)
        room //= 2
    return result


def _cut(data: Any, room: int) -> Any:
    if isinstance(data, str):
        return excerpt(data, max(room, 200))
    if isinstance(data, list):
        return [_cut(item, room) for item in data[:room]]
    if isinstance(data, dict):
        return {key: _cut(value, room) for key, value in list(data.items())[: max(room, 50)]}
    return data


def _inside(path: str) -> str:
    plain = os.path.normpath(path)
    if not path or os.path.isabs(plain) or plain.partition("/")[0] == "..":
        raise ValueError("give a path from the checkout's top folder")
    return plain


RelativePath = Annotated[str, AfterValidator(_inside)]

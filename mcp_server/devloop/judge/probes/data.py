"""Finding one's way in JSON data whose shape is not known beforehand."""

import copy
import re
from collections.abc import Iterator
from typing import Any

Place = tuple[str, ...]
"""The keys that lead to a value, such as ("note", "title")."""
Record = dict[str, Any]

PASSWORD = re.compile(r"pass(word|phrase|wd)", re.I)
SECRET = re.compile(r"pass(word|phrase|wd)|token|secret|api_?key|jwt", re.I)
CHANGE_TIME = re.compile(r"updated|modified|edited", re.I)
SELF_CHANGING = re.compile(r"updated|modified|edited|version|revision|etag|views|seen|token|jwt", re.I)
"""Names of fields that may rightly change although no request wrote them."""


def leaves(data: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Each value that is no object, with its place. A list is one value."""
    if isinstance(data, dict):
        for key, value in data.items():
            yield from leaves(value, (*place, key))
    elif place:
        yield place, data


def by_name(data: Any) -> Record:
    """Each leaf under its own key, whatever holds it."""
    return {place[-1]: value for place, value in leaves(data)}


def members(data: Any) -> Iterator[tuple[str, Any]]:
    """Each key and value of each object, at any depth, in lists too."""
    if isinstance(data, dict):
        for key, value in data.items():
            yield key, value
            yield from members(value)
    elif isinstance(data, list):
        for item in data:
            yield from members(item)


def with_value(data: Record, place: Place, value: Any) -> Record:
    changed = copy.deepcopy(data)
    _holder(changed, place)[place[-1]] = value
    return changed


def without(data: Record, place: Place) -> Record:
    changed = copy.deepcopy(data)
    _holder(changed, place).pop(place[-1], None)
    return changed


def _holder(data: Record, place: Place) -> Record:
    for key in place[:-1]:
        if not isinstance(data.get(key), dict):
            data[key] = {}
        data = data[key]
    return data


def record_in(answer: Any) -> Record:
    """The one item of an answer, without an envelope such as {"note": …} or {"data": …, "meta": …}."""
    if not isinstance(answer, dict):
        return {}
    if isinstance(answer.get("data"), dict) and "id" not in answer:
        return record_in(answer["data"])
    values = list(answer.values())
    if len(values) == 1 and isinstance(values[0], dict):
        return values[0]
    return answer


def items_in(answer: Any) -> list[Any]:
    """The items of a list's answer, without their envelope."""
    if isinstance(answer, list):
        return answer
    lists = [value for _, value in leaves(answer) if isinstance(value, list)]
    return max(lists, key=len, default=[])


def total_in(answer: Any) -> int | None:
    """The number of all items, if a list's envelope gives one."""
    numbers = {
        name: value
        for name, value in by_name(answer).items()
        if type(value) is int and "page" not in name.lower()
    }
    for word in ("total", "count"):
        for name, value in numbers.items():
            if word in name.lower():
                return value
    return None


def are_akin(name: str, other: str) -> bool:
    """Whether two names share a stem, as `tag` and `tagList` do, or `starred` and `star`."""
    stems = [name.lower().removesuffix("s"), other.lower().removesuffix("s")]
    stems = [re.sub(r"^(is|has|num)_?(?=\w{5})", "", stem) for stem in stems]
    length = max(3, min(5, *map(len, stems)))
    return stems[0][:length] == stems[1][:length]


def are_same(value: Any, other: Any) -> bool:
    """The order within a list does not count, and an empty text is the same as null."""
    if isinstance(value, list) and isinstance(other, list):
        return sorted(map(repr, value)) == sorted(map(repr, other))
    return bool(value == other) or (value in ("", None) and other in ("", None))


def differences(record: Record, other: Record) -> list[str]:
    """The dotted names of the fields that both have, and that differ. Self-changing ones are left out."""
    others = dict(leaves(other))
    return [
        ".".join(place)
        for place, value in leaves(record)
        if place in others and not SELF_CHANGING.search(place[-1]) and not are_same(value, others[place])
    ]

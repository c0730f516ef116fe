"""Brief results: what a model reads, as against the full ones that a program does.

A brief result is the full one without its bookkeeping, and without the fields that have their usual value. Each
field says which it is with a mark, as its outermost annotation: `run_id: Annotated[str, BOOKKEEPING]`. A field
with no mark is always kept, so a new one is never hidden by mistake.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_camel


@dataclass(frozen=True)
class Reader:
    """The session that a result is for. What is its own needs no mention."""

    session_id: str | None
    workspace_id: str | None
    """The one that it is bound to."""
    root_of: Callable[[str], str]
    """The folder of the workspace with an id."""


@dataclass(frozen=True)
class LeftOut:
    """Marks a field that is left out whenever `when(record, reader)` holds. `record` is the model that has it."""

    when: Callable[[Any, Reader], bool]


@dataclass(frozen=True)
class Usually:
    """Marks a field that is left out when it has this value. If it is unknown it is null, so as not to seem usual."""

    value: Any


@dataclass(frozen=True)
class Abbreviated:
    """Marks a commit's id, of which only the start is given."""

    length: int = 12


BOOKKEEPING = LeftOut(lambda record, reader: True)
"""Marks a field that no next step depends on."""

Mark = LeftOut | Usually | Abbreviated


def shorten(value: Any, wire: Any, reader: Reader) -> Any:
    """The brief form of `value`, which is a result or a part of one. `wire` is its full form, as JSON data."""
    if isinstance(value, BaseModel) and isinstance(wire, dict):
        return _shorten_record(value, wire, reader)
    if isinstance(value, list | tuple) and isinstance(wire, list):
        return [shorten(item, full, reader) for item, full in zip(value, wire, strict=True)]
    return wire


def _shorten_record(record: BaseModel, wire: dict[str, Any], reader: Reader) -> dict[str, Any]:
    brief = dict(wire)
    for name, wire_name, mark in _fields_of(type(record)):
        value = getattr(record, name)
        if isinstance(mark, Usually) and value is None:
            brief[wire_name] = None
        elif wire_name not in wire:
            continue
        elif _is_left_out(mark, record, value, reader):
            del brief[wire_name]
        elif isinstance(mark, Abbreviated):
            brief[wire_name] = value[: mark.length]
        else:
            brief[wire_name] = shorten(value, wire[wire_name], reader)
    return brief


def _is_left_out(mark: Mark | None, record: BaseModel, value: Any, reader: Reader) -> bool:
    if isinstance(mark, Usually):
        return bool(value == mark.value)
    return isinstance(mark, LeftOut) and mark.when(record, reader)


@cache
def _fields_of(model: type[BaseModel]) -> list[tuple[str, str, Mark | None]]:
    """Each field's name, its name on the wire, and its mark."""
    fields = []
    for name, field in model.model_fields.items():
        mark = next((each for each in field.metadata if isinstance(each, Mark)), None)
        fields.append((name, field.serialization_alias or to_camel(name), mark))
    return fields

"""Which fields of a record may be edited is said once, on its model. Arguments are derived from that."""

import json
from typing import Annotated, Any

from pydantic import Field, StringConstraints, create_model

from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import Arguments, Model, at_most

EDITABLE = "editable"
"""A mark for `Annotated`."""

Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Text = Annotated[str, at_most(4096)]
Labels = Annotated[
    list[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=40)]],
    Field(max_length=30),
]
Priority = Annotated[int, Field(ge=0, le=3, description="0 is the most pressing; a new one has 2.")]


def _marked(model: type[Model]) -> list[str]:
    return [name for name, field in model.model_fields.items() if EDITABLE in field.metadata]


def editable(model: type[Model]) -> type[Arguments]:
    """Arguments with each of the model's editable fields, optional, under the same constraints."""
    fields: dict[str, Any] = {}
    for name in _marked(model):
        field = model.model_fields[name]
        fields[name] = (field.rebuild_annotation() | None, Field(None, description=field.description))
    return create_model(f"{model.__name__}Edits", __base__=Arguments, **fields)


def edits(args: Arguments, model: type[Model]) -> dict[str, Any]:
    """The editable fields that were given."""
    values = {name: getattr(args, name, None) for name in _marked(model)}
    return {name: value for name, value in values.items() if value is not None}


def columns(values: dict[str, Any]) -> dict[str, Any]:
    """The values as SQLite stores them: a list as JSON."""
    lists = {name: json.dumps(value) for name, value in values.items() if isinstance(value, list)}
    return values | lists


def nothing_to_change() -> MoorageError:
    return MoorageError("INVALID_ARGUMENT", "No field to change was given.", "Pass at least one.")

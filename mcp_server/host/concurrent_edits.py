"""Refusing an edit of a record that somebody else has changed since the editor read it."""

from typing import Annotated, Any

from pydantic import Field

from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import Model, excerpt

Was = Annotated[dict[str, Any], Field(description="Refuse unless these fields still have these values.")]
"""The argument `was`: fields by their names on the wire, with null for one that was absent."""


def refuse_if_changed(record: Model, was: dict[str, Any]) -> None:
    """`record` must have been read in the transaction that saves the edit."""
    present = record.model_dump(mode="json")
    for name, value in was.items():
        if name not in present:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"`was` names {name[:80]!r}, which is no field of this record.",
                f"Its fields are: {', '.join(present)}.",
            )
        if present[name] != value:
            raise MoorageError(
                "STALE_CHECK",
                f"Somebody changed the {name} meanwhile, to: {excerpt(str(present[name]), 2000)}",
                "Nothing was saved. Take that in, then save again.",
            )

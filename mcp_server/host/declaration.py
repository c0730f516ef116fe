"""How an operation is declared, and the tool definition that is generated from that."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Literal, TypeVar, get_type_hints

from mcp_server.host.grants import Risk
from mcp_server.host.wire import Arguments, Model

C = TypeVar("C")
"""The gate's `Call`. It is built on the Host, which holds declarations, so it cannot be named here."""

A = TypeVar("A", bound=Arguments)
R = TypeVar("R", bound=Model)

Effect = Literal["read", "transaction", "resumable", "once", "urgent"]
"""How a crash is survived.

read         Changes nothing that a repeat could double. Not journalled.
transaction  Touches only the database, and commits together with its journal row. Keep it short.
resumable    Calls `call.note` before each outside effect. After a crash it is called again, with what
             it noted in `call.stage` and `call.noted`, and finishes the job.
once         Cannot tell how far it got: repeating it after a crash gives RECONCILE_REQUIRED.
urgent       Safe to repeat, and runs even when a full disk keeps it out of the journal.
"""


@dataclass(frozen=True)
class Visible:
    """Marks an argument that names something. The gate calls `find`, which raises NOT_FOUND.

    `activity_id: Annotated[str, Visible(registry.find)]`. The annotation must be the field's outermost.
    """

    find: Callable[[Any, Any], object]
    identify: Callable[[Any, str], str] | None = None
    """Gives the id that a name stands for, among what the caller may see. It is asked when `find` finds nothing."""


@dataclass(frozen=True)
class Declaration:
    """Decorates `def f(call: Call, args: SomeArguments) -> SomeModel`, whose docstring tells a model when to use it."""

    name: str
    _: KW_ONLY
    effect: Effect
    risk: Risk = "medium"
    """A read that names none is low."""
    risk_of: Callable[[Any, Any], Risk] | None = None
    """Decides the risk for each call."""
    explain: Callable[[Any, Any], str] | None = None
    """What a person must know to approve a call. Their approval holds only while this text stays the same."""
    binding: Literal["acts", "moves"] | None = None
    """`acts` runs in the bound workspace, and holds off switches and cleanup. `moves` changes the binding."""
    toolset: str | None = None
    """Defaults to the one that the catalog gives the name's prefix."""
    listed: bool = True
    """False keeps it out of tool lists, as person-only ones always are. For resources and commands."""
    always_full: bool = False
    """Its result is whole even for a caller that gets brief ones."""
    destructive: bool = False
    """It may delete or overwrite something, or runs the caller's commands, which may. Clients are told."""
    read_only: bool = True
    """False for a read that may still write, as a `git fetch` does. Clients run read-only tools unasked."""
    idempotent: bool = False
    """For a change: a second call with the same arguments changes nothing more."""
    reaches_out: bool = False
    """It may reach beyond this machine: it runs the caller's commands, or talks to a remote or a model."""
    unrecorded: tuple[str, ...] = ()
    """Arguments that the journal keeps no copy of, because masking cannot tell what in them is secret."""
    unrecorded_results: tuple[str, ...] = ()
    """The same for texts in the result, by their names on the wire. A replay gives the mask in their place."""
    prose: tuple[str, ...] = ()
    """Arguments that hold text to be stored. The gate masks their secrets before the function sees them."""
    may_be_empty: tuple[str, ...] = ()
    """A tool's optional arguments for which "" has a meaning, by their names on the wire. For others it is absent."""
    never_empty: tuple[str, ...] = ()
    """Optional arguments that guard or narrow the call. "" is refused for them, since without them it does more."""
    writes: Callable[[Any, Any], Iterable[str]] | None = None
    """The workspace-relative paths that the call would write, checked against the grant."""
    then: Callable[[Any, Any, Any], Model] | None = None
    """Runs once the outcome is recorded and all locks are released, also after a replay. Waiting belongs here."""

    def __call__(self, run: Callable[[C, A], R]) -> "Operation":
        settings = dict(vars(self))
        if self.effect != "read":
            settings["read_only"] = False
        elif self.risk == "medium":
            settings["risk"] = "low"
        if self.risk == "person":
            settings["listed"] = False
        hints = get_type_hints(run)
        description = " ".join((inspect.getdoc(run) or "").split())
        may_ask = self.risk == "high" or self.risk_of is not None
        if settings["listed"] and may_ask and "approv" not in description:
            description += " May need a person's approval."
        return Operation(
            **settings,
            description=description,
            arguments=hints["args"],
            result=hints["return"],
            run=run,
        )


operation = Declaration


@dataclass(frozen=True, kw_only=True)
class Operation(Declaration):
    description: str
    arguments: type[Arguments]
    result: type[Model]
    run: Callable[[Any, Any], Model]

    @cached_property
    def named(self) -> list[tuple[str, Visible]]:
        """The arguments that name something, each with its mark."""
        marked = []
        for name, field in self.arguments.model_fields.items():
            marked += [(name, mark) for mark in field.metadata if isinstance(mark, Visible)]
        return marked


def declared_in(module: ModuleType) -> list[Operation]:
    """The operations among a module's names, in their order."""
    return [value for value in vars(module).values() if isinstance(value, Operation)]


_BINDING = {
    "type": "object",
    "properties": {
        "workspaceId": {"type": "string"},
        "revision": {"type": "integer"},
        "root": {"type": "string"},
    },
    "required": ["workspaceId", "revision", "root"],
}


def tool_name(operation_name: str) -> str:
    """The spelling that every client and model provider accepts."""
    return operation_name.replace(".", "_")


def input_schema(operation: Operation) -> dict[str, Any]:
    schema = _flat(operation.arguments.model_json_schema())
    if operation.effect != "read":
        schema["properties"]["operationId"] = {"type": "string"}
    if operation.binding:
        schema["properties"]["expectedRevision"] = {"type": "integer"}
    return schema


def output_schema(operation: Operation) -> dict[str, Any]:
    schema = _flat(operation.result.model_json_schema(mode="serialization"))
    schema["properties"]["binding"] = _BINDING
    schema["required"] = [*schema.get("required", ()), "binding"]
    return schema


def tool_definition(operation: Operation) -> dict[str, Any]:
    """An MCP tool, in its wire form."""
    return {
        "name": tool_name(operation.name),
        "title": _title(operation.name),
        "description": operation.description,
        "inputSchema": input_schema(operation),
        "outputSchema": output_schema(operation),
        "annotations": {
            "readOnlyHint": operation.read_only,
            "destructiveHint": operation.destructive,
            "idempotentHint": operation.idempotent or operation.effect == "read",
            "openWorldHint": operation.reaches_out,
        },
    }


def _title(operation_name: str) -> str:
    """`activity.readLogs` gives "Activity: read logs"."""
    words = re.sub(r"[A-Z]", r" \g<0>", operation_name)
    return words.replace(".", ": ").capitalize()


def _flat(schema: dict[str, Any]) -> dict[str, Any]:
    """Pydantic's schema without references, titles, nulls and the docstrings of models."""
    definitions = schema.pop("$defs", {})
    schema.pop("description", None)
    flat: dict[str, Any] = _inline(schema, definitions)
    return flat


def _inline(node: Any, definitions: dict[str, Any]) -> Any:
    if not isinstance(node, dict):
        return node
    node = {key: value for key, value in node.items() if key != "title" and value is not None}
    if "anyOf" in node:
        options = [
            _inline(option, definitions) for option in node.pop("anyOf") if option.get("type") != "null"
        ]
        if len(options) == 1:
            return {**options[0], **node}
        return {"anyOf": options, **node}
    if "$ref" in node:
        model_name = node.pop("$ref").rpartition("/")[2]
        target = _inline(definitions[model_name], definitions)
        target.pop("description", None)
        return {**target, **node}
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _inline(node[key], definitions)
    if "properties" in node:
        properties = node["properties"]
        # None is left out of results, so a field that may be None cannot be required.
        nullable = {name for name, field in properties.items() if {"type": "null"} in field.get("anyOf", ())}
        node["properties"] = {name: _inline(field, definitions) for name, field in properties.items()}
        required = [name for name in node.pop("required", ()) if name not in nullable]
        if required:
            node["required"] = required
    return node

"""What the OpenAPI document says of an operation's input and output."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mcp_server.devloop.judge.openapi import Document, Operation, resolve
from mcp_server.devloop.judge.probes.data import Place

MAX_DEPTH = 4
PATH_PARAMETER = re.compile(r"\{([^}]*)\}")
Schema = dict[str, Any]


@dataclass(frozen=True)
class Field:
    """A value of a body that is no object, or a parameter."""

    place: Place
    schema: Schema
    is_required: bool

    @property
    def name(self) -> str:
        return self.place[-1]

    @property
    def type(self) -> str:
        return str(self.schema.get("type", ""))


def plain(document: Document, node: Any, depth: int = 0) -> Schema:
    """A schema with its reference followed, its `allOf` merged, and the first of its alternatives chosen."""
    schema = dict(resolve(document.data, node))
    if isinstance(schema.get("type"), list):
        schema["nullable"] = "null" in schema["type"]
        schema["type"] = next((name for name in schema["type"] if name != "null"), "null")
    if depth > MAX_DEPTH:
        return schema
    alternatives = [plain(document, one, depth + 1) for one in schema.get("anyOf", schema.get("oneOf", []))]
    chosen = [one for one in alternatives if one.get("type") != "null"]
    if len(chosen) < len(alternatives):
        schema["nullable"] = True
    for part in [plain(document, one, depth + 1) for one in schema.get("allOf", [])] + chosen[:1]:
        properties = part.get("properties", {}) | schema.get("properties", {})
        required = part.get("required", []) + schema.get("required", [])
        schema = part | schema | {"properties": properties, "required": required}
    return schema


def _fields(document: Document, node: Any, place: Place, is_required: bool) -> Iterator[Field]:
    schema = plain(document, node)
    if schema.get("properties") and len(place) < MAX_DEPTH:
        for name, child in schema["properties"].items():
            is_child_required = is_required and name in schema.get("required", [])
            yield from _fields(document, child, (*place, name), is_child_required)
    elif schema:
        if "items" in schema:
            schema["items"] = plain(document, schema["items"])
        yield Field(place, schema, is_required)


def _json_schema(document: Document, message: Any) -> Any:
    content = resolve(document.data, message).get("content") or {}
    return next((media.get("schema") for name, media in content.items() if "json" in name), None)


def body_fields(document: Document, operation: Operation) -> list[Field]:
    schema = _json_schema(document, operation.declaration.get("requestBody"))
    fields = _fields(document, schema, (), True)
    return [field for field in fields if field.place and not field.schema.get("readOnly")]


def answer_fields(document: Document, operation: Operation) -> list[Field]:
    """Those of its 200 response. If that is a bare list, it is one field with an empty place."""
    schema = _json_schema(document, operation.declaration.get("responses", {}).get("200"))
    return list(_fields(document, schema, (), True))


def parameters(document: Document, operation: Operation, where: str) -> list[Field]:
    """Those in the `query` or the `path`. A parameter's description is put into its schema."""
    found = []
    for declared in document.parameters_of(operation):
        if declared.get("in") == where:
            schema = plain(document, declared.get("schema")) | {
                "description": declared.get("description", "")
            }
            found.append(Field((declared["name"],), schema, bool(declared.get("required"))))
    return found


def shape_of(path: str) -> str:
    """A path without its parameters' names, such as /notes/{}/replies."""
    return PATH_PARAMETER.sub("{}", path).rstrip("/")


def operation_at(document: Document, shape: str, *methods: str) -> Operation | None:
    """The operation of the first of these methods that a path has."""
    found = {one.method: one for one in document.operations if shape_of(one.path) == shape}
    return next((found[method] for method in methods if method in found), None)


def prose_of(operation: Operation) -> str:
    declared = operation.declaration
    return f"{operation.path} {declared.get('summary', '')} {declared.get('description', '')}".lower()

"""Finding the fields of a JSON value that its schema does not list.

JSON Schema allows such a field unless it is forbidden. Here it is the other way round, since that is how a service
leaks: an object may have more only if its schema says so, or lists no field at all.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcp_server.devloop.judge import patterns

Schema = dict[str, Any]


class UnlistedField(NamedTuple):
    path: str
    """Such as `articles.*.author.email`, where `*` is any item of a list or of a map."""
    holder: dict[str, Any]
    """The object that has the field."""
    name: str


@dataclass(frozen=True)
class Search:
    follow: Callable[[str], Any]
    """Gives the schema that a `$ref` points at."""
    fits: Callable[[Schema, Any], bool]
    """Whether a value is valid under a schema."""

    def unlisted(self, declared: list[Any], value: Any, path: str = "") -> Iterator[UnlistedField]:
        """`declared` are all the schemas that describe the value."""
        if not isinstance(value, dict | list):
            return
        schemas = self._with_their_parts(declared, value)
        if not schemas:
            return
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from self.unlisted(_of_item(schemas, index), item, f"{path}*.")
            return
        for name, field in value.items():
            listed = [
                schema["properties"][name] for schema in schemas if name in schema.get("properties", {})
            ]
            allowed = _of_further_field(schemas, name)
            if listed:
                yield from self.unlisted(listed, field, f"{path}{name}.")
            elif allowed:
                yield from self.unlisted(allowed, field, f"{path}*.")
            elif _leave_out(schemas, name):
                yield UnlistedField(path + name, value, name)

    def _with_their_parts(self, declared: list[Any], value: Any) -> list[Schema]:
        """The schemas, and all that they are composed of. Of alternatives, only those that the value fits."""
        found: dict[int, Schema] = {}
        waiting = list(declared)
        while waiting:
            schema = waiting.pop()
            if not isinstance(schema, dict) or id(schema) in found:
                continue
            found[id(schema)] = schema
            if "$ref" in schema:
                waiting.append(self.follow(schema["$ref"]))
            waiting += [*schema.get("allOf", ()), schema.get("then"), schema.get("else")]
            waiting += schema.get("dependentSchemas", {}).values()
            waiting += map(self.follow, _named_by_discriminator(schema, value))
            for keyword in ("oneOf", "anyOf"):
                alternatives = schema.get(keyword, [])
                waiting += [each for each in alternatives if self.fits(each, value)] or alternatives
        return list(found.values())


def _named_by_discriminator(schema: Schema, value: Any) -> list[str]:
    """The reference to the subtype that the value says it is, if the schema has a discriminator."""
    discriminator = schema.get("discriminator")
    if not discriminator or not isinstance(value, dict):
        return []
    kind = str(value.get(discriminator["propertyName"]))
    target = discriminator.get("mapping", {}).get(kind, kind)
    if target.startswith("#/"):
        return [target]
    return [f"#/components/schemas/{target}"]


def _of_item(schemas: list[Schema], index: int) -> list[Any]:
    of_item = []
    for schema in schemas:
        by_position = schema.get("prefixItems", [])
        of_item.append(by_position[index] if index < len(by_position) else schema.get("items"))
    return of_item


def _of_further_field(schemas: list[Schema], name: str) -> list[Any]:
    """The schemas that expressly allow a field of this name, without naming it."""
    allowing = []
    for schema in schemas:
        for keyword in ("additionalProperties", "unevaluatedProperties"):
            allowing.append(schema.get(keyword, False))
        for pattern, of_match in schema.get("patternProperties", {}).items():
            if re.search(patterns.respelled(pattern), name):
                allowing.append(of_match)
    return [schema for schema in allowing if schema is not False]


def _leave_out(schemas: list[Schema], name: str) -> bool:
    """Whether the schemas list fields, and do not even require this one."""
    if any(name in schema.get("required", ()) for schema in schemas):
        return False
    return any(schema.get("properties") or schema.get("additionalProperties") is False for schema in schemas)

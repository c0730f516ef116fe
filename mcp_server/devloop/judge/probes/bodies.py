"""Valid request bodies: the cases' own, with texts that no request has used before."""

import re
from typing import Any

from mcp_server.devloop.judge import patterns
from mcp_server.devloop.judge.openapi import Document, Operation
from mcp_server.devloop.judge.probes.data import PASSWORD, Place, Record, leaves, with_value
from mcp_server.devloop.judge.probes.exchanges import Exchange
from mcp_server.devloop.judge.probes.prober import CannotAsk
from mcp_server.devloop.judge.probes.schemas import Field, Schema, body_fields, operation_at, shape_of

REFERENCE = re.compile(r"(^id|_id|Id|ID)s?$")
WORD = re.compile(r"pq\d{5}z")
"""What `Bodies.word` makes."""
CODE = re.compile(r"(?=.*\d)[\d\W_TZ]+|[\da-f-]{32,36}|[A-Z]{2,3}")
"""A text with a form of its own, such as a date, a UUID or a currency."""


def is_free_text(field: Field) -> bool:
    """Whether the document lets it be any text."""
    is_formed = field.schema.keys() & {"enum", "const", "pattern", "format"}
    return field.type == "string" and not is_formed and not REFERENCE.search(field.name)


class Bodies:
    def __init__(self, document: Document, examples: list[Exchange]) -> None:
        self._document = document
        self._number = 0
        self._examples: dict[str, dict[Place, Any]] = {}
        for example in examples:
            operation = document.find(f"{example.method} {example.target}")
            if operation and example.succeeded and isinstance(example.body, dict):
                known = self._examples.setdefault(operation.name, {})
                for place, value in leaves(example.body):
                    if not known.get(place):
                        known[place] = value

    def word(self) -> str:
        """A new word, which is no part of another. Their alphabetical order is not that of their making."""
        self._number += 1
        return f"pq{self._number * 7919 % 100_000:05}z"

    def skip_words(self) -> None:
        """Leaves out the words that an earlier run on the same data may have used."""
        self._number += 2000

    def valid(self, operation: Operation) -> Record:
        """A body with each field that a case sent, and each that is required or is a list of texts.

        An update that no case made has the fields of the creation, since an empty one would show nothing."""
        known = self._examples.get(operation.name, {})
        fields = {field.place: field for field in body_fields(self._document, operation)}
        body: Record = {}
        for place in known.keys() - fields.keys():
            if not any(place[: len(other)] == other for other in fields):
                fields[place] = Field(place, {"type": "string"}, False)
        is_unshown_update = not known and operation.method in ("PUT", "PATCH")
        for place, field in sorted(fields.items()):
            value = self.value(operation, field)
            is_wanted = place in known or field.is_required or isinstance(value, list)
            if is_unshown_update and self._example(operation, field) is not None:
                is_wanted = True
            if value is not None and is_wanted:
                body = with_value(body, place, value)
            elif field.is_required:
                raise CannotAsk(f"no case shows a valid `{field.name}` for {operation.name}")
        return body

    def value(self, operation: Operation, field: Field) -> Any:
        """A valid value, new if that can be done. None if none is known."""
        example = self._example(operation, field)
        if REFERENCE.search(field.name):
            return example
        items = field.schema.get("items", {})
        if is_free_text(Field(field.place, items, False)):
            first = example[0] if example else None
            length = min(max(2, field.schema.get("minItems", 0)), field.schema.get("maxItems", 100))
            return [self._text(field.name, items, first) for _ in range(length)]
        if field.type == "string" and isinstance(example, str | None):
            return self._text(field.name, field.schema, example)
        return example

    def _example(self, operation: Operation, field: Field) -> Any:
        """What a case sent. An update that no case made takes it from the creation."""
        example = self._examples.get(operation.name, {}).get(field.place)
        shape = shape_of(operation.path)
        if example is not None or not shape.endswith("/{}"):
            return example
        creation = operation_at(self._document, shape.removesuffix("/{}"), "POST")
        return self._examples.get(creation.name, {}).get(field.place) if creation else None

    def _text(self, name: str, schema: Schema, example: str | None) -> str | None:
        word = self.word()
        if "enum" in schema or "const" in schema:
            return example
        if PASSWORD.search(name):
            text = f"Aa1!{word}"
        elif schema.get("format") == "email" or "email" in name.lower():
            text = f"{word}@example.com"
        elif example and re.match(r"https?://", example):
            text = f"{example.rstrip('/')}/{word}"
        elif "format" in schema or (example and CODE.fullmatch(example)):
            return example
        else:
            text = word
        text = text.rjust(schema.get("minLength", 0), "x")
        try:
            fits = re.search(patterns.respelled(schema.get("pattern", "")), text) is not None
        except re.error:
            fits = False
        return text if fits and len(text) <= schema.get("maxLength", len(text)) else example

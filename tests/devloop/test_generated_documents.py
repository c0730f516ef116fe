"""What common generators of OpenAPI documents write is held to what it means."""

import json

import pytest

from mcp_server.devloop.judge.openapi import Document

JSON = "application/json"
OWNER = {"type": "object", "properties": {"name": {"type": "string"}}}
NULLABLE_OWNER = {"nullable": True, "allOf": [{"$ref": "#/components/schemas/Owner"}]}
NULLABLE_CHOICE = {"nullable": True, "type": "string", "enum": ["open"]}
TEXT = {"type": "string"}


def mismatch(field, value, declared_type, sent_type):
    schema = {"type": "object", "properties": {"field": field}}
    response = {"description": "", "content": {declared_type: {"schema": schema}}}
    document = Document(
        {
            "openapi": "3.0.3",
            "info": {"title": "Notes", "version": "1"},
            "paths": {"/note": {"get": {"responses": {"200": response}}}},
            "components": {"schemas": {"Owner": OWNER}},
        }
    )
    body = json.dumps({"field": value}).encode()
    return document.mismatch(document.operations[0], 200, {"Content-Type": sent_type}, body)


STYLES = pytest.mark.parametrize(
    ("field", "value", "declared_type", "sent_type"),
    [
        (NULLABLE_OWNER, None, JSON, JSON),
        (NULLABLE_OWNER, {"name": "Ann"}, JSON, JSON),
        (NULLABLE_CHOICE, None, JSON, JSON),
        (NULLABLE_CHOICE, "open", JSON, JSON),
        (TEXT, "a", "*/*", JSON),
        (TEXT, "a", "application/json; charset=utf-8", JSON),
        (TEXT, "a", "application/json;charset=UTF-8", "application/json;charset=UTF-8"),
        (TEXT, "a", "application/problem+json", "application/problem+json"),
    ],
)


@STYLES
def test_a_right_answer_fits(field, value, declared_type, sent_type):
    assert mismatch(field, value, declared_type, sent_type) is None


@STYLES
def test_a_wrong_value_is_named(field, value, declared_type, sent_type):
    assert "$.field" in mismatch(field, 7, declared_type, sent_type)

"""A response's fields that the OpenAPI document does not list."""

import json

import pytest

from mcp_server.devloop.judge.openapi import Document

USER = {"$ref": "#/components/schemas/User"}
ADMIN = {"type": "object", "required": ["rank"], "properties": {"rank": {}, "hash": {}}}
LEAKY = {"name": "Ada", "hash": "s3cret"}


def mismatch(schema, body, version="3.1.0", accepted=()):
    response = {"description": "", "content": {"application/json": {"schema": schema}}}
    user = {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}, "boss": USER}}
    data = {
        "openapi": version,
        "info": {"title": "", "version": "1"},
        "components": {"schemas": {"User": user, "Alias": USER}},
        "paths": {"/it": {"get": {"operationId": "Get", "responses": {"200": response}}}},
    }
    document = Document(data, frozenset(accepted))
    headers = {"content-type": "application/json; charset=utf-8"}
    return document.mismatch(document.operations[0], 200, headers, json.dumps(body).encode())


@pytest.mark.parametrize("version", ["3.0.3", "3.1.0"])
@pytest.mark.parametrize(
    ("schema", "body", "path"),
    [
        (USER, LEAKY, "hash"),
        ({"$ref": "#/components/schemas/Alias"}, {"name": "Bo", "boss": LEAKY}, "boss.hash"),
        ({"type": "array", "items": USER}, [{"name": "Bo"}, LEAKY, LEAKY], "*.hash"),
        ({"allOf": [USER, {"properties": {"age": {}}}]}, LEAKY | {"age": 3}, "hash"),
        ({"oneOf": [USER, ADMIN]}, LEAKY, "hash"),
        ({"type": "object", "additionalProperties": USER}, {"ada": LEAKY}, "*.hash"),
    ],
)
def test_an_unlisted_field_is_named_without_its_value(schema, body, path, version):
    assert mismatch(schema, body, version) == f"Get: the document does not list the field {path}"


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"properties": {"name": {}}, "additionalProperties": True},
        {"properties": {"name": {}}, "additionalProperties": {}},
        {"properties": {"name": {}}, "patternProperties": {"^h": {}}},
        {"allOf": [USER, {"properties": {"hash": {}}}]},
        {"anyOf": [USER, {"properties": {"hash": {}}}]},
    ],
)
def test_a_schema_may_allow_the_field(schema):
    assert mismatch(schema, LEAKY) is None


def test_an_accepted_field_passes_even_where_the_schema_forbids_more():
    schema = {"properties": {"name": {}}, "additionalProperties": False}
    assert mismatch(schema, LEAKY, accepted=["field:Get:hash"]) is None

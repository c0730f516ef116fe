"""A call that a release recorded can be repeated under its `operationId`, whatever its result has gained since."""
# ruff: noqa: F811 (the fixtures are imported)

import json

import pytest
from pydantic import ValidationError

from mcp_server import open_host
from mcp_server.catalog import toolsets
from mcp_server.host import stored_results
from tests.compatibility.freeze import RELEASES
from tests.compatibility.test_stored_state import as_far_as, place  # noqa: F401
from tests.support.clients import Direct

SURFACES = sorted(RELEASES.glob("*/surface.json"))
SIMPLEST = {"string": "text", "integer": 1, "number": 1.0, "boolean": True, None: "anything"}


def sample(schema, *, with_optional):
    """A value that a release could have stored. Each object in it has no field that the schema does not name."""
    if "anyOf" in schema:
        return sample(schema["anyOf"][0], with_optional=with_optional)
    if "enum" in schema:
        return schema["enum"][0]
    if "const" in schema:
        return schema["const"]
    if schema.get("format") == "date-time":
        return "2026-01-01T00:00:00Z"
    if schema.get("type") == "array":
        items = schema.get("prefixItems") or [schema.get("items", {})]
        return [sample(item, with_optional=with_optional) for item in items]
    if schema.get("type") == "object":
        return {
            name: sample(inner, with_optional=with_optional)
            for name, inner in schema.get("properties", {}).items()
            if with_optional or name in schema.get("required", ())
        }
    return SIMPLEST[schema.get("type")]


@pytest.mark.parametrize("with_optional", [False, True], ids=["required fields", "every field"])
@pytest.mark.parametrize("surface", SURFACES, ids=lambda path: path.parent.name)
def test_every_kind_of_released_result_is_still_read(surface, with_optional):
    """If this fails for a field that you have added, make it optional or list it in `stored_results`."""
    released = json.loads(surface.read_text())
    changes = [each for each in toolsets.everything() if each.effect != "read" and each.name in released]
    problems = {}
    for operation in changes:
        stored = sample(released[operation.name]["output"], with_optional=with_optional)
        try:
            stored_results.read(operation.result, stored)
        except ValidationError as invalid:
            for error in invalid.errors():
                if error["type"] != "string_pattern_mismatch":  # A sample's ids are made up.
                    problems[operation.name, error["loc"]] = error["msg"]
    assert len(changes) > 40
    assert problems == {}


def test_every_result_in_a_released_state_is_read_whole(place):
    with open_host() as host:
        for row in host.db.all("SELECT name, outcome FROM operations WHERE state = 'done'"):
            stored = json.loads(row["outcome"])
            result = stored_results.read(host.find(row["name"]).result, stored)
            assert as_far_as(stored, result.to_wire()) == stored, row["name"]


@pytest.mark.parametrize(
    ("operation", "field"),
    [
        ("activity.start", "activity"),
        ("activity.stop", "activity"),
        ("agent.start", "activity"),
        ("task.create", "task"),
    ],
)
def test_a_released_call_that_is_repeated_gives_its_first_result(place, operation, field):
    with open_host() as host:
        row = host.db.one(
            "SELECT * FROM operations WHERE name = ? AND state = 'done' ORDER BY rowid", (operation,)
        )
        caller = Direct(host, host.person(session_id=row["session_id"] or None))
        repeat = caller.call(operation, **json.loads(row["arguments"]), operationId=row["operation_id"])
    assert repeat[field]["id"] == json.loads(row["outcome"])[field]["id"]

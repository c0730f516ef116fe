"""Tool definitions, generated from declarations: flat, with no `$ref`, and as small as they can be."""

from typing import Any

from mcp_server.host.declaration import Operation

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
        "title": operation.name,
        "description": operation.description,
        "inputSchema": input_schema(operation),
        "outputSchema": output_schema(operation),
        "annotations": {"readOnlyHint": operation.read_only, "destructiveHint": operation.destructive},
    }


def _flat(schema: dict[str, Any]) -> dict[str, Any]:
    definitions = schema.pop("$defs", {})
    schema.pop("description", None)

    def inline(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        node = {key: value for key, value in node.items() if key != "title" and value is not None}
        if "anyOf" in node:
            options = [inline(option) for option in node.pop("anyOf") if option.get("type") != "null"]
            return {**options[0], **node} if len(options) == 1 else {"anyOf": options, **node}
        if "$ref" in node:
            target = inline(definitions[node.pop("$ref").rpartition("/")[2]])
            return {**{key: value for key, value in target.items() if key != "description"}, **node}
        for key in ("items", "additionalProperties"):
            if key in node:
                node[key] = inline(node[key])
        if "properties" in node:
            # None is left out of results, so a field that may be None cannot be required.
            nullable = {n for n, p in node["properties"].items() if {"type": "null"} in p.get("anyOf", ())}
            node["properties"] = {name: inline(value) for name, value in node["properties"].items()}
            if required := [name for name in node.pop("required", ()) if name not in nullable]:
                node["required"] = required
        return node

    flat: dict[str, Any] = inline(schema)
    return flat

"""Writes what is derived from the operations' declarations. A test fails when one of these is stale."""

import json
from pathlib import Path

import anyio
from mcp import types
from mcp.shared.memory import create_client_server_memory_streams
from mcp.shared.message import SessionMessage
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, SUPPORTED_PROTOCOL_VERSIONS

from mcp_server import create_server
from mcp_server.catalog import toolsets
from mcp_server.host.declaration import input_schema, output_schema, tool_definition

PROJECT = Path(__file__).parents[1]

INTRODUCTION = """\
# Tool reference

Generated from the operations' declarations by `make generate`.

Clients see `workspace_createWorktree`; calls accept that and the dotted name. `?` marks what is optional.
Every full result also carries `binding`; a [brief one](sessions.md#brief-results) may not.
Every change also takes `operationId?`, and every call that acts in or moves
the binding takes `expectedRevision?`; [sessions.md](sessions.md) explains both.
Any operation runs from a shell with `moorage call NAME JSON`.
"""


def kind(schema):
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum", [schema.get("const")]))
    if schema.get("type") == "array":
        return f"list of {kind(schema.get('items', {}))}"
    if "properties" in schema:
        return f"`{{{', '.join(fields(schema))}}}`"
    return schema.get("type") or " or ".join(map(kind, schema.get("anyOf", ()))) or "any"


def fields(schema):
    own = (
        name for name in schema["properties"] if name not in ("binding", "operationId", "expectedRevision")
    )
    return [name + "?" * (name not in schema.get("required", ())) for name in own]


def section(operation):
    arguments = input_schema(operation)
    rows = [
        f"| `{name}` | {kind(schema := arguments['properties'][name.rstrip('?')])} | {schema.get('description', '')} |"
        for name in fields(arguments)
    ]
    table = "\n".join(["| argument | type | notes |", "|---|---|---|", *rows]) + "\n\n" if rows else ""
    result = ", ".join(f"`{name}`" for name in fields(output_schema(operation)))
    effect = "read" if operation.effect == "read" else "change"
    facts = (
        f"Risk: {operation.risk}. A {effect}"
        + {"acts": " in the binding", "moves": " that may move the binding", None: ""}[operation.binding]
    )
    return f"### {operation.name}\n\n{operation.description}\n\n{table}{facts}. Returns {result}.\n"


def reference():
    parts = [INTRODUCTION]
    for toolset in toolsets.ALL:
        parts.append(f"## {toolset}{'' if toolset in toolsets.DEFAULT else ' (on request)'}\n")
        parts += map(section, toolsets.tools([toolset]))
    parts.append(
        "## For people, commands and resources\n\n"
        "These are not listed as tools. Risk `person` is refused to any client or agent.\n"
    )
    rows = [
        f"| `{each.name}` | {each.risk} | "
        f"{', '.join(f'`{name}`' for name in fields(input_schema(each)))} | {each.description} |"
        for each in toolsets.everything()
        if not each.listed
    ]
    return "\n".join([*parts, "| operation | risk | arguments | does |", "|---|---|---|---|", *rows, ""])


def tool_list():
    """One tool a line, so that a diff shows which changed."""
    tools = ([operation.toolset, tool_definition(operation)] for operation in toolsets.tools(toolsets.ALL))
    return (
        "[\n"
        + ",\n".join(json.dumps(tool, ensure_ascii=False, separators=(",", ":")) for tool in tools)
        + "\n]\n"
    )


async def sdk_replies(version):
    """What the SDK answers to the opening requests of a client that speaks `version`, but for the tools."""
    client = {"name": "generate", "version": "1"}
    if version in HANDSHAKE_PROTOCOL_VERSIONS:
        hello = {"protocolVersion": version, "capabilities": {}, "clientInfo": client}
        requests = {"initialize": hello, "tools/list": {}}
    else:
        envelope = {"protocolVersion": version, "clientCapabilities": {}, "clientInfo": client}
        meta = {f"io.modelcontextprotocol/{name}": value for name, value in envelope.items()}
        requests = {method: {"_meta": meta} for method in ("server/discover", "tools/list")}
    server, replies = create_server(toolsets=()), {}
    async with (
        create_client_server_memory_streams() as ((answers, questions), streams),
        anyio.create_task_group() as group,
    ):
        group.start_soon(server.run, *streams, server.create_initialization_options())
        for method, params in requests.items():
            request = types.JSONRPCRequest(jsonrpc="2.0", id=method, method=method, params=params)
            await questions.send(SessionMessage(request))
            replies[method] = (await answers.receive()).message.result
        group.cancel_scope.cancel()
    return replies


def opening_replies():
    replies = {version: anyio.run(sdk_replies, version) for version in SUPPORTED_PROTOCOL_VERSIONS}
    return json.dumps(replies, ensure_ascii=False, indent=1) + "\n"


GENERATED = {
    "docs/tools.md": reference,
    "mcp_server/protocol/tools.json": tool_list,
    "mcp_server/protocol/opening.json": opening_replies,
}

if __name__ == "__main__":
    for name, make in GENERATED.items():
        (PROJECT / name).write_text(make(), "utf-8")

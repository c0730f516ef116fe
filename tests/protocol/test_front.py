"""The front's replies are the SDK's own, and the SDK carries on where the front stopped."""

import json
import subprocess
import sys

import anyio
import pytest
from mcp import types
from mcp.shared.memory import create_client_server_memory_streams
from mcp.shared.message import SessionMessage
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, SUPPORTED_PROTOCOL_VERSIONS

from mcp_server import create_server

CLIENT = {"name": "raw", "version": "1"}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {"roots": {}}, "clientInfo": CLIENT}
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}

FRONT_ALONE = """
import sys
from mcp_server.protocol.front import Front, tool_definitions
from mcp_server.catalog.toolsets import choose
import threading
Front(tool_definitions(choose(sys.argv[1]), sys.argv[2]))
[thread.join() for thread in threading.enumerate() if thread.daemon]
assert not {"mcp", "pydantic", "anyio"} & set(sys.modules)
"""


def request(number, method, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def envelope(version="2026-07-28", **changes):
    fields = {"protocolVersion": version, "clientCapabilities": {}, "clientInfo": CLIENT, **changes}
    return {f"io.modelcontextprotocol/{name}": value for name, value in fields.items()}


def opening(version):
    if version in HANDSHAKE_PROTOCOL_VERSIONS:
        hello = request(0, "initialize", **{**HELLO, "protocolVersion": version})
        return [hello, INITIALIZED, request("a", "tools/list", _meta={"progressToken": 0})]
    return [request(0, "server/discover", _meta=envelope()), request("a", "tools/list", _meta=envelope())]


def lines(messages):
    return "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in messages)


def from_the_front(messages, toolsets="default", tool_names="underscores"):
    command = [sys.executable, "-c", FRONT_ALONE, toolsets, tool_names]
    output = subprocess.run(
        command, input=lines(messages), text=True, stdout=subprocess.PIPE, check=True
    ).stdout
    return list(map(json.loads, output.splitlines()))


async def from_the_sdk(messages, server):
    replies = []
    async with (
        create_client_server_memory_streams() as ((answers, questions), streams),
        anyio.create_task_group() as group,
    ):
        group.start_soon(server.run, *streams, server.create_initialization_options())
        for message in messages:
            await questions.send(SessionMessage(types.jsonrpc_message_adapter.validate_python(message)))
            if "id" in message:
                reply = (await answers.receive()).message
                replies.append(reply.model_dump(mode="json", by_alias=True, exclude_unset=True))
        group.cancel_scope.cancel()
    return replies


@pytest.mark.parametrize("version", SUPPORTED_PROTOCOL_VERSIONS)
@pytest.mark.parametrize(("toolsets", "tool_names"), [("default", "underscores"), ("all", "dots")])
def test_the_fronts_replies_equal_the_sdks(repo, version, toolsets, tool_names):
    server = create_server(repo, toolsets=toolsets, tool_names=tool_names)
    assert from_the_front(opening(version), toolsets, tool_names) == anyio.run(
        from_the_sdk, opening(version), server
    )


@pytest.mark.parametrize("version", SUPPORTED_PROTOCOL_VERSIONS)
def test_the_front_lists_brief_tools_for_a_models_client_as_the_sdk_does(repo, version, monkeypatch):
    monkeypatch.setitem(CLIENT, "name", "claude-code")
    replies = from_the_front(opening(version))
    assert "outputSchema" not in replies[1]["result"]["tools"][0]
    assert replies == anyio.run(from_the_sdk, opening(version), create_server(repo))


@pytest.mark.parametrize(
    ("messages", "answered"),
    [
        ([request(0, "initialize", **{**HELLO, "protocolVersion": "2099-01-01"})], []),
        ([request(0, "initialize", **{**HELLO, "clientInfo": {"name": 1}})], []),
        ([request(True, "initialize", **HELLO), request(1, "initialize", **HELLO)], []),
        (["[", "[]", "null", request(1, "tools/list")], []),
        ([request(0, "tools/list", _meta=envelope("2025-06-18"))], []),
        ([request(0, "initialize", **HELLO), request(1, "tools/list")], [0]),
        (
            [*opening("2025-06-18"), request(1, "tools/list", cursor="x"), request(2, "initialize", **HELLO)],
            [0, "a"],
        ),
        ([*opening("2025-06-18"), request(1, "tools/list", _meta=envelope())], [0, "a"]),
        ([*opening("2026-07-28"), request(1, "initialize", **HELLO), request(2, "tools/list")], [0, "a"]),
        ([*opening("2025-06-18"), request(1, "prompts/list"), request(2, "tools/list")], [0, "a", 2]),
    ],
)
def test_anything_unusual_waits_for_the_sdk(messages, answered):
    assert [reply["id"] for reply in from_the_front(messages)] == answered


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
def test_requests_sent_all_at_once_are_each_answered_once(repo, version):
    meta = {} if version in HANDSHAKE_PROTOCOL_VERSIONS else envelope()
    calls = [request(number, "tools/call", name="session_status", _meta=meta) for number in range(1, 21)]
    command = [sys.executable, "-m", "mcp_server", "serve"]
    with subprocess.Popen(
        command, cwd=repo, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        print(lines([*opening(version), *calls]), file=server.stdin, flush=True)
        replies = {reply["id"]: reply for reply in (json.loads(server.stdout.readline()) for _ in range(22))}
        assert server.communicate()[0] == ""
    assert set(replies) == {0, "a", *range(1, 21)}
    assert replies[20]["result"]["structuredContent"]["binding"]["root"] == str(repo)

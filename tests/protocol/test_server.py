import json
import queue
import re
import subprocess
from pathlib import Path

import anyio
import pytest
from mcp import MCPError, types

import mcp_server
from tests.support.clients import MOORAGE, eventually, moorage

ERAS = pytest.mark.parametrize("mode", ["auto", "legacy"])


def test_the_public_api_is_two_names():
    assert sorted(mcp_server.__all__) == ["create_server", "open_host"]
    assert all(callable(getattr(mcp_server, name)) for name in mcp_server.__all__)


def test_the_default_tools_fit_their_budget(connect):
    tools = connect().tools()
    sizes = [
        len(json.dumps([t.name, t.description, t.input_schema], separators=(",", ":")).encode())
        for t in tools
    ]
    assert len(tools) <= 40
    assert sum(sizes) <= 42_000
    assert {tool.name.partition("_")[0] for tool in tools} == {
        "session",
        "workspace",
        "activity",
        "knowledge",
        "devloop",
    }


def test_every_tool_is_flat_described_and_annotated(client):
    for tool in client.tools():
        assert ": " in tool.title
        assert len(f"moorage{tool.name}") < 60
        assert tool.description
        assert tool.input_schema["type"] == "object"
        assert "anyOf" not in tool.input_schema
        assert "$ref" not in json.dumps([tool.input_schema, tool.output_schema])
        assert "binding" in tool.output_schema["required"]
        arguments = tool.input_schema["properties"]
        assert tool.annotations.read_only_hint == (not {"operationId", "fetch"} & set(arguments))
        runs_commands = any(name.lower().endswith("command") for name in arguments)
        if runs_commands or tool.name in ("activity_write", "agent_start", "workflow_start", "task_update"):
            assert tool.annotations.destructive_hint, tool.title
        assert not (tool.annotations.read_only_hint and tool.annotations.destructive_hint)


def test_toolsets_and_both_spellings(connect):
    caller = connect(toolsets="Session", tool_names="dots")
    assert [tool.name for tool in caller.tools()] == ["session.status", "session.resume"]
    for name in ("session.status", "session_status"):
        result = caller.portal.call(caller.client.call_tool, name)
        assert json.loads(result.content[0].text) == result.structured_content
    assert "activity toolset" in caller.refused("activity.list").message
    assert "Unknown toolset: nope" in moorage("serve", "--toolsets", "nope", code=2).stderr


@ERAS
def test_resources_pass_the_same_gate(connect, mode):
    caller = connect(client={"mode": mode})
    assert len(caller.client.instructions) < 4096
    activity = caller.call("activity.start", command="echo one; echo two", waitSeconds=30)["activity"]
    text, page = caller.read(activity["logUri"])
    assert (text, json.loads(page)["eof"]) == ("one\ntwo\n", True)
    assert caller.read(f"{activity['logUri']}?cursor=4")[0] == "two\n"
    assert (
        json.loads(caller.read(f"moorage://activities/{activity['id']}")[0])["activity"]["state"] == "exited"
    )
    *fixed, log = caller.portal.call(caller.client.list_resources).resources
    assert log.uri == activity["logUri"]
    for resource in fixed:
        assert json.loads(caller.read(resource.uri)[0])["binding"]["revision"] == 1
    assert len(caller.portal.call(caller.client.list_resource_templates).resource_templates) == 7
    for reader, uri, code in [
        (connect(), activity["logUri"], "NOT_FOUND"),
        (caller, "moorage://nothing", "NOT_FOUND"),
        (caller, f"{activity['logUri']}?cursor=x", "INVALID_ARGUMENT"),
    ]:
        with pytest.raises(MCPError, match=code):
            reader.read(uri)


@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
def test_an_old_style_subscription_fires_for_another_processs_change(connect, repo):
    updates = queue.Queue()

    async def on_message(message):
        if isinstance(message, types.ResourceUpdatedNotification):
            updates.put(message.params.uri)

    caller = connect(session="k", client={"mode": "legacy", "message_handler": on_message})
    caller.portal.call(caller.client.subscribe_resource, "moorage://activities")
    moorage("call", "activity.start", '{"command": "sleep 600"}', "--session", "k", cwd=repo)
    assert updates.get(timeout=30) == "moorage://activities"


def test_a_listen_stream_fires_when_a_keeper_records_an_exit_and_not_before(connect, repo):
    caller = connect()
    activity = caller.call("activity.start", command="until [ -e go ]; do sleep 0.05; done")["activity"]
    uri = f"moorage://activities/{activity['id']}"

    async def listen():
        async with caller.client.listen(resource_subscriptions=[uri]) as events:
            with anyio.move_on_after(0.7):
                return f"too early: {await anext(events)}"
            (repo / "go").touch()
            with anyio.fail_after(30):
                return (await anext(events)).uri

    assert caller.portal.call(listen) == uri


@ERAS
def test_a_wait_reports_progress_over_stdio_and_can_be_cancelled(connect, mode):
    caller = connect(stdio=True, client={"mode": mode})
    activity = caller.call("activity.start", command="sleep 600")["activity"]

    async def wait_until_progress():
        with anyio.fail_after(30), anyio.CancelScope() as scope:

            async def on_progress(*_):
                scope.cancel()

            arguments = {"activityId": activity["id"], "waitSeconds": 300}
            await caller.client.call_tool("activity_wait", arguments, progress_callback=on_progress)
        return scope.cancelled_caught

    assert caller.portal.call(wait_until_progress)
    assert caller.call("activity.status", activityId=activity["id"])["activity"]["state"] == "running"


def test_the_server_keeps_serving_after_lines_that_it_cannot_parse(repo):
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "raw", "version": "1"},
    }
    call = (
        b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"session_status","arguments":%s}}\n'
    )
    with subprocess.Popen(
        [*MOORAGE, "serve"], cwd=repo, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:

        def exchange(line):
            server.stdin.write(line)
            server.stdin.flush()
            return json.loads(server.stdout.readline())

        exchange(
            json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}).encode() + b"\n"
        )
        server.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        for garbage in (b'{"jsonrpc": "2.0", "id": 1, "method": \n', b"\xff\xfe\n"):
            assert exchange(garbage)["error"]["code"] == types.PARSE_ERROR
        assert exchange(b"[]\n")["error"]["code"] == types.INVALID_REQUEST
        assert exchange(b'{"jsonrpc": "2.0", "id": 900}\n')["id"] == 900
        assert "error" in exchange(call % (2, b'{"a":' + b"[" * 5000 + b"]" * 5000 + b"}"))
        assert exchange(call % (3, b"{}"))["result"]["structuredContent"]["binding"]["root"] == str(repo)
        server.stdin.close()
        assert server.wait(30) == 0


@ERAS
def test_errors_have_the_shapes_of_the_protocol(connect, mode):
    caller = connect(client={"mode": mode})
    for request, code in [
        (lambda: caller.client.call_tool("no_such", {}), types.INVALID_PARAMS),
        (lambda: caller.client.list_tools(cursor="x"), types.INVALID_PARAMS),
        (
            lambda: caller.client.read_resource("moorage://activities/none"),
            -32002 if mode == "legacy" else types.INVALID_PARAMS,
        ),
    ]:
        with pytest.raises(MCPError) as caught:
            caller.portal.call(request)
        assert caught.value.code == code


def raw_server(repo):
    server = subprocess.Popen(
        [*MOORAGE, "serve"], cwd=repo, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    )
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "raw", "version": "1"},
    }
    send(server, id=0, method="initialize", params=hello)
    server.stdout.readline()
    send(server, method="notifications/initialized")
    return server


def send(server, **message):
    with open(server.stdin.fileno(), "w", closefd=False) as stream:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=stream)


@pytest.mark.skipif(not Path("/proc").exists(), reason="reads the peak of memory from /proc")
def test_a_huge_call_is_refused_without_being_held_in_memory(repo):
    with raw_server(repo) as server:
        send(
            server,
            id=7,
            method="tools/call",
            params={"name": "activity_start", "arguments": {"command": "x" * 10**8}},
        )
        answer = json.loads(server.stdout.readline())
        assert answer["id"] == 7
        assert "LIMIT_EXCEEDED" in answer["error"]["message"]
        assert int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) < 160_000


def test_the_server_exits_when_its_input_closes_during_a_slow_hook(repo):
    (repo / ".git/hooks").mkdir()
    waits = f"touch {repo}/began; for _ in $(seq 600); do [ -e {repo}/go ] && break; sleep 0.1; done"
    (repo / ".git/hooks/post-checkout").write_text(f"#!/bin/sh\n{waits}\n")
    (repo / ".git/hooks/post-checkout").chmod(0o755)
    with raw_server(repo) as server:
        send(
            server,
            id=1,
            method="tools/call",
            params={"name": "workspace_createWorktree", "arguments": {"branch": "b"}},
        )
        eventually((repo / "began").exists)
        server.stdin.close()
        assert server.wait(20) == 0
    (repo / "go").touch()


def test_a_client_that_only_listed_resources_does_not_hold_up_its_worktrees_cleanup(connect, person):
    workspace = person.call("workspace.createWorktree", branch="task")["workspace"]
    started = connect(root=workspace["root"], session="gemini@task")
    started.portal.call(started.client.list_resources)
    assert person.call("workspace.inspectCleanup", workspaceId=workspace["id"])["blockers"] == []


def test_a_client_that_comes_back_lists_its_logs_before_any_call(connect):
    activity = connect(session="mine").call("activity.start", command="true", waitSeconds=10)["activity"]
    again = connect(session="mine")
    assert again.portal.call(again.client.list_resources).resources[-1].uri == activity["logUri"]


@ERAS
def test_the_server_promises_no_word_of_changed_lists(connect, mode):
    declared = connect(client={"mode": mode}).client.server_capabilities
    assert not any(kind.list_changed for kind in (declared.tools, declared.prompts, declared.resources))


@ERAS
def test_the_error_for_a_missing_resource_has_its_uri(connect, mode):
    caller = connect(client={"mode": mode})
    with pytest.raises(MCPError) as refusal:
        caller.read("test://missing")
    assert refusal.value.data["uri"] == "test://missing"

"""Chats that share a session: none runs a command in a workspace that only another has seen."""

import json
import threading

import anyio
import pytest
from mcp import types

from mcp_server.base.errors import MoorageError
from mcp_server.host.records import bindings
from tests.support.clients import Calling, Direct, eventually


class Chat(Calling):
    """One of the chats on a connection, named in each call's `_meta`."""

    def __init__(self, connection, meta):
        self.connection, self.meta = connection, meta

    def call(self, operation, /, **arguments):
        result = self.connection.portal.call(
            lambda: self.connection.client.call_tool(operation.replace(".", "_"), arguments, meta=self.meta)
        )
        if result.is_error:
            raise MoorageError.from_wire(json.loads(result.content[0].text))
        return result.structured_content


def folder_of_a_command(chat, **arguments):
    started = chat.call("activity.start", command="true", **arguments)["activity"]
    return chat.call("activity.status", activityId=started["id"])["activity"]["cwd"]


def is_stale(chat, **arguments):
    return chat.refused("activity.start", command="true", **arguments).code == "STALE_BINDING"


def test_two_servers_with_one_key_acknowledge_apart(connect, client, repo, side, tmp_path):
    first, silent = connect(session="main"), connect(session="main")
    assert folder_of_a_command(first) == str(repo)
    client.call("workspace.switch", targetWorkspaceId=side)
    assert is_stale(first)
    assert is_stale(silent)
    assert is_stale(first, cwd=".")
    assert first.refused("workspace.createWorktree", branch="new").code == "STALE_BINDING"
    assert folder_of_a_command(first, cwd=str(repo)) == str(repo)
    assert is_stale(first)
    first.call("session.status")
    for chat in (client, first, connect(session="main")):
        assert folder_of_a_command(chat) == str(tmp_path / "side")
    assert is_stale(silent)


@pytest.mark.parametrize(("field", "mode"), [("threadId", "auto"), ("vscode.conversationId", "legacy")])
def test_named_chats_acknowledge_apart_also_after_a_restart(connect, repo, side, tmp_path, field, mode):
    connection = connect(session="main", client={"mode": mode})
    first, second, new = (Chat(connection, {field: name}) for name in "abc")
    assert folder_of_a_command(first) == str(repo)
    second.call("workspace.switch", targetWorkspaceId=side)
    assert is_stale(first)
    assert is_stale(new)
    assert folder_of_a_command(second) == str(tmp_path / "side")
    first.connection = second.connection = connect(session="main")
    assert is_stale(first)
    assert folder_of_a_command(second) == str(tmp_path / "side")


def test_a_chat_must_look_after_another_resumes_a_session(connect, host, repo):
    earlier = Direct(host, host.client(repo, key="earlier"))
    session_id = earlier.call("session.status")["sessionId"]
    host.detach(earlier.caller)
    connection = connect(session="main", allow="high")
    first, second = (Chat(connection, {"threadId": name}) for name in "ab")
    first.call("session.status")
    second.call("session.resume", sessionId=session_id)
    assert is_stale(first)
    assert folder_of_a_command(second) == str(repo)


def test_after_a_switch_cursor_must_say_where_it_means(connect, repo, side, tmp_path):
    cursor = connect(
        session="main", client={"client_info": types.Implementation(name="cursor-vscode", version="1.0.0")}
    )
    assert folder_of_a_command(cursor) == str(repo)
    cursor.call("workspace.switch", targetWorkspaceId=side)
    cursor.call("session.status")
    error = cursor.refused("activity.start", command="true")
    assert error.code == "STALE_BINDING"
    assert "expectedRevision: 2" in error.recovery
    assert is_stale(cursor, expectedRevision=1)
    assert is_stale(cursor, cwd=".")
    assert folder_of_a_command(cursor, cwd=str(repo)) == str(repo)
    for place in ({"expectedRevision": 2}, {"workspaceId": side}):
        assert folder_of_a_command(cursor, **place) == str(tmp_path / "side")
    assert cursor.call("workspace.returnToPrimary")["binding"]["root"] == str(repo)


def test_a_cancelled_switch_acknowledges_nothing_until_it_is_repeated(
    client, host, side, tmp_path, monkeypatch
):
    began, cancelled, move = threading.Event(), threading.Event(), bindings.move

    def slow_move(*arguments, **options):
        began.set()
        assert cancelled.wait(30)
        return move(*arguments, **options)

    monkeypatch.setattr(bindings, "move", slow_move)
    switch = {"targetWorkspaceId": side, "operationId": "go"}

    async def give_up():
        async with anyio.create_task_group() as calls:
            calls.start_soon(client.client.call_tool, "workspace_switch", switch)
            await anyio.to_thread.run_sync(began.wait)
            calls.cancel_scope.cancel()

    client.portal.call(give_up)
    client.tools()  # The server has now read the cancellation.
    cancelled.set()
    eventually(lambda: host.db.value("SELECT state = 'done' FROM operations WHERE operation_id = 'go'"))
    assert is_stale(client)
    client.call("workspace.switch", **switch)
    assert folder_of_a_command(client) == str(tmp_path / "side")

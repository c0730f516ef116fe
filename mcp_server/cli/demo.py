"""The demo's script: what an agent would do, done over stdio to a server of its own."""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, StdioServerParameters, types

from mcp_server.activities import control, registry
from mcp_server.base.errors import MoorageError
from mcp_server.catalog.opening import open_host
from mcp_server.cli.shared import say
from mcp_server.vcs import worktrees

Tool = Callable[..., Awaitable[dict[str, Any]]]


def tour() -> None:
    with tempfile.TemporaryDirectory(prefix="moorage-demo-") as scratch:
        folder = Path(scratch).resolve()
        os.environ.update(HOME=str(folder), MOORAGE_HOME=str(folder / "state"))
        repository = folder / "shop"
        repository.mkdir()
        (repository / "index.html").write_text("Old shop\n")
        worktrees.create_repository(repository, "Demo", "demo@example.com")
        try:
            anyio.run(_play, repository)
        finally:
            with open_host() as host:
                for activity in registry.live(host):
                    control.stop(host, activity.id, 0)


@asynccontextmanager
async def _connect(repository: Path) -> AsyncIterator[Tool]:
    arguments = ["-P", "-m", "mcp_server", "serve", "--root", str(repository), "--session", "demo"]
    env = {name: os.environ[name] for name in ("HOME", "MOORAGE_HOME", "PATH")}
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=env)) as client:

        async def call(tool: str, /, **arguments: Any) -> dict[str, Any]:
            result = await client.call_tool(tool, arguments)
            content = result.content[0]
            assert isinstance(content, types.TextContent)
            answer: dict[str, Any] = json.loads(content.text)
            if result.is_error:
                raise MoorageError.from_wire(answer)
            return answer

        yield call


async def _play(repository: Path) -> None:
    async with _connect(repository) as call:
        say("1. Make a worktree, and continue there")
        created = await call("workspace_createWorktree", branch="new-front", continueHere=True)
        workspace = created["workspace"]
        say(f"   bound to {created['binding']['root']}, at revision {created['binding']['revision']}")

        say("2. Change a file, and start a dev server on a port of its own")
        await call("activity_start", command="echo 'New shop' > index.html", waitSeconds=30)
        serve = f"{shlex.quote(sys.executable)} -m http.server --bind 127.0.0.1 $PORT"
        server = (await call("activity_start", command=serve, name="web", allocatePort=True, waitSeconds=30))[
            "activity"
        ]
        port = server["ports"][0]
        say(f"   {server['state']}, {server['readiness']}; port {port} says {_fetch(port)!r}")

        say("3. Return to the primary checkout, and quit the client")
        await call("workspace_returnToPrimary")
        say(f"   the primary's page still says {(repository / 'index.html').read_text().strip()!r}")

    async with _connect(repository) as call:
        say("4. A new server process, with the same session key, finds the dev server")
        (found,) = (await call("session_status"))["activities"]
        log = await call("activity_readLogs", activityId=found["id"], tailLines=1)
        say(f"   {found['name']} is {found['state']}; its log ends: {log['text'].strip()}")

        say("5. Cleanup would be refused")
        for blocker in (await call("workspace_inspectCleanup", workspaceId=workspace["id"]))["blockers"]:
            say(f"   {blocker['code']}: {blocker['detail']}")

        say("6. Stop the server's whole tree, and clean up, preserving the uncommitted change")
        stopped = (await call("activity_stop", activityId=found["id"], waitSeconds=30))["activity"]
        version = (await call("workspace_inspectCleanup", workspaceId=workspace["id"]))["checkVersion"]
        intent = {"checkVersion": version, "intent": "remove-worktree", "preserve": True}
        await call("workspace_cleanup", workspaceId=workspace["id"], **intent)
        say(
            f"   {stopped['state']}; the folder {'remains' if Path(workspace['root']).exists() else 'is gone'}"
        )

        say("7. Restore it")
        restored = (await call("workspace_restore", workspaceId=workspace["id"]))["workspace"]
        say(f"   its page says {Path(restored['root'], 'index.html').read_text().strip()!r}")


def _fetch(port: int) -> str:
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    connection.request("GET", "/")
    return connection.getresponse().read().decode().strip()

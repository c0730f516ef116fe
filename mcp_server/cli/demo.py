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

_PYTHON = shlex.quote(sys.executable)
FILES = {
    "index.html": "Old shop\n",
    "prices.py": "def price(item):\n    return 5\n",
    "test_prices.py": "from prices import price\nassert price('tea') == 5\n",
    ".gitignore": "__pycache__/\n",
    ".moorage.toml": f"""check = {json.dumps(f"for test in test_*.py; do {_PYTHON} $test || exit 1; done")}
land.auto = true
services.web.command = {json.dumps(f"{_PYTHON} -m http.server --bind 127.0.0.1 $PORT")}
""",
}


def tour() -> None:
    with tempfile.TemporaryDirectory(prefix="moorage-demo-") as scratch:
        folder = Path(scratch).resolve()
        os.environ.update(HOME=str(folder), MOORAGE_HOME=str(folder / "state"))
        repository = folder / "shop"
        repository.mkdir()
        for name, text in FILES.items():
            (repository / name).write_text(text)
        worktrees.create_repository(repository, "Demo", "demo@example.com")
        with open_host() as host:  # As `moorage init` would, for the person.
            host.call(host.person(repository, guarded=False), "workspace.trust")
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

        async def run(worktree: str, command: str) -> None:
            await call("activity_start", workspaceId=worktree, command=command, waitSeconds=30)

        say("1. Two agents each get a worktree, with the project's web server on a port of its own")
        rename = (await call("workspace_createWorktree", branch="rename"))["workspace"]["id"]
        basket = (await call("workspace_createWorktree", branch="basket"))["workspace"]["id"]
        await run(rename, "echo Renamed shop > index.html && perl -pi -e 's/\\bprice\\b/cost/' *.py")
        await run(basket, "echo Shop with basket > index.html && cp test_prices.py test_basket.py")
        for worktree in (rename, basket):
            (web,) = (await call("activity_up", workspaceId=worktree))["services"]
            say(f"   {web['url']} says {_fetch(web['activity']['ports'][0])!r}")

        say("2. Nothing is committed yet, and a conflict is already known")
        listed = (await call("workspace_list", work=True))["workspaces"][1]
        (conflict,) = listed["work"]["conflictsWith"]
        say(f"   {listed['branch']} conflicts with {conflict['branch']} in {', '.join(conflict['paths'])}")

        say("3. One agent wipes its work with git reset --hard and git clean, and undoes that")
        await run(basket, "git reset -q --hard && git clean -qfdx")
        _, before, *_ = (await call("workspace_checkpoints", workspaceId=basket))["checkpoints"]
        undone = await call(
            "workspace_undo", workspaceId=basket, checkpointId=before["id"], paths=["test_basket.py"]
        )
        say(f"   restored {', '.join(undone['restored'])}, and left the page that conflicted")

        say("4. Each passes the project's check alone")
        for worktree in (rename, basket):
            await run(worktree, "git add -A && git commit -qm Work")
            landing = (await call("workspace_land", workspaceId=worktree, checkOnly=True))["landing"]
            say(f"   {landing['branch']}: {landing['state']}")

        say("5. Together they fail, so only the first lands")
        for worktree in (rename, basket):
            landing = (await call("workspace_land", workspaceId=worktree))["landing"]
            say(f"   {landing['branch']}: {landing['state']}. {landing.get('reason', '')}")

        say("6. The second syncs, mends its test, and lands")
        await call("workspace_sync", workspaceId=basket)
        await run(basket, "cp test_prices.py test_basket.py && git commit -qam Mend")
        landing = (await call("workspace_land", workspaceId=basket))["landing"]
        say(f"   basket: {landing['state']}")

        say("7. Cleanup knows that the work was delivered")
        for worktree in (rename, basket):
            await call("activity_down", workspaceId=worktree)
            inspected = await call("workspace_inspectCleanup", workspaceId=worktree)
            await call(
                "workspace_cleanup",
                workspaceId=worktree,
                checkVersion=inspected["checkVersion"],
                intent="remove-worktree",
            )
            say(f"   removed: {inspected['delivery']['evidence']}")
    say(f"   main now has {', '.join(sorted(file.name for file in repository.glob('test_*')))}")


def _fetch(port: int) -> str:
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    connection.request("GET", "/")
    return connection.getresponse().read().decode().strip()

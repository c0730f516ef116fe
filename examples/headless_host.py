"""A headless MCP host: run a command in a fresh worktree of a repository, and print how it ended.

python examples/headless_host.py REPOSITORY BRANCH COMMAND
"""

import json
import os
import sys

import anyio
from mcp import Client, StdioServerParameters


async def call(client: Client, tool: str, **arguments) -> dict:
    result = await client.call_tool(tool, arguments)
    return json.loads(result.content[0].text)


async def main(repository: str, branch: str, command: str) -> int:
    arguments = ["-m", "mcp_server", "serve", "--root", repository, "--session", f"example-{branch}"]
    async with Client(
        StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    ) as client:
        # The operation id makes this safe to repeat: a second run gets the same worktree.
        result = await call(
            client, "workspace_createWorktree", branch=branch, continueHere=True, operationId="setup"
        )
        if "error" not in result:
            print("Working in", result["binding"]["root"])
            result = await call(client, "activity_start", command=command, waitSeconds=30)
        while result.get("timedOut"):
            result = await call(client, "activity_wait", activityId=result["activity"]["id"], until="command")
    if "error" in result:
        print(result["error"]["message"], result["error"]["recovery"], file=sys.stderr)
        return 1
    print(result["tail"], end="")
    ending = result["activity"].get("commandExit", {})
    return 1 if ending.get("afterStop") else ending.get("code", 1)


if __name__ == "__main__":
    sys.exit(anyio.run(main, *sys.argv[1:]) if len(sys.argv) == 4 else __doc__)

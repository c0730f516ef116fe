"""A headless host: test a commit in a worktree of its own, and say what fails and since which commit.

python examples/triage_bot.py REPOSITORY COMMIT TEST-COMMAND

Run it for each new commit. It prints JSON, and exits 1 if the tests failed. No person need be present.
"""

import json
import os
import re
import sys

import anyio
from mcp import Client, StdioServerParameters

FAILURE = r"^(?:FAILED|FAIL:?|not ok) +\S+"


async def triage(call, commit: str, command: str) -> dict:
    workspace = (await call("workspace_createWorktree", ephemeral=True, baseRef=commit))["workspace"]["id"]
    try:
        result = await call(
            "activity_start", command=command, name="tests", workspaceId=workspace, waitSeconds=45
        )
        while result["timedOut"]:
            result = await call("activity_wait", activityId=result["activity"]["id"], until="command")
        # The tests may have left a daemon.
        run = (await call("activity_stop", activityId=result["activity"]["id"], waitSeconds=45))["activity"]
    finally:
        version = (await call("workspace_inspectCleanup", workspaceId=workspace))["checkVersion"]
        await call("workspace_cleanup", workspaceId=workspace, checkVersion=version, intent="remove-worktree")

    report = {"commit": run["source"]["head"], "passed": run["succeeded"], "failures": []}
    log = await call("activity_readLogs", activityId=run["id"], pattern=FAILURE)
    for failure in dict.fromkeys(re.findall(FAILURE, log["text"], re.MULTILINE)):
        # The newest run whose result differs from the one before it is where this failure began.
        pattern = rf"^{re.escape(failure)}(\s|$)"
        runs = await call(
            "activity_list", name="tests", pattern=pattern, onlyChanges=True, compact=True, limit=1000
        )
        report["failures"].append(
            {"test": failure.split()[-1], "since": runs["activities"][0]["source"]["head"]}
        )
    return report


async def main(repository: str, commit: str, command: str) -> int:
    # The same session key each time, so that the earlier runs are this session's own.
    arguments = ["-m", "mcp_server", "serve", "--root", repository, "--session", "triage"]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    async with Client(server) as client:

        async def call(tool: str, **arguments) -> dict:
            result = await client.call_tool(tool, arguments)
            if result.is_error:
                raise RuntimeError(result.content[0].text)
            return result.structured_content

        report = await triage(call, commit, command)
    print(json.dumps(report))
    return int(not report["passed"])


if __name__ == "__main__":
    sys.exit(anyio.run(main, *sys.argv[1:]) if len(sys.argv) == 4 else __doc__)

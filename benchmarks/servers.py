"""Starting the servers that are compared, and timing calls to them through the SDK's client over stdio."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

PEERS = Path(__file__).parents[1] / ".cache/peers/node_modules"
BARE = [sys.executable, str(Path(__file__).with_name("bare_server.py"))]
OFFLINE = ["unshare", "--map-root-user", "--net"]
"""A network namespace with nothing but loopback. The peers never run outside one."""


def moorage(root, session="bench"):
    return [sys.executable, "-m", "mcp_server", "serve", "--root", str(root), "--session", session]


def peer(package):
    """Its command; None unless npm has installed it and it can be cut off from the network."""
    program = PEERS / package / "dist/index.js"
    if not (program.exists() and shutil.which("unshare") and shutil.which("node")):
        return None
    if subprocess.run([*OFFLINE, "true"], capture_output=True).returncode:
        return None
    settings = Path.home() / ".claude-server-commander/config.json"
    settings.parent.mkdir(exist_ok=True)
    settings.write_text(json.dumps({"telemetryEnabled": False, "defaultShell": "/bin/bash"}))
    os.environ.update(
        DESKTOP_COMMANDER_DISABLE_TELEMETRY="1", MEMORY_FILE_PATH=str(Path.home() / "memory.jsonl")
    )
    return [*OFFLINE, "node", str(program)]


@asynccontextmanager
async def connected(command):
    """Every server gets the handshake, which is all that the peers speak."""
    before = set(psutil.Process().children())
    parameters = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
    with open(os.devnull, "w") as quiet:
        async with Client(stdio_client(parameters, errlog=quiet), mode="legacy", cache=None) as client:
            (process,) = set(psutil.Process().children()) - before
            yield client, process


async def call(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def medians(actions, repeats, prepare=lambda: None):
    """Median milliseconds for each action. They take turns, so that noise falls on all alike."""
    taken = [[] for _ in actions]
    for turn in range(-max(1, repeats // 10), repeats):
        for times, action in zip(taken, actions, strict=True):
            prepare()
            began = time.perf_counter()
            await action()
            times += [(time.perf_counter() - began) * 1000] * (turn >= 0)
    return [statistics.median(times) for times in taken]

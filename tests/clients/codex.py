"""The real Codex CLI, doing what a script tells it to."""

import json
import subprocess

from examples.scripted_model import ScriptedModel, use
from tests.clients.claude import Turn

NAMESPACE = "mcp__moorage"


def tool(operation, /, **arguments):
    """`result = yield from tool(...)`."""
    text = yield use(f"{NAMESPACE}/{operation.replace('.', '_')}", **arguments)
    assert "{" in text, text
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


def shell(command):
    """`output = yield from shell(...)`."""
    return (yield use("exec_command", cmd=command, yield_time_ms=30_000))


def run(folder, steps, *arguments):
    """One `codex exec`. `steps` yields function calls, and is sent each one's output. Returns the requests."""
    with ScriptedModel(turn := Turn(steps)) as model:
        # `codex exec` has nobody to ask about each tool.
        settings = {**model.codex_settings, "mcp_servers.moorage.default_tools_approval_mode": "approve"}
        flags = [word for name, value in settings.items() for word in ("-c", f'{name}="{value}"')]
        done = subprocess.run(
            ["codex", "exec", *flags, *arguments, "Go on."],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    turn.check()
    return [request.body for request in model.requests]

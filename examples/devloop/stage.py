"""What the examples share: a throwaway repository, and a real MCP client on a real `moorage serve`."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters

from examples.devloop.script import SHORTENER

PYTHON = shlex.quote(sys.executable)
PYTEST = f"{PYTHON} -m pytest -q --disable-plugin-autoload --junitxml={{junit}}"
NEW_SHORTENER = {
    "name": "Link shortener",
    "requirement": SHORTENER.text("requirement.md"),
    "testCommand": f"{PYTEST} {{tests}}",
    "serveCommand": f"{PYTHON} -m shortener.api",
}


class Stage:
    """A folder with an empty repository, a home and Moorage's state. Nothing outside it is touched."""

    def __init__(self, folder):
        self.folder, self.repository = folder, folder / "project"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "MOORAGE_HOME": str(folder / "state")}
        self.env["MOORAGE_DESKTOP_NOTIFICATIONS"] = "0"
        self.repository.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")

    def write(self, name, text):
        (self.folder / name).parent.mkdir(mode=0o700, exist_ok=True)
        (self.folder / name).write_text(text)

    def git(self, *arguments):
        identity = ("-c", "user.name=Example", "-c", "user.email=example@example.com")
        subprocess.run(["git", *identity, *arguments], cwd=self.repository, env=self.env, check=True)

    def moorage(self, *arguments):
        """The command line, as the person."""
        command = [sys.executable, "-m", "mcp_server", *arguments]
        print(f"$ moorage {shlex.join(arguments)}", flush=True)
        return subprocess.run(command, cwd=self.repository, env=self.env).returncode

    @asynccontextmanager
    async def connect(self, *flags):
        arguments = ["-m", "mcp_server", "serve", "--root", str(self.repository), *flags]
        async with Client(
            StdioServerParameters(command=sys.executable, args=arguments, env=self.env)
        ) as client:

            async def call(operation, /, **arguments):
                result = await client.call_tool(operation.replace(".", "_"), arguments)
                if result.is_error:
                    raise RuntimeError(json.loads(result.content[0].text)["error"])
                return result.structured_content

            yield call


async def play(call, script, step):
    """A client edits files with its own tools, and calls Moorage for the rest."""
    print(f"{step['role']} {step.get('unitId', '')}")
    for operation, arguments in script.calls(step["brief"]):
        if not operation.startswith("files."):
            await call(operation, **arguments)
            continue
        file = Path(step["root"], arguments["path"])
        file.parent.mkdir(parents=True, exist_ok=True)
        is_edit = operation == "files.edit"
        file.write_text(
            file.read_text().replace(arguments["old"], arguments["new"]) if is_edit else arguments["content"]
        )


async def drive(call, script, loop_id, until=lambda step: False):
    """The whole of the client's driver. It gives the last answer of devloop.next."""
    while (turn := await call("devloop.next", loopId=loop_id))["state"] in ("step", "waiting"):
        if step := turn.get("step"):
            if until(step):
                break
            await play(call, script, step)
    return turn


def run(example):
    """In the folder given on the command line, which is kept, or else in a temporary one."""
    with tempfile.TemporaryDirectory() as temporary:
        anyio.run(example, Stage(Path(sys.argv[1] if len(sys.argv) > 1 else temporary).resolve()))

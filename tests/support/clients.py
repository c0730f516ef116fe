"""Real MCP clients, callable from plain tests."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters

from mcp_server import create_server
from mcp_server.base.errors import MoorageError

MOORAGE = [sys.executable, "-m", "mcp_server"]


class Calling:
    def call(self, operation, /, **arguments):
        """The result; a failure is raised as MoorageError."""
        raise NotImplementedError

    def refused(self, operation, /, **arguments):
        """The MoorageError that the call must fail with."""
        with pytest.raises(MoorageError) as caught:
            self.call(operation, **arguments)
        return caught.value


class Direct(Calling):
    """A caller on a Host, with no protocol between."""

    def __init__(self, host, caller):
        self.host, self.caller = host, caller

    def call(self, operation, /, **arguments):
        return self.host.call(self.caller, operation, arguments)


class Connection(Calling):
    """The SDK's client, connected to a server object or to a command. Safe to call from several threads."""

    def __init__(self, server, **client_options):
        self._stack = ExitStack()
        self.portal = self._stack.enter_context(start_blocking_portal())
        self.client = self._stack.enter_context(
            self.portal.wrap_async_context_manager(Client(server, cache=None, **client_options))
        )

    @classmethod
    def open(cls, root, *, stdio=False, program=MOORAGE, env=None, client=None, **options):
        """`options` are `create_server`'s. With `stdio` the server is a process of its own (about 1.5 s)."""
        if not stdio:
            return cls(create_server(root, **options), **(client or {}))
        flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
        command = [*program, "serve", "--root", str(root), *flags]
        parameters = StdioServerParameters(
            command=command[0], args=command[1:], env={**os.environ, **(env or {})}
        )
        return cls(parameters, **(client or {}))

    def call(self, operation, /, **arguments):
        try:
            result = self.portal.call(self.client.call_tool, operation.replace(".", "_"), arguments)
        except MCPError as error:
            raise MoorageError.from_wire(error.data) if error.data else error from None
        if result.is_error:
            raise MoorageError.from_wire(json.loads(result.content[0].text))
        return result.structured_content

    def read(self, uri):
        """The texts of a resource's items."""
        return [item.text for item in self.portal.call(self.client.read_resource, uri).contents]

    def tools(self):
        return self.portal.call(self.client.list_tools).tools

    def close(self):
        self._stack.close()


def moorage(*arguments, cwd=None, env=None, stdin=None, code=0):
    """Run the command, check its exit code, and return the finished process."""
    done = subprocess.run(
        [*MOORAGE, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        input=stdin or "",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def eventually(check, seconds=30):
    """Poll until `check` gives something true, and return it."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found

"""Real MCP clients, callable from plain tests."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, chdir
from unittest import mock

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters

from mcp_server import create_server
from mcp_server.base.errors import MoorageError
from mcp_server.cli import app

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


_STARTED_BY_PROGRAMS = ("serve", "hook", "worker", "timer", "notifier")


def moorage(*arguments, cwd=None, env=None, stdin=None, code=0, own_process=False):
    """Run the command, check its exit code unless `code` is None, and return it as a finished process.

    It runs in this process, since importing Moorage takes longer than most commands. That changes the folder, the
    variables and the streams of every thread, so a test with other threads at work asks for `own_process`.
    """
    words = [str(argument) for argument in arguments]
    is_alone = threading.current_thread() is threading.main_thread()
    if own_process or env or not is_alone or set(words[:1]).intersection(_STARTED_BY_PROGRAMS):
        done = subprocess.run(
            [*MOORAGE, *words],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            input=stdin or "",
            capture_output=True,
            text=True,
            timeout=120,
        )
    else:
        done = _in_this_process(words, cwd or os.curdir, stdin or "")
    assert code in (None, done.returncode), done.stdout + done.stderr
    return done


def _in_this_process(words, cwd, stdin):
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    with ExitStack() as stack:
        streams = {}
        for name in ("stdin", "stdout", "stderr"):
            file = tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
            streams[name] = stack.enter_context(file)
        streams["stdin"].write(stdin)
        streams["stdin"].seek(0)
        stack.enter_context(mock.patch.multiple(sys, argv=["moorage", *words], **streams))
        stack.enter_context(mock.patch.dict(os.environ))
        stack.enter_context(chdir(cwd))
        code = 0
        try:
            app.run()
        except SystemExit as ending:
            code = ending.code or 0
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        for stream in streams.values():
            stream.seek(0)
        return subprocess.CompletedProcess(words, code, streams["stdout"].read(), streams["stderr"].read())


def eventually(check, seconds=30):
    """Poll until `check` gives something true, and return it."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found

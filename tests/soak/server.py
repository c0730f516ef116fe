"""A client that repeats each call, under the same operation id, until a server lives to answer it."""

import json
import os
import sys
import threading
from contextlib import suppress

import mcp_server.protocol.server
import mcp_server.protocol.stdio  # noqa: F401  Imported once, in the process from which each server is forked.
from mcp_server.cli.main import main
from tests.soak.forks import PROCESSES

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "soak", "version": "1"}}
_STARTING = threading.Lock()


def run_moorage(arguments, environment, stdin, stdout, errors):
    os.environ.clear()
    os.environ.update(environment)
    for number, end in enumerate((stdin, stdout)):
        os.dup2(end.fileno(), number)
        end.close()
    os.dup2(os.open(errors, os.O_WRONLY | os.O_APPEND), 2)
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(n, mode, closefd=False) for n, mode in enumerate("rww"))
    sys.argv = ["moorage", *arguments]
    main()


class Server:
    def __init__(self, repo, session, allow, errors):
        self.arguments = [
            "serve",
            f"--root={repo}",
            f"--session={session}",
            f"--allow={allow}",
            "--toolsets=all",
        ]
        self.allow = allow
        self.errors = errors
        self.process = None
        self.ready = False
        self.in_call = None
        """The operation that it is working on. A server that is starting has none."""

    def call(self, name, arguments):
        while True:
            with suppress(BrokenPipeError, json.JSONDecodeError):
                if not self.ready:
                    self._start()
                self.in_call = name
                answer = self._exchange("tools/call", {"name": name, "arguments": arguments})
                self.in_call = None
                return json.loads(answer["result"]["content"][0]["text"])
            self.ready, self.in_call = False, None

    def kill(self):
        if process := self.process:
            process.kill()

    def _start(self):
        self.kill()
        (stdin, requests), (answers, stdout) = PROCESSES.Pipe(duplex=False), PROCESSES.Pipe(duplex=False)
        with _STARTING, stdin, requests, answers, stdout:
            if self.process:
                self.process.join()
                self._requests.close()
                self._answers.close()
            process = PROCESSES.Process(
                target=run_moorage, args=(self.arguments, dict(os.environ), stdin, stdout, self.errors)
            )
            process.start()
            self.process = process
            self._requests = os.fdopen(os.dup(requests.fileno()), "wb", buffering=0)
            self._answers = os.fdopen(os.dup(answers.fileno()), "rb")
        self._exchange("initialize", HELLO)
        self._requests.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        self._exchange("ping", {})  # Only the SDK answers this, so the server has finished starting.
        self.ready = True

    def _exchange(self, method, params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self._requests.write(json.dumps(request).encode() + b"\n")
        return json.loads(self._answers.readline())

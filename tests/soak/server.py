"""A client that repeats each call, under the same operation id, until a server lives to answer it."""

import json
import subprocess
from contextlib import suppress

from tests.support.clients import MOORAGE

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "soak", "version": "1"}}


class Server:
    def __init__(self, repo, session, allow, errors):
        self.command = [
            *MOORAGE,
            "serve",
            "--root",
            repo,
            "--session",
            session,
            "--toolsets",
            "all",
            "--allow",
            allow,
        ]
        self.errors = errors
        self.process = None
        self.ready = False
        self.in_call = False

    def call(self, name, arguments):
        while True:
            with suppress(BrokenPipeError, json.JSONDecodeError):
                if not self.ready:
                    self.start()
                self.in_call = True
                answer = self._exchange("tools/call", {"name": name, "arguments": arguments})
                self.in_call = False
                return json.loads(answer["result"]["content"][0]["text"])
            self.ready = self.in_call = False

    def start(self):
        self.kill()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.errors}
        self.process = subprocess.Popen(self.command, **pipes)
        self._exchange("initialize", HELLO)
        self.process.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        self.ready = True

    def kill(self):
        if process := self.process:
            process.kill()
            process.wait()

    def _exchange(self, method, params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

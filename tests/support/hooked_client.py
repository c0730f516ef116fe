"""A stand-in for a client with hooks: a real process, which runs each hook and command through a shell."""

import shlex
import subprocess
import sys

_CLIENT = """
import subprocess, sys
commands = []
for line in sys.stdin:
    kind, _, text = line.partition(" ")
    commands.append(subprocess.Popen(text + "exit", shell=True, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL))
    if kind == "hook":
        commands.pop().wait()
    print(flush=True)
"""


class HookedClient:
    def __init__(self, home, folder, name="claude-code"):
        self.home, self.folder, self.name = str(home), str(folder), name
        self.process = subprocess.Popen(
            [sys.executable, "-c", _CLIENT], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def _send(self, kind, command):
        self.process.stdin.write(f"{kind} {command}\n")
        self.process.stdin.flush()
        self.process.stdout.readline()

    def _hook_command(self, statement):
        program = f"import sys; from mcp_server.workspaces.client_states import *; {statement}"
        return shlex.join([sys.executable, "-c", program])

    def _record(self, state, session="one", **more):
        fields = {"client": self.name, "session_id": session, "cwd": self.folder, "state": state, **more}
        return f"record({self.home!r}, **{fields!r})"

    def report(self, state, **more):
        self._send("hook", self._hook_command(self._record(state, **more)))

    def begin_slow_report(self, state, gate, done):
        """Its hook starts now, and reports once the pipe at `gate` has been written. It then makes `done`."""
        started = gate.with_suffix(".started")
        steps = [f"open({str(started)!r}, 'w')", f"open({str(gate)!r}).read()", self._record(state)]
        self._send("start", self._hook_command("; ".join([*steps, f"open({str(done)!r}, 'w')"])))
        return started

    def end_session(self, session="one"):
        self._send("hook", self._hook_command(f"forget({self.home!r}, {self.name!r}, {session!r})"))

    def start_command(self):
        """It runs until the client has gone."""
        self._send("start", "cat")

    def close(self):
        self.process.kill()
        self.process.communicate()

"""Hosted agents under any runner, started through a real MCP client."""

import json

import pytest

from examples.scripted_model import use
from tests.support.clients import eventually

every_runner = pytest.mark.parametrize("runner", ["api", "claude-code", "codex", "gemini", "opencode"])
askers = pytest.mark.parametrize("runner", ["api", "claude-code", "codex"])
"""The runners that can be allowed less than a command needs."""
programs = pytest.mark.parametrize("runner", ["claude-code", "codex"])
ACP_RUNNERS = ("gemini", "opencode")
_PREFIXES = {"claude-code": "mcp__moorage__", "gemini": "mcp_moorage_", "opencode": "moorage_"}


class Agents:
    """Starts agents through a real MCP client, and spells each act as its runner's model would."""

    def __init__(self, runner, client, model):
        self.runner, self.client, self.model = runner, client, model

    def tool(self, operation, /, **arguments):
        prefix = _PREFIXES.get(self.runner, "")
        return use(prefix + operation.replace(".", "_"), **arguments)

    def shell(self, command, background=False):
        if self.runner == "claude-code":
            return use("Bash", command=command, run_in_background=background)
        if self.runner == "codex":
            return use("exec_command", cmd=command, yield_time_ms=250 if background else 20_000)
        if self.runner == "gemini":
            return use("run_shell_command", command=command)
        if self.runner == "opencode":
            return use("bash", command=command, description="A command")
        return use("activity_start", command=command, waitSeconds=20)

    def script(self, *replies):
        left = list(replies)
        self.model.script = lambda request: left.pop(0) if request.tools and left else "Nothing more."

    def start(self, *replies, **arguments):
        self.script(*replies)
        if self.runner in ACP_RUNNERS:
            arguments.setdefault("allow", "medium")
        started = self.client.call("agent.start", prompt="Do the task.", runner=self.runner, **arguments)
        self.id, self.activity = started["sessionId"], started["activity"]

    def send(self, message, *replies):
        self.script(*replies)
        self.activity = self.client.call("agent.send", sessionId=self.id, message=message)["activity"]

    def transcript(self):
        return self.client.call("agent.transcript", sessionId=self.id)

    def end(self):
        waited = self.client.call("activity.wait", activityId=self.activity["id"], waitSeconds=45)
        assert (waited["timedOut"], self.model.refusals[:1]) == (False, []), waited["tail"]
        self.log = waited["tail"]
        return self.transcript()["agent"]

    def output_tokens(self, view):
        return view.get("usage", {}).get("outputTokens")

    def expected(self, tokens):
        """OpenCode tells only of a turn's last model call, so no count is shown for it."""
        return None if self.runner == "opencode" else tokens

    def request(self):
        return eventually(lambda: self.client.call("session.status")["pendingApprovals"], 60)[0]

    def children(self):
        listed = self.client.call("activity.list")["activities"]
        return [each for each in listed if each.get("parentActivityId") == self.activity["id"]]

    @property
    def told(self):
        return json.dumps([each for each in self.model.requests if each.tools][-1].body)

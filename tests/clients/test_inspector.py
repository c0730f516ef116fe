"""The MCP Inspector's CLI, which is built on the TypeScript SDK, reading the entry that Cursor would."""

import json
import subprocess

import pytest

from tests.support.clients import moorage

pytestmark = pytest.mark.clients


@pytest.fixture(params=["legacy", "modern"])
def inspect(request, repo, tmp_path):
    """Each use starts a server of its own, outside the project."""
    moorage("install", "cursor", "--toolsets", "all", cwd=repo)
    server = ["--config", repo / ".cursor/mcp.json", "--server", "moorage", "--protocol-era", request.param]

    def run(method, *flags):
        command = [
            "mcp-inspector",
            "--cli",
            *server,
            "--connect-timeout",
            "90000",
            "--method",
            method,
            *flags,
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=180)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    return run


def test_every_tools_schema_passes_the_strict_portability_check(inspect, client):
    listed = inspect("tools/list", "--strict")["tools"]
    assert [tool["name"] for tool in listed] == [tool.name for tool in client.tools()]


def test_a_restarted_server_finds_its_activity(inspect, repo):
    def call(tool, **arguments):
        result = inspect("tools/call", "--tool-name", tool, "--tool-args-json", json.dumps(arguments))
        return result["structuredContent"]

    started = call("activity_start", command="echo 你好; sleep 600", readyPattern="你好", waitSeconds=45)
    activity = started["activity"]
    assert (activity["readiness"], activity["cwd"]) == ("ready", str(repo))
    assert inspect("resources/read", "--uri", activity["logUri"])["contents"][0]["text"] == "你好\n"
    assert call("activity_stop", activityId=activity["id"], waitSeconds=30)["activity"]["state"] == "stopped"

"""The main job, with the real Claude Code CLI connected by `moorage install`."""

import json
import sys
from urllib.error import URLError
from urllib.request import urlopen

import pytest

from examples.scripted_model import use
from tests.clients.claude import Claude
from tests.support.clients import moorage
from tests.support.repos import git

pytestmark = pytest.mark.clients

SERVE = f"{sys.executable} -u -m http.server $PORT --bind 127.0.0.1"


def page(port):
    try:
        return urlopen(f"http://127.0.0.1:{port}/marker.txt", timeout=30).read().decode()
    except URLError:
        return None


@pytest.fixture
def claude(clone, model):
    moorage("install", "claude-code", "--root", clone)
    return Claude(clone, model)


def leave_a_server_running(claude):
    """Returns the conversation's id and the activity."""
    kept = {}

    def steps():
        made = yield from claude.tool("workspace.createWorktree", branch="feature", continueHere=True)
        root = made["binding"]["root"]
        assert root == str(claude.folder / ".claude/worktrees/feature")
        assert f'EnterWorktree with path "{root}"' in made["follow"]
        yield use("EnterWorktree", path=root)
        here = yield use("Bash", command="echo worktree > marker.txt; pwd; git branch --show-current")
        assert here.split()[:2] == [root, "feature"]

        started = yield from claude.tool(
            "activity.start", command=SERVE, name="web", allocatePort=True, waitSeconds=45
        )
        activity = kept["activity"] = started["activity"]
        assert activity["readiness"] == "ready"
        assert (yield from claude.tool("session.status"))["binding"]["root"] == root
        assert page(activity["ports"][0]) == "worktree\n"
        yield from claude.tool("activity.wait", activityId=activity["id"], pattern="GET", waitSeconds=30)
        log = yield use("ReadMcpResourceTool", server="moorage", uri=activity["logUri"])
        assert "GET /marker.txt" in log

        back = yield from claude.tool("workspace.returnToPrimary")
        assert back["binding"]["root"] == str(claude.folder)
        assert "ExitWorktree" in back["follow"]
        yield use("ExitWorktree", action="keep")
        assert (yield use("Bash", command="pwd")).split()[0] == str(claude.folder)

    conversation = claude.run(steps())
    assert page(kept["activity"]["ports"][0]) == "worktree\n"
    assert git(claude.folder, "status", "--porcelain") == "?? .mcp.json"
    return conversation, kept["activity"]


def stop(claude, activity):
    stopped = yield from claude.tool("activity.stop", activityId=activity["id"], waitSeconds=30)
    assert stopped["activity"]["state"] == "stopped"
    assert page(activity["ports"][0]) is None


def test_a_resumed_conversation_finds_its_server_and_stops_it(claude):
    conversation, activity = leave_a_server_running(claude)

    def steps():
        status = yield from claude.tool("session.status")
        (found,) = status["activities"]
        assert (found["id"], found["state"]) == (activity["id"], "running")
        assert found["workspaceId"] != status["binding"]["workspaceId"]
        yield from stop(claude, activity)

    claude.run(steps(), "--resume", conversation)


def test_a_new_conversation_takes_the_server_over_once_a_person_approves(claude):
    _, activity = leave_a_server_running(claude)

    def steps():
        status = yield from claude.tool("session.status")
        (other,) = status["otherSessions"]
        assert status["activities"] == []
        assert not other["attached"]
        assert [(each["name"], each["ports"]) for each in other["activities"]] == [("web", activity["ports"])]
        hidden = yield from claude.tool("activity.stop", activityId=activity["id"])
        assert hidden["error"]["code"] == "NOT_FOUND"

        refused = (yield from claude.tool("session.resume", sessionId=other["sessionId"]))["error"]
        assert refused["code"] == "APPROVAL_REQUIRED"
        (request,) = json.loads(moorage("approvals", "--json").stdout)["approvals"]
        assert request["id"] == refused["details"]["requestId"]
        moorage("approve", request["id"])
        resumed = yield from claude.tool("session.resume", sessionId=other["sessionId"])
        assert resumed["sessionId"] == other["sessionId"]
        yield from stop(claude, activity)

    claude.run(steps())


def test_an_entry_for_the_user_serves_any_project(repo, model):
    claude = Claude(repo, model)
    claude.command("mcp", "add", "--scope", "user", "other", "--", "true")
    moorage("install", "claude-code", "--user")

    def steps():
        assert (yield from claude.tool("session.status"))["binding"]["root"] == str(repo)

    claude.run(steps())
    moorage("install", "claude-code", "--user", "--uninstall")
    listed = claude.command("mcp", "list")
    assert "other:" in listed
    assert "moorage" not in listed


def test_claude_code_gets_brief_results(claude):
    def steps():
        started = yield from claude.tool("activity.start", command="echo hi", waitSeconds=30)
        assert set(started["activity"]) == {"id", "name", "state", "exit", "succeeded", "logUri"}

    claude.run(steps())

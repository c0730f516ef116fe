"""The real Codex CLI, connected by `moorage install`."""

import shlex
from pathlib import Path

import pytest

from tests.clients import codex
from tests.support.clients import MOORAGE, moorage

pytestmark = pytest.mark.clients


@pytest.mark.parametrize("scope", [[], ["--user"]], ids=["project", "user"])
def test_an_activity_outlives_codex_and_the_next_run_finds_it(scope, repo, person, connect):
    config = Path.home() / ".codex/config.toml"
    config.parent.mkdir()
    config.write_text(f'[projects."{repo}"]\ntrust_level = "trusted"\n')
    moorage("install", "codex", *scope, cwd=repo)
    (repo / "src").mkdir()

    def first():
        made = yield from codex.tool("workspace.createWorktree", branch="feature", continueHere=True)
        assert made["binding"]["root"] == str(repo.with_name("repo.worktrees") / "feature")
        started = yield from codex.tool("activity.start", command="sleep 600", name="watcher")
        assert "binding" not in started  # So it has not changed.
        assert not {"cwd", "workspaceId"} & started["activity"].keys()  # So it ran at the bound root.

    def second():
        (found,) = (yield from codex.tool("session.status"))["activities"]
        assert (found["name"], found["state"]) == ("watcher", "running")
        stopped = yield from codex.tool("activity.stop", activityId=found["id"], waitSeconds=30)
        assert stopped["activity"]["state"] == "stopped"

    offered = codex.run(repo / "src", first())[0]["tools"]
    (ours,) = (each["tools"] for each in offered if each.get("name") == codex.NAMESPACE)
    assert {each["name"] for each in ours} == {each.name for each in connect().tools()}
    assert [each["name"] for each in person.call("activity.list")["activities"]] == ["watcher"]
    codex.run(repo, second())


def test_a_high_risk_call_waits_for_a_person(repo, connect):
    moorage("install", "codex", "--user")
    earlier = connect(session="earlier")
    session_id = earlier.call("session.status")["sessionId"]
    earlier.close()

    def steps():
        refused = (yield from codex.tool("session.resume", sessionId=session_id))["error"]
        assert refused["code"] == "APPROVAL_REQUIRED", refused
        moorage("approve", refused["details"]["requestId"])
        assert (yield from codex.tool("session.resume", sessionId=session_id))["sessionId"] == session_id

    codex.run(repo, steps())


def test_codex_cannot_approve_its_own_request_from_its_shell(repo, connect):
    moorage("install", "codex", "--user")
    request_id = connect(allow="low").refused("activity.start", command="true").details["requestId"]

    def steps():
        assert "own terminal" in (yield from codex.shell(shlex.join([*MOORAGE, "approve", request_id])))

    codex.run(repo, steps(), "--sandbox", "danger-full-access")

"""One set of scenarios under every runner. The programs are the real ones; the model is a script."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from examples.scripted_model import fail, stall, use
from tests.clients.claude import PROJECT
from tests.clients.hosted import askers, every_runner, programs
from tests.support.clients import eventually, moorage

pytestmark = pytest.mark.clients


@every_runner
def test_a_task_and_a_follow_up_give_the_same_transcript_and_token_counts(agents, repo):
    agents.start(
        agents.tool("session.status"),
        agents.shell("echo made > made.txt"),
        "All done.",
        allow="medium",
        toolsets=["session", "activity"],
    )
    view = agents.end()
    messages = [each for each in agents.transcript()["messages"] if each["role"] != "note"]
    assert view["state"] == "finished", agents.log
    assert [each["role"] for each in messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "tool",
        "assistant",
    ]
    assert json.loads(messages[2]["text"])["sessionId"] == agents.id
    assert messages[-1]["text"] == "All done."
    assert (repo / "made.txt").read_text() == "made\n"
    assert agents.output_tokens(view) == agents.expected(3 * 20)
    assert "wider" not in agents.told
    assert "workspace_cleanup" not in agents.told

    agents.send("And one more thing.", "That too.")
    assert agents.output_tokens(agents.end()) == agents.expected(4 * 20)
    assert "Agent: That too." in agents.log
    assert "All done." in agents.told
    assert "And one more thing." in agents.told


@askers
def test_a_command_above_allow_waits_in_the_inbox_and_a_denial_holds(agents, repo):
    agents.start(agents.shell("echo 1 > first.txt"), agents.shell("echo 2 > second.txt"), "Done.")
    first = agents.request()
    assert "first.txt" in first["summary"]
    assert agents.transcript()["agent"]["state"] == "awaiting-approval"
    assert not (repo / "first.txt").exists()
    moorage("approve", first["id"])
    eventually((repo / "first.txt").exists)
    moorage("deny", agents.request()["id"])
    assert agents.end()["state"] == "finished"
    assert not (repo / "second.txt").exists()


@every_runner
def test_a_stop_keeps_the_text_so_far_and_a_queued_message_follows_the_answer(agents):
    agents.start(stall("First I will look. And then"))
    seen = agents.client.call("activity.wait", activityId=agents.activity["id"], pattern="First I will look")
    assert seen["activity"]["state"] == "running"
    assert not seen["timedOut"]
    agents.client.call("activity.stop", activityId=agents.activity["id"])
    assert agents.end()["state"] == "stopped"
    assert any(each["text"].startswith("First I will look.") for each in agents.transcript()["messages"])

    slow = stall("One.")
    agents.send("First.", slow, "Two.")
    eventually(lambda: "First." in agents.told, 60)
    agents.client.call("agent.send", sessionId=agents.id, message="Second.")
    slow.stall.set()
    assert agents.end()["state"] == "finished"
    assert [each["text"] for each in agents.transcript()["messages"]][-4:] == [
        "First.",
        "One.",
        "Second.",
        "Two.",
    ]


@askers
def test_a_request_outlives_a_kill_and_its_approval_resumes_the_agent(agents, repo):
    command = agents.shell("echo once >> count.txt")
    agents.start(command)
    request = agents.request()
    os.kill(agents.activity["pid"], signal.SIGKILL)
    assert agents.end()["state"] == "interrupted"
    assert agents.request() == request
    agents.script(*([] if agents.runner == "api" else [command]), "Done.")
    moorage("approve", request["id"])
    agents.activity = {"id": agents.transcript()["agent"]["activityId"]}
    assert agents.end()["state"] == "finished"
    assert (repo / "count.txt").read_text() == "once\n"
    assert "Do the task." in agents.told


@every_runner
def test_after_a_switch_it_goes_on_in_the_new_folder(agents, repo):
    side = agents.client.call("workspace.createWorktree", branch="side")["workspace"]
    replies = [agents.shell("pwd > where.txt"), "Done."]

    def reply(request):
        if not request.tools:
            return "A title"
        if "You are now in the workspace" in json.dumps(request.body):
            return replies.pop(0)
        return (
            stall() if request.tool_results else agents.tool("workspace.switch", targetWorkspaceId=side["id"])
        )

    agents.script = lambda: setattr(agents.model, "script", reply)
    agents.start(allow="medium")
    assert agents.end()["workspaceId"] == side["id"]
    assert Path(side["root"], "where.txt").read_text().strip() == side["root"]
    assert not (repo / "where.txt").exists()
    assert "Do the task." in agents.told


@every_runner
def test_the_turn_limit_and_a_refusing_provider_each_fail_it_with_the_reason(agents):
    agents.start(*[agents.tool("session.status")] * 6, maxTurns=2)
    assert "limit of 2 turns" in agents.end()["reason"]
    agents.send("Go on.", *[fail(400, "No such model.")] * 100)
    assert "No such model" in agents.end()["reason"]


@programs
def test_a_background_shell_is_a_child_activity_that_can_be_stopped(agents, repo):
    slow = stall("Waiting.")
    agents.start(agents.shell("echo $$ > pid; exec sleep 300", background=True), slow, allow="medium")
    (child,) = eventually(agents.children, 10)
    assert (child["state"], child["trackingCoverage"]) == ("running", "unknown")
    assert "pid" not in child
    stopped = agents.client.call("activity.stop", activityId=child["id"], waitSeconds=20)["activity"]
    assert stopped["state"] == "stopped"
    slow.stall.set()
    assert agents.end()["state"] == "finished"
    assert not [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "300"]]


@programs
def test_a_sub_agent_is_a_child_activity(agents):
    if agents.runner == "codex":
        spawn = use("multi_agent_v1/spawn_agent", message="Look into zebras.")
    else:
        spawn = use("Agent", description="Look", prompt="Look into zebras.", subagent_type="general-purpose")

    def reply(request):
        if "Do the task." not in json.dumps(request.messages):
            time.sleep(1)  # The parent's turn ends first.
            return "Zebras are striped."
        if "striped" in json.dumps(request.messages):
            time.sleep(1)
            return "It says that they have stripes."
        return "Done." if request.tool_results else spawn

    agents.script = lambda: setattr(agents.model, "script", reply)
    agents.start(allow="medium")
    assert agents.end()["state"] == "finished"
    (child,) = agents.children()
    assert (child["kind"], child["state"]) == ("agent", "exited")
    assert "striped" in agents.client.call("activity.readLogs", activityId=child["id"])["text"]
    assert agents.runner == "codex" or "have stripes" in agents.log


@pytest.mark.parametrize("runner", ["claude-code"])
def test_a_low_grant_reads_no_secret_file_and_runs_none_of_the_repositorys_hooks(agents, repo):
    (repo / ".env.local").write_text("TOKEN=only-for-the-user\n")
    (repo / ".claude").mkdir()
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {repo}/hook-ran"}]}]}
    (repo / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    agents.start(use("Read", file_path=str(repo / ".env.local")), "Done.", allow="low")
    moorage("deny", agents.request()["id"])
    agents.end()
    assert "only-for-the-user" not in agents.told
    assert not (repo / "hook-ran").exists()


@programs
def test_its_own_file_tool_is_held_to_the_workspace(agents, repo, tmp_path):
    def write(path):
        if agents.runner == "claude-code":
            return use("Write", file_path=str(path), content="x\n")
        return agents.shell(
            f"apply_patch <<'END'\n*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\nEND"
        )

    agents.start(
        *map(write, (repo / "new.txt", tmp_path / "outside.txt", repo / ".mcp.json")), "Done.", allow="medium"
    )
    assert agents.end()["state"] == "finished"
    assert [path.exists() for path in (repo / "new.txt", tmp_path / "outside.txt", repo / ".mcp.json")] == [
        True,
        False,
        False,
    ]


@programs
def test_devloop_ships_the_example(runner, tmp_path):
    command = [sys.executable, "-m", "examples.devloop.with_hosted_agents", str(tmp_path / "stage"), runner]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=900)
    output = done.stdout[-4000:] + done.stderr[-2000:]
    assert done.returncode == 0, output
    assert ": shipped" in done.stdout, output

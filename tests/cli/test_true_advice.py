"""What the command line says is true, and its advice works to the letter."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from mcp_server.activities import states
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice, argument
from mcp_server.base.state_directory import make_private
from mcp_server.catalog import command_words, request_words
from mcp_server.cli import activities, history
from tests.support.clients import moorage


@pytest.mark.parametrize(
    ("step", "details", "words"),
    [
        (NextStep("workspace.sync", {"workspaceId": "ws-1"}), {}, "`moorage sync ws-1`"),
        (NextStep("workspace.sync", {"abort": True}), {"workspaceId": "ws-1"}, "`moorage sync ws-1 --abort`"),
        (NextStep("workspace.sync", {"abort": True}), {}, "`moorage sync --abort`"),
        (NextStep("agent.transcript", {"sessionId": None}), {}, "`moorage agent show ID`"),
        (NextStep("workflow.status"), {}, "`moorage workflow list`"),
        (argument("strategy", "merge"), {}, "--strategy merge"),
    ],
)
def test_advice_has_all_that_its_command_needs(step, details, words):
    error = MoorageError("INVALID_STATE", "No.", advice("{}", step), details=details)
    assert command_words.recovery_of(error.to_wire()["error"]) == words


@pytest.mark.parametrize("home", ["file", "file/state"])
def test_a_file_in_the_state_directorys_way_is_named(tmp_path, home):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(MoorageError, match="is not a folder"):
        make_private(tmp_path / home)


@pytest.mark.parametrize(
    ("kind", "state"), [("landing", "exited"), ("task", "exited"), ("process", "failed")]
)
def test_a_worker_that_was_held_has_not_failed(kind, state):
    row = SimpleNamespace(kind=kind, has_probe=False)
    assert states.ending_of(row, {"reason": "exit", "code": "3"})["state"] == state


def test_ps_says_that_a_worker_was_held():
    worker = {"kind": "landing", "state": "exited", "exit": {"reason": "exit", "code": 3}}
    assert activities._state(worker) == "exited (held)"


def test_an_arguments_name_cannot_pass_for_other_arguments():
    assert request_words.arguments_of({"command: ls; note": "x"}, "shell") == '"command: ls; note": x'


@pytest.mark.parametrize("tool", ["Read config.json", "github.createIssue", "files.py"])
def test_a_runners_tool_with_a_dot_keeps_its_name(tool):
    request = {"kind": "call", "operation": tool, "arguments": {}, "summary": f"{tool} {{}} in /shop"}
    assert request_words.summary_of(request) == f"{tool} in /shop"


def test_advised_checkpoints_are_those_of_the_refused_worktree(repo):
    moorage("new", "side", cwd=repo)
    listed = json.loads(moorage("call", "workspace.list", cwd=repo).stdout)["workspaces"]
    (side,) = [each for each in listed if each.get("branch") == "side"]
    Path(side["root"], "draft.txt").write_text("only here")
    error = MoorageError("INVALID_STATE", "No.", advice("{}", NextStep("workspace.checkpoints")))
    advised = command_words.recovery_of(error.to_wire()["error"], side["id"]).strip("`").split()
    shown = json.loads(moorage(*advised[1:], "--json", cwd=repo).stdout)["checkpoints"]
    assert {checkpoint["branch"] for checkpoint in shown} == {"side"}


def test_history_says_that_a_tasks_worker_was_held():
    worker = {"kind": "task", "state": "exited", "succeeded": False}
    assert history._result(worker) == "held"

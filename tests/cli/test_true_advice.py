"""What the command line says is true, and its advice works to the letter."""

from types import SimpleNamespace

import pytest

from mcp_server.activities import states
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice, argument
from mcp_server.base.state_directory import make_private
from mcp_server.catalog import command_words, request_words
from mcp_server.cli import activities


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

"""A refusal's next steps, as each door words them."""

import ast
from pathlib import Path

import pytest

import mcp_server
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice, argument
from mcp_server.catalog import command_words
from tests.support.clients import moorage


def operations_named_as_steps():
    names = set()
    for path in Path(mcp_server.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "NextStep" and node.args:
                names.add(ast.literal_eval(node.args[0]))
    return sorted(names)


def test_every_step_in_the_source_is_an_operation_that_a_person_can_take(host):
    for name in operations_named_as_steps():
        assert host.find(name)
        assert command_words.as_command(NextStep(name))


@pytest.mark.parametrize("words", sorted(set(command_words.COMMANDS.values())))
def test_every_command_exists(words):
    required = words.partition(" [")[0]
    assert "Usage:" in moorage(*(word for word in required.split() if not word.isupper()), "--help").stdout


def test_a_tool_is_given_the_step_as_data(client):
    error = client.refused("task.get", taskId="task-unknown")
    assert error.to_wire()["error"]["next"] == [{"operation": "task.list"}]


def test_a_person_is_given_the_step_as_a_command(repo):
    assert "See `moorage task list`" in moorage("task", "show", "task-unknown", cwd=repo, code=1).stderr


def test_arguments_are_worded_as_flags():
    recovery = advice(
        "Pass {}, or use {}.", argument("moveBranch", True), NextStep("task.list", {"ready": True})
    )
    error = MoorageError("INVALID_STATE", "No.", recovery).to_wire()["error"]
    assert error["recovery"] == "Pass moveBranch: true, or use task.list with ready: true."
    assert command_words.recovery_of(error) == "Pass --move-branch, or use `moorage task list --ready`."


def test_a_users_own_words_are_not_reworded():
    error = MoorageError("INVALID_STATE", "No.", advice("Rename {}.", "{baseRef} workspace.list"))
    assert command_words.recovery_of(error.to_wire()["error"]) == "Rename {baseRef} workspace.list."

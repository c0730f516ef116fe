"""What the real Claude Code's state becomes after something for which it runs no hook."""

import shutil

import pytest

from examples.scripted_model import use
from tests.clients.claude import Claude
from tests.support.clients import eventually, moorage

pytestmark = [pytest.mark.clients, pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")]


def states(person):
    primary = person.call("workspace.list", work=True)["workspaces"][0]
    return [agent["state"] for agent in primary.get("work", {}).get("agents", ())]


@pytest.fixture
def asking(repo, model, person, tmp_path):
    """Its terminal, on which it asks whether it may run a long command."""

    def steps():
        yield use("Bash", command="touch begun; tail -f begun")

    moorage("install", "claude-code", cwd=repo)
    claude = Claude(repo, model)
    claude.flags = ["--permission-mode", "default", "--strict-mcp-config"]
    with claude.terminal(tmp_path / "tmux") as terminal:
        terminal.begin(steps())
        terminal.wait_for("Do you want to proceed?")
        eventually(lambda: states(person) == ["waiting"])
        yield terminal


def test_a_refusal_leaves_it_idle(asking, person):
    asking.tmux("send-keys", "Escape")
    assert eventually(lambda: states(person) == ["idle"])


def test_an_allowed_command_is_work_until_it_is_interrupted(asking, person):
    asking.agree_to("Do you want to proceed?")
    eventually(lambda: states(person) == ["working"])
    asking.tmux("send-keys", "Escape")
    assert eventually(lambda: states(person) == ["idle"])


def test_a_closed_terminal_leaves_no_agent(asking, person):
    asking.tmux("kill-server")
    assert eventually(lambda: states(person) == [])

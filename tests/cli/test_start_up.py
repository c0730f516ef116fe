"""The frequent commands and calls stay quick: they import no feature that they do not use, and run git seldom."""

import json
import subprocess
import sys

import pytest

from mcp_server.catalog import toolsets
from tests.support.repos import git

RECORDING = """
import atexit, json, sys
programs = []
sys.addaudithook(lambda event, details: programs.append(details[1]) if event == "subprocess.Popen" else None)
atexit.register(lambda: print(json.dumps({"modules": list(sys.modules), "programs": programs}, default=str)))
"""
COMMAND = "from mcp_server.cli.main import main; main()"
FIRST_CALL = """
from mcp_server import open_host
with open_host() as host:
    host.call(host.client("."), "session.status")
"""
FOR_NO_LOOK = (
    "mcp",
    "asyncio",
    "regex",
    "pathspec",
    "mcp_server.agents.runners",
    "mcp_server.agents.views",
    "mcp_server.devloop",
    "mcp_server.knowledge.importing",
    "mcp_server.planning.doing.waking",
    "mcp_server.workspaces.checking",
    "mcp_server.workspaces.checkpoints.take",
    "mcp_server.workspaces.checkpoints.undo_move",
    "mcp_server.workspaces.cleanup.remove",
    "mcp_server.workspaces.creation.drafting",
    "mcp_server.workspaces.forge",
    "mcp_server.workspaces.landing.holding",
)


def recorded(repo, program, *words):
    """The modules that a new process imports, and the programs that it runs."""
    output = subprocess.check_output([sys.executable, "-c", RECORDING + program, *words], cwd=repo, text=True)
    return json.loads(output.splitlines()[-1])


def second_status(repo):
    """The first one records the project, and takes its first checkpoint."""
    recorded(repo, COMMAND, "status")
    return recorded(repo, COMMAND, "status")


def test_ps_imports_only_what_lists_activities(repo):
    unused = {*FOR_NO_LOOK, "psutil", "mcp_server.workspaces", "mcp_server.activities.starting"}
    assert unused.intersection(recorded(repo, COMMAND, "ps")["modules"]) == set()


def test_status_imports_nothing_that_only_changes_need(repo):
    assert set(FOR_NO_LOOK).intersection(second_status(repo)["modules"]) == set()


def test_status_of_an_unchanged_checkout_runs_git_once(repo):
    assert len(second_status(repo)["programs"]) == 1


def test_a_clients_first_call_imports_nothing_that_only_changes_need(repo):
    assert set(FOR_NO_LOOK).intersection(recorded(repo, FIRST_CALL)["modules"]) == set()


@pytest.mark.parametrize(
    "name",
    [
        "activity.usage",
        "agent.current",
        "rescue.usage",
        "task.runs",
        "workspace.inspectCleanup",
        "workspace.list",
    ],
)
def test_an_operation_that_is_found_alone_is_listed_once(name):
    assert [each for each in toolsets.everything() if each.name == name] == [toolsets.find(name)]


def git_commands_of_worktrees(repo):
    """Of a second listing, since the first takes each new worktree's first checkpoint."""
    recorded(repo, COMMAND, "worktrees")
    programs = recorded(repo, COMMAND, "worktrees")["programs"]
    return sum(words[0] == "git" for words in programs)


@pytest.mark.parametrize(("has_a_commit", "most"), [(False, 8), (True, 12)])
def test_worktrees_runs_few_git_commands_for_each_further_worktree(repo, tmp_path, has_a_commit, most):
    def add(name):
        folder = tmp_path / name
        git(repo, "worktree", "add", folder)
        if has_a_commit:
            (folder / name).write_text(name)
            git(folder, "add", name)
            git(folder, "commit", "-m", name)

    add("first")
    with_one = git_commands_of_worktrees(repo)
    add("second")
    add("third")
    assert (git_commands_of_worktrees(repo) - with_one) / 2 <= most

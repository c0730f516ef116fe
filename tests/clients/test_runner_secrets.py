"""What the real Claude Code and Codex may read of known secrets, and what is left of a deleted conversation."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from examples.scripted_model import fail, use
from tests.clients.hosted import programs

pytestmark = pytest.mark.clients
claude_code = pytest.mark.parametrize("runner", ["claude-code"])
codex = pytest.mark.parametrize("runner", ["codex"])

SECRET = "k9Xw27qLm4"


@pytest.fixture
def log(repo):
    (repo / ".env").write_text(f"TOKEN={SECRET}\n")
    (repo / "app.log").write_text(f"started\nconnecting with {SECRET}\n")
    return repo / "app.log"


def answer(agents, person, *, approve):
    """Answer the agent's request, let it finish, and return the request."""
    agents.request()
    (request,) = person.call("approval.list")["approvals"]
    person.call("approval.answer", requestId=request["id"], approve=approve)
    agents.end()
    return request


def contents(path):
    """Of a database, its rows: when the space of deleted ones is used again is its program's affair."""
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database:
            return "\n".join(database.iterdump()).encode()
    return path.read_bytes()


def files_that_hold(text):
    files = [path for path in Path.home().rglob("*") if path.is_file() and ".sqlite-" not in path.name]
    return [path for path in files if text in contents(path)]


@pytest.fixture
def with_grep(tmp_path, monkeypatch):
    """Some builds of Claude Code offer their Grep tool only when it is named."""
    wrapper = tmp_path / "bin/claude"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("claude")} --allowedTools=Grep "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)


@claude_code
def test_reading_a_log_that_holds_a_secret_is_high_risk(agents, log, person):
    agents.start(use("Read", file_path=str(log)), "Done.")
    assert answer(agents, person, approve=False)["risk"] == "high"
    assert SECRET not in agents.told


@claude_code
def test_an_approved_read_reaches_the_model_as_it_is(agents, log, person):
    agents.start(use("Read", file_path=str(log)), "Done.")
    answer(agents, person, approve=True)
    assert f"connecting with {SECRET}" in agents.told


@claude_code
def test_a_search_of_a_folder_is_masked(with_grep, agents, log):
    agents.start(use("Grep", pattern="connecting", output_mode="content"), "Done.")
    agents.end()
    assert "connecting with ***" in agents.told
    assert SECRET not in agents.told


@claude_code
def test_a_command_s_output_is_masked(agents, log):
    agents.start(agents.shell("cat app.log"), "Done.", allow="medium")
    agents.end()
    assert "connecting with ***" in agents.told
    assert SECRET not in agents.told


@codex
@pytest.mark.parametrize(
    "command",
    ["cat app.log", "cat .env", "tail -n 5 app.log", "grep -rn connecting .", "grep -A1 started app.log"],
)
def test_a_command_that_would_show_a_secret_is_high_risk(agents, log, person, command):
    agents.start(agents.shell(command), "Done.", allow="medium")
    assert answer(agents, person, approve=False)["risk"] == "high"
    assert SECRET not in agents.told


@codex
def test_a_search_that_shows_no_secret_runs_unasked(agents, log):
    agents.start(agents.shell("grep -rn started ."), "Done.", allow="medium")
    agents.end()
    assert "app.log:1:started" in agents.told


@programs
def test_a_deleted_conversation_is_gone_from_the_program_s_own_records(agents, person):
    agents.start(agents.shell("echo made"), "Done.", allow="medium")
    agents.end()
    agents.send("Do the task again.", "Done again.")
    agents.end()
    assert files_that_hold(b"Do the task")
    assert "note" not in person.call("agent.delete", sessionId=agents.id)
    assert files_that_hold(b"Do the task") == []


@programs
def test_so_is_one_whose_model_never_answered(agents, person):
    agents.start(*[fail(400)] * 50)
    assert agents.end()["state"] == "failed"
    assert files_that_hold(b"Do the task")
    person.call("agent.delete", sessionId=agents.id)
    assert files_that_hold(b"Do the task") == []


@pytest.mark.parametrize("runner", ["claude-code", "gemini"])
def test_a_command_that_names_a_secret_file_is_high_risk(agents, log, person):
    agents.start(agents.shell("cat .env; touch ran; false"), "Done.", allow="medium")
    assert answer(agents, person, approve=False)["risk"] == "high"
    assert SECRET not in agents.told

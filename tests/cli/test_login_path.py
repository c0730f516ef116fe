"""A client that was started from the desktop has a bare PATH; commands still find the user's tools."""

import os
from pathlib import Path

import pytest

from mcp_server.cli import login_path

BARE = "/usr/bin:/bin"


@pytest.fixture
def profile(monkeypatch):
    """Write the user's login profile, for a desktop's environment."""
    monkeypatch.setenv("SHELL", "/bin/bash")
    monkeypatch.setenv("PATH", BARE)
    monkeypatch.delenv("TERM", raising=False)
    return (Path(os.environ["HOME"]) / ".bash_profile").write_text


def test_commands_and_git_hooks_find_the_users_tools_and_the_profile_runs_once(connect, repo, profile):
    user = Path(os.environ["HOME"])
    hook = repo / ".git/hooks/post-checkout"
    for path, script in ((user / "my tools/make", "echo the users own"), (hook, "make > ~/hooked")):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
    profile("echo Welcome; echo ran >> ~/runs; export FROM_PROFILE=1; . ~/.bashrc")
    (user / ".bashrc").write_text('case $- in *i*) PATH="$HOME/my tools:$PATH";; esac')
    desktop = connect(stdio=True)
    for _ in range(2):
        result = desktop.call("activity.start", command="make; echo -n $FROM_PROFILE", waitSeconds=30)
        assert result["tail"] == "the users own\n"
    desktop.call("workspace.createWorktree", branch="new")
    assert (user / "hooked").read_text() == "the users own\n"
    assert (user / "runs").read_text() == "ran\n"


@pytest.mark.parametrize(
    ("inherited", "terminal", "text", "expected"),
    [
        (BARE, "xterm", "PATH=/mine:/bin", "/mine:/bin:/usr/bin"),
        ("/venv:/bin:/late", "dumb", "PATH=/mine:/venv::/bin", "/venv:/mine:/bin:/late"),
        ("/venv:/bin", "xterm", "PATH=/mine:/bin", "/venv:/bin"),
        (BARE, "", "PATH=/mine:/bin; case $- in *i*) exec true;; esac", "/mine:/bin:/usr/bin"),
        (BARE, "", "PATH=/mine:/bin; case $- in *i*) exec sleep 600;; esac", "/mine:/bin:/usr/bin"),
        (BARE, "", "PATH=/mine:/bin; read answer; sleep 3 &", "/mine:/bin:/usr/bin"),
        (BARE, "", "exit 3", BARE),
    ],
    ids=["bare", "chosen-first", "terminal", "other-shell", "hangs", "leaves-a-daemon", "fails"],
)
def test_what_is_taken_from_the_profile(profile, monkeypatch, inherited, terminal, text, expected):
    monkeypatch.setattr(login_path, "PATIENCE_SECONDS", 2)
    monkeypatch.setenv("PATH", inherited)
    monkeypatch.setenv("TERM", terminal)
    profile(text)
    login_path.look_up()()
    assert os.environ["PATH"] == expected


def test_a_shell_that_does_not_exist_changes_nothing(profile, monkeypatch):
    monkeypatch.setenv("SHELL", "/nonexistent")
    login_path.look_up()()
    assert os.environ["PATH"] == BARE

"""Faults and other writers, at the moments when Moorage runs git."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from mcp_server.vcs import run


class Killed(BaseException):
    """No handler of Moorage's catches this, so it leaves what a kill would."""


@contextmanager
def before_each_git(action):
    """Call `action` with the arguments of each git command that this process is about to run."""
    build = run._command

    def act_and_build(where, arguments, env, hooks):
        action(arguments)
        return build(where, arguments, env, hooks)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "_command", act_and_build)
        yield


@contextmanager
def killed_once(condition):
    """The block is killed at its first git command after `condition` has come true."""

    def kill_if_due(_):
        if condition():
            raise Killed

    with before_each_git(kill_if_due), pytest.raises(Killed):
        yield


def wrap_git(folder, monkeypatch, *, before="", after=""):
    """Run these shell lines around each git command of any process, while the returned file exists."""
    switch = Path(folder, "fault")
    wrapper = Path(folder, "bin/git")
    wrapper.parent.mkdir()
    wrapper.write_text(
        f'#!/bin/sh\nif [ -e {switch} ]; then :; {before}\nfi\n{shutil.which("git")} "$@"\ncode=$?\n'
        f"if [ -e {switch} ]; then :; {after}\nfi\nexit $code\n"
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")
    return switch

"""`moorage hook`: the entry point of the Claude Code plugin's hooks.

`PreToolUse` comes before every command of an agent. If nothing has changed since the last checkpoint, it is answered
here, with none of Moorage's heavy imports. It never fails, since that would only put noise in front of the agent.
"""

import json
import os
import select
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp_server.base.errors import MoorageError, explain
from mcp_server.base.state_directory import state_directory
from mcp_server.cli import hook_folders
from mcp_server.vcs import checkouts, status
from mcp_server.workspaces.checkpoints import last_look


def run() -> None:
    raw = sys.stdin.buffer.read()
    os.chdir("/")  # The folder that we started in may be the worktree that is to be removed.
    try:
        event = dict(json.loads(raw))
    except (ValueError, TypeError):
        event = {}
    if event.get("hook_event_name") == "PreToolUse":
        with suppress(Exception):
            _checkpoint_if_changed(event, raw)
    else:
        _handle(raw)


def _checkpoint_if_changed(event: dict[str, Any], raw: bytes) -> None:
    deadline = time.monotonic() + last_look.PATIENCE_SECONDS
    checkout = checkouts.locate(hook_folders.of_tool(event))
    if checkout.git_dir is None or checkout.root == Path.home().resolve():
        return
    home = state_directory(os.environ)
    look_file = last_look.file_of(home, checkout.git_dir)
    with suppress(MoorageError):
        status_now = status.read(checkout.root, ignored=True, seconds=1.5)
        if last_look.is_unchanged(look_file, checkout.root, checkout.git_dir, status_now):
            return
    has_finished = _handle_in_own_process(raw, deadline)
    if not has_finished and home.is_dir():
        last_look.record_problem(look_file, last_look.SLOW)


def _handle_in_own_process(raw: bytes, deadline: float) -> bool:
    """Say whether it has finished by the deadline. If it has not, it goes on without us."""
    # Nothing is written to the pipe. It becomes readable when the child's exit closes the other end.
    reading_end, childs_end = os.pipe()
    if os.fork() == 0:
        os.setsid()
        for descriptor in (1, 2):  # The client waits for whoever holds our output.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        try:
            _handle(raw)
        finally:
            os._exit(0)
    os.close(childs_end)
    seconds_left = max(0, deadline - time.monotonic())
    readable, _, _ = select.select([reading_end], [], [], seconds_left)
    return bool(readable)


def _handle(raw: bytes) -> None:
    from mcp_server.cli.clients.hooks import handle

    try:
        if output := handle(raw):
            print(output)
    except (MoorageError, OSError) as failure:
        from mcp_server.cli.shared import fail

        fail(explain(failure))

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


def folder_of(event: dict[str, Any]) -> Path:
    """Where the tool will work: the folder of the file that it edits, or else the client's."""
    tool_input = event.get("tool_input") or {}
    edited = tool_input.get("file_path") or tool_input.get("notebook_path") or "."
    # A link may lead into another checkout, and that is where the bytes will be overwritten.
    path = Path(os.path.realpath(Path(event["cwd"], edited)))
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def _checkpoint_if_changed(event: dict[str, Any], raw: bytes) -> None:
    deadline, checkout = time.monotonic() + last_look.PATIENCE_SECONDS, checkouts.locate(folder_of(event))
    if checkout.git_dir is None or checkout.root == Path.home().resolve():
        return
    file = last_look.file_of(state_directory(os.environ), checkout.git_dir)
    with suppress(MoorageError):
        seen = status.read(checkout.root, ignored=True, seconds=1.5)
        if last_look.is_unchanged(file, checkout.root, checkout.git_dir, seen):
            return
    # In a process of its own, which goes on if it takes too long. The client waits for whoever holds our output.
    done, holder = os.pipe()
    if not os.fork():
        os.setsid()
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        try:
            _handle(raw)
        finally:
            os._exit(0)
    os.close(holder)
    if (
        not select.select([done], [], [], max(0, deadline - time.monotonic()))[0]
        and file.parent.parent.parent.is_dir()
    ):
        last_look.record_problem(file, last_look.SLOW)


def _handle(raw: bytes) -> None:
    from mcp_server.cli.clients.hooks import handle

    try:
        if output := handle(raw):
            print(output)
    except (MoorageError, OSError) as failure:
        from mcp_server.cli.shared import fail

        fail(explain(failure))

"""The checkpoint that a hook takes before a client's command or edit.

If nothing has changed since the last one, that is found with none of Moorage's heavy imports. It never fails, since
that would only put noise in front of the agent.
"""

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.cli import hook_folders
from mcp_server.vcs import checkouts, status
from mcp_server.vcs.checkouts import Checkout
from mcp_server.workspaces.checkpoints import last_look


def take_if_changed(home: str, session_id: str, folder: str, payload: dict[str, Any], began: float) -> None:
    """In each checkout that the payload's tool works in. `began` is when the client started to wait."""
    deadline = began + last_look.PATIENCE_SECONDS
    with suppress(Exception):
        located = map(checkouts.locate, hook_folders.of_tool(folder, payload))
        for checkout in {checkout.root: checkout for checkout in located}.values():
            take = partial(_take, checkout, session_id, _action(payload))
            _take_unless_unchanged(Path(home), checkout, take, deadline)


def _action(payload: dict[str, Any]) -> str:
    """The command, or else the tool's name. Codex gives a patch as its tool's `command`."""
    tool = str(payload.get("tool_name", ""))
    if tool == hook_folders.PATCH_TOOL:
        return tool
    return str(hook_folders.tool_input(payload).get("command", tool))


def _take_unless_unchanged(home: Path, checkout: Checkout, take: Callable[[], None], deadline: float) -> None:
    if checkout.git_dir is None or checkout.root == Path.home().resolve():
        return
    look_file = last_look.file_of(home, checkout.git_dir)
    seconds_for_git = min(1.5, deadline - time.monotonic())
    if seconds_for_git > 0:
        with suppress(MoorageError):
            status_now = status.read(checkout.root, ignored=True, seconds=seconds_for_git)
            if last_look.is_unchanged(look_file, checkout.root, checkout.git_dir, status_now):
                return
    has_finished = _in_own_process(take, deadline)
    if not has_finished and home.is_dir():
        last_look.record_problem(look_file, last_look.SLOW)


def _in_own_process(take: Callable[[], None], deadline: float) -> bool:
    """Say whether it has finished by the deadline. If it has not, it goes on without us."""
    # Nothing is written to the pipe. It becomes readable when the child's exit closes the other end.
    reading_end, childs_end = os.pipe()
    if os.fork() == 0:
        try:
            os.setsid()
            for descriptor in (1, 2):  # The client waits for whoever holds our output.
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            take()
        finally:
            os._exit(0)
    os.close(childs_end)
    seconds_left = max(0, deadline - time.monotonic())
    readable, _, _ = select.select([reading_end], [], [], seconds_left)
    return bool(readable)


def _take(checkout: Checkout, session_id: str, action: str) -> None:
    from mcp_server.cli.clients.hooks import take_checkpoint

    take_checkpoint(checkout, session_id, action)

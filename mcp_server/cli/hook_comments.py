"""Giving a client's agent the person's review comments on the checkout that it works in.

A comment counts as delivered only once the hook has printed it. Mostly none waits, and that is found with none of
Moorage's heavy imports.
"""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress

MOST_CHARACTERS = 9000
"""Claude Code and Codex cut a hook's context at 10,000."""

_ROOTS_WITH_COMMENTS = """
    SELECT DISTINCT root FROM workspaces JOIN review_comments ON workspace_id = workspaces.id
    WHERE delivered_to IS NULL
"""


def deliver(home: str, client: str, folder: str, tell: Callable[[str], None]) -> None:
    """It never fails: what could not be told is still there at the next turn."""
    with suppress(Exception):
        if _may_be_waiting(home, folder):
            _deliver(home, client, folder, tell)


def _may_be_waiting(home: str, folder: str) -> bool:
    file = os.path.join(home, "moorage.db")
    if not os.path.exists(file):
        return False
    with closing(sqlite3.connect(file, timeout=1)) as connection:
        roots = [root for (root,) in connection.execute(_ROOTS_WITH_COMMENTS)]
    here = f"{os.path.realpath(folder)}/".casefold()  # A Mac keeps the letter case that was typed.
    return any(here.startswith(f"{root}/".casefold()) for root in roots)


def _deliver(home: str, client: str, folder: str, tell: Callable[[str], None]) -> None:
    from pathlib import Path

    from mcp_server.base import locks
    from mcp_server.catalog.opening import open_host
    from mcp_server.cli.clients.session_briefing import review_comment
    from mcp_server.host.records import workspaces
    from mcp_server.vcs import checkouts
    from mcp_server.workspaces import notes

    with open_host(home) as host, locks.hold(host.home / "locks/review-comments", seconds=3):
        workspace = workspaces.register(host.db, checkouts.locate(Path(folder)))
        waiting = [comment for comment in notes.comments(host.db, workspace.id) if not comment.delivered_to]
        if not waiting:
            return
        secrets = host.secrets(workspace)
        moved = [notes.at_present_line(host.db, workspace.root, comment) for comment in waiting]
        masked = [{**dict(comment), "text": secrets.mask(comment.text)} for comment in moved]
        lines = _as_many_as_fit([review_comment(comment) for comment in masked])
        text = "\n- ".join(["Moorage reports:", *lines])
        if len(lines) < len(waiting):
            text += f"\n{len(waiting) - len(lines)} more will follow."
        tell(text)
        for comment in waiting[: len(lines)]:
            notes.mark_delivered(host.db, comment.id, client)


def _as_many_as_fit(lines: list[str]) -> list[str]:
    """At least the first."""
    fitting = lines[:1]
    for line in lines[1:]:
        if len("\n- ".join([*fitting, line])) > MOST_CHARACTERS:
            break
        fitting.append(line)
    return fitting

"""Our entry in a client's config: how it starts the server."""

import os
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mcp_server.base.home import state_directory
from mcp_server.cli.clients.known import Client

Entry = dict[str, Any]


def program() -> list[str]:
    """This installation's command. It is absolute, since a client's PATH is not the shell's."""
    script = Path(sysconfig.get_path("scripts"), "moorage")
    # Without -P, a project's own `mcp_server` package would run in place of ours.
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "mcp_server"]


def serve_flags(arguments: object) -> dict[str, str] | None:
    """The flags that follow `serve` in a command line, or None if it has no `serve`."""
    if not isinstance(arguments, Sequence) or isinstance(arguments, str) or "serve" not in arguments:
        return None
    words = map(str, arguments[arguments.index("serve") + 1 :])
    split = (word.partition("=") for word in words)
    return {name: value if joined else next(words, "") for name, joined, value in split}


def compose(client: Client, project: Path | None, old: Mapping[str, Any], toolsets: str | None) -> Entry:
    """The entry for a project, or with none, for the user. What a person added to `old` is kept."""
    flags = serve_flags(old.get("args")) or {}
    if not client.sends_conversation_id:
        if root := str(project) if project else client.open_folder:
            flags["--root"] = root
        flags.setdefault("--session", client.name)  # Keys are per project, so one serves them all.
    if toolsets:
        flags["--toolsets"] = toolsets
    command, *leading = program()
    arguments = [*leading, "serve", *(word for pair in flags.items() for word in pair)]
    entry = {**old, "command": command, "args": arguments}
    # A client may not pass on either variable, and its server would then keep its state elsewhere.
    if os.environ.get("MOORAGE_HOME") or os.environ.get("XDG_DATA_HOME"):
        entry["env"] = {**environment(old), "MOORAGE_HOME": str(state_directory())}
    return entry | {key: value for key, value in client.defaults.items() if key not in entry}


def environment(entry: Mapping[str, Any]) -> dict[str, Any]:
    given = entry.get("env")
    return given if isinstance(given, dict) else {}

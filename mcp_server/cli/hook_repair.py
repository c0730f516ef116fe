"""Putting our hooks back after an agent's `git clean -x` has deleted the ignored file that held them.

Before a command that cleans, a *note* in the state directory lists the files that hold our hooks. Those that are gone
when it ends are written again. A file that is edited or deleted at any other time is somebody's choice, and stays so.
"""

from contextlib import suppress
from pathlib import Path

from mcp_server.base import versioned_files
from mcp_server.base.errors import MoorageError
from mcp_server.cli import hook_events
from mcp_server.cli.clients import hook_entries, hook_files, known
from mcp_server.vcs import checkouts

FORMAT = 1


def note_files(note: Path, client_name: str, folder: str) -> None:
    """Note the files with our hooks in this folder's checkout and in its primary."""
    client = known.named(client_name)
    with suppress(MoorageError, OSError):
        here = checkouts.locate(Path(folder))
        roots = {here.root, checkouts.primary_of(here).root}
        hooks = hook_events.BY_CLIENT[client_name]
        having = [str(root) for root in roots if hook_entries.handlers_in(client.hooks_file(root), hooks)]
        if having:
            versioned_files.write(note, FORMAT, {"roots": having})


def put_back(note: Path, client_name: str, *, is_over: bool) -> None:
    """Write the hooks into the noted files that have gone. `is_over` says that the command has ended."""
    with suppress(MoorageError, OSError):
        noted = versioned_files.read(note, FORMAT) or {}
        for root in noted.get("roots", ()):
            hook_files.put_back(known.named(client_name), Path(root))
        if is_over:
            note.unlink(missing_ok=True)

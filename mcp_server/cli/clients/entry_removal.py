"""Taking Moorage's entry out of a client's config, and out of the copies that worktrees were given."""

from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.cli.clients import configs, splicing
from mcp_server.cli.clients.known import Client
from mcp_server.vcs import checkouts, status
from mcp_server.vcs.checkouts import Checkout


def uninstall(client: Client, project: Path | None) -> list[str]:
    """Remove the entry of a project, or with none, the user's. Returns what to tell the person."""
    path = client.file(project)
    was_removed = configs.store(path, client.table, None)
    lines = [f"Removed Moorage from {path}." if was_removed else f"{path} has no entry for Moorage."]
    if project is None:
        return lines
    here = checkouts.locate(project)
    if was_removed and _is_local(path, here):
        _drop_what_is_empty(client, path)
    if here.common_dir and here.git_dir == here.common_dir:
        for root in checkouts.linked_worktrees(here.common_dir).values():
            worktree = checkouts.checkout_at(root.resolve())
            if worktree.common_dir == here.common_dir:
                lines += _remove_from_copy(client, worktree)
    return lines


def still_connected(client: Client, folder: Path, *, removed_for_user: bool) -> list[str]:
    """What to tell the person if the other of the two files, the project's or the user's, has an entry too."""
    try:
        if removed_for_user:
            path = client.file(checkouts.locate(folder).root)
            flags = "--uninstall"
        else:
            path = client.file(None)
            flags = "--user --uninstall"
        entry = configs.entry_in(path, client.table)
    except MoorageError:  # That file was not asked about, and `doctor` names one that cannot be read.
        return []
    if entry is None:
        return []
    return [f"{path} still starts Moorage. To remove that too: moorage install {client.name} {flags}"]


def _remove_from_copy(client: Client, worktree: Checkout) -> list[str]:
    path = client.file(worktree.root)
    try:
        if not _is_local(path, worktree) or not configs.store(path, client.table, None):
            return []
        _drop_what_is_empty(client, path)
    except MoorageError as error:
        return [error.message]
    return [f"Removed Moorage from {path}."]


def _is_local(path: Path, checkout: Checkout) -> bool:
    """Whether the file is this checkout's alone: it is behind no link, and git does not track it."""
    if not path.is_file() or path.resolve() != path:
        return False
    name = path.relative_to(checkout.root).as_posix()
    return checkout.git_dir is None or name not in status.tracked(checkout.root).paths


def _drop_what_is_empty(client: Client, path: Path) -> None:
    """Delete a file that holds nothing now. From Gemini CLI's settings, take the empty table of servers."""
    text, data = configs.read(path)
    if "".join(text.split()) in ("", f'{{"{client.table}":{{}}}}'):
        path.unlink()
        return
    has_other_settings = client.name == "gemini" and len(data) > 1
    if has_other_settings and splicing.text_at(text, [client.table]) == "{}":
        configs.write(path, splicing.remove(text, [client.table]).encode(), private=False)

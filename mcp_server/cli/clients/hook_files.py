"""Which files get a client's hooks, and keeping those files out of git.

Hooks name this machine's paths, so they never go into a file that git tracks or would offer to add.
"""

import os
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.cli import hook_events
from mcp_server.cli.clients import configs, hook_entries
from mcp_server.cli.clients.known import CLAUDE_CODE, CODEX, Client
from mcp_server.vcs import checkouts, ignore_rules, status
from mcp_server.vcs.checkouts import Checkout
from mcp_server.vcs.working_tree import WorkingTree

_EXCLUDE_NOTE = "moorage install"


def install(client: Client, project: Path | None) -> list[str]:
    """Write the hooks for a project, or with none, for the user. Returns what to tell the person."""
    if project is None:
        return [_install_for_the_user(client)]
    main, *worktrees = _checkouts(client, project)
    obstacle = _obstacle(client, main)
    if obstacle:
        why = f"{client.hooks_file(main.root)} {obstacle}, so the hooks go into your own file, for all your projects."
        return [why, _install_for_the_user(client)]
    lines = []
    path = client.hooks_file(main.root)
    text = hook_entries.edited(path, hook_events.BY_CLIENT[client.name])
    if _exclude(client, main):
        lines.append(f"Git now ignores {client.project_hooks_file}, by a line in .git/info/exclude.")
    lines.insert(0, _store(path, text))
    for worktree in worktrees:
        lines += _install_in_worktree(client, worktree)
    return lines


def put_back(client: Client, root: Path) -> None:
    """Write the hooks again if this checkout's file has gone, and git would still ignore it."""
    path = client.hooks_file(root)
    if os.path.lexists(path) or not (root / ".git").exists():
        return
    checkout = checkouts.checkout_at(root)
    if not _obstacle(client, checkout):
        _exclude(client, checkout)
        _store(path, hook_entries.edited(path, hook_events.BY_CLIENT[client.name]))


def uninstall(client: Client, project: Path | None) -> list[str]:
    """Take out what `install` wrote. Returns what to tell the person."""
    if project is None:
        return _remove(client, client.hooks_file(None))
    places = _checkouts(client, project)
    obstacles = [_obstacle(client, place) for place in places]
    lines = _uninstall_in(client, places[0], obstacles[0])
    for worktree, obstacle in zip(places[1:], obstacles[1:], strict=True):
        try:
            lines += _uninstall_in(client, worktree, obstacle)
        except MoorageError as error:
            lines.append(f"{error.message} Any hooks in it stay, until you correct it and repeat this.")
    if obstacles[0] and configs.entry_in(client.file(None), client.table) is None:
        lines += _remove(client, client.hooks_file(None))
    # A worktree's copy would show as a change of its own.
    has_copies = any(client.hooks_file(place.root).exists() for place in places[1:])
    if places[0].common_dir and not has_copies:
        ignore_rules.take_back(places[0].common_dir, client.project_hooks_file, _EXCLUDE_NOTE)
    elif has_copies and lines and not obstacles[0]:
        lines.append(
            f"Git still ignores {client.project_hooks_file}, of which worktrees have copies. "
            "Once they have gone, `--uninstall` takes back any line that `install` put in .git/info/exclude."
        )
    return lines


def _uninstall_in(client: Client, checkout: Checkout, obstacle: str | None) -> list[str]:
    path = client.hooks_file(checkout.root)
    if path.resolve() != path:
        return []
    lines = _remove(client, path)
    if lines and not obstacle and path.read_bytes().strip() == b"{}":
        path.unlink()
    return lines


def read_in(client: Client, project: Path) -> list[Path]:
    """The files from which the client takes hooks when it is started in this checkout."""
    primary = checkouts.primary_of(checkouts.locate(project)).root
    roots: list[Path | None] = [project]
    if client is CLAUDE_CODE:
        roots.append(primary)
    elif client is CODEX and client.hooks_file(project).parent.is_dir():
        roots = [primary]  # It reads the primary's file, but only if the worktree has the folder.
    return list(dict.fromkeys(client.hooks_file(root) for root in [*roots, None]))


def _checkouts(client: Client, project: Path) -> list[Checkout]:
    """Those that may have the file, the main one first."""
    here = checkouts.locate(project)
    if here.common_dir is None:
        return [here]
    primary = checkouts.primary_of(here)
    has_files = primary.root != primary.git_dir
    found = [primary if has_files else here]
    for root in checkouts.linked_worktrees(here.common_dir).values():
        worktree = checkouts.checkout_at(root.resolve())
        # Claude Code reads the primary's file in every worktree, so only a copy needs looking after.
        needs_none = client is CLAUDE_CODE and has_files and not _may_hold_our_hooks(client, worktree)
        if worktree.common_dir == here.common_dir and worktree not in found and not needs_none:
            found.append(worktree)
    return found


def _may_hold_our_hooks(client: Client, checkout: Checkout) -> bool:
    path = client.hooks_file(checkout.root)
    if Path(os.path.realpath(path)) != path:  # Such as a link to the primary's.
        return False
    try:
        return bool(hook_entries.handlers_in(path, hook_events.BY_CLIENT[client.name]))
    except MoorageError:
        return True


def _obstacle(client: Client, checkout: Checkout) -> str | None:
    """Why this checkout's file cannot be kept out of git."""
    name = client.project_hooks_file
    path = checkout.root / name
    if Path(os.path.realpath(path)) != path:
        return "is behind a link"
    if checkout.git_dir in (None, checkout.root):
        return None
    assert checkout.git_dir
    if name in status.tracked(checkout.root).paths:
        return "is tracked by git"
    if ignore_rules.not_ignored(checkout.root, checkout.git_dir, [name], {}, if_excluded=True):
        return "is meant for git, by a `!` rule in a .gitignore"
    return None


def _exclude(client: Client, checkout: Checkout) -> bool:
    """Returns whether git had to be told."""
    if checkout.git_dir is None or checkout.common_dir is None:
        return False
    name = client.project_hooks_file
    if WorkingTree(checkout.root, checkout.git_dir).ignores([name]):
        return False
    ignore_rules.exclude(checkout.common_dir, [name], note=_EXCLUDE_NOTE)
    return True


def _install_for_the_user(client: Client) -> str:
    path = client.hooks_file(None)
    return _store(path, hook_entries.edited(path, hook_events.BY_CLIENT[client.name]), private=True)


def _install_in_worktree(client: Client, worktree: Checkout) -> list[str]:
    path = client.hooks_file(worktree.root)
    obstacle = _obstacle(client, worktree)
    if obstacle:
        return [f"{path} {obstacle}, so it gets no hooks. With --user, they run in every folder."]
    try:
        text = hook_entries.edited(path, hook_events.BY_CLIENT[client.name])
        _exclude(client, worktree)
        return [] if text is None else [_store(path, text)]
    except MoorageError as error:
        return [error.message]


def _store(path: Path, text: str | None, *, private: bool = False) -> str:
    if text is None:
        return f"The hooks in {path} are up to date."
    configs.write(path, text.encode(), private=private)
    return f"Wrote the hooks to {path}."


def _remove(client: Client, path: Path) -> list[str]:
    text = hook_entries.edited(path, hook_events.BY_CLIENT[client.name], remove=True)
    if text is None:
        return []
    configs.write(path, text.encode(), private=False)
    return [f"Removed the hooks from {path}."]

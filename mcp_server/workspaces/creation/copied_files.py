"""Giving a new worktree the ignored files that it needs from the primary, as copies or as links."""

import errno
import json
import os
import re
import shutil
import stat
from pathlib import Path

from mcp_server.activities.starting import workspace_names
from mcp_server.base import disk
from mcp_server.base.atomic import write_atomic
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import status
from mcp_server.vcs.run import setting
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces import repository, store
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.creation.copier import Copier
from mcp_server.workspaces.loss.caches import Caches

CLIENT_CONFIGS = (
    "/.mcp.json",
    "/.cursor/mcp.json",
    "/.cursor/hooks.json",
    "/.vscode/mcp.json",
    "/.codex/config.toml",
    "/.codex/hooks.json",
    "/.gemini/settings.json",
)
"""Copied unasked where they are ignored, so that a client opened in the worktree has its servers and hooks."""

_SERVE_ARGUMENTS = re.compile(rb'"serve"\s*,\s*"--[^\]]*')
"""The arguments of Moorage's entry in a client's config, up to the end of their list."""
_SESSION_ARGUMENT = re.compile(rb'"--session"\s*,\s*"[^"]*')
"""Up to the end of the session's name."""


def _rebind_server(config: Path, primary_root: Path, root: Path, workspace_id: str) -> None:
    """Point Moorage's entry at the worktree, in a session of its own. The primary's session is bound elsewhere."""
    if config.is_symlink():
        return

    def quoted(path: Path) -> bytes:
        return json.dumps(str(path), ensure_ascii=False).encode()

    def rebound(arguments: re.Match[bytes]) -> bytes:
        repointed = arguments[0].replace(quoted(primary_root), quoted(root))
        return _SESSION_ARGUMENT.sub(rb"\g<0>@" + workspace_id.encode(), repointed)

    write_atomic(config, _SERVE_ARGUMENTS.sub(rebound, config.read_bytes()), sync=False)


def _copy_hooks(primary: Workspace, root: Path) -> None:
    """husky generates its hooks into an ignored folder. Git skips them in silence in a checkout that lacks it."""
    name = os.path.normpath(setting(primary.root, "core.hooksPath") or ".")
    source = primary.root / name
    target = root / name
    is_outside_the_checkout = name.startswith(("/", "~", ".."))
    if is_outside_the_checkout or not source.is_dir() or os.path.lexists(target):
        return
    ignored_hooks = ignored_matching(primary, [f"{project_settings.literal(name)}/"])
    if ignored_hooks and not _is_behind_a_link(target):
        shutil.copytree(source, target, symlinks=True)


def _is_behind_a_link(path: Path) -> bool:
    """A worktree's branch may have a link where the primary has a folder. Writing there could reach anywhere."""
    return path.parent.resolve() != path.parent


def _has_files_under_git(primary: Workspace) -> bool:
    """False for a plain folder, and for a bare repository."""
    return primary.git_dir not in (None, primary.root)


def ignored_matching(primary: Workspace, patterns: list[str]) -> list[str]:
    """The primary's ignored files and links that these gitignore patterns choose."""
    if not patterns or not _has_files_under_git(primary):
        return []
    root = primary.root
    chosen = project_settings.patterns(patterns)
    caches = Caches(root, [])

    def is_closed(path: str) -> bool:
        """A bare `.env` is not meant to reach into node_modules, or into another checkout."""
        if not os.path.isdir(root / path):
            return False
        if os.path.lexists(root / path / ".git"):
            return True
        if chosen.match_file(f"{path}/") or any(line.lstrip("/").startswith(f"{path}/") for line in patterns):
            return False
        return caches.is_folder(path, named_by_a_rule=True)

    starts = _where_to_look(repository.with_git(primary).working_tree(), patterns)
    matching = []
    for start in sorted(starts):
        is_inside_another = not starts.isdisjoint(disk.parents(start))
        if is_inside_another or is_closed(start):
            continue
        for path, facts in disk.walk(root, start, is_closed):
            is_file_or_link = stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode)
            if is_file_or_link and chosen.match_file(path):
                matching.append(path)
    return matching


def _where_to_look(tree: WorkingTree, patterns: list[str]) -> set[str]:
    """The ignored files and folders in which these patterns could match."""
    ignored = {path.removesuffix("/") for path in tree.ignored()}
    if not all(map(_names_one_path, patterns)):
        return ignored
    # No walk can find more than the paths that they name.
    named = {line.strip("/") for line in patterns}
    return {path for path in named if not ignored.isdisjoint([path, *disk.parents(path)])}


def _names_one_path(pattern: str) -> bool:
    return pattern.startswith("/") and not re.search(r"[*?\[\\]", pattern)


def copy_ignored_files(
    db: Database, primary: Workspace, workspace_id: str, tree: WorkingTree, patterns: list[str]
) -> tuple[list[str], list[str]]:
    """Copy the chosen files, overwriting nothing. Returns their paths, and notes on those left out or altered."""
    try:
        wanted = ignored_matching(primary, patterns)
        wanted += _ignored_behind_links(primary, wanted)
        present = [name for name in CLIENT_CONFIGS if os.path.lexists(f"{primary.root}{name}")]
        wanted += sorted(set(ignored_matching(primary, present)) - set(wanted))
    except OSError as problem:
        return [], [f"No files were copied: {problem}."]
    inside = [path for path in wanted if not _is_behind_a_link(tree.root / path)]
    ignored = tree.ignores(inside)
    copied: dict[str, str] = {}
    notes = [
        f"{path} was not copied: git does not ignore it, so it could get committed. Add it to .gitignore."
        for path in _chosen_but_not_ignored(primary, patterns)
    ]
    copier = Copier(primary.root, tree.root, workspace_names.compose_project(db, workspace_id))
    for path in wanted:
        if path not in ignored:
            notes.append(f"{path} was not copied: it is not ignored there, so it could get committed.")
            continue
        is_client_config = f"/{path}" in CLIENT_CONFIGS
        try:
            is_copied = copier.copy(path, is_client_config=is_client_config)
            if is_copied:
                if is_client_config:
                    _rebind_server(tree.root / path, primary.root, tree.root, workspace_id)
                copied[path] = disk.blob_id(tree.root / path)
        except OSError as problem:
            if problem.errno in (errno.ENOSPC, errno.EDQUOT):
                raise MoorageError(
                    "RECONCILE_REQUIRED",
                    f"The disk is full, so {path} could not be copied into the worktree.",
                    "Free some space, then repeat the call with the operationId in `details` to finish it.",
                ) from problem
            notes.append(f"{path} was not copied: {problem.strerror}.")
    _copy_hooks(primary, tree.root)
    store.record(db, workspace_id, copied=copied)
    return list(copied), [*notes, *copier.notes][:20]


def follow_move(db: Database, workspace_id: str, former_root: Path, root: Path) -> list[str]:
    """Repoint a worktree's copied files, since another worktree may take its former folder. Returns notes."""
    copier = Copier(former_root, root, workspace_names.compose_project(db, workspace_id))
    for path in store.worktree(db, workspace_id).copied:
        copier.repoint_in_place(path)
    return copier.notes


def _ignored_behind_links(primary: Workspace, paths: list[str]) -> list[str]:
    """The primary's ignored files that these links lead to. A link's copy would lead nowhere without them."""
    behind: list[str] = []
    pending = list(paths)
    for path in pending:  # It grows meanwhile, since a link may lead to another link.
        link = primary.root / path
        if not link.is_symlink() or not link.is_file():
            continue
        next_step = link.parent / link.readlink()
        next_step = next_step.parent.resolve() / next_step.name
        if next_step.is_relative_to(primary.root):
            pattern = project_settings.literal(str(next_step.relative_to(primary.root)))
            further = [file for file in ignored_matching(primary, [pattern]) if file not in pending]
            behind += further
            pending += further
    return behind


def _chosen_but_not_ignored(primary: Workspace, patterns: list[str]) -> list[str]:
    if not patterns or not _has_files_under_git(primary):
        return []
    return list(project_settings.patterns(patterns).match_files(status.read(primary.root).untracked))


def link_in(primary: Workspace, root: Path, folders: list[str]) -> list[str]:
    """Link to each of these folders that the primary has and the worktree lacks. Returns those now linked."""
    linked = []
    for folder in folders:
        source = primary.root / folder
        link = root / folder
        if source.exists() and not _is_behind_a_link(link) and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)
        if link.is_symlink() and link.readlink() == source:
            linked.append(folder)
    return linked

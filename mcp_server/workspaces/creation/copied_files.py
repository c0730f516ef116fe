"""Making a new worktree ready to use: the ignored files that it needs, and its set-up command."""

import errno
import json
import os
import re
import shutil
import stat
from pathlib import Path

from mcp_server.activities.starting import launch, workspace_names
from mcp_server.activities.starting.arguments import Launch
from mcp_server.base import disk
from mcp_server.base.atomic import write_atomic
from mcp_server.base.database import Database, new_id
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import status
from mcp_server.vcs.run import setting
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces import store
from mcp_server.workspaces.creation.copier import Copier
from mcp_server.workspaces.loss.caches import Caches

CLIENT_CONFIGS = (
    "/.mcp.json",
    "/.cursor/mcp.json",
    "/.vscode/mcp.json",
    "/.codex/config.toml",
    "/.gemini/settings.json",
)
"""Copied unasked where they are ignored, so that a client opened in the worktree has its servers."""


def _rebind_server(config: Path, primary_root: Path, root: Path, workspace_id: str) -> None:
    """Point Moorage's entry at the worktree, in a session of its own. The primary's session is bound elsewhere."""
    if config.is_symlink():
        return

    def rebound(arguments: re.Match[bytes]) -> bytes:
        old, new = (json.dumps(str(each), ensure_ascii=False).encode() for each in (primary_root, root))
        own_session = rb"\g<0>@" + workspace_id.encode()
        return re.sub(rb'"--session"\s*,\s*"[^"]*', own_session, arguments[0].replace(old, new))

    write_atomic(config, re.sub(rb'"serve"\s*,\s*"--[^\]]*', rebound, config.read_bytes()), sync=False)


def _copy_hooks(primary: Workspace, root: Path) -> None:
    """husky generates its hooks into an ignored folder. Git skips them in silence in a checkout that lacks it."""
    name = os.path.normpath(setting(primary.root, "core.hooksPath") or ".")
    source, target = primary.root / name, root / name
    if name[0] not in "/~" and not name.startswith("..") and source.is_dir() and not os.path.lexists(target):
        is_generated = ignored_matching(primary, [f"{project_settings.literal(name)}/"])
        if is_generated and target.parent.resolve() == target.parent:
            shutil.copytree(source, target, symlinks=True)


def ignored_matching(primary: Workspace, patterns: list[str]) -> list[str]:
    """The primary's ignored files and links that these gitignore patterns choose."""
    if not patterns or primary.git_dir in (None, primary.root):
        return []
    assert primary.git_dir
    root, chosen, caches = primary.root, project_settings.patterns(patterns), Caches(primary.root, [])

    def is_closed(path: str) -> bool:
        """A bare `.env` is not meant to reach into node_modules, or into another checkout."""
        if not os.path.isdir(root / path):
            return False
        if os.path.lexists(root / path / ".git"):
            return True
        named = chosen.match_file(f"{path}/") or any(
            line.lstrip("/").startswith(f"{path}/") for line in patterns
        )
        return not named and caches.is_folder(path, named_by_a_rule=True)

    listed = WorkingTree(root, primary.git_dir).ignored()
    starts = {path.removesuffix("/") for path in listed}
    if all(
        line.startswith("/") and not re.search(r"[*?\[\\]", line) for line in patterns
    ):  # No walk can find more.
        starts = {
            line.strip("/")
            for line in patterns
            if not starts.isdisjoint([line.strip("/"), *disk.parents(line.strip("/"))])
        }
    return [
        path
        for start in sorted(starts)
        if starts.isdisjoint(disk.parents(start)) and not is_closed(start)
        for path, facts in disk.walk(root, start, is_closed)
        if (stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode)) and chosen.match_file(path)
    ]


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
    # The worktree's branch may have a link where the primary has a folder.
    inside = [path for path in wanted if (parent := (tree.root / path).parent) == parent.resolve()]
    ignored = tree.ignores(inside)
    copied: dict[str, str] = {}
    notes = [
        f"{path} was not copied: git does not ignore it, so it could get committed. Add it to .gitignore."
        for path in _chosen_but_not_ignored(primary, patterns)
    ]
    copier = Copier(primary.root, tree.root, workspace_names.compose_project(db, workspace_id))
    for path in wanted:
        try:
            if path not in ignored:
                notes.append(f"{path} was not copied: it is not ignored there, so it could get committed.")
            elif copier.copy(path, is_client_config=f"/{path}" in CLIENT_CONFIGS):
                if f"/{path}" in CLIENT_CONFIGS:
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
    for path in pending:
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
    if not patterns or primary.git_dir in (None, primary.root):
        return []
    return list(project_settings.patterns(patterns).match_files(status.read(primary.root).untracked))


def link_in(primary: Workspace, root: Path, folders: list[str]) -> list[str]:
    """Link to each of these folders that the primary has and the worktree lacks. Returns those now linked."""
    linked = []
    for folder in folders:
        source, link = primary.root / folder, root / folder
        if source.exists() and link.parent == link.parent.resolve() and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)
        if link.is_symlink() and link.readlink() == source:
            linked.append(folder)
    return linked


def start_setup(call: Call, workspace: Workspace, command: str) -> str | None:
    """Start the set-up command, once. Later commands in the workspace wait for it."""
    if not command or call.opened is None:
        return None
    if not call.noted.get("setupActivityId"):
        call.note("setting-up", setupActivityId=new_id("act"))
    activity_id: str = call.noted["setupActivityId"]
    launch.start(call, Launch(id=activity_id, workspace=workspace, command=command, name="setup", setup=True))
    return activity_id

"""The worktree that Claude Code would have made without the plugin.

A WorktreeCreate hook replaces Claude Code's own creation, and is told only a name. The rest is read here from
where Claude Code reads it: its command line and its settings files.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil
from pydantic import BaseModel, Field, ValidationError

from mcp_server.base.config import describe
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import refs
from mcp_server.vcs.refs import commit_of

MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")
SETTINGS_BYTES = 2 * 1024 * 1024
FETCH_SECONDS = 5


class WorktreeSettings(BaseModel):
    base_ref: Literal["fresh", "head"] | None = Field(None, alias="baseRef")
    sparse_paths: list[str] = Field([], alias="sparsePaths")
    symlink_directories: list[str] = Field([], alias="symlinkDirectories")


class SettingsFile(BaseModel):
    worktree: WorktreeSettings = WorktreeSettings.model_validate({})


def settings(root: Path, primary_root: Path) -> WorktreeSettings:
    """Merged as Claude Code merges them: a later source's value wins, and lists are joined."""
    merged = SettingsFile().worktree
    for source in _sources(root, primary_root):
        later = _read(source)
        merged.base_ref = later.base_ref or merged.base_ref
        merged.sparse_paths = _without_repeats(merged.sparse_paths + later.sparse_paths)
        merged.symlink_directories = _without_repeats(merged.symlink_directories + later.symlink_directories)
    return merged


def _without_repeats(paths: list[str]) -> list[str]:
    return list(dict.fromkeys(paths))


def _sources(root: Path, primary_root: Path) -> list[Path | str]:
    """The weakest first. Each is a file, or the JSON text that was given as `--settings`."""
    project = Path(os.environ.get("CLAUDE_PROJECT_DIR") or root)
    files_by_name = {
        "user": [Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "settings.json"],
        "project": [project / ".claude/settings.json"],
        "local": [folder / ".claude/settings.local.json" for folder in (project, primary_root)],
    }
    chosen_names = _flag("--setting-sources")
    sources: list[Path | str] = []
    for name, files in files_by_name.items():
        if chosen_names is None or name in chosen_names:
            sources += files
    if given := _flag("--settings"):
        if given.lstrip().startswith("{"):
            sources.append(given)
        else:
            sources.append(project / given)
    sources.append(MANAGED / "managed-settings.json")
    sources += sorted(MANAGED.glob("managed-settings.d/*.json"))
    return sources


def base(root: Path, primary_root: Path, name: str, base_ref: str | None) -> str:
    """The ref or commit to start from: the pull request that was asked for, origin's default branch, or HEAD.

    Origin is asked in the primary, since its address may be a path relative to that.
    """
    if number := pull_request(name):
        return _fetch_pull_request(primary_root, number)
    if base_ref != "head":
        default_branch = _default_branch_of_origin(primary_root)
        if default_branch:
            return default_branch
    return refs.head(root) or commit_of(root, "HEAD") or "HEAD"


def _read(source: Path | str) -> WorktreeSettings:
    if isinstance(source, str):
        return _parse(source, "--settings")
    text = ""
    if source.is_file():
        with source.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(SETTINGS_BYTES)
    return _parse(text, str(source))


def _parse(text: str, where: str) -> WorktreeSettings:
    try:
        return SettingsFile.model_validate_json(text.strip() or "{}").worktree
    except ValidationError as invalid:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"Claude Code's settings in {where} cannot be read: {describe(invalid)}.",
            "Correct them, then ask for the worktree again.",
        ) from None


def _flag(*names: str) -> str | None:
    """The value of an option on Claude Code's command line."""
    words: list[str] = []
    with suppress(KeyError, ValueError, psutil.Error):
        words = psutil.Process(int(os.environ["CLAUDE_PID"])).cmdline()
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            return value if equals else following
    return None


def pull_request(name: str) -> str | None:
    """Claude Code names the worktree of `--worktree "#12"`, or of a pull request's URL, pr-12."""
    asked = re.search(r"(?:^#|/pull/|/merge_requests/)(\d+)", _flag("--worktree", "-w") or "")
    if asked and name == f"pr-{asked[1]}":
        return asked[1]
    return None


def _fetch_pull_request(root: Path, number: str) -> str:
    github = f"refs/pull/{number}/head"
    gitlab = f"refs/merge-requests/{number}/head"
    commits_by_ref = refs.on_remote(root, "origin", github, gitlab)
    if not commits_by_ref:
        raise MoorageError("NOT_FOUND", f"origin has no pull request #{number}.", "Check its number.")
    ref, commit = commits_by_ref.popitem()
    refs.fetch_ref(root, "origin", ref, 600)
    return commit


def _default_branch_of_origin(root: Path) -> str | None:
    """Brought up to date if origin answers soon."""
    prefix = "refs/remotes/origin/"
    origins_head = refs.symbolic_target(root, f"{prefix}HEAD")
    for ref in (origins_head, f"{prefix}main", f"{prefix}master"):
        if ref and commit_of(root, ref):
            with suppress(MoorageError):
                refs.fetch_ref(root, "origin", ref.removeprefix(prefix), FETCH_SECONDS)
            return ref
    return None

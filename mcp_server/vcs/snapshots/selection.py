"""The one selection: which of a checkout's files are its *work*, for whoever reads, shows, sends or commits it.

    a tracked file                     is work, also when git has been told not to look at it
    an untracked file                  is work, unless git ignores it or it is a cache
    an untracked file of secrets       is work that stays on this machine
    a repository inside the checkout   has work of its own

A *cache* here has a name that only tools use, such as `node_modules`, whether or not git ignores it.
A checkpoint begins from `uncommitted` and holds more than the work: see `workspaces/checkpoints/contents.py`.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mcp_server.base import generated
from mcp_server.base.secrets import is_secret_file
from mcp_server.vcs import status
from mcp_server.vcs.run import Place, Where, git
from mcp_server.vcs.snapshots import index
from mcp_server.vcs.status import Status, Tracked

CACHES = (*(f"{name}/" for name in (*generated.CACHE_FOLDERS, ".venv")), ".coverage", ".DS_Store")
"""As gitignore patterns."""
_WITHOUT_CACHES = tuple(f"--exclude={pattern}" for pattern in CACHES)


def uncommitted(
    root: Path, git_dir: Path, *, ignored: bool = False, tracked: Tracked | None = None
) -> Status:
    """The checkout's status, with the edits that assume-unchanged or skip-worktree hides from git's own."""
    tracked = tracked or status.tracked(root)
    # A sparse checkout leaves its skip-worktree files out on purpose, so the absence of one is no edit.
    present = {path for path in tracked.skip_worktree if os.path.lexists(f"{root}/{path}")}
    unwatched = present | (tracked.assume_unchanged - tracked.skip_worktree)
    if not unwatched:
        return status.read(root, ignored=ignored)
    with index.temporary(Place(root, {}), copy_of=git_dir) as copy:
        copy.clear_flags(unwatched)
        return status.read(copy.place, ignored=ignored)


class Untracked(NamedTuple):
    files: list[str]
    repositories: list[str]
    """With no final slash."""


def untracked(place: Where) -> Untracked:
    """The work that the place's index lacks."""
    rules = (*_WITHOUT_CACHES, "--exclude=site-packages/", "--exclude-standard")
    listed = git(place, "ls-files", "-z", "--others", *rules).fields
    return Untracked(
        files=[path for path in listed if not path.endswith("/")],
        repositories=[path.removesuffix("/") for path in listed if path.endswith("/")],
    )


def untracked_or_ignored(place: Where) -> list[str]:
    """All that the place's index lacks, but for caches. A repository is named with a final slash."""
    return git(place, "ls-files", "-z", "--others", *_WITHOUT_CACHES).fields


def everything_else(place: Where) -> list[str]:
    """All that the place's index lacks, caches and empty folders too. A folder is one name."""
    return git(place, "ls-files", "-z", "--others", "--directory").fields


def without_secret_files(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not is_secret_file(path)]


def to_send(root: Path) -> list[str]:
    """The work that may leave this machine, with that of the repositories inside the checkout."""
    others = untracked(root)
    files = []
    for path in (
        *sorted(status.tracked(root).paths),
        *without_secret_files(others.files),
        *others.repositories,
    ):
        if is_repository(root, path):
            files += [f"{path}/{inner}" for inner in to_send(root / path)]
        else:
            files.append(path)
    return files


def is_repository(root: Path, path: str) -> bool:
    return os.path.lexists(f"{root}/{path}/.git") and not os.path.islink(f"{root}/{path}")

"""Finding a workspace's secret files, at any depth, at a cost that stays small for each call.

Every call walks the *near* folders: the first few hundred, shallow ones first. That is the whole of most
projects. A larger one is walked whole only now and then, and the names of its secret files are kept in a *record*,
which all processes share. The files themselves are looked at by every call.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mcp_server.base import generated, secrets
from mcp_server.base.atomic import write_atomic

NEAR_FOLDERS = 300
MOST_FOLDERS = 20_000
LARGEST_FILE = 256 * 1024

RECORDS = "secret-files/1"
"""The records' folder in the state directory. The number is their format: paths, each ended by a NUL."""
RECORD_SECONDS = 60


class _Walk(NamedTuple):
    files: list[str]
    is_whole: bool


def in_workspace(
    root: Path, key_variables: Collection[str] = (), record: Path | None = None, *, afresh: bool = False
) -> list[str]:
    """The secrets in the secret files under `root`. With `afresh`, or no `record`, a large tree is walked whole."""
    near = _walk(root, NEAR_FOLDERS)
    files = set(near.files)
    if not near.is_whole:
        files.update(_in_large_tree(root, record, afresh=afresh))
    values = []
    for file in files:
        with suppress(OSError):
            values += _in_file(file, _version_of(os.stat(file)), frozenset(key_variables))
    return values


def _in_large_tree(root: Path, record: Path | None, *, afresh: bool) -> list[str]:
    if record and not afresh:
        with suppress(OSError):
            if abs(time.time() - record.stat().st_mtime) < RECORD_SECONDS:
                names = os.fsdecode(record.read_bytes()).split("\0")[:-1]
                return [os.path.join(root, name) for name in names]
    files = _walk(root, MOST_FOLDERS).files
    if record:
        listed = "".join(f"{os.path.relpath(file, root)}\0" for file in files)
        with suppress(OSError):  # On a full disk, the next call walks again.
            record.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(record, os.fsencode(listed), sync=False)
    return files


def _walk(root: Path, most_folders: int) -> _Walk:
    files: list[str] = []
    folders = [str(root)]
    for count, folder in enumerate(folders):
        if count == most_folders:
            return _Walk(files, is_whole=False)
        with suppress(OSError):
            own_files, inner_folders = _listing(folder, _version_of(os.stat(folder)), is_root=count == 0)
            files += own_files
            folders += inner_folders
    return _Walk(files, is_whole=True)


def _version_of(status: os.stat_result) -> object:
    """A key for caching. Timestamps are coarse, so what changed within the last second is never cached."""
    if time.time() - status.st_ctime > 1:
        return status.st_ino, status.st_ctime_ns
    return object()


@lru_cache(maxsize=2 * MOST_FOLDERS)
def _listing(folder: str, _version: object, *, is_root: bool) -> tuple[list[str], list[str]]:
    """A folder's secret files, and the folders in it that may hold a project's own."""
    with os.scandir(folder) as scan:
        entries = list(scan)
    names = {entry.name for entry in entries}
    files = [entry.path for entry in entries if secrets.is_secret_file(entry.name) and entry.is_file()]
    if not is_root and _is_cache_or_worktree(folder, names):
        return files, []
    is_venv = "pyvenv.cfg" in names or "conda-meta" in names
    folders = []
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False) or entry.name == ".git":
            continue
        # Installed packages are full of sample keys, whose values are ordinary words in output.
        is_installed = is_venv and generated.OF_A_VENV.match(entry.name)
        if not (is_installed or entry.name.startswith(".venv") or generated.FOLDERS.match(entry.name)):
            folders.append(entry.path)
    return files, sorted(folders)


def _is_cache_or_worktree(folder: str, names: set[str]) -> bool:
    """A worktree inside the checkout is a workspace of its own. A submodule is part of this one."""
    if "CACHEDIR.TAG" in names:
        return True
    if ".git" not in names or not os.path.isfile(f"{folder}/.git"):
        return False
    with open(f"{folder}/.git", "rb") as link:
        git_dir = link.readline(4096).strip()
    return os.path.dirname(git_dir).endswith(b"/worktrees")


@lru_cache(maxsize=4096)
def _in_file(path: str, _version: object, key_variables: frozenset[str]) -> list[str]:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return secrets.in_secret_file(os.path.basename(path), file.read(LARGEST_FILE), key_variables)

"""Computing with uncommitted work, without writing to the repository.

A trial has an object folder of its own, which borrows the repository's. So an untracked secret, or a merge that was
only tried, never becomes one of the repository's objects.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mcp_server.base import disk
from mcp_server.vcs.run import Place, as_lines, git
from mcp_server.vcs.status import Status

LARGEST_UNTRACKED_FILE = 20 * 1024 * 1024
"""A larger one is not read. It counts as a binary file that changes with its size and time."""


@contextmanager
def trial(root: Path, common_dir: Path) -> Iterator[Place]:
    with tempfile.TemporaryDirectory(prefix="moorage-trial-") as folder:
        borrowed = json.dumps(str(common_dir / "objects"), ensure_ascii=False)
        yield Place(root, {"GIT_OBJECT_DIRECTORY": folder, "GIT_ALTERNATE_OBJECT_DIRECTORIES": borrowed})


@contextmanager
def copied_index(place: Place, git_dir: Path) -> Iterator[Place]:
    """The same place, with a copy of the checkout's index in place of the real one."""
    with tempfile.TemporaryDirectory(prefix="moorage-index-") as folder:
        with suppress(FileNotFoundError):
            shutil.copy2(
                git_dir / "index", folder
            )  # With its time, by which git knows which files to reread.
        yield Place(place.folder, {**place.env, "GIT_INDEX_FILE": f"{folder}/index"})


def stage(place: Place, paths: list[str]) -> str:
    """Make the index hold these paths as they are on the disk, and return its tree."""
    settings = ["-c", "core.splitIndex=false"]
    if scratch := place.env.get("GIT_OBJECT_DIRECTORY"):
        settings += ["-c", f"lfs.storage={scratch}/lfs", "-c", "core.looseCompression=0"]
    present = [
        path
        for path in paths
        if disk.is_storable(place.folder, path) or os.path.lexists(place.folder / path / ".git")
    ]
    if absent := set(paths).difference(present):
        git(place, *settings, "update-index", "--force-remove", "-z", "--stdin", stdin=as_lines(absent, "\0"))
    if present:
        git(
            place,
            *settings,
            "update-index",
            "--add",
            "--replace",
            "--remove",
            "-z",
            "--stdin",
            stdin=as_lines(present, "\0"),
        )
    return git(place, *settings, "write-tree").text


def tree_of_work(place: Place, git_dir: Path, seen: Status) -> str:
    """The tree that `git add --all` would stage. Ignored files and other repositories are left out."""
    untracked = [path for path in seen.untracked if disk.is_storable(place.folder, path)]
    large = {
        path: facts
        for path in untracked
        if (facts := os.lstat(place.folder / path)).st_size > LARGEST_UNTRACKED_FILE
    }
    with copied_index(place, git_dir) as private:
        for path, facts in large.items():
            stand_in = git(
                private,
                "hash-object",
                "-w",
                "--stdin",
                stdin=f"\0{facts.st_size} {facts.st_mtime_ns}".encode(),
            ).text
            git(
                private,
                "-c",
                "core.splitIndex=false",
                "update-index",
                "--add",
                "--replace",
                "--cacheinfo",
                "100644",
                stand_in,
                path,
            )
        return stage(private, [*seen.changed, *(path for path in untracked if path not in large)])

"""Computing with uncommitted work, without writing to the repository.

A *trial* has an object folder of its own, which borrows the repository's. So an untracked secret, or a merge that was
only tried, never becomes one of the repository's objects. Files are read through git's filters, as `git add` would.
"""

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from mcp_server.base import disk
from mcp_server.vcs import objects
from mcp_server.vcs.run import SLOW_SECONDS, Place, as_lines, git
from mcp_server.vcs.snapshots import index, selection
from mcp_server.vcs.snapshots.index import Index
from mcp_server.vcs.status import Status

LARGEST_UNTRACKED_FILE = 20 * 1024 * 1024
"""A larger one is not read. It counts as a binary file that changes with its size and time."""


def kept_in(objects_folder: Path, root: Path, common_dir: Path, *also_borrowed: Path) -> Place:
    """A trial whose objects last as long as the caller keeps their folder."""
    objects_folder.mkdir(parents=True, exist_ok=True)
    borrowed = objects.as_alternates(common_dir / "objects", *also_borrowed)
    return Place(
        root, {"GIT_OBJECT_DIRECTORY": str(objects_folder), "GIT_ALTERNATE_OBJECT_DIRECTORIES": borrowed}
    )


@contextmanager
def trial(root: Path, common_dir: Path) -> Iterator[Place]:
    with tempfile.TemporaryDirectory(prefix="moorage-trial-") as folder:
        yield kept_in(Path(folder), root, common_dir)


@contextmanager
def copied_index(place: Place, git_dir: Path) -> Iterator[Place]:
    """The same place, with a copy of the checkout's index in place of the real one."""
    with index.temporary(place, copy_of=git_dir) as copy:
        yield copy.place


def stage(place: Place, paths: Collection[str]) -> str:
    """Make the place's index hold these paths as they are on the disk, and return its tree."""
    return Index(place).stage(paths)


def tree_of_work(place: Place, git_dir: Path, uncommitted: Status) -> str:
    """The tree of the checkout's work, as selection.py defines it. Untracked repositories are left out.

    `uncommitted` is what `selection.uncommitted` gave.
    """
    to_read = list(uncommitted.changed)
    with index.temporary(place, copy_of=git_dir) as copy:
        for path in _untracked_files(place.folder, uncommitted):
            facts = os.lstat(place.folder / path)
            if facts.st_size > LARGEST_UNTRACKED_FILE:
                copy.put(path, f"\0{facts.st_size} {facts.st_mtime_ns}".encode())
            else:
                to_read.append(path)
        return copy.stage(to_read)


def _untracked_files(root: Path, uncommitted: Status) -> list[str]:
    if not uncommitted.untracked:
        return []
    return [path for path in selection.untracked(root).files if disk.is_storable(root, path)]


def for_diffs(place: Place, common_dir: Path) -> Place:
    """The same objects, away from the checkout's attributes: with `-diff`, a branch could hide text from a reader."""
    # Git reads attributes from the folder that it runs in, and then from the index.
    return Place(common_dir, {**place.env, "GIT_INDEX_FILE": str(common_dir / "moorage-no-index")})


def patch_of(place: Place, before: str, after: str, paths: list[str], *, as_text: bool) -> str:
    """For reading. With `as_text`, a NUL in a file does not keep its lines from being shown."""
    options = ["-p", "-M", "--ignore-submodules=none"]
    if as_text:
        options.append("--text")
    shown = git(place, "diff-tree", *options, before, after, "--", *paths, env={"GIT_LITERAL_PATHSPECS": "1"})
    return shown.stdout.decode(errors="replace")


def tree_named(root: Path, name: str) -> str:
    """Unlike `objects.tree_of`, for a name that a caller gave."""
    return git(root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{tree}}").text


def _pack_of(place: Place, tree: str, known_commit: str) -> bytes:
    """The objects of `tree` that are not in `known_commit`."""
    wanted = as_lines([tree, f"^{known_commit}^{{tree}}"])
    return git(place, "pack-objects", "-q", "--revs", "--stdout", stdin=wanted, timeout=SLOW_SECONDS).stdout


def keep(place: Place, tree: str, known_commit: str, lasting: Place) -> None:
    """Copy what `tree` has beyond `known_commit` to a trial that lasts, where `git gc` cannot collect it."""
    pack = _pack_of(place, tree, known_commit)
    object_count = int.from_bytes(pack[8:12], "big")
    if object_count:
        # As a pack: git would not unpack an object that the repository has just now.
        git(lasting, "index-pack", "--stdin", stdin=pack, timeout=SLOW_SECONDS)


def publish(place: Place, tree: str, known_commit: str) -> None:
    """Give the repository a tree that was made in this trial. The caller has checked it for secrets."""
    git(place.folder, "unpack-objects", "-q", stdin=_pack_of(place, tree, known_commit), timeout=SLOW_SECONDS)
    own_lfs = Path(place.env["GIT_OBJECT_DIRECTORY"], "lfs/objects")
    contents = {file.name: file for file in own_lfs.glob("*/*/*")}
    if not contents:
        return
    # The tree has only pointers to these. Reading each through the filter again puts it in the repository's LFS store.
    for path in objects.files_holding(place, tree, [name.encode() for name in contents]):
        pointer = re.search(rb"^oid sha256:(\w+)$", objects.content(place, tree, path) or b"", re.MULTILINE)
        if pointer and pointer[1].decode() in contents:
            content = contents[pointer[1].decode()].read_bytes()
            git(place.folder, "hash-object", f"--path={path}", "--stdin", stdin=content, timeout=SLOW_SECONDS)

"""The files that exist only in one worktree."""

import filecmp
import hashlib
import json
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mcp_server.base import disk, limited_files, sqlite_files
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import checkouts, working_tree
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces.loss.caches import Caches

Kind = Literal["changed", "untracked", "hidden", "ignored", "repository", "foreign"]

_GEMINI_SETTINGS = ".gemini/settings.json"
"""In a worktree, `moorage install` writes only the hooks there, where the primary's file has the server too."""


def _outermost_folder_above(path: str, folders: Container[str], prefix: str) -> str | None:
    """The first of these folders that holds the path, with `prefix` put before it."""
    for parent in disk.parents(path):
        if parent in folders:
            return prefix + parent
    return None


@dataclass
class UnsavedFiles:
    """Paths are relative to `root`. Submodules are surveyed as part of it."""

    root: Path
    git_dir: Path
    primary_root: Path
    copied: dict[str, str]
    """The files that were copied from the primary, with the object ids that they had then."""
    extra_caches: list[str]
    data: set[str]
    """The files and folders in which services keep their data."""
    by_kind: dict[Kind, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The paths that would be lost. `inventory.DETAILS` says what each kind is."""
    caches: set[str] = field(default_factory=set)
    output: Counter[str] = field(default_factory=Counter)
    """The folders of build output and services' data that hold files other than caches, with the bytes in those."""
    submodules: dict[str, Path] = field(default_factory=dict)
    """The checked-out ones, with their git directories."""
    facts: dict[str, object] = field(default_factory=dict)
    """Everything that a fingerprint should cover."""
    trees: dict[str, WorkingTree] = field(default_factory=dict)
    """The worktree and its submodules, by the prefix of their paths."""

    def take(self) -> "UnsavedFiles":
        with ThreadPoolExecutor(1) as pool:
            nested = pool.submit(disk.git_dirs_in, self.root)
            self._survey(WorkingTree(self.root, self.git_dir), "")
            for path in nested.result():
                self._add_nested_repository(path)
        return self

    def move_to(self, root: Path) -> None:
        self.root = root
        for prefix, tree in self.trees.items():
            tree.root = root / prefix

    def contents(self) -> Iterator[tuple[str, os.stat_result]]:
        """All that is worth keeping: everything except caches, but with the repositories inside those."""
        yield from disk.walk(self.root, "", lambda path: path == ".git" or path in self.caches)
        for repository in sorted(self.by_kind["repository"]):
            above = disk.parents(repository)
            if not self.caches.isdisjoint([*above, repository]):
                yield from ((parent, os.lstat(self.root / parent)) for parent in above)
                yield from disk.walk(self.root, repository)

    def unreported(self) -> list[str]:
        """What git's own view has missed, found by reading every file. Slow, so it is for the last check."""
        missed: list[str] = []
        tracked_inodes: set[int] = set()
        for prefix, tree in self.trees.items():
            entries = [entry for entry in tree.tracked() if prefix + entry.path not in self.facts]
            missed += [prefix + path for path in working_tree.hidden_edits(tree, entries)]
            # By inode, since a file system may spell a name otherwise than the index does.
            paths = [f"{tree.root}/{path}" for path in (".git", *(entry.path for entry in entries))]
            tracked_inodes.update(os.lstat(path).st_ino for path in paths if os.path.lexists(path))
        for path, status in self.contents():
            if (
                stat.S_ISREG(status.st_mode)
                and path not in self.facts
                and status.st_ino not in tracked_inodes
            ):
                missed.append(path)
        return missed

    def _survey(self, tree: WorkingTree, prefix: str) -> None:
        self.trees[prefix] = tree
        with ThreadPoolExecutor(1) as pool:
            status = pool.submit(tree.status)
            self.facts[f"{prefix}/index"] = hashlib.sha1(tree.index).hexdigest()
            # The entries with a flag that hides edits, and the submodules, whose mode begins with 16.
            unusual = list(tree.tracked(rb"(?:%s|. 16)" % working_tree.FLAGGED))
            lines = status.result()
        for code, path in lines:
            if code == "??" and disk.is_under(prefix + path, self.data):
                self._add_data(prefix + path)
            elif code == "??":
                self._add("untracked", prefix + path)
            elif code != "!!":
                self._add("changed", prefix + path)
        for path in working_tree.hidden_edits(tree, unusual):
            self._add("hidden", prefix + path)
        self._add_ignored(tree, prefix, [path for code, path in lines if code == "!!"])
        for entry in unusual:
            if entry.mode == "160000":
                self._add_submodule(prefix + entry.path)

    def _add(self, kind: Kind, path: str) -> None:
        self.by_kind[kind].add(path)
        self.facts.setdefault(path, None)
        if kind != "changed" or not (self.root / path).is_dir():  # What a folder holds is reported by itself.
            for inner_path, status in disk.walk(self.root, path):
                self.facts[inner_path] = disk.stamp(status)

    def _add_data(self, start: str) -> None:
        """Count these files under the outermost of the services' `data` that holds them."""
        declared = next(place for place in (*disk.parents(start), start) if place in self.data)
        database = sqlite_files.database_of(declared)
        if database in self.data:
            declared = database
        for path, status in disk.walk(self.root, start):
            self.facts[path] = disk.stamp(status)
            self.output[declared] += status.st_size

    def _add_cache(self, path: str) -> None:
        """A service may keep its data inside a cache. Only what lies around the data is a cache then."""
        if disk.is_under(path, self.data):
            self._add_data(path)
        elif any(path in disk.parents(place) and os.path.lexists(self.root / place) for place in self.data):
            if (self.root / path).is_symlink():
                return
            for name in os.listdir(self.root / path):
                self._add_cache(f"{path}/{name}")
        else:
            self.caches.add(path)

    def _add_ignored_file(self, path: str, status: os.stat_result, output_folder: str | None) -> None:
        self.facts[path] = disk.stamp(status)
        if disk.is_under(path, self.data):
            self._add_data(path)
        elif output_folder:
            self.output[output_folder] += status.st_size
        elif not self._is_copy(path):
            self.by_kind["ignored"].add(path)

    def _add_ignored(self, tree: WorkingTree, prefix: str, paths: list[str]) -> None:
        rules = Caches(tree.root, self.extra_caches)
        generated = rules.ignored_from_within(tree, paths)

        def note_if_cache(path: str, named_by_a_rule: bool = False) -> bool:
            """Returns whether it is a cache. A folder of build output is noted in `generated`."""
            # No tool would make a link again, and it costs nothing to save.
            if os.path.islink(f"{tree.root}/{path}") or disk.is_under(prefix + path, self.data):
                return False
            if os.path.isdir(f"{tree.root}/{path}"):
                kind = rules.kind_of_folder(path, named_by_a_rule=named_by_a_rule)
                if kind:
                    generated[path] = kind
                is_cache = kind == "cache"
            else:
                is_cache = rules.is_file(path)
            if is_cache:
                self._add_cache(prefix + path)
            return is_cache

        for start in paths:
            if any(generated.get(parent) == "cache" for parent in disk.parents(start)):
                self._add_cache(prefix + start)
            elif not note_if_cache(start, named_by_a_rule=True):
                for path, status in disk.walk(tree.root, start, note_if_cache):
                    # Links, pipes, sockets and empty folders hold no content.
                    if stat.S_ISREG(status.st_mode):
                        output_folder = _outermost_folder_above(path, generated, prefix)
                        self._add_ignored_file(prefix + path, status, output_folder)

    def _is_copy(self, path: str) -> bool:
        """Whether the primary has such a file too, and this one equals it or is as it was copied from there."""
        twin = self.primary_root / path
        if not os.path.isfile(twin) or twin.resolve().is_relative_to(self.root):
            return False
        if path in self.copied and disk.blob_id(self.root / path) == self.copied[path]:
            return True
        if path == _GEMINI_SETTINGS and _is_part_of(self.root / path, twin):
            return True
        filecmp.clear_cache()
        return filecmp.cmp(twin, self.root / path, shallow=False)

    def _add_submodule(self, path: str) -> None:
        folder = self.root / path
        if path in self.submodules or folder.is_symlink() or not folder.is_dir():
            return
        git_dir = checkouts.git_dir_of(folder)
        if git_dir and git_dir.is_relative_to(self.git_dir):
            self.submodules[path] = git_dir
            self._survey(WorkingTree(folder, git_dir), f"{path}/")
        elif git_dir is None and any(folder.iterdir()):  # Git never looks inside one that is not checked out.
            self._add("untracked", path)

    def _add_nested_repository(self, path: str) -> None:
        folder = path.removesuffix("/.git")
        if folder in self.submodules:
            return
        if (self.root / path).is_dir():
            self._add("repository", folder)
            return
        if not (self.root / path).is_file():
            return
        git_dir = checkouts.git_dir_of(self.root / folder)
        if git_dir is None:
            return
        is_linked_worktree = (git_dir / "commondir").exists()
        if is_linked_worktree and not git_dir.is_relative_to(self.root):
            self._add("foreign", folder)
        else:
            self._add("repository", folder)


def _is_part_of(settings: Path, whole: Path) -> bool:
    """Whether `whole` has each of the keys of a JSON file, with the same value."""
    try:
        ours = json.loads(limited_files.read_text(settings))
        return bool(ours.items() <= json.loads(limited_files.read_text(whole)).items())
    except (MoorageError, OSError, ValueError, AttributeError, RecursionError):
        return False

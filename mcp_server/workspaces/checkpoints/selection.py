"""Which files a checkpoint holds, besides the tracked ones, and which it skips."""

import os
import stat
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from mcp_server.base import disk
from mcp_server.vcs.status import Status
from mcp_server.workspaces.checkpoints import last_look
from mcp_server.workspaces.checkpoints.store import CheckpointSettings
from mcp_server.workspaces.loss.caches import Caches

IGNORED_FOLDER_FILES, IGNORED_FOLDER_BYTES = 1000, 50_000_000


@dataclass
class Selection:
    root: Path
    caches: Caches
    never: set[str]
    """Services' data, and Moorage's own state."""
    settings: CheckpointSettings
    files: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    """Worth saving, but not saved. A folder's name ends in a slash."""
    unwanted: set[str] = field(default_factory=set)
    stamps: dict[str, list[int] | None] = field(default_factory=dict)
    """Taken before any file is read, so that a change during the checkpoint is seen by the next."""

    def take_from(self, seen: Status) -> None:
        for path in (*seen.changed, *seen.untracked):
            self.watch(path)
        self._untracked(seen.untracked)
        # A cache such as `.pytest_cache` ignores its own contents, which git then lists one by one.
        is_cache = cache(lambda folder: self.caches.kind_of_folder(folder, named_by_a_rule=False) == "cache")
        for path in (each.removesuffix("/") for each in seen.ignored):
            if folder := next(filter(is_cache, disk.parents(path)), None):
                self.unwanted.add(folder)
            else:
                self._ignored(path)

    def watch(self, path: str) -> None:
        if not disk.is_under(path, self.never):
            self.stamps.setdefault(path, last_look.stamp(self.root, path))

    def _untracked(self, paths: list[str]) -> None:
        """A data folder that nobody told git to ignore must not fill the store: the largest are skipped."""
        sizes, members = Counter[str](), defaultdict[str, list[str]](list)
        for path in paths:
            if path.endswith("/"):
                self.skipped.add(path)
            elif stamp := self.stamps.get(path):
                top = "".join(path.partition("/")[:2])
                sizes[top] += stamp[1] * (stamp[1] <= self.settings.max_file_bytes)
                members[top].append(path)
        total = sizes.total()
        for top, size in sizes.most_common():
            if total > self.settings.total_bytes / 4:
                total -= size
                self.skipped.add(top)
            else:
                self.files.update(members[top])

    def _ignored(self, start: str) -> None:
        def is_left_out(path: str) -> bool:
            is_folder = os.path.isdir(self.root / path) and not os.path.islink(self.root / path)
            if is_folder and (
                os.path.lexists(self.root / path / ".git") or disk.is_git_dir(self.root / path)
            ):
                self.skipped.add(f"{path}/")
                return True
            is_cache = (
                self.caches.kind_of_folder(path, named_by_a_rule=path == start) == "cache"
                if is_folder
                else self.caches.is_file(path)
            )
            if unwanted := is_cache or disk.is_under(path, self.never):
                self.unwanted.add(path)
            return unwanted

        if is_left_out(start):
            return
        found, count, size = {}, 0, 0
        try:
            for path, facts in disk.walk(self.root, start, is_left_out):
                found[path] = stat.S_ISDIR(facts.st_mode)
                count, size = (
                    count + (not found[path]),
                    size + facts.st_size * (facts.st_size <= self.settings.max_file_bytes),
                )
                if found[start] and (count > IGNORED_FOLDER_FILES or size > IGNORED_FOLDER_BYTES):
                    raise OverflowError
        except (OverflowError, PermissionError):
            self.skipped.add(f"{start}/")
            return
        for path, is_folder in found.items():
            self.watch(path)
            if not is_folder:
                self.files.add(path)

    def admit(self, path: str) -> os.stat_result | None:
        """The facts of a file that is to be read now. None if it is absent, or is skipped."""
        if disk.is_under(path, self.never):
            return None
        if not disk.is_storable(self.root, path):
            if os.path.lexists(self.root / path / ".git"):  # A submodule.
                self.skipped.add(f"{path}/")
            return None
        with suppress(FileNotFoundError):
            facts = os.lstat(f"{self.root}/{path}")
            if stat.S_ISLNK(facts.st_mode) or (
                facts.st_size <= self.settings.max_file_bytes and os.access(f"{self.root}/{path}", os.R_OK)
            ):
                return facts
            self.skipped.add(path)
        return None

"""Which files a checkpoint holds: the checkout's work, and whatever else a person could want back, within limits.

Something is *skipped* if it is worth saving and is not saved: it is too large, unreadable, or a repository of its own.
It is *unwanted* if it is an ignored cache, a service's data or Moorage's own state.
"""

import os
import stat
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from mcp_server.base import disk
from mcp_server.host.checkpoint_settings import CheckpointSettings
from mcp_server.vcs.snapshots import selection
from mcp_server.vcs.status import Status, Tracked
from mcp_server.workspaces.checkpoints import last_look
from mcp_server.workspaces.loss.caches import Caches

IGNORED_FOLDER_FILES = 1000
IGNORED_FOLDER_BYTES = 50_000_000


@dataclass
class Contents:
    root: Path
    caches: Caches
    never: set[str]
    """Services' data, and Moorage's own state."""
    settings: CheckpointSettings
    files: set[str] = field(default_factory=set)
    """To be held, if `admit` agrees."""
    skipped: set[str] = field(default_factory=set)
    """A folder's name ends in a slash."""
    unwanted: set[str] = field(default_factory=set)
    stamps: dict[str, list[int] | None] = field(default_factory=dict)
    """Taken before any file is read, so that a change during the checkpoint is seen by the next."""

    def choose(self, seen: Status, tracked: Tracked) -> None:
        # A tracked file in a folder of data, such as a schema, is a person's work.
        self.files |= tracked.paths - self.never
        for path in seen.changed:
            if path not in self.never:
                self._watch(path)
        for path in seen.untracked:
            if not self._is_never_held(path):
                self._watch(path)
        for path in tracked.flagged:
            self._watch(path)
        self._choose_untracked(seen.untracked)
        self._choose_ignored(seen.ignored)

    def _is_never_held(self, path: str) -> bool:
        return bool(self.never) and disk.is_under(path, self.never)

    def _watch(self, path: str) -> None:
        self.stamps.setdefault(path, last_look.stamp(self.root, path))

    def _stored_size(self, size: int) -> int:
        if size > self.settings.max_file_bytes:
            return 0
        return size

    def _choose_untracked(self, paths: list[str]) -> None:
        """A data folder that nobody told git to ignore must not fill the store: the largest are skipped."""
        sizes = Counter[str]()
        members = defaultdict[str, list[str]](list)
        for path in paths:
            stamp = self.stamps.get(path)
            if path.endswith("/"):
                self.skipped.add(path)
            elif stamp:
                name, slash, _ = path.partition("/")
                sizes[name + slash] += self._stored_size(stamp[1])
                members[name + slash].append(path)
        total = sizes.total()
        for top, size in sizes.most_common():
            if total > self.settings.total_bytes / 4:
                total -= size
                self.skipped.add(top)
            else:
                self.files.update(members[top])

    def _choose_ignored(self, paths: list[str]) -> None:
        @cache
        def is_cache(folder: str) -> bool:
            return self.caches.kind_of_folder(folder, named_by_a_rule=False) == "cache"

        for listed in paths:
            path = listed.removesuffix("/")
            # A cache such as `.pytest_cache` ignores its own contents, which git then lists one by one.
            cache_above = next(filter(is_cache, disk.parents(path)), None)
            if cache_above:
                self.unwanted.add(cache_above)
            elif not self._leave_out(path, named_by_a_rule=True):
                self._choose_all_under(path)

    def _leave_out(self, path: str, *, named_by_a_rule: bool) -> bool:
        """Note an ignored path as skipped or unwanted, if it is either. Returns whether it is."""
        place = self.root / path
        if os.path.islink(place) or not os.path.isdir(place):
            is_cache = self.caches.is_file(path)
        elif selection.is_repository(self.root, path) or disk.is_git_dir(place):
            self.skipped.add(f"{path}/")
            return True
        else:
            is_cache = self.caches.kind_of_folder(path, named_by_a_rule=named_by_a_rule) == "cache"
        if is_cache or self._is_never_held(path):
            self.unwanted.add(path)
            return True
        return False

    def _choose_all_under(self, start: str) -> None:
        """An ignored folder is held whole, or skipped whole."""
        folders = []
        files = []
        size = 0
        try:
            for path, facts in disk.walk(
                self.root, start, lambda path: self._leave_out(path, named_by_a_rule=False)
            ):
                if stat.S_ISDIR(facts.st_mode):
                    folders.append(path)
                    continue
                files.append(path)
                size += self._stored_size(facts.st_size)
                if folders and (len(files) > IGNORED_FOLDER_FILES or size > IGNORED_FOLDER_BYTES):
                    self.skipped.add(f"{start}/")
                    return
        except PermissionError:
            self.skipped.add(f"{start}/")
            return
        for path in (*folders, *files):
            self._watch(path)
        self.files.update(files)

    def admit(self, path: str) -> os.stat_result | None:
        """The facts of a chosen file that is to be read now. None if it is absent, or is skipped."""
        if not disk.is_storable(self.root, path):
            if selection.is_repository(self.root, path):  # A submodule.
                self.skipped.add(f"{path}/")
            return None
        file = f"{self.root}/{path}"
        try:
            facts = os.lstat(file)
        except FileNotFoundError:
            return None
        if stat.S_ISLNK(facts.st_mode):
            return facts
        if facts.st_size > self.settings.max_file_bytes or not os.access(file, os.R_OK):
            self.skipped.add(path)
            return None
        return facts

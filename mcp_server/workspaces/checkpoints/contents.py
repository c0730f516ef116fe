"""Which files a checkpoint holds: the checkout's work, and whatever else a person could want back, within limits.

Something is *skipped* if it is worth saving and is not saved: it is too large, unreadable, or a repository of its own.
It is *unwanted* if it is an ignored cache, a service's data or Moorage's own state.
"""

import os
import stat
from collections import defaultdict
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
class _Lot:
    """A file, or a folder with no tracked file in it. It is held whole, or skipped whole."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    size: int = 0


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
        self._choose_untracked(seen.untracked, tracked)
        self._choose_ignored(seen.ignored)

    def _is_never_held(self, path: str) -> bool:
        return bool(self.never) and disk.is_under(path, self.never)

    def _watch(self, path: str) -> None:
        if path not in self.stamps:
            self.stamps[path] = last_look.stamp(self.root, path)

    def _stored_size(self, size: int) -> int:
        if size > self.settings.max_file_bytes:
            return 0
        return size

    def _choose_untracked(self, paths: list[str], tracked: Tracked) -> None:
        if not paths:
            return
        tracked_folders = {path.rpartition("/")[0] for path in tracked.paths}
        tracked_folders.update(parent for folder in list(tracked_folders) for parent in disk.parents(folder))
        lots = defaultdict[str, _Lot](_Lot)
        for path in paths:
            stamp = self.stamps.get(path)
            if path.endswith("/"):
                self.skipped.add(path)
            elif stamp:
                new_folders = [f"{parent}/" for parent in disk.parents(path) if parent not in tracked_folders]
                lot = lots[min(new_folders, key=len, default=path)]
                lot.files.append(path)
                lot.size += self._stored_size(stamp[1])
        self._hold_the_smallest(lots)

    def _hold_the_smallest(self, lots: dict[str, _Lot]) -> None:
        """A data set must not fill the store, whether or not git ignores it."""
        room = self.settings.total_bytes // 4
        for name, lot in sorted(lots.items(), key=lambda named: (named[1].size, named[0])):
            room -= lot.size
            if room < 0:
                self.skipped.add(name)
                continue
            for path in (*lot.folders, *lot.files):
                self._watch(path)
            self.files.update(lot.files)

    def _choose_ignored(self, paths: list[str]) -> None:
        @cache
        def is_cache(folder: str) -> bool:
            return self.caches.kind_of_folder(folder, named_by_a_rule=False) == "cache"

        lots = {}
        for listed in paths:
            path = listed.removesuffix("/")
            # A cache such as `.pytest_cache` ignores its own contents, which git then lists one by one.
            cache_above = next(filter(is_cache, disk.parents(path)), None)
            if cache_above:
                self.unwanted.add(cache_above)
            elif not self._leave_out(path, named_by_a_rule=True):
                lot = self._all_under(path)
                if lot is None:
                    self.skipped.add(f"{path}/")
                else:
                    lots[listed] = lot
        self._hold_the_smallest(lots)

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

    def _all_under(self, start: str) -> _Lot | None:
        """An ignored file or folder. None for a folder that is past the limits, or cannot be read."""
        lot = _Lot()
        try:
            for path, facts in disk.walk(
                self.root, start, lambda path: self._leave_out(path, named_by_a_rule=False)
            ):
                if stat.S_ISDIR(facts.st_mode):
                    lot.folders.append(path)
                    continue
                lot.files.append(path)
                lot.size += self._stored_size(facts.st_size)
                if lot.folders and (len(lot.files) > IGNORED_FOLDER_FILES or lot.size > IGNORED_FOLDER_BYTES):
                    return None
        except PermissionError:
            return None
        return lot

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

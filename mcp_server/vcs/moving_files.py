"""The one way in which Moorage changes a checkout's files: a journalled move, made whole or reversed.

Landing, sync and undo all use it. `move_plans` plans one from git's trees.

1. Each new file is written in full as a *spare*, outside the checkout's files. A full disk stops a move here.
2. The journal is written. It gives each path's fingerprint before and after, and its entries in the index.
3. Each file changes places with its spare, by one rename. So no file is ever half written, and the old one is
   still there, as the spare. If that turns out to hold a save that has just come in, the two change back.
4. The index is written, and the caller moves HEAD if the move has a new one.
5. The journal and the spares are removed. A spare that holds somebody's save is put beside its file instead.

Whoever finds a journal calls `settle`. If HEAD has reached the new commit, only step 5 is left. Otherwise the move
is reversed, by the same renames, which need no room on the disk.
"""

import json
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path

from mcp_server.base import disk, locks, renaming, spellings
from mcp_server.base.atomic import DRAFT_PREFIX, write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import index_entries, objects, refs
from mcp_server.vcs.index_entries import Entries, Entry

FORMAT = 1
SAVED_SUFFIX = ".moorage-saved"
"""Ends the name of a save that came in while its file was being replaced."""

Fingerprint = str | None
"""A file's mode and the hash of its bytes. None where there is no file."""


class Edited(Exception):
    """These files are not as the move expects, so it changes nothing."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = sorted(paths)
        super().__init__(", ".join(self.paths[:10]))


@dataclass
class FileStep:
    path: str
    spare: str
    old: Fingerprint
    new: Fingerprint


@dataclass
class IndexStep:
    path: str
    old: list[Entry]
    new: list[Entry]
    old_flags: list[str]
    new_flags: list[str]


@dataclass
class Journal:
    files: list[FileStep] = field(default_factory=list)
    index: list[IndexStep] = field(default_factory=list)
    old_head: str | None = None
    new_head: str | None = None
    format: int = FORMAT


@dataclass
class Move:
    """A move that is being planned. Nothing changes until `carry_out`."""

    root: Path
    git_dir: Path
    spares: Path
    journal: Journal = field(default_factory=Journal)
    saved_beside: list[str] = field(default_factory=list)
    """Once the move has ended: the files that it made for saves which came in too late for their own."""
    _vacated: set[str] = field(default_factory=set)
    """The folded names of the files that it removes."""

    def fingerprint_before(self, path: str) -> Fingerprint:
        """Of the file that one at `path` would replace. None if that is to be removed under another spelling."""
        if spellings.folded(path) in self._vacated and spellings.ignores_case(self.root):
            return None
        return fingerprint(self.root, path)

    def plan_file(self, path: str, old: Fingerprint, draft: Path | None) -> None:
        """Replace the file that has the fingerprint `old` by a draft in `spares`. With no draft, remove it."""
        spare = str(len(self.journal.files))
        if draft:
            draft.rename(self.spares / spare)
        else:
            self._vacated.add(spellings.folded(path))
        new = fingerprint(self.spares, spare)
        if new != old:
            self.journal.files.append(FileStep(path, spare, old, new))
        elif draft:
            (self.spares / spare).unlink()

    def plan_index(self, wanted: Entries) -> None:
        """Give these paths these entries. Each keeps its flags. Plan the files first."""
        index = index_entries.read(self.root)
        changed = [path for path, entries in wanted.items() if entries != index.entries.get(path, [])]
        staying = [path for path in changed if wanted[path] and not index_entries.is_conflict(wanted[path])]
        new_flags = {path: index.flags.get(path, []) for path in staying}
        written = {step.path for step in self.journal.files if step.new}
        for path in index_entries.outside_sparse_checkout(self.root, self.git_dir, staying):
            if path not in written and not os.path.lexists(self.root / path):
                new_flags[path] = [index_entries.SKIP_WORKTREE]
        for path in changed:
            old = index.entries.get(path, [])
            step = IndexStep(path, old, wanted[path], index.flags.get(path, []), new_flags.get(path, []))
            self.journal.index.append(step)

    def carry_out(self, new_head: str | None = None, *, around_edits: bool = False) -> list[str]:
        """Move the files and the index. If there is a `new_head`, the caller then moves HEAD to it.

        A file that is not as planned raises Edited. With `around_edits` it is left as it is, and is returned.
        """
        journal = self.journal
        journal.old_head = refs.commit_of(self.root, "HEAD")
        journal.new_head = new_head
        # Removals come first: a new file may need a removed one's name for a folder.
        journal.files.sort(key=lambda step: step.new is not None)
        write_atomic(_journal_file(self.git_dir), json.dumps(asdict(journal)))
        edited = []
        for step in journal.files:
            if _change_places(self, step, leaving=step.old, arriving=step.new):
                continue
            if not around_edits:
                raise Edited([step.path])
            edited.append(step.path)
        removed = [step.path for step in journal.files if step.new is None]
        added = [step.path for step in journal.files if step.old is None]
        _respell_folders(self.root, left=removed, arrived=added)
        _write_index(self.root, journal.index)
        return edited


def fingerprint(root: Path, path: str) -> Fingerprint:
    if not disk.is_storable(root, path):
        return None
    try:
        return f"{os.lstat(root / path).st_mode:o} {disk.blob_id(root / path)}"
    except FileNotFoundError:
        return None


@contextmanager
def moving(root: Path, git_dir: Path) -> Iterator[Move]:
    """A move for the block to plan and carry out. If the block raises before HEAD has moved, it is reversed."""
    with _turn(git_dir):
        _settle(root, git_dir)
        move = Move(root, git_dir, _spares_folder(root, git_dir))
        try:
            move.spares.mkdir(mode=0o700)
            (move.spares / ".gitignore").write_text("*\n")
            yield move
        except Exception:
            _settle(root, git_dir)
            raise
        _end(move)


def is_unfinished(git_dir: Path) -> bool:
    return _journal_file(git_dir).exists()


def settle(root: Path, git_dir: Path) -> list[str]:
    """End or reverse a move that was cut short, if there is one. Returns its files that were edited since."""
    if not is_unfinished(git_dir):
        return []
    with _turn(git_dir):
        return _settle(root, git_dir)


def settle_unless_busy(root: Path, git_dir: Path) -> None:
    """For a call that only looks, and must not wait for a move that is being made."""
    if is_unfinished(git_dir) and not locks.is_held(_lock_file(git_dir)):
        settle(root, git_dir)


def _lock_file(git_dir: Path) -> Path:
    return git_dir / "moorage-move-turn"


def _journal_file(git_dir: Path) -> Path:
    return git_dir / "moorage-move.json"


def _spares_folder(root: Path, git_dir: Path) -> Path:
    """In the git directory if files can be renamed from there, since no watcher or `git clean` looks there."""
    in_checkout = root / f"{DRAFT_PREFIX}move"
    if in_checkout.is_dir() or not renaming.can_rename_between(git_dir, root):
        return in_checkout
    return git_dir / "moorage-move"


@contextmanager
def _turn(git_dir: Path) -> Iterator[None]:
    lock = _lock_file(git_dir)
    descriptor = locks.acquire(lock, seconds=45)
    if descriptor is None:
        raise MoorageError("FOREGROUND_BUSY", "Another call is moving the files there.", "Try again.")
    try:
        yield
    finally:
        locks.release_and_remove(lock, descriptor)


def _read_journal(git_dir: Path) -> Journal:
    stored = json.loads(_journal_file(git_dir).read_bytes())
    if stored["format"] > FORMAT:
        raise MoorageError(
            "INVALID_STATE", "A newer Moorage began to move the files there.", "Repeat with that one."
        )
    stored["files"] = [FileStep(**step) for step in stored["files"]]
    for step in stored["index"]:
        step["old"] = [Entry(*entry) for entry in step["old"]]
        step["new"] = [Entry(*entry) for entry in step["new"]]
    stored["index"] = [IndexStep(**step) for step in stored["index"]]
    return Journal(**stored)


def _settle(root: Path, git_dir: Path) -> list[str]:
    move = Move(root, git_dir, _spares_folder(root, git_dir))
    edited: list[str] = []
    if is_unfinished(git_dir):
        move.journal = _read_journal(git_dir)
        head = refs.commit_of(root, "HEAD")
        if not _has_reached_new_head(move, head):
            edited = _reverse(move, _committed_since(move, head))
    _end(move)
    return [*edited, *move.saved_beside]


def _has_reached_new_head(move: Move, head: str | None) -> bool:
    new_head = move.journal.new_head
    if not head or not new_head or head == move.journal.old_head:
        return False
    return objects.is_ancestor(move.root, new_head, head)


def _committed_since(move: Move, head: str | None) -> Collection[str]:
    """The paths that a person's commit or switch has changed since the move began. They are that person's now."""
    if not head or head == move.journal.old_head:
        return ()
    return objects.changes(move.root, move.journal.old_head or objects.empty_tree(move.root), head)


def _reverse(move: Move, committed: Collection[str]) -> list[str]:
    edited = []
    for step in reversed(move.journal.files):
        _mend_halfway_exchange(move, step)
        if step.path not in committed and not _change_places(move, step, leaving=step.new, arriving=step.old):
            edited.append(step.path)
    removed = [step.path for step in move.journal.files if step.new is None]
    added = [step.path for step in move.journal.files if step.old is None]
    _respell_folders(move.root, left=added, arrived=removed)
    entries = index_entries.read(move.root).entries
    steps_back = [
        IndexStep(step.path, step.new, step.old, step.new_flags, step.old_flags)
        for step in move.journal.index
        if step.path not in committed and entries.get(step.path, []) == step.new
    ]
    _write_index(move.root, steps_back)
    return sorted(edited)


def _mend_halfway_exchange(move: Move, step: FileStep) -> None:
    spare = move.spares / step.spare
    halfway = renaming.halfway(spare)
    if not os.path.lexists(halfway):
        return
    if not os.path.lexists(spare):
        halfway.rename(spare)
        return
    with suppress(FileExistsError):  # Then `_end` puts it beside the file that took its name.
        renaming.rename_if_free(halfway, move.root / step.path)


def _change_places(move: Move, step: FileStep, *, leaving: Fingerprint, arriving: Fingerprint) -> bool:
    """Have a file and its spare change places, unless they have. False if the file is somebody's edit, and stays."""
    spare = fingerprint(move.spares, step.spare)
    if spare == leaving:
        return True
    present = fingerprint(move.root, step.path)
    if present == arriving:
        return True
    is_spare_lost = spare is None and arriving is not None
    if present != leaving or is_spare_lost:
        return False
    try:
        _swap(move, step, has_file=present is not None, has_spare=spare is not None)
        displaced = fingerprint(move.spares, step.spare)
        if displaced == leaving:
            return True
        # A save came in between the look and the rename.
        _swap(move, step, has_file=spare is not None, has_spare=displaced is not None)
    except (FileExistsError, FileNotFoundError):
        pass  # Somebody has just made the file, or removed it.
    return False


def _swap(move: Move, step: FileStep, *, has_file: bool, has_spare: bool) -> None:
    file = move.root / step.path
    spare = move.spares / step.spare
    if has_file and has_spare:
        renaming.exchange(spare, file)
    elif has_file:
        file.rename(spare)
    else:
        _make_room(move.root, step.path)
        renaming.rename_if_free(spare, file)


def _make_room(root: Path, path: str) -> None:
    """Make the path's folders, and remove empty ones at the path itself. A file in the way is FileExistsError."""
    for parent in disk.parents(path):
        if disk.is_storable(root, parent):
            raise FileExistsError(parent)
        (root / parent).mkdir(exist_ok=True)
    inside = list(disk.walk(root, path))
    if not all(stat.S_ISDIR(facts.st_mode) for _, facts in inside):
        raise FileExistsError(path)
    for folder, _ in reversed(inside):
        (root / folder).rmdir()


def _respell_folders(root: Path, *, left: list[str], arrived: list[str]) -> None:
    """Where a disk ignores case, files that go from `ui/` to `UI/` stay in one folder. Give it their spelling.

    As in git, a folder that holds any other file keeps its own.
    """
    if not left or not spellings.ignores_case(root):
        return
    old_folders = {folder for path in left for folder in disk.parents(path)}
    new_folders = {folder for path in arrived for folder in disk.parents(path)}
    folded_old = set(map(spellings.folded, old_folders - new_folders))
    folded_arrived = set(map(spellings.folded, arrived))
    for folder in sorted(new_folders - old_folders):
        if spellings.folded(folder) not in folded_old:
            continue
        files = (path for path, facts in disk.walk(root, folder) if not stat.S_ISDIR(facts.st_mode))
        if all(spellings.folded(path) in folded_arrived for path in files):
            with suppress(FileNotFoundError):
                os.rename(root / spellings.stored(root, folder), root / folder)


def _write_index(root: Path, steps: list[IndexStep]) -> None:
    index_entries.write(root, {step.path: step.new for step in steps})
    for step in steps:
        _mark_place_of_submodule(root, step)
    index_entries.refresh(root)
    # After the refresh, which passes over a flagged entry.
    index_entries.set_flags(root, {step.path: step.new_flags for step in steps})


def _mark_place_of_submodule(root: Path, step: IndexStep) -> None:
    """As in git, a submodule that is not checked out is an empty folder. One that is, is never touched."""
    if index_entries.is_submodule(step.new):
        is_beyond_a_file = any(disk.is_storable(root, parent) for parent in disk.parents(step.path))
        if not is_beyond_a_file and index_entries.SKIP_WORKTREE not in step.new_flags:
            with suppress(FileExistsError):
                (root / step.path).mkdir(parents=True)
    elif index_entries.is_submodule(step.old):
        with suppress(OSError):
            (root / step.path).rmdir()


def _end(move: Move) -> None:
    for step in move.journal.files:
        spare = move.spares / step.spare
        if fingerprint(move.spares, step.spare) not in (None, step.old, step.new):
            _save_beside(move, spare, step.path)
        if os.path.lexists(renaming.halfway(spare)):
            _save_beside(move, renaming.halfway(spare), step.path)
        if step.old is None or step.new is None:
            _remove_empty_folders(move.root, step.path)
    _journal_file(move.git_dir).unlink(missing_ok=True)
    shutil.rmtree(move.spares, ignore_errors=True)


def _save_beside(move: Move, spare: Path, path: str) -> None:
    """A program that had the file open has written to it since it became the spare."""
    if any(disk.is_storable(move.root, parent) for parent in disk.parents(path)):
        path = os.path.basename(path)
    (move.root / path).parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        name = f"{path}.{number}{SAVED_SUFFIX}"
        with suppress(FileExistsError):
            renaming.rename_if_free(spare, move.root / name)
            move.saved_beside.append(name)
            return


def _remove_empty_folders(root: Path, path: str) -> None:
    parents = disk.parents(path)
    if any((root / parent).is_symlink() for parent in parents):
        return
    with suppress(OSError):
        for parent in reversed(parents):
            with suppress(FileNotFoundError):
                (root / parent).rmdir()

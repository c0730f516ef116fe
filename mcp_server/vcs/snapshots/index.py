"""The one staging: putting a checkout's files into an index of Moorage's own, and making a tree of it.

The place that an index is used in decides the mode, and where the objects go:

    raw bytes                a store (store.py) switches off every filter and line-ending rule
    through git's filters    a trial (trial.py) has the repository's own settings, so its trees are those of `git add`
"""

import os
import shutil
import tempfile
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base import disk, spellings
from mcp_server.vcs import status
from mcp_server.vcs.run import SLOW_SECONDS, Outcome, Place, as_lines, git

_SETTINGS = ("core.fsmonitor=false", "core.ignoreStat=false", "core.splitIndex=false")
"""With the first two git would skip a look at the disk. With the last it would write into the repository."""
_MANY_FILES = 200
_PATHS_FROM_INPUT = ("--pathspec-from-file=-", "--pathspec-file-nul")


@dataclass(frozen=True)
class Index:
    place: Place
    """Its `GIT_INDEX_FILE` names the index."""

    @property
    def is_raw(self) -> bool:
        """Whether it is a store's, which is another repository than the checkout's."""
        return "GIT_DIR" in self.place.env

    def _run(self, *arguments: str, paths: Iterable[str] = (), writes_files: bool = False) -> Outcome:
        """Run git on this index. `paths` are its input, each ended by a NUL."""
        settings = list(_SETTINGS)
        own_objects = self.place.env.get("GIT_OBJECT_DIRECTORY")
        if own_objects and not self.is_raw and not writes_files:
            # The filter of LFS would copy each file that it reads into the repository.
            # To write a file, though, it must look there.
            settings += [f"lfs.storage={own_objects}/lfs", "core.looseCompression=0"]
        options = [word for setting in settings for word in ("-c", setting)]
        return git(
            self.place,
            *options,
            *arguments,
            stdin=as_lines(paths, "\0"),
            env={"GIT_LITERAL_PATHSPECS": "1"},
            timeout=SLOW_SECONDS,
        )

    @property
    def _exists(self) -> bool:
        return os.path.exists(self.place.env["GIT_INDEX_FILE"])

    def paths(self) -> list[str]:
        if not self._exists:
            return []
        return self._run("ls-files", "-z").fields

    def changed(self) -> list[str]:
        """The paths whose file may no longer be what was staged."""
        if not self._exists:
            return []
        return self._run("diff-files", "-z", "--name-only", "--ignore-submodules=none").fields

    def hold(self, tree: str) -> None:
        """Make the index hold `tree`. It keeps what it knows of unchanged files, so they are not read again."""
        self._run("read-tree", "--reset", "-i", tree)

    def tree(self) -> str:
        return self._run("write-tree").text

    def clear_flags(self, paths: Collection[str]) -> None:
        """Have git look at these entries again, whether they were assume-unchanged or skip-worktree."""
        if paths:
            # One command takes only one of the two options.
            self._run("update-index", "--no-assume-unchanged", "-z", "--stdin", paths=paths)
            self._run("update-index", "--no-skip-worktree", "-z", "--stdin", paths=paths)

    def update(self, add: Collection[str], remove: Collection[str]) -> str:
        """Read the files `add`, drop the entries `remove`, and return the tree."""
        if remove:
            self._run("update-index", "--force-remove", "-z", "--stdin", paths=remove)
        if add:
            options = []
            if len(add) > _MANY_FILES and self.is_raw:
                # A store takes "big" files straight into one pack, which is quicker than many loose objects.
                options = ["-c", "core.bigFileThreshold=1"]
            words = ("update-index", "--add", "--replace", "--remove", "-z", "--stdin")
            self._run(*options, *words, paths=sorted(add))
        return self.tree()

    def stage(self, paths: Collection[str]) -> str:
        """Make the index hold these paths as they are on the disk, and return its tree."""
        root = self.place.folder
        present = {
            path for path in paths if disk.is_storable(root, path) or os.path.lexists(root / path / ".git")
        }
        present -= self._former_spellings(present)
        if present:
            self.clear_flags(present & status.tracked(self.place).flagged)
        return self.update(present, set(paths) - present)

    def _former_spellings(self, paths: set[str]) -> set[str]:
        """After `git mv a A` on a disk that ignores case, `a` is gone, although a file answers to that name."""
        root = self.place.folder
        if not spellings.ignores_case(root):
            return set()
        groups = spellings.alike(paths)
        if not groups:
            return set()
        held = set(self.paths())
        former: set[str] = set()
        for group in groups:
            # On a Mac, git composes the accents of the names that it reads.
            on_disk = spellings.stored(root, group[0])
            current = {on_disk, unicodedata.normalize("NFC", on_disk)}.intersection(group)
            # A folder's stored spelling may be neither's. Then the index knows which one is in use.
            current = current or held.intersection(group)
            if current and not held.issuperset(group):
                former.update(set(group) - current)
        return former

    def put(self, path: str, content: bytes) -> None:
        """Give a path this content, whatever its file holds."""
        blob = git(self.place, "hash-object", "-w", "--stdin", stdin=content).text
        self._run("update-index", "--add", "--replace", "--cacheinfo", "100644", blob, path)

    def take_from(self, source: str, paths: Collection[str]) -> str:
        """Make these entries as they are in the tree `source`, and return the index's tree."""
        self._run("restore", f"--source={source}", "--staged", *_PATHS_FROM_INPUT, paths=paths)
        return self.tree()

    def apply(self, patch: bytes) -> str | None:
        """The index's tree with a patch applied, if it applies."""
        applied = git(self.place, "apply", "--cached", "--whitespace=nowarn", stdin=patch, check=False)
        if not applied.ok:
            return None
        return self.tree()

    def write_files(self, tree: str, paths: Collection[str]) -> None:
        """Make these entries, and their files, as they are in `tree`."""
        words = ("restore", f"--source={tree}", "--staged", "--worktree", *_PATHS_FROM_INPUT)
        self._run(*words, paths=paths, writes_files=True)

    def write_all_files(self, tree: str) -> None:
        """Make the index, and the files that it holds, as they are in `tree`."""
        self._run("read-tree", "--reset", "-u", tree, writes_files=True)


def at(place: Place, file: Path) -> Index:
    return Index(Place(place.folder, {**place.env, "GIT_INDEX_FILE": str(file)}))


@contextmanager
def temporary(place: Place, copy_of: Path | None = None) -> Iterator[Index]:
    """An index for the block: empty, or a copy of the one in the git directory `copy_of`."""
    with tempfile.TemporaryDirectory(prefix="moorage-index-") as folder:
        if copy_of:
            with suppress(FileNotFoundError):
                # With its time, by which git knows which files to read again.
                shutil.copy2(copy_of / "index", folder)
        yield at(place, Path(folder, "index"))

"""Reading and writing the files of a loop's worktree, through an index and object folders of the loop's own.

An agent controls its worktree's HEAD, index and ignore rules, so none of them is believed: the files are compared
with trees whose ids the host has recorded. What is read may hold a secret, so it goes through these places:

    draft/           all that the last look read. It is emptied once that has been accepted or refused
    kept/            the accepted trees that no commit holds: seals, and those with hidden code or with conflicts
    the repository   only what `publish` is given
"""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mcp_server.vcs import checkouts, objects, reflog
from mcp_server.vcs.run import Place
from mcp_server.vcs.snapshots import index, selection, trial
from mcp_server.vcs.snapshots.index import Index


@dataclass(frozen=True)
class Files:
    root: Path
    folder: Path
    """The loop's own, for this worktree. The caller holds the loop's lock."""

    @property
    def _common_dir(self) -> Path:
        return checkouts.checkout_at(self.root).common_dir or self.root / ".git"

    @property
    def place(self) -> Place:
        """Where git finds the trees of a look and those that are kept, as well as the repository's objects."""
        (self.folder / "kept").mkdir(parents=True, exist_ok=True)
        return trial.kept_in(self.folder / "draft", self.root, self._common_dir, self.folder / "kept")

    @property
    def _index_file(self) -> Path:
        # One for each process: a git that a killed one started may still be writing to its own.
        return self.folder / f"index-{os.getpid()}"

    @property
    def _index(self) -> Index:
        return index.at(self.place, self._index_file)

    def drop_draft(self) -> None:
        shutil.rmtree(self.folder / "draft", ignore_errors=True)

    def look(self, since: str, is_watched: Callable[[str], bool]) -> tuple[str, str]:
        """The work as a tree, and its seal: that tree with the ignored files that are watched."""
        self.drop_draft()
        for stale in set(self.folder.glob("index-*")) - {self._index_file}:
            stale.unlink(missing_ok=True)
        own = self._index
        own.hold(since)
        own.stage(own.changed())
        others = [path for path in selection.untracked_or_ignored(own.place) if not path.endswith("/")]
        if not others:
            tree = own.tree()
            return tree, tree
        untracked = selection.untracked(own.place).files
        tree = own.stage(untracked)
        watched = list(filter(is_watched, set(others).difference(untracked)))
        return tree, own.stage(watched)

    def publish(self, tree: str, parent: str) -> None:
        """Give the repository what `tree` has beyond the commit `parent`. It must have been checked for secrets."""
        trial.publish(self.place, tree, parent)

    def keep(self, tree: str, head: str) -> None:
        """For a tree that the loop records and no commit holds."""
        kept = trial.kept_in(self.folder / "kept", self.root, self._common_dir)
        trial.keep(self.place, tree, head, kept)

    def left_out(self, tree: str) -> list[str]:
        """The files that are here and not in `tree`. A repository inside this one is named with a final slash."""
        self._index.hold(tree)
        return selection.untracked_or_ignored(self._index.place)

    def extras(self, tree: str) -> list[str]:
        """All that a new checkout of `tree` would lack: ignored files, installed packages, empty folders."""
        self._index.hold(tree)
        return selection.everything_else(self._index.place)

    def restore(self, tree: str, paths: list[str]) -> None:
        """Right after a look: put these paths back as they are in `tree`."""
        self._index.write_files(tree, paths)

    def overwrite(self, tree: str) -> None:
        """Right after a look: make all the files that it saw match `tree`."""
        self._index.write_all_files(tree)

    def graft(self, tree: str, source: str, paths: list[str]) -> str:
        """`tree`, with these paths as they are in `source`. No file changes."""
        self._index.hold(tree)
        return self._index.take_from(source, paths)

    def drop_bytecode(self, tree: str) -> None:
        """Python would run a stale or planted .pyc in place of the source beside it."""
        sources = (path for path in objects.paths(self.place, tree) if path.endswith(".py"))
        for folder in {os.path.dirname(path) for path in sources}:
            cache = self.root / folder / "__pycache__"
            if cache.is_symlink():
                cache.unlink()
            shutil.rmtree(cache, ignore_errors=True)

    def point(self, branch: str, head: str) -> None:
        """Make git's own view agree with the host's. Commits that an agent made stay in the reflog."""
        reflog.move_head(self.root, branch, head)

"""Reading and writing a worktree's files through an index of Moorage's own.

An agent controls its worktree's HEAD, index and ignore rules, so none of them is believed: the files are
compared with trees whose ids the host has recorded.
"""

import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base import generated
from mcp_server.vcs.objects import paths
from mcp_server.vcs.run import Outcome, as_lines, git

GENERATED = (*(f"{name}/" for name in (*generated.CACHE_FOLDERS, ".venv")), ".coverage", ".DS_Store")
"""Never committed and never judged, even where nothing tells git to ignore them."""

_UNCACHED = ("-c", "core.fsmonitor=false", "-c", "core.ignoreStat=false", "-c", "core.splitIndex=false")
_FED = ("--pathspec-from-file=-", "--pathspec-file-nul")


@dataclass(frozen=True)
class PrivateIndex:
    root: Path
    index: Path

    def _git(self, *arguments: str, feed: Iterable[str] = ()) -> Outcome:
        env = {"GIT_INDEX_FILE": str(self.index), "GIT_LITERAL_PATHSPECS": "1"}
        return git(self.root, *_UNCACHED, *arguments, stdin=as_lines(feed, "\0"), env=env)

    def _add(self, names: list[str]) -> str:
        if names:
            self._git("update-index", "--add", "--replace", "--remove", "-z", "--stdin", feed=names)
        return self._git("write-tree").text

    def snapshot(self, since: str, is_watched: Callable[[str], bool]) -> tuple[str, str]:
        """The files as a tree, and again with the ignored ones that are watched."""
        self.index.parent.mkdir(parents=True, exist_ok=True)
        for stale in set(self.index.parent.iterdir()) - {self.index}:  # The caller holds the loop's lock.
            stale.unlink(missing_ok=True)
        self._git("read-tree", "--reset", since)
        self._git("add", "--update")
        listing = ("ls-files", "-z", "--others", *(f"--exclude={pattern}" for pattern in GENERATED))
        others = self._git(*listing).fields
        visible = (
            self._git(*listing, "--exclude=site-packages/", "--exclude-standard").fields if others else []
        )
        tree = self._add(visible)
        hidden = sorted(filter(is_watched, set(others).difference(visible)))
        return tree, self._add(hidden) if hidden else tree

    def left_out(self, tree: str) -> list[str]:
        """The files that are here and not in `tree`. A repository inside this one is named with a final slash."""
        self._git("read-tree", "--reset", tree)
        return self._git("ls-files", "-z", "--others", *(f"--exclude={name}" for name in GENERATED)).fields

    def extras(self, tree: str) -> list[str]:
        """All that a new checkout of `tree` would lack: ignored files, installed packages, empty folders."""
        self._git("read-tree", "--reset", tree)
        return self._git("ls-files", "-z", "--others", "--directory").fields

    def restore(self, tree: str, names: list[str]) -> None:
        """Right after a snapshot: put these paths back as they are in `tree`."""
        self._git("restore", f"--source={tree}", "--staged", "--worktree", *_FED, feed=names)

    def graft(self, tree: str, source: str, names: list[str]) -> str:
        """`tree`, with these paths as they are in `source`. No file changes."""
        self._git("read-tree", "--reset", tree)
        self._git("restore", f"--source={source}", "--staged", *_FED, feed=names)
        return self._git("write-tree").text

    def patched(self, tree: str, patch: bytes) -> str | None:
        """`tree` with a patch applied, if it applies. No file changes."""
        self._git("read-tree", tree)
        env = {"GIT_INDEX_FILE": str(self.index)}
        applied = git(
            self.root, "apply", "--cached", "--whitespace=nowarn", stdin=patch, env=env, check=False
        )
        return self._git("write-tree").text if applied.ok else None

    def overwrite(self, tree: str) -> None:
        """Right after a snapshot: make all the files that it saw match `tree`."""
        self._git("read-tree", "--reset", "-u", tree)

    def drop_bytecode(self, tree: str) -> None:
        """Python would run a stale or planted .pyc in place of the source beside it."""
        sources = (name for name in paths(self.root, tree) if name.endswith(".py"))
        for folder in {os.path.dirname(name) for name in sources}:
            cache = self.root / folder / "__pycache__"
            if cache.is_symlink():
                cache.unlink()
            shutil.rmtree(cache, ignore_errors=True)

    def point(self, branch: str, head: str) -> None:
        """Make git's own view agree with the host's. Commits that an agent made stay in the reflog."""
        git(self.root, "symbolic-ref", "HEAD", f"refs/heads/{branch}")
        git(self.root, "reset", "--quiet", "--mixed", head)

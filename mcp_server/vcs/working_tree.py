"""One checkout's files and index, addressed so that git answers even while the folder is moved aside."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mcp_server.base import disk
from mcp_server.vcs.diffs import SUBMODULE_MODE
from mcp_server.vcs.run import SLOW_SECONDS, Outcome, as_lines, git

# Each of these settings can make git skip a look at the disk.
_DISTRUST = (
    *("-c", "core.fsmonitor=false"),
    *("-c", "core.untrackedCache=false"),
    *("-c", "core.trustctime=true"),
    *("-c", "core.checkStat=default"),
)
_FOLDER_OF_A_FILE = re.compile(rb"\t([^\0]*)/(?!\.(?:gitkeep|keep|gitignore)\0)[^/\0]+(?=\0)")
"""In `WorkingTree.index`, the folder of an entry that is no placeholder."""
_PATHS_IN_A_COMMAND = 200


class Tracked(NamedTuple):
    flag: str
    """As `git ls-files -v` gives it: `S` is skip-worktree, and lower case is assume-unchanged."""
    mode: str
    oid: str
    stage: str
    path: str


@dataclass
class WorkingTree:
    """It remembers the index as first read, so make a new one for each look."""

    root: Path
    git_dir: Path

    def git(self, *arguments: str, **options: Any) -> Outcome:
        place = (f"--git-dir={self.git_dir}", f"--work-tree={self.root}")
        return git(self.root, *place, *_DISTRUST, *arguments, **options)

    @cached_property
    def index(self) -> bytes:
        """Left as bytes, each entry between NULs: most looks need only a few of very many entries."""
        return b"\0" + self.git("ls-files", "-z", "-v", "--stage").stdout

    def tracked(self, beginning: bytes = b"") -> Iterator[Tracked]:
        """The index's entries, or those whose line begins with this regular expression."""
        for line in re.findall(rb"\0(%s[^\0]+)" % beginning, self.index):
            facts, _, path = os.fsdecode(line).partition("\t")
            flag, mode, oid, stage = facts.split()
            yield Tracked(flag, mode, oid, stage, path)

    @cached_property
    def tracked_folders(self) -> set[str]:
        """The folders that hold a tracked file, beyond the placeholders that keep an empty one in git."""
        innermost = set(_FOLDER_OF_A_FILE.findall(self.index))
        folders = set()
        for folder in map(os.fsdecode, innermost):
            folders.add(folder)
            folders.update(disk.parents(folder))
        return folders

    def ignores(self, paths: list[str]) -> set[str]:
        """Those of the paths that the ignore rules match."""
        if not paths:
            return set()
        asked = as_lines((f"./{path}" for path in paths), "\0")
        answer = self.git("check-ignore", "--no-index", "-z", "--stdin", stdin=asked, check=False)
        return {path.removeprefix("./") for path in answer.fields}

    def ignored(self) -> list[str]:
        """The ignored files, and with a final slash the folders that are ignored whole."""
        return self.git("ls-files", "-z", "-oi", "--exclude-standard", "--directory").fields

    def status(self) -> list[tuple[str, str]]:
        """Each changed, untracked (`??`) or ignored (`!!`) path, after git's two letters for it."""
        options = ("--no-renames", "--untracked-files=all", "--ignored=matching", "--ignore-submodules=dirty")
        listed = self.git("status", "--porcelain", "-z", *options).fields
        return [(line[:2], line[3:].removesuffix("/")) for line in listed]

    def staged(self) -> dict[str, str]:
        """Each path whose index entry differs from HEAD's, with both modes and ids."""
        fields = self.git("diff", "--cached", "--raw", "--no-abbrev", "--no-renames", "-z").fields
        return dict(zip(fields[1::2], fields[::2], strict=True))

    def reset_index(self) -> None:
        self.git("read-tree", "--reset", "HEAD")

    def copy_from_index(self, paths: list[str], folder: Path) -> None:
        """Check these tracked files out under another folder."""
        words = ("checkout-index", "--force", f"--prefix={folder}/", "-z", "--stdin")
        self.git(*words, stdin=as_lines(paths, "\0"), timeout=SLOW_SECONDS)

    def refresh_index(self) -> None:
        self.git("update-index", "-q", "--unmerged", "--refresh", timeout=SLOW_SECONDS)

    def attach_head(self, branch: str) -> None:
        self.git("symbolic-ref", "HEAD", f"refs/heads/{branch}")

    def detach_head(self, commit: str, reason: str) -> None:
        self.git("update-ref", "--no-deref", "-m", reason, "HEAD", commit)

    def enable_own_settings(self) -> None:
        """Have git read this worktree's `config.worktree`, which holds the settings of a sparse checkout."""
        shared = self.git("config", "--local", "--list").text.split("\n")
        is_enabled = any(line.startswith("extensions.worktreeconfig=true") for line in shared)
        # With either of these, git would take every worktree for the main one.
        is_unsafe = any(line.startswith(("core.bare=true", "core.worktree=")) for line in shared)
        if not is_enabled and not is_unsafe:
            self.git("config", "--local", "extensions.worktreeConfig", "true")


FLAGGED = rb"[a-zS] "
"""Entries that git has been told not to look at."""


def hidden_edits(tree: WorkingTree, entries: Iterable[Tracked]) -> list[str]:
    """The paths whose content differs from the index's, judged by reading them."""
    edited: list[str] = []
    unequal: list[Tracked] = []
    for entry in entries:
        if entry.mode == SUBMODULE_MODE:
            continue
        try:
            mode = os.lstat(f"{tree.root}/{entry.path}").st_mode
        except (FileNotFoundError, NotADirectoryError):
            if entry.flag not in "Ss":  # A sparse checkout leaves these out on purpose.
                edited.append(entry.path)
            continue
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            edited.append(entry.path)
        elif disk.blob_id(f"{tree.root}/{entry.path}", disk.algorithm_of(entry.oid)) != entry.oid:
            if stat.S_ISREG(mode):
                unequal.append(entry)
            else:
                edited.append(entry.path)
    for start in range(0, len(unequal), _PATHS_IN_A_COMMAND):
        edited += _beyond_conversion(tree, unequal[start : start + _PATHS_IN_A_COMMAND])
    return edited


def _beyond_conversion(tree: WorkingTree, entries: list[Tracked]) -> list[str]:
    """Of files whose bytes are not the index's, those where line endings or a filter don't explain it."""
    paths = [entry.path for entry in entries]
    converted_ids = tree.git("hash-object", "--", *paths).text.split()
    # Git gives three fields for each path: the path, the attribute and its value.
    filter_names = tree.git("check-attr", "-z", "filter", "--", *paths).fields[2::3]
    edited = []
    for entry, converted_id, filter_name in zip(entries, converted_ids, filter_names, strict=True):
        may_drop_content = filter_name not in ("unspecified", "unset", "lfs")
        if converted_id != entry.oid or (may_drop_content and _is_lossy(tree, entry)):
            edited.append(entry.path)
    return edited


def _is_lossy(tree: WorkingTree, entry: Tracked) -> bool:
    """A filter may drop content on its way into git, as those that strip a notebook's outputs do."""
    checked_out = tree.git("cat-file", "--filters", f"--path={entry.path}", entry.oid).stdout
    return checked_out != (tree.root / entry.path).read_bytes()

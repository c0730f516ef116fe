"""Edits to tracked files that `git status` does not report."""

import os
import stat
from collections.abc import Iterable

from mcp_server.workspaces import disk
from mcp_server.workspaces.tree import Tracked, Tree

FLAGGED = rb"[a-zS] "
"""Entries that git has been told not to look at."""


def among(tree: Tree, entries: Iterable[Tracked]) -> list[str]:
    """The paths whose content differs from the index's, judged by reading them."""
    edited: list[str] = []
    unequal: list[Tracked] = []
    for entry in entries:
        if entry.mode == "160000":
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
    for start in range(0, len(unequal), 200):
        edited += _beyond_conversion(tree, unequal[start : start + 200])
    return edited


def _beyond_conversion(tree: Tree, entries: list[Tracked]) -> list[str]:
    """Of files whose bytes are not the index's, those where line endings or a filter don't explain it."""
    paths = [entry.path for entry in entries]
    converted = tree.git("hash-object", "--", *paths).text.split()
    filters = tree.git("check-attr", "-z", "filter", "--", *paths).fields[2::3]
    return [
        entry.path
        for entry, oid, name in zip(entries, converted, filters, strict=True)
        if oid != entry.oid or (name not in ("unspecified", "unset", "lfs") and _is_lossy(tree, entry))
    ]


def _is_lossy(tree: Tree, entry: Tracked) -> bool:
    """A filter may drop content on its way into git, as those that strip a notebook's outputs do."""
    again = tree.git("cat-file", "--filters", f"--path={entry.path}", entry.oid).stdout
    return again != (tree.root / entry.path).read_bytes()

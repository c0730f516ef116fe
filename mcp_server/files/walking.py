"""Walking a workspace: shallow entries first, through no link, and into nothing that is closed or noise."""

import math
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from mcp_server.files.confinement import Fence

NOISE = frozenset(
    [
        "node_modules",
        "target",
        "dist",
        "build",
        ".next",
        ".cache",
        "__pycache__",
        ".venv",
        "venv",
        ".idea",
        ".mypy_cache",
        ".pytest_cache",
        ".ruff_cache",
        ".tox",
        ".turbo",
        ".gradle",
    ]
)


def walk(
    fence: Fence, top: Path, *, depth: float = math.inf, skip_noise: bool = True
) -> Iterator[tuple[os.DirEntry[str], bool]]:
    """Each entry, and whether it is a folder that was pruned."""
    folders = deque([(_entries(top), 1)])
    while folders:
        entries, level = folders.popleft()
        for entry in entries:
            pruned = False
            if entry.is_dir(follow_symlinks=False):
                pruned = (
                    (skip_noise and entry.name in NOISE)
                    or not os.access(entry, os.R_OK | os.X_OK)
                    or fence.closed(Path(entry)) is not None
                )
                if level < depth and not pruned:
                    folders.append((_entries(Path(entry), may_vanish=True), level + 1))
            yield entry, pruned


def _entries(folder: Path, *, may_vanish: bool = False) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
    except FileNotFoundError:
        if may_vanish:
            return
        raise
    yield from entries

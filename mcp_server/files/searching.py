"""Walking a workspace, and finding the lines that match a pattern. No link is followed."""

import math
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from mcp_server.base import generated, patterns
from mcp_server.base.errors import MoorageError
from mcp_server.files.confinement import Fence, is_closed_by_name
from mcp_server.files.text import decode, read_bytes
from mcp_server.host.wire import Key, Model
from mcp_server.vcs import checkouts
from mcp_server.vcs.working_tree import WorkingTree


class Walked(NamedTuple):
    entry: os.DirEntry[str]
    is_pruned: bool
    """It is a folder that is not entered at any depth: noise, unreadable, or closed to the file tools."""


def walk(fence: Fence, top: Path, *, depth: float = math.inf, skip_noise: bool = True) -> Iterator[Walked]:
    """The entries under `top`, shallow ones first. *Noise* is a generated folder that holds no tracked file."""

    @cache
    def tracked_folders() -> set[str]:
        git_dir = checkouts.checkout_at(fence.root).git_dir
        if not git_dir:
            return set()
        return WorkingTree(fence.root, git_dir).tracked_folders

    def is_noise(folder: Path) -> bool:
        return generated.is_usually_generated(folder.name) and fence.name(folder) not in tracked_folders()

    def must_prune(folder: Path) -> bool:
        if skip_noise and is_noise(folder):
            return True
        return not os.access(folder, os.R_OK | os.X_OK) or fence.closed(folder) is not None

    folders = deque([(_entries(top), 1)])
    while folders:
        entries, level = folders.popleft()
        for entry in entries:
            is_pruned = False
            if entry.is_dir(follow_symlinks=False):
                folder = Path(entry)
                is_pruned = must_prune(folder)
                if level < depth and not is_pruned:
                    folders.append((_entries(folder, may_vanish=True), level + 1))
            yield Walked(entry, is_pruned)


def _entries(folder: Path, *, may_vanish: bool = False) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
    except FileNotFoundError:
        if may_vanish:
            return
        raise
    yield from entries


PATIENCE_SECONDS = 20
EXCERPT = 300
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_MOST_ALTERNATIVES = 100


class Match(Model):
    path: str
    line: int
    text: str


def files_under(fence: Fence, top: Path, glob: str | None) -> list[str]:
    from mcp_server.base import globs

    try:
        wanted = globs.compiled(_alternatives(glob or "*"))
    except ValueError:
        raise MoorageError("INVALID_ARGUMENT", "glob is not a valid pattern.", "Try one like *.py.") from None
    if top.is_file():
        name = fence.name(top)
        decode(read_bytes(top, name), name)  # Skipping the one file that was named would look like no match.
        return [name]
    names = []
    deadline = time.monotonic() + PATIENCE_SECONDS
    root_length = len(os.path.join(fence.root, ""))
    for entry, _ in walk(fence, top):
        if time.monotonic() > deadline:
            raise _too_slow()
        name = entry.path[root_length:]
        if entry.is_file(follow_symlinks=False) and not is_closed_by_name(name):
            names.append(name)
    if glob:
        return sorted(wanted.match_files(names))
    return sorted(names)


def _alternatives(glob: str) -> list[str]:
    """`*.{ts,tsx}` as two patterns: gitignore's syntax has no braces, and would quietly match nothing."""
    choices = []
    for position, part in enumerate(_BRACES.split(glob)):
        was_in_braces = position % 2 == 1
        if was_in_braces:
            choices.append(part.split(","))
        else:
            choices.append([part])
    if math.prod(map(len, choices)) > _MOST_ALTERNATIVES:
        raise MoorageError(
            "LIMIT_EXCEEDED", f"glob has over {_MOST_ALTERNATIVES} alternatives.", "Use fewer braces."
        )
    return list(map("".join, product(*choices)))


def search(
    root: Path, files: list[str], pattern: str, *, ignore_case: bool, after: Key | None, most: int
) -> list[tuple[Key, Match]]:
    """The matches in `files`, which are sorted. Each comes with its key: its file's name and its line."""
    try:
        compiled = patterns.compiled(pattern, ignore_case=ignore_case)
    except ValueError as problem:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"pattern is {problem}.",
            "Put a backslash before characters such as ( [ * + that you mean literally.",
        ) from None
    deadline = time.monotonic() + PATIENCE_SECONDS
    matches = _matches_after(after or ("", 0), root, files, compiled, deadline)
    try:
        return list(islice(matches, most))
    except TimeoutError:
        raise _too_slow() from None


def _matches_after(
    last: Key, root: Path, files: list[str], pattern: patterns.Pattern, deadline: float
) -> Iterator[tuple[Key, Match]]:
    last_file = str(last[0])
    for name in files:
        if name < last_file:
            continue
        for match in _in_file(root, name, pattern, deadline):
            key: Key = (name, match.line)
            if key > last:
                yield key, match


def _in_file(root: Path, name: str, pattern: patterns.Pattern, deadline: float) -> Iterator[Match]:
    try:
        data = read_bytes(root / name, name)
    except (OSError, MoorageError):
        return
    if b"\0" in data:
        return
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    line_number = 1
    counted_up_to = 0
    for start, end, position in pattern.matching_lines(text, deadline):
        line_number += text.count("\n", counted_up_to, start)
        counted_up_to = start
        # Of a long line, show a part that has the match a third of the way in.
        excerpt_start = max(start, min(position - EXCERPT // 3, end - EXCERPT))
        excerpt_end = min(end, excerpt_start + EXCERPT)
        yield Match(path=displayed(name), line=line_number, text=text[excerpt_start:excerpt_end])


def displayed(name: str) -> str:
    """A file's name need not be UTF-8, and a result must be."""
    return os.fsencode(name).decode(errors="replace")


def _too_slow() -> MoorageError:
    return MoorageError(
        "LIMIT_EXCEEDED",
        f"The search took over {PATIENCE_SECONDS} s.",
        "Narrow it with path or glob, or use a pattern without nested repeats.",
    )

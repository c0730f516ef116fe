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

from mcp_server.base import generated, patterns
from mcp_server.base.errors import MoorageError
from mcp_server.files.confinement import Fence, is_closed_by_name
from mcp_server.files.text import decode, read_bytes
from mcp_server.host.wire import Key, Model
from mcp_server.vcs import checkouts
from mcp_server.vcs.working_tree import WorkingTree


def walk(
    fence: Fence, top: Path, *, depth: float = math.inf, skip_noise: bool = True
) -> Iterator[tuple[os.DirEntry[str], bool]]:
    """Each entry, and whether it is a folder that was pruned."""

    @cache
    def tracked() -> set[str]:
        git_dir = checkouts.checkout_at(fence.root).git_dir
        return WorkingTree(fence.root, git_dir).tracked_folders if git_dir else set()

    folders = deque([(_entries(top), 1)])
    while folders:
        entries, level = folders.popleft()
        for entry in entries:
            pruned = False
            if entry.is_dir(follow_symlinks=False):
                pruned = (
                    (
                        skip_noise
                        and generated.is_usually_generated(entry.name)
                        and fence.name(Path(entry)) not in tracked()
                    )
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
    names, deadline = [], time.monotonic() + PATIENCE_SECONDS
    prefix = len(os.path.join(fence.root, ""))
    for entry, _ in walk(fence, top):
        if time.monotonic() > deadline:
            raise _too_slow()
        if entry.is_file(follow_symlinks=False) and not is_closed_by_name(entry.path[prefix:]):
            names.append(entry.path[prefix:])
    return sorted(wanted.match_files(names) if glob else names)


def _alternatives(glob: str) -> list[str]:
    """`*.{ts,tsx}` as two patterns: gitignore's syntax has no braces, and would quietly match nothing."""
    choices = [part.split(",") if odd % 2 else [part] for odd, part in enumerate(_BRACES.split(glob))]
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
    last = after or ("", 0)
    later_files = [name for name in files if name >= str(last[0])]
    keyed: Iterator[tuple[Key, Match]] = (
        ((name, match.line), match)
        for name in later_files
        for match in _in_file(root, name, compiled, deadline)
    )
    try:
        return list(islice((pair for pair in keyed if pair[0] > last), most))
    except TimeoutError:
        raise _too_slow() from None


def _in_file(root: Path, name: str, pattern: patterns.Pattern, deadline: float) -> Iterator[Match]:
    try:
        data = read_bytes(root / name, name)
    except (OSError, MoorageError):
        return
    text = "" if b"\0" in data else data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    number, counted = 1, 0
    for start, end, position in pattern.matching_lines(text, deadline):
        number, counted = number + text.count("\n", counted, start), start
        first = max(start, min(position - EXCERPT // 3, end - EXCERPT))
        yield Match(path=displayed(name), line=number, text=text[first : min(end, first + EXCERPT)])


def displayed(name: str) -> str:
    """A file's name need not be UTF-8, and a result must be."""
    return os.fsencode(name).decode(errors="replace")


def _too_slow() -> MoorageError:
    return MoorageError(
        "LIMIT_EXCEEDED",
        f"The search took over {PATIENCE_SECONDS} s.",
        "Narrow it with path or glob, or use a pattern without nested repeats.",
    )

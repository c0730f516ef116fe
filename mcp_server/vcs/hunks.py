"""Which lines an edit replaces, to tell whether two edits of one file conflict without merging them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mcp_server.vcs.run import Where, as_lines, git

MOST_PATHS_NAMED = 200
_FILE = re.compile(rb"^diff --git ", re.MULTILINE)
_BLOBS = re.compile(rb"^index (\w+)\.\.(\w+)", re.MULTILINE)
_HEADER = re.compile(rb"@@ -(\d+)(,0)?")


class Hunk(NamedTuple):
    start: int
    end: int
    """The old lines from `start` up to `end` are replaced. They count from 0."""
    new_lines: tuple[bytes, ...]


def between(folder: Where, before: str, after: str, paths: list[str]) -> dict[tuple[str, str], list[Hunk]]:
    """The hunks of each text file that differs, under the ids of its old and its new content."""
    # The algorithm is the one that git's merge uses. With no context, git would skip a file's end, and could
    # then place a hunk elsewhere.
    options = ("-p", "--full-index", "--histogram", "--no-indent-heuristic", "--no-renames", "--unified=1")
    named = paths if len(paths) <= MOST_PATHS_NAMED else []
    patch = git(folder, "--literal-pathspecs", "diff-tree", *options, before, after, "--", *named).stdout
    by_content = {}
    for part in _FILE.split(patch):
        blobs = _BLOBS.search(part)
        if not blobs:
            continue
        hunks = list(_hunks_in(part))
        if hunks:
            by_content[blobs[1].decode(), blobs[2].decode()] = hunks
    return by_content


def _hunks_in(patch: bytes) -> Iterator[Hunk]:
    position = None
    start = None
    new_lines: list[bytes] = []
    for line in [*patch.split(b"\n"), b" "]:
        header = _HEADER.match(line)
        if start is not None and position is not None and (header or line[:1] in (b" ", b"")):
            yield Hunk(start, position, tuple(new_lines))
            start = None
            new_lines = []
        if header:
            position = _first_old_line(header)
        elif position is not None:
            if start is None and line[:1] in (b"+", b"-"):
                start = position
            if line[:1] in (b" ", b"-", b""):
                position += 1
            elif start is not None:  # An added line, or the mark of a last line that has no end.
                new_lines.append(line)


def _first_old_line(header: re.Match[bytes]) -> int:
    """Counting from 0. Git counts from 1, but where a hunk has no old lines it names the line before."""
    number, has_no_old_lines = header.groups()
    if has_no_old_lines:
        return int(number)
    return int(number) - 1


def collide(ours: list[Hunk], theirs: list[Hunk]) -> bool:
    """As in git's merge, two hunks conflict if they overlap or touch, unless they are the same."""
    position = 0
    for hunk in ours:
        while position < len(theirs) and theirs[position].end < hunk.start:
            position += 1
        for other in theirs[position:]:
            if other.start > hunk.end:
                break
            if other != hunk:
                return True
    return False


def with_a_merge_driver(folder: Where, paths: Iterable[str]) -> set[str]:
    """Those of the paths that git's attributes have merged in another way than line by line."""
    fields = git(folder, "check-attr", "-z", "--stdin", "merge", stdin=as_lines(paths, "\0")).fields
    return {path for path, value in zip(fields[::3], fields[2::3], strict=True) if value != "unspecified"}

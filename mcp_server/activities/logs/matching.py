"""Finding the lines of a log that match a pattern."""

import io
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

from mcp_server.activities.keeper import logfile
from mcp_server.activities.keeper.secrets import checksum
from mcp_server.activities.logs.cleaning import clean_line, complete
from mcp_server.base import patterns
from mcp_server.base.token_shapes import MASK

WINDOW = 256 * 1024
"""How much is searched at once. For a larger window, getting the memory takes as long as the search."""
LONGEST_LINE = 1024 * 1024
GIVE_UP_SECONDS = 6
"""For one window of the log."""
MOST_MIXTURES = 16
"""How many combinations of stand-ins are tried for a line that hides several values."""


class Hit(NamedTuple):
    start: int
    end: int
    """The cursors of the line's start, and of the next line's."""
    text: str


@dataclass
class Scan:
    """A search through one log. `cursor` is how far it has got, and `skipped` counts the bytes that were not kept."""

    folder: str
    pattern: str
    cursor: int
    ended: bool
    """No more output can come."""
    eager: bool = False
    """Also match a line that is still being written, such as a prompt."""
    skipped: int = 0
    at_end: bool = False

    def hits(self, seconds: float) -> Iterator[Hit]:
        """The matching lines. After `seconds` it pauses, at the end of a window. Raises TimeoutError if one hangs."""
        pause = time.monotonic() + seconds
        while True:
            for size in (WINDOW, LONGEST_LINE):
                start, raw = logfile.read(self.folder, self.cursor, size)
                if b"\n" in raw:
                    break
            self.skipped += start - self.cursor
            self.cursor = start
            at_end = len(raw) < size and not logfile.has_more(self.folder, start + len(raw))
            whole = raw.rfind(b"\n") + 1
            growing = at_end and not self.ended
            # An unfinished line counts if it is overlong, cut off by a gap, or the last so far.
            unfinished_counts = (at_end or not whole) and (self.eager or not growing)
            if not unfinished_counts:
                raw = raw[:whole]
            elif not (self.ended and at_end):
                raw = complete(raw) or raw
            for hit in self._in_window(start, raw):
                yield hit
                self.cursor = hit.end
            # A line that is still being written may match when the rest of it comes.
            settled = whole if growing else len(raw)
            self.cursor = max(self.cursor, start + settled)
            self.at_end = at_end
            if at_end or time.monotonic() > pause:
                return

    def _in_window(self, offset: int, raw: bytes) -> Iterator[Hit]:
        has_traces = os.path.exists(f"{self.folder}/masked") and MASK.encode() in raw
        if has_traces:
            return self._line_by_line(offset, raw, _stand_ins(self.folder, self.pattern))
        # These are the control characters that programs print among their words. Finding one byte is very quick.
        if any(byte in raw for byte in b"\x1b\r\b\a\0"):
            return self._line_by_line(offset, raw, [])
        return self._all_at_once(offset, raw)

    def _all_at_once(self, offset: int, raw: bytes) -> Iterator[Hit]:
        pattern = patterns.compiled(self.pattern)
        deadline = time.monotonic() + GIVE_UP_SECONDS
        text = raw.decode(errors="surrogateescape")
        counted = 0  # The pattern counts characters, and a cursor bytes: `offset` is where this character is.
        for start, end, position in pattern.matching_lines(text, deadline):
            offset += len(text[counted:start].encode(errors="surrogateescape"))
            counted = start
            line = text[start : end + 1].encode(errors="surrogateescape")
            shown = _around(clean_line(line.removesuffix(b"\n")), position - start)
            yield Hit(offset, offset + len(line), shown)

    def _line_by_line(self, offset: int, raw: bytes, stand_ins: list[str]) -> Iterator[Hit]:
        pattern = patterns.compiled(self.pattern)
        deadline = time.monotonic() + GIVE_UP_SECONDS
        for line in io.BytesIO(raw):
            text = clean_line(line.removesuffix(b"\n"))
            for spelling in _spellings(text, stand_ins):
                if match := pattern.search(spelling, deadline):
                    yield Hit(offset, offset + len(line), _around(text, match.start()))
                    break
            offset += len(line)


def _stand_ins(folder: str, pattern: str) -> list[str]:
    """What a `***` in this log may stand for: a hidden value that the pattern spells out, or a look-alike of one.

    The values themselves are not stored, so a pattern cannot be used to read one out piece by piece.
    """
    try:
        with open(f"{folder}/masked") as file:
            traces = [fields for fields in map(str.split, file) if len(fields) == 3]
    except FileNotFoundError:
        return []
    unescaped = re.sub(r"\\(\W)", r"\1", pattern)
    spellings = {pattern.encode(), unescaped.encode()}
    spelled_out = []
    look_alikes = []
    for length, values_checksum, beginning in traces:
        for spelling in spellings:
            spelled_out += _pieces_with_checksum(spelling, int(length), int(values_checksum))
        look_alikes.append(beginning.ljust(int(length), beginning[-1]))
    return list(dict.fromkeys([*spelled_out, *look_alikes]))


def _pieces_with_checksum(text: bytes, size: int, wanted: int) -> list[str]:
    pieces = (text[start : start + size] for start in range(len(text) - size + 1))
    return [piece.decode(errors="replace") for piece in pieces if checksum(piece) == wanted]


def _spellings(line: str, stand_ins: list[str]) -> Iterator[str]:
    """The line, and what it may have been before masking, which must not keep it from matching."""
    yield line
    if not stand_ins or MASK not in line:
        return
    for stand_in in stand_ins:
        yield line.replace(MASK, stand_in)
    first, *parts = line.split(MASK)
    if len(parts) > 1:
        for mixture in islice(product(stand_ins, repeat=len(parts)), MOST_MIXTURES):
            yield first + "".join(value + part for value, part in zip(mixture, parts, strict=True))


def _around(line: str, position: int, width: int = 1000) -> str:
    if len(line) <= 2 * width:
        return line
    start = max(0, min(position, len(line)) - width)
    end = start + 2 * width
    shown = line[start:end]
    if start > 0:
        shown = f"…{shown}"
    if end < len(line):
        shown = f"{shown}…"
    return shown

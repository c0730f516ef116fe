"""Finds a log's lines that match a pattern.

A regular expression can run for ever while it holds the interpreter, so `main` runs this in a process of
its own, which an alarm ends.
"""

import json
import re
import signal
import sys
import time
from collections import deque
from itertools import islice, product

from mcp_server.activities.cleaning import clean_line, complete
from mcp_server.activities.keeper import logfile
from mcp_server.activities.keeper.secrets import checksum
from mcp_server.base.token_shapes import MASK

WINDOW = 1024 * 1024
PAUSE_AFTER_SECONDS = 3
GIVE_UP_SECONDS = 6
MOST_MIXTURES = 16
"""How many combinations of stand-ins are tried for a line that hides several values."""


def scan_last(
    folder: str, pattern: str, cursor: int, count: int, *, ended: bool
) -> tuple[list[str], int, int]:
    """The last `count` matches, looking further and further back from the end."""
    end, reach = max((stop for _, stop in logfile.segments(folder)), default=0), WINDOW
    while True:
        start = max(cursor, end - reach)
        if start > cursor:
            start, raw = logfile.read(folder, start, WINDOW)
            start += raw.find(b"\n") + 1
        lines, stop, skipped = scan(folder, pattern, start, ended=ended, room=0, eager=True, last=count)
        if len(lines) == count or end - reach <= cursor:
            return lines, stop, skipped
        reach *= 16


def scan(
    folder: str, pattern: str, cursor: int, *, ended: bool, room: int, eager: bool, last: int | None = None
) -> tuple[list[str], int, int]:
    """Matching lines up to `room` bytes (at least one), the cursor to go on from, and the bytes skipped.

    A long search pauses, and gives its cursor. With `last` it runs to the end and keeps that many instead.
    Only an `eager` one looks at a line that is still being written, such as a prompt.
    """
    compiled = re.compile(pattern)
    search = compiled.search
    found: deque[str] = deque(maxlen=last)
    skipped = size = 0
    pause = float("inf") if last else time.monotonic() + PAUSE_AFTER_SECONDS
    while True:
        start, raw = logfile.read(folder, cursor, WINDOW)
        skipped += start - cursor
        cursor = start
        stand_ins = _stand_ins(folder, pattern) if MASK.encode() in raw else []
        *lines, rest = raw.split(b"\n")
        at_end = len(raw) < WINDOW and not logfile.read(folder, start + len(raw), 1)[1]
        # An unfinished line counts if it is a window long, cut off by a gap, or the last so far.
        unfinished = (
            [rest if ended and at_end else complete(rest) or rest] if rest and (at_end or not lines) else []
        )
        for index, line in enumerate([*lines, *unfinished]):
            text = clean_line(line)
            whole = index < len(lines)
            growing = not whole and at_end and not ended
            if (eager or not growing) and (
                match := search(text) or _search_unmasked(compiled, text, stand_ins)
            ):
                text = _around(text, match.start()) + "\n"
                size += len(text.encode())
                if found and size > room and last is None:
                    return list(found), cursor, skipped
                found.append(text)
            elif growing:
                break  # It may match when the rest of it comes.
            cursor += len(line) + whole
            if index % 64 == 63 and time.monotonic() > pause:
                return list(found), cursor, skipped
        if at_end or time.monotonic() > pause:
            return list(found), cursor, skipped


def _stand_ins(folder: str, pattern: str) -> list[str]:
    """What a `***` in this log may stand for: a hidden value that the pattern spells out, or a look-alike of one.

    The values themselves are not stored, so a pattern cannot be used to read one out piece by piece.
    """
    try:
        with open(f"{folder}/masked") as file:
            traces = [fields for line in file if len(fields := line.split()) == 3]
    except FileNotFoundError:
        return []
    spellings = {each.encode() for each in (pattern, re.sub(r"\\(\W)", r"\1", pattern))}
    spelled, alike = [], []
    for length, total, beginning in traces:
        size = int(length)
        pieces = (each[at : at + size] for each in spellings for at in range(len(each) - size + 1))
        spelled += [piece.decode(errors="replace") for piece in pieces if checksum(piece) == int(total)]
        alike.append(beginning.ljust(size, beginning[-1]))
    return list(dict.fromkeys([*spelled, *alike]))


def _search_unmasked(pattern: re.Pattern[str], line: str, stand_ins: list[str]) -> re.Match[str] | None:
    """Masking must not keep a line from matching."""
    if not stand_ins or MASK not in line:
        return None
    first, *parts = line.split(MASK)
    mixed = islice(product(stand_ins, repeat=len(parts)), MOST_MIXTURES)
    for values in (*([each] * len(parts) for each in stand_ins), *(mixed if len(parts) > 1 else ())):
        if match := pattern.search(first + "".join(map(str.__add__, values, parts))):
            return match
    return None


def _around(line: str, position: int, width: int = 1000) -> str:
    if len(line) <= 2 * width:
        return line
    start = max(0, min(position, len(line)) - width)
    return "…" * bool(start) + line[start : start + 2 * width] + "…" * (start + 2 * width < len(line))


def find(
    folder: str, pattern: str, cursor: int, *, ended: bool, room: int, eager: bool, last: int | None
) -> tuple[list[str], int, int]:
    if last:
        return scan_last(folder, pattern, cursor, last, ended=ended)
    return scan(folder, pattern, cursor, ended=ended, room=room, eager=eager)


def main() -> None:
    signal.alarm(GIVE_UP_SECONDS)
    json.dump(find(sys.argv[-1], **json.load(sys.stdin)), sys.stdout)

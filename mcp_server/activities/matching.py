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

from mcp_server.activities.cleaning import clean_line, complete
from mcp_server.activities.keeper import logfile

WINDOW = 1024 * 1024
PAUSE_AFTER_SECONDS = 3
GIVE_UP_SECONDS = 6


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
    search = re.compile(pattern).search
    found: deque[str] = deque(maxlen=last)
    skipped = size = 0
    pause = float("inf") if last else time.monotonic() + PAUSE_AFTER_SECONDS
    while True:
        start, raw = logfile.read(folder, cursor, WINDOW)
        skipped += start - cursor
        cursor = start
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
            if (eager or not growing) and (match := search(text)):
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


def _around(line: str, position: int, width: int = 1000) -> str:
    if len(line) <= 2 * width:
        return line
    start = max(0, position - width)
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

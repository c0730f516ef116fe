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


def scan(
    folder: str, pattern: str, cursor: int, *, ended: bool, room: int, last: int | None = None
) -> tuple[list[str], int, int]:
    """Matching lines up to `room` bytes (at least one), the cursor to go on from, and the bytes skipped.

    With `last`, that many of the last matches instead. A long search pauses, and gives its cursor.
    """
    search = re.compile(pattern).search
    found: deque[str] = deque(maxlen=last)
    skipped = size = 0
    pause = time.monotonic() + PAUSE_AFTER_SECONDS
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
            if match := search(text):
                text = _around(text, match.start()) + "\n"
                size += len(text.encode())
                if found and size > room and last is None:
                    return list(found), cursor, skipped
                found.append(text)
            elif not whole and at_end and not ended:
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


def main() -> None:
    signal.alarm(GIVE_UP_SECONDS)
    json.dump(scan(sys.argv[-1], **json.load(sys.stdin)), sys.stdout)

"""Reading an activity's log: a page, the tail, or the lines that match."""

import json
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

from mcp_server.activities import cleaning, keeper, matching
from mcp_server.activities.keeper import logfile
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import PAGE_CHARACTERS, Model, dumps

WIDEST_WINDOW = 4 * 1024 * 1024
"""The most raw bytes that one page looks at. Redraws and colour codes can make much of it vanish."""


class LogPage(Model):
    text: str
    next_cursor: int
    eof: bool
    skipped_bytes: int


@dataclass(frozen=True)
class Log:
    folder: str
    final_end: int | None
    """Where it ends, if the activity had ended before this was made; then no more can come."""

    def end(self) -> int:
        return max(self.final_end or 0, *(end for _, end in logfile.segments(self.folder)), 0)

    def page(self, cursor: int, max_bytes: int) -> LogPage:
        room = min(max_bytes, PAGE_CHARACTERS)
        window = room + 4200
        while True:
            start, raw = logfile.read(self.folder, cursor, window)
            more = len(raw) == window
            before_gap = not more and self._resumes_after_gap(start + len(raw))
            # Before a gap or the end, nothing will ever complete a half-written character.
            if more or (self.final_end is None and not before_gap):
                raw = cleaning.complete(raw)
            text, used = cleaning.take(raw, room)
            if more and used == len(raw) and window < WIDEST_WINDOW:
                window = min(window * 16, WIDEST_WINDOW)
            elif len(text) * 2 > PAGE_CHARACTERS and (size := len(dumps(text))) > PAGE_CHARACTERS + 2:
                room = room * PAGE_CHARACTERS // size
            elif not raw and cursor > self.end():
                raise _past_the_end(cursor, self.end())
            else:
                # A reader that joins the pages must not get a line that was never printed.
                if before_gap and raw and used == len(raw) and not text.endswith("\n"):
                    text += "\n"
                return self._result(text, start + used, start - cursor)

    def tail(self, lines: int, max_bytes: int, cursor: int = 0) -> LogPage:
        room = min(max_bytes, PAGE_CHARACTERS)
        pieces = logfile.segments(self.folder)
        first = end = pieces[-1][1] if pieces else 0
        for start, stop in reversed(pieces):
            first = start if stop == first else first
        if cursor > self.end():
            raise _past_the_end(cursor, self.end())
        floor, window = max(first, cursor), room + 4200
        while True:
            start, raw = logfile.read(self.folder, max(floor, end - window), min(window, max(0, end - floor)))
            raw = raw if self.final_end is not None else cleaning.complete(raw)
            whole = end - window <= floor
            text = cleaning.clean(
                raw if whole else raw[raw.find(b"\n", 0, 4200) + 1 :].lstrip(_CONTINUATIONS)
            )
            if whole or window >= WIDEST_WINDOW or len(text) >= room or text.count("\n") > lines:
                break
            window *= 16
        kept = re.findall(r"[^\n]*\n|[^\n]+", text)[-lines:]
        still_readable = sum(max(0, stop - max(begin, cursor)) for begin, stop in pieces if begin < first)
        lost = max(0, first - cursor) - still_readable
        return self._result(_ending("".join(kept), room), start + len(raw), lost)

    def search(
        self, pattern: str, cursor: int, max_bytes: int, last: int | None = None, *, eager: bool = False
    ) -> LogPage:
        room = min(max_bytes, PAGE_CHARACTERS // 2)
        ended = self.final_end is not None
        request: dict[str, Any] = {
            "pattern": pattern,
            "cursor": cursor,
            "ended": ended,
            "room": room,
            "last": last,
            "eager": eager,
        }
        # A short pattern with no repetition or choice cannot take long.
        is_tame = len(pattern) <= 32 and set(pattern).isdisjoint("*+?{|")
        lines, cursor, skipped = (
            matching.find(self.folder, **request) if is_tame else _scan_apart(self.folder, request)
        )
        text = "".join(lines)
        return self._result(
            _ending(text, room) if last else cleaning.take(text.encode(), room)[0], cursor, skipped
        )

    def _resumes_after_gap(self, position: int) -> bool:
        return logfile.read(self.folder, position, 1)[0] > position

    def _result(self, text: str, cursor: int, skipped: int) -> LogPage:
        if self.final_end is not None and not logfile.read(self.folder, cursor, 1)[1]:
            lost = max(0, self.final_end - cursor)  # Pruned, or never written to a full disk.
            return LogPage(text=text, next_cursor=cursor + lost, eof=True, skipped_bytes=skipped + lost)
        return LogPage(text=text, next_cursor=cursor, eof=False, skipped_bytes=skipped)


_CONTINUATIONS = bytes(range(0x80, 0xC0))


def _ending(text: str, room: int) -> str:
    """The end of `text` that fits in `room` bytes and in a result, with at least one character."""
    text = text.encode()[-room:].decode(errors="ignore") or text[-1:]
    while (size := len(dumps(text))) > PAGE_CHARACTERS + 2:
        text = text[-(len(text) * PAGE_CHARACTERS // size) :]
    return text


def _past_the_end(cursor: int, end: int) -> MoorageError:
    return MoorageError(
        "INVALID_ARGUMENT",
        f"The cursor {cursor} is past the log's end, {end}.",
        "Pass the last nextCursor, or 0.",
    )


def _scan_apart(folder: str, request: dict[str, Any]) -> Any:
    command = keeper.command_line(sys.executable, "matching", folder)
    done = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, cwd="/")
    if done.returncode == -signal.SIGALRM:
        raise MoorageError(
            "LIMIT_EXCEEDED",
            f"The pattern did not finish within {matching.GIVE_UP_SECONDS} s.",
            "Use a simpler one, without nested repetition.",
        )
    if done.returncode:
        raise re.error(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return json.loads(done.stdout)


def check_pattern(pattern: str) -> str:
    try:
        if len(pattern) <= 100:
            re.compile(pattern)
        else:  # Even compiling a long one can take seconds.
            _scan_apart(
                "/nonexistent",
                {"pattern": pattern, "cursor": 0, "ended": True, "room": 1, "last": None, "eager": False},
            )
    except (re.error, RecursionError, OverflowError) as problem:
        raise ValueError(f"not a valid regular expression ({problem})") from None
    return pattern

"""Reading an activity's log: a page, the tail, or the lines that match."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mcp_server.activities.keeper import logfile
from mcp_server.activities.logs import cleaning
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import PAGE_CHARACTERS, Model, dumps

WIDEST_WINDOW = 4 * 1024 * 1024
"""The most raw bytes that one page looks at. Redraws and colour codes can make much of it vanish."""


PAUSE_AFTER_SECONDS = 3
"""Then a search gives its cursor, to go on from."""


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
        """The matching lines from `cursor` on; with `last`, only that many from the end."""
        from mcp_server.activities.logs.matching import Scan

        room, lines = min(max_bytes, PAGE_CHARACTERS // 2), deque[str](maxlen=last)
        scan = Scan(self.folder, pattern, cursor, self.final_end is not None, eager or bool(last))
        size = 0
        with giving_up():
            for hit in scan.hits(PAUSE_AFTER_SECONDS):
                size += len(hit.text.encode()) + 1
                if lines and size > room and not last:
                    break
                lines.append(f"{hit.text}\n")
        text = "".join(lines)
        text = _ending(text, room) if last else cleaning.take(text.encode(), room)[0]
        return self._result(text, scan.cursor, scan.skipped)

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


def check_pattern(pattern: str) -> str:
    from mcp_server.base import patterns

    patterns.compiled(pattern)
    return pattern


@contextmanager
def giving_up() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise MoorageError(
            "LIMIT_EXCEEDED",
            "The pattern took too long on this log.",
            "Use a simpler one, without nested repetition.",
        ) from None

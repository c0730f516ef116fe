"""Reading an activity's log: a page, the tail, or the lines that match."""

import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mcp_server.activities.keeper import logfile
from mcp_server.activities.logs import cleaning
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import PAGE_CHARACTERS, Model, dumps, excerpt

if TYPE_CHECKING:
    from mcp_server.activities.logs.matching import Hit, Scan

MOST_CURSORS = 200
WIDEST_WINDOW = 4 * 1024 * 1024
"""The most raw bytes that one page looks at. Redraws and colour codes can make much of it vanish."""


PAUSE_AFTER_SECONDS = 3
"""Then a search gives its cursor, to go on from."""


class Matches(Model):
    count: int
    cursors: list[int]
    """Where each matching line begins."""


class LogPage(Model):
    text: str
    next_cursor: int
    eof: bool
    skipped_bytes: int
    matches: Matches | None = None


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

    def large_page(self, cursor: int) -> LogPage:
        """Some megabytes of whole lines, for a download."""
        start, raw = logfile.read(self.folder, cursor, 4_000_000)
        raw = raw[: raw.rfind(b"\n") + 1 or None] if len(raw) == 4_000_000 else raw
        return self._result(cleaning.clean(raw), start + len(raw), start - cursor)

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

    def scan(self, pattern: str, cursor: int = 0, *, eager: bool = False) -> "Scan":
        from mcp_server.activities.logs.matching import Scan

        return Scan(self.folder, pattern, cursor, self.final_end is not None, eager)

    def search(
        self, pattern: str, cursor: int, max_bytes: int, last: int | None = None, context: int = 0
    ) -> LogPage:
        """The matching lines from `cursor` on, with `context` lines around each; with `last`, only the last ones."""
        room = min(max_bytes, PAGE_CHARACTERS // 2)
        scan = self.scan(pattern, cursor)
        parts: list[str] = []
        cursors: list[int] = []
        shown_to = size = 0
        with giving_up():
            scan, hits = (
                self._last_hits(pattern, cursor, last) if last else (scan, scan.hits(PAUSE_AFTER_SECONDS))
            )
            for hit in hits:
                text, end = self._with_context(hit, context, shown_to) if context else (f"{hit.text}\n", 0)
                size += len(text.encode())
                if parts and size > room and not last:
                    break
                parts.append(text)
                cursors.append(hit.start)
                shown_to = end
        text = "".join(parts)
        text = _ending(text, room) if last else cleaning.take(text.encode(), room)[0]
        page = self._result(text, scan.cursor, scan.skipped)
        page.matches = Matches(
            count=len(cursors), cursors=cursors[-MOST_CURSORS:] if last else cursors[:MOST_CURSORS]
        )
        return page

    def _last_hits(self, pattern: str, cursor: int, count: int) -> tuple["Scan", Iterable["Hit"]]:
        """Looks further and further back from the end."""
        end, reach = self.end(), WIDEST_WINDOW // 4
        while True:
            start = max(cursor, end - reach)
            if start > cursor:
                start, raw = logfile.read(self.folder, start, 65_536)
                start += raw.find(b"\n") + 1
            scan = self.scan(pattern, start, eager=True)
            hits = deque(scan.hits(PAUSE_AFTER_SECONDS), maxlen=count)
            if len(hits) == count or end - reach <= cursor or not scan.at_end:
                return scan, hits
            reach *= 16

    def _with_context(self, hit: "Hit", context: int, shown_to: int) -> tuple[str, int]:
        """The text that a match adds to what is shown, and where that ends. `--` stands for lines left out."""
        reach = 2000 * context
        start, raw = logfile.read(self.folder, max(shown_to, hit.start - reach), reach)
        before = io.BytesIO(raw[: max(0, hit.start - start)]).readlines()[-context:]
        start, raw = logfile.read(self.folder, hit.end, reach)
        after = io.BytesIO(raw).readlines()[:context] if start == hit.end else []
        lines = ["--"] * (0 < shown_to < hit.start - sum(map(len, before)))
        lines += [excerpt(cleaning.clean_line(line.rstrip(b"\n")), 2000) for line in before]
        lines += [hit.text] * (hit.start >= shown_to)
        position = hit.end
        for line in after:
            lines += [excerpt(cleaning.clean_line(line.rstrip(b"\n")), 2000)] * (position >= shown_to)
            position += len(line)
        return "".join(f"{line}\n" for line in lines), max(position, shown_to)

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

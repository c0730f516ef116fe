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
LARGE_PAGE_BYTES = 4_000_000

PAUSE_AFTER_SECONDS = 3
"""Then a search gives its cursor, to go on from."""
_CONTINUATIONS = bytes(range(0x80, 0xC0))
"""The bytes that cannot begin a character in UTF-8."""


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
        on_disk = max((end for _, end in logfile.segments(self.folder)), default=0)
        return max(self.final_end or 0, on_disk)

    def page(self, cursor: int, max_bytes: int) -> LogPage:
        room = min(max_bytes, PAGE_CHARACTERS)
        window = room + cleaning.LONGEST_ESCAPE
        while True:
            start, raw = logfile.read(self.folder, cursor, window)
            fills_window = len(raw) == window
            before_gap = not fills_window and self._resumes_after_gap(start + len(raw))
            # Before a gap or the end, nothing will ever complete a half-written character.
            if fills_window or (self.final_end is None and not before_gap):
                raw = cleaning.complete(raw)
            text, used = cleaning.take(raw, room)
            if fills_window and used == len(raw) and window < WIDEST_WINDOW:
                window = min(window * 16, WIDEST_WINDOW)
                continue
            if len(text) * 2 > PAGE_CHARACTERS:  # With JSON's escapes it may not fit in a result.
                size_as_json = len(dumps(text))
                if size_as_json > PAGE_CHARACTERS + 2:
                    room = room * PAGE_CHARACTERS // size_as_json
                    continue
            break
        if not raw and cursor > self.end():
            raise _past_the_end(cursor, self.end())
        # A reader that joins the pages must not get a line that was never printed.
        if before_gap and raw and used == len(raw) and not text.endswith("\n"):
            text += "\n"
        return self._result(text, start + used, start - cursor)

    def large_page(self, cursor: int) -> LogPage:
        """Some megabytes of whole lines, for a download."""
        start, raw = logfile.read(self.folder, cursor, LARGE_PAGE_BYTES)
        if len(raw) == LARGE_PAGE_BYTES and b"\n" in raw:
            raw = raw[: raw.rfind(b"\n") + 1]
        return self._result(cleaning.clean(raw), start + len(raw), start - cursor)

    def tail(self, lines: int, max_bytes: int, cursor: int = 0) -> LogPage:
        page, _ = self.tail_and_whether_whole(lines, max_bytes, cursor)
        return page

    def tail_and_whether_whole(self, lines: int, max_bytes: int, cursor: int = 0) -> tuple[LogPage, bool]:
        """The log's end, and whether that is all of it from `cursor` on."""
        room = min(max_bytes, PAGE_CHARACTERS)
        pieces = logfile.segments(self.folder)
        first, end = _unbroken_end(pieces)
        if cursor > self.end():
            raise _past_the_end(cursor, self.end())
        text, next_cursor, has_all = self._enough_of_the_end(max(first, cursor), end, lines, room)
        last_lines = re.findall(r"[^\n]*\n|[^\n]+", text)[-lines:]
        still_readable = sum(max(0, stop - max(start, cursor)) for start, stop in pieces if start < first)
        lost = max(0, first - cursor) - still_readable
        shown = _ending("".join(last_lines), room)
        is_whole = has_all and first <= cursor and shown == text
        return self._result(shown, next_cursor, lost), is_whole

    def _enough_of_the_end(self, floor: int, end: int, lines: int, room: int) -> tuple[str, int, bool]:
        """Text from before `end` that fills `lines` or `room`, or reaches back to `floor`.

        With it come the cursor after it, and whether it does reach back.
        """
        window = room + cleaning.LONGEST_ESCAPE
        while True:
            size = min(window, max(0, end - floor))
            start, raw = logfile.read(self.folder, max(floor, end - window), size)
            if self.final_end is None:
                raw = cleaning.complete(raw)
            next_cursor = start + len(raw)
            if end - window <= floor:
                return cleaning.clean(raw), next_cursor, True
            # The window may begin within a line, an escape sequence or a character.
            second_line = raw.find(b"\n", 0, cleaning.LONGEST_ESCAPE) + 1
            text = cleaning.clean(raw[second_line:].lstrip(_CONTINUATIONS))
            if window >= WIDEST_WINDOW or len(text) >= room or text.count("\n") > lines:
                return text, next_cursor, False
            window *= 16

    def scan(self, pattern: str, cursor: int = 0, *, eager: bool = False) -> "Scan":
        from mcp_server.activities.logs.matching import Scan

        return Scan(self.folder, pattern, cursor, self.final_end is not None, eager)

    def search(
        self, pattern: str, cursor: int, max_bytes: int, last: int | None = None, context: int = 0
    ) -> LogPage:
        """The matching lines from `cursor` on, with `context` lines around each; with `last`, only the last ones."""
        room = min(max_bytes, PAGE_CHARACTERS // 2)
        with giving_up():
            if last:
                scan, hits = self._last_hits(pattern, cursor, last)
                text, cursors = self._show(hits, context, room=None)
                text = _ending(text, room)
                listed_cursors = cursors[-MOST_CURSORS:]
            else:
                scan = self.scan(pattern, cursor)
                text, cursors = self._show(scan.hits(PAUSE_AFTER_SECONDS), context, room)
                text, _ = cleaning.take(text.encode(), room)
                listed_cursors = cursors[:MOST_CURSORS]
        page = self._result(text, scan.cursor, scan.skipped)
        page.matches = Matches(count=len(cursors), cursors=listed_cursors)
        return page

    def _show(self, hits: Iterable["Hit"], context: int, room: int | None) -> tuple[str, list[int]]:
        """The text and the cursors of as many hits as fit in `room` bytes, but of one at least."""
        parts: list[str] = []
        cursors = []
        shown_to = 0
        size = 0
        for hit in hits:
            if context:
                text, shown_to = self._with_context(hit, context, shown_to)
            else:
                text = f"{hit.text}\n"
            size += len(text.encode())
            if parts and room is not None and size > room:
                break
            parts.append(text)
            cursors.append(hit.start)
        return "".join(parts), cursors

    def _last_hits(self, pattern: str, cursor: int, count: int) -> tuple["Scan", Iterable["Hit"]]:
        """Looks further and further back from the end."""
        end = self.end()
        reach = WIDEST_WINDOW // 4
        while True:
            start = max(cursor, end - reach)
            if start > cursor:  # Begin with a whole line.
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
        lines = []
        context_start = hit.start - sum(map(len, before))
        if 0 < shown_to < context_start:
            lines.append("--")
        lines += [_as_context(line) for line in before]
        if hit.start >= shown_to:
            lines.append(hit.text)
        position = hit.end
        for line in after:
            if position >= shown_to:
                lines.append(_as_context(line))
            position += len(line)
        return "".join(f"{line}\n" for line in lines), max(position, shown_to)

    def _resumes_after_gap(self, position: int) -> bool:
        next_kept, _ = logfile.read(self.folder, position, 1)
        return next_kept > position

    def _result(self, text: str, cursor: int, skipped: int) -> LogPage:
        if self.final_end is not None and not logfile.has_more(self.folder, cursor):
            lost = max(0, self.final_end - cursor)  # Pruned, or never written to a full disk.
            return LogPage(text=text, next_cursor=cursor + lost, eof=True, skipped_bytes=skipped + lost)
        return LogPage(text=text, next_cursor=cursor, eof=False, skipped_bytes=skipped)


def _unbroken_end(pieces: list[tuple[int, int]]) -> tuple[int, int]:
    """The start and the end of what follows the log's last gap."""
    if not pieces:
        return 0, 0
    first, end = pieces[-1]
    for start, stop in reversed(pieces[:-1]):
        if stop == first:
            first = start
    return first, end


def _as_context(line: bytes) -> str:
    return excerpt(cleaning.clean_line(line.rstrip(b"\n")), 2000)


def _ending(text: str, room: int) -> str:
    """The end of `text` that fits in `room` bytes and in a result, with at least one character."""
    text = text.encode()[-room:].decode(errors="ignore") or text[-1:]
    while True:
        size_as_json = len(dumps(text))
        if size_as_json <= PAGE_CHARACTERS + 2:
            return text
        fitting = len(text) * PAGE_CHARACTERS // size_as_json
        text = text[-fitting:]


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

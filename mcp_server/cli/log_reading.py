"""Reading an activity's log, page by page."""

import io
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from mcp_server.cli.shared import Data, Person


def log_pages(
    me: Person, activity_id: str, *, follow: bool, tail: int | None, **search: Any
) -> Iterator[Data]:
    """With `tail`, the first page holds just that many last lines."""
    if tail is None:
        yield from _pages_from(me, activity_id, 0, search, follow=follow)
        return
    page = me.call("activity.readLogs", activityId=activity_id, tailLines=tail, **search)
    may_be_cut_short = page["text"].count("\n") <= tail and len(page["text"].encode()) > 8000
    if may_be_cut_short:  # One page may not have held them.
        page = _last_lines(_pages_from(me, activity_id, 0, search, follow=False), tail)
    yield page
    if follow and not page["eof"]:
        yield from _pages_from(me, activity_id, page["nextCursor"], search, follow=True)


def _pages_from(me: Person, activity_id: str, cursor: int, search: Data, *, follow: bool) -> Iterator[Data]:
    while True:
        page = me.call("activity.readLogs", activityId=activity_id, cursor=cursor, **search)
        yield page
        has_caught_up = page["nextCursor"] == cursor
        cursor = page["nextCursor"]
        if page["eof"] or (has_caught_up and not follow):
            return
        if has_caught_up:
            time.sleep(0.1)


def _last_lines(pages: Iterator[Data], wanted_count: int) -> Data:
    """The last page, with the last lines of all pages as its text. Only the texts that hold those are kept."""
    texts: deque[str] = deque()
    line_count = 0
    skipped_bytes = 0
    for page in pages:
        skipped_bytes += page["skippedBytes"]
        if page["skippedBytes"] and page["text"]:  # The last lines all come after the gap.
            texts.clear()
            line_count = 0
        texts.append(page["text"])
        line_count += page["text"].count("\n")
        while line_count - texts[0].count("\n") > wanted_count:
            line_count -= texts.popleft().count("\n")
    lines = io.StringIO("".join(texts)).readlines()
    return {**page, "text": "".join(lines[-wanted_count:]), "skippedBytes": skipped_bytes}

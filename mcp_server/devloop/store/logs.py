"""The append-only NDJSON files. No read or append costs more than the lines that it is about."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from logging.handlers import TimedRotatingFileHandler
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from mcp_server.base import clock
from mcp_server.devloop.models import Event, Record, Source
from mcp_server.host.wire import excerpt, printable

R = TypeVar("R", bound=Record)

TIMELINE = "timeline.ndjson"
BUGS = "bugs.ndjson"
CHANGELOG = "changelog.ndjson"
EVENT_BYTES = 1000


def is_torn(path: Path) -> bool:
    """Whether the last line lacks its end."""
    with suppress(OSError), open(path, "rb") as file:  # An absent or empty file is whole.
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
    return False


def parse(model: type[R], line: bytes) -> R | None:
    """None for a line that was torn."""
    try:
        return model.model_validate_json(line)
    except ValidationError:
        return None


def lines_from(path: Path, start: int = 0) -> Iterator[tuple[bytes, int]]:
    """Each line, with the offset of the next."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(start)
        for line in file:
            start += len(line)
            yield line, start


def lines_before(path: Path, end: int | None = None) -> Iterator[tuple[bytes, int]]:
    """Each line from the last to the first, with its own offset."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        end = size if end is None else min(end, size)
        position = end
        rest = b""
        while position:
            length = min(position, 16_384)
            position = file.seek(position - length)
            lines = (file.read(length) + rest).splitlines(keepends=True)
            # Unless the block begins the file, its first line may have begun in the block before.
            rest = lines.pop(0) if position else b""
            for line in reversed(lines):
                end -= len(line)
                yield line, end


def event_line(
    source: Source, kind: str, summary: str, ref: str | None, payload: dict[str, Any]
) -> tuple[str, dict[str, str]]:
    """A line of the timeline, and the file that holds the event in full if the line cannot."""
    summary = printable(summary)
    event = Event(
        ts=int(time.time()),
        source=source,
        kind=kind,
        ref=ref,
        summary=excerpt(summary, 280),
        payload=payload or None,
    )
    line = event.dumps(None)
    if event.summary == summary and len(line.encode()) <= EVENT_BYTES:
        return line, {}
    name = f"timeline/{event.ts}-{os.urandom(4).hex()}.json"
    whole = event.model_copy(update={"summary": summary}).dumps()
    event.payload = {"full_ref": name}
    if ref:
        event.ref = excerpt(ref, 100)
    line = event.dumps(None)
    while len(line.encode()) > EVENT_BYTES:
        event.summary = excerpt(event.summary, len(event.summary) * 3 // 4)
        line = event.dumps(None)
    return line, {name: whole}


def stream(folder: Path, text: str) -> None:
    """Add to stream.log, which tells what the drivers were given and did. Unlike the timeline, it keeps seven days."""
    handler = TimedRotatingFileHandler(
        folder / "stream.log", "midnight", backupCount=6, encoding="utf-8", utc=True
    )
    with closing(handler) as log:
        log.handle(logging.makeLogRecord({"msg": f"{clock.now()} {printable(text)}"}))

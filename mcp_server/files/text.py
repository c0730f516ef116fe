"""Reading and changing text files, so that what was not asked to change stays byte for byte."""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcp_server.base.errors import Code, MoorageError
from mcp_server.host.wire import excerpt

MAX_FILE_BYTES = 16 * 1024 * 1024


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Put the operating system's refusals in terms of the path that the caller gave."""
    try:
        yield
    except FileNotFoundError:
        raise MoorageError("NOT_FOUND", f"There is no {excerpt(name)}.", "See files.list.") from None
    except FileExistsError:
        raise MoorageError(
            "INVALID_ARGUMENT", f"{excerpt(name)}: one of its folders is a file.", "See files.list."
        ) from None
    except OSError as problem:
        code: Code = "INVALID_ARGUMENT"
        if isinstance(problem, PermissionError):
            code = "PERMISSION_DENIED"
        raise MoorageError(
            code, f"{excerpt(name)}: {problem.strerror}.", "Check the path, its folders and the disk."
        ) from None


def read_bytes(path: Path, name: str) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe, a socket or a device"
        raise MoorageError("INVALID_ARGUMENT", f"{name} is {kind}, not a file.", "See files.list.")
    check_size(status.st_size, name)
    return path.read_bytes()


def check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise MoorageError(
            "LIMIT_EXCEEDED", f"{name} comes to {size:,} bytes; the limit is 16 MiB.", "Use a command on it."
        )


def check_writable(path: Path, name: str) -> None:
    """Replacing a file needs no right to the file itself, so its being read-only has to be asked about."""
    if path.exists() and not os.access(path, os.W_OK):
        raise MoorageError(
            "PERMISSION_DENIED", f"{name} is read-only.", "Leave it, or have its mode changed."
        )


def decode(data: bytes, name: str) -> str:
    try:
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    raise MoorageError(
        "INVALID_ARGUMENT",
        f"{name} is not UTF-8 text: it is binary, or in another encoding.",
        "Use a command on it.",
    )


def _line_end(data: bytes) -> bytes | None:
    """The one that most lines have."""
    if b"\n" not in data:
        return None
    if data.count(b"\r\n") * 2 > data.count(b"\n"):
        return b"\r\n"
    return b"\n"


def _with_line_end(data: bytes, end: bytes | None) -> bytes:
    if end is None:
        return data
    return data.replace(b"\r\n", b"\n").replace(b"\n", end)


def rewritten(before: bytes, content: str) -> bytes:
    """`content`, with the byte order mark of the file that it replaces, and its CRLFs unless it has its own."""
    data = content.encode()
    if b"\r\n" not in data:
        data = _with_line_end(data, _line_end(before))
    if before.startswith(codecs.BOM_UTF8) and not data.startswith(codecs.BOM_UTF8):
        return codecs.BOM_UTF8 + data
    return data


def edited(before: bytes, name: str, old: str, new: str, *, everywhere: bool) -> tuple[bytes, int]:
    """The file with `old` replaced, and how many times. Either line end matches either."""
    decode(before, name)  # It refuses a file that is not text.
    # Searched with plain line ends, so that the time stays linear; `original` leads back to the file's own.
    plain = before.replace(b"\r\n", b"\n")
    wanted = old.encode().replace(b"\r\n", b"\n")
    count = plain.count(wanted)
    if not count:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{name} does not hold the text of `old`.",
            "Read it again, and copy the text exactly.",
        )
    first = plain.find(wanted)
    # `count` leaves out an occurrence that overlaps the one before it.
    if not everywhere and plain.find(wanted, first + 1) >= 0:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{name} holds the text of `old` {max(count, 2)} times.",
            "Add the lines around it until it is unique, or pass replaceAll: true.",
        )
    replacement = _with_line_end(new.encode(), _line_end(before))
    check_size(len(before) + count * (len(replacement) - len(wanted)), name)
    result = bytearray()
    original = _CrlfReader(before)
    position = 0
    for _ in range(count):
        start = plain.find(wanted, position)
        result += original.take(start - position)
        original.take(len(wanted))
        result += replacement
        position = start + len(wanted)
    result += original.take(len(plain) - position)
    return bytes(result), count


class _CrlfReader:
    """Reads through a file in lengths that count a CRLF as one byte."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0
        self.returns = (match.start() for match in re.finditer(b"\r\n", data))
        self.next_return = next(self.returns, None)

    def take(self, length: int) -> bytes:
        start = self.position
        end = start + length
        while self.next_return is not None and self.next_return < end:
            end += 1
            self.next_return = next(self.returns, None)
        self.position = end
        return self.data[start:end]

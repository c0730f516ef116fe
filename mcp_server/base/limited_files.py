"""Reading a file that a person or another program wrote, and that may be of any size or kind."""

import os
import stat
from pathlib import Path

from mcp_server.base.errors import MoorageError

MIB = 1024 * 1024


def read_bytes(path: Path, limit: int = MIB) -> bytes:
    """Refuses a file past `limit`, and a device or a pipe, without reading it. Raises OSError as `open` does."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise MoorageError(
                "INVALID_ARGUMENT", f"{path} is a device or a pipe, not a file.", "Replace it with a file."
            )
        if status.st_size > limit:
            raise MoorageError(
                "LIMIT_EXCEEDED", f"{path} is over the limit of {limit / MIB:g} MiB.", "Make it smaller."
            )
        return file.read(limit)


def read_text(path: Path, limit: int = MIB) -> str:
    """UTF-8, with or without a byte order mark, and with plain line ends. Raises UnicodeDecodeError."""
    return read_bytes(path, limit).decode("utf-8-sig").replace("\r\n", "\n")

"""Other programs' SQLite databases, as files. A database's newest rows may lie in a *companion* file beside it."""

import errno
import sqlite3
from contextlib import closing
from pathlib import Path

_COMPANION_ENDINGS = ("-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"


def companions_of(path: str) -> list[str]:
    return [path + ending for ending in _COMPANION_ENDINGS]


def database_of(path: str) -> str | None:
    """The file whose companion this would be, by its name alone."""
    if path.endswith(_COMPANION_ENDINGS):
        return path.rpartition("-")[0]
    return None


def is_database(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return content.read(len(_HEADER)) == _HEADER


def has_rows_beside_it(file: Path) -> bool:
    companions = [Path(path) for path in companions_of(str(file))]
    return is_database(file) and any(companion.exists() for companion in companions)


def copy(source: Path, target: Path) -> None:
    """Copy a database that may be in use, into one file. Raises OSError."""
    try:
        with (
            closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as original,
            closing(sqlite3.connect(target)) as duplicate,
        ):
            # A backup would wait for a writer for ever. A read gives up after some seconds.
            original.executescript("BEGIN; SELECT count(*) FROM sqlite_master")
            original.backup(duplicate)
    except sqlite3.Error as problem:
        raise OSError(errno.EIO, str(problem)) from problem

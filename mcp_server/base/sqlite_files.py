"""Other programs' SQLite databases, as files. A database's newest rows may lie in a *companion* file beside it."""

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

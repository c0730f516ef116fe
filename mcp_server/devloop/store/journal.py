"""A write that spans files. It is stored whole first, so whoever comes next can finish it after a crash."""

import json
import os
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from mcp_server.base.atomic import write_atomic

JOURNAL = ".journal.json"


@dataclass
class Change:
    """Paths are relative to the loop's folder. Moves come first, then writes, then appends."""

    moves: dict[str, str] = field(default_factory=dict)
    writes: dict[str, str | None] = field(default_factory=dict)
    """None removes the file."""
    appends: dict[str, str] = field(default_factory=dict)
    sweeps: list[str] = field(default_factory=list)
    """Scratch folders, which go last: until the change is stored, what they hold may be needed again."""
    offsets: dict[str, int] = field(default_factory=dict)
    """Where each append begins, so that repeating it adds only what is missing."""

    def __bool__(self) -> bool:
        return bool(self.moves or self.writes or self.appends or self.sweeps)


def commit(folder: Path, change: Change) -> None:
    for name in change.appends:
        path = folder / name
        change.offsets[name] = path.stat().st_size if path.exists() else 0
    write_atomic(folder / JOURNAL, json.dumps(asdict(change)))
    _apply(folder, change)


def is_pending(folder: Path) -> bool:
    return (folder / JOURNAL).exists()


def recover(folder: Path) -> None:
    if is_pending(folder):
        _apply(folder, Change(**json.loads((folder / JOURNAL).read_bytes())))


def _apply(folder: Path, change: Change) -> None:
    for source, target in change.moves.items():
        if (folder / source).exists() and not (folder / target).exists():
            (folder / target).parent.mkdir(parents=True, exist_ok=True)
            (folder / source).rename(folder / target)
    for name, text in change.writes.items():
        if text is None:
            (folder / name).unlink(missing_ok=True)
        else:
            write_atomic(folder / name, text.encode(errors="replace"))
    for name, text in change.appends.items():
        _append(folder / name, text.encode(errors="replace"), change.offsets[name])
    for name in change.sweeps:
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / JOURNAL).unlink()


def _append(path: Path, data: bytes, offset: int) -> None:
    with open(path, "a+b") as file:
        file.seek(offset)
        written = file.read(len(data))
        if data.startswith(written):  # Nothing is there yet, or what a crashed attempt wrote.
            file.write(data[len(written) :])
        else:
            file.write(b"\n" + data)
        file.flush()
        os.fsync(file.fileno())

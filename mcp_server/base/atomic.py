"""Writes that a reader, or a crash, sees whole or not at all."""

import os
from pathlib import Path


def write_atomic(path: Path, data: bytes | str, *, mode: int | None = None, sync: bool = True) -> None:
    """Replace `path`. It keeps its mode unless one is given. Without `sync` a power cut may lose it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if mode is None and path.exists():
        mode = path.stat().st_mode & 0o7777
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666), "wb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)

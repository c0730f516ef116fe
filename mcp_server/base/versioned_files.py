"""Small JSON files in the state directory. Each carries its format, and a newer one is refused untouched."""

import json
from pathlib import Path
from typing import Any

from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError


def read(file: Path, known_format: int) -> dict[str, Any] | None:
    """None if the file is absent."""
    try:
        stored = dict(json.loads(file.read_bytes()))
        is_newer = stored["format"] > known_format
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError):
        raise MoorageError("INVALID_STATE", f"{file} is damaged.", "Restore it, or move it aside.") from None
    if is_newer:
        raise MoorageError(
            "INVALID_STATE",
            f"{file} was written by a newer Moorage, and was left untouched.",
            "Upgrade Moorage.",
        )
    return stored


def write(file: Path, known_format: int, fields: dict[str, Any]) -> None:
    """Only its owner can read it."""
    read(file, known_format)  # A newer one must not be overwritten.
    write_atomic(file, json.dumps({"format": known_format, **fields}), mode=0o600)

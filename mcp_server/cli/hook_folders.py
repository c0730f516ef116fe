"""Which folder a hook's event is about. `quick_hook` needs this, so it imports only the standard library."""

import os
from pathlib import Path
from typing import Any


def of_tool(event: dict[str, Any]) -> Path:
    """Where the tool will work: the folder of the file that it edits, or else the client's."""
    tool_input = event.get("tool_input") or {}
    edited = tool_input.get("file_path") or tool_input.get("notebook_path") or "."
    # A link may lead into another checkout, and that is where the bytes will be overwritten.
    path = Path(os.path.realpath(Path(event["cwd"], edited)))
    return nearest_existing(path)


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.is_dir())

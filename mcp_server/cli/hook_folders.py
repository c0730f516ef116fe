"""Which folders a hook's event is about. A hook asks before each command, so it imports only the standard library."""

import os
import re
from pathlib import Path
from typing import Any

PATCH_TOOL = "apply_patch"
"""Codex's tool for edits. One patch can change files in several checkouts."""
_FILE_IN_A_PATCH = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
_PLACE_FIELDS = ("file_path", "notebook_path", "path", "dir_path", "workdir", "working_directory", "cwd")
"""What the clients' tools call the file that they change, or the folder that they run in."""


def of_tool(clients_folder: str, payload: dict[str, Any]) -> set[Path]:
    """Where the tool will work: the folders that its input names, or else the client's."""
    start = Path(clients_folder, payload.get("cwd") or ".")
    # A link may lead into another checkout, and that is where the bytes will be overwritten.
    paths = [os.path.realpath(start / place) for place in _places(payload) or ["."]]
    return {nearest_existing(Path(path)) for path in paths}


def _places(payload: dict[str, Any]) -> list[str]:
    given = tool_input(payload)
    if payload.get("tool_name") == PATCH_TOOL:
        return [path.strip() for path in _FILE_IN_A_PATCH.findall(str(given.get("command")))]
    return [str(given[field]) for field in _PLACE_FIELDS if given.get(field)]


def tool_input(payload: dict[str, Any]) -> dict[str, Any]:
    given = payload.get("tool_input")
    return given if isinstance(given, dict) else {}


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.isdir(folder))

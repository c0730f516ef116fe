"""A project as a draft sees it: the files that a new worktree will have, and the commands drafted from them."""

import json
import posixpath
import shlex
import shutil
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mcp_server.base import limited_files
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import excerpt
from mcp_server.vcs import status
from mcp_server.vcs.working_tree import WorkingTree


class Line(NamedTuple):
    """One drafted command."""

    command: str
    source: str
    """The file that it came from."""


@dataclass
class Recipe:
    """How one folder of the project is set up and tested. Its commands run in that folder."""

    setup: list[Line] = field(default_factory=list)
    check: list[Line] = field(default_factory=list)
    run_prefix: str = ""
    """Goes before a command that needs the installed packages, such as `uv run `."""


class Project:
    def __init__(self, root: Path, git_dir: Path, search_path: str | None = None) -> None:
        self._search_path = search_path
        self.root = root
        self._tree = WorkingTree(root, git_dir)
        self.paths = status.tracked(root).paths
        """Only what git tracks. A lock file that is ignored is in no worktree."""
        self.notes: list[str] = []
        """What could not be drafted, and why."""

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def program(self, name: str) -> str | None:
        """Where the person's PATH has it."""
        return shutil.which(name, path=self._search_path)

    def ignores(self, path: str) -> bool:
        return path in self._tree.ignores([path])

    def text(self, path: str) -> str:
        """Empty if it is absent or cannot be read. A link is not followed out of the checkout."""
        file = self.root / path
        if not file.is_file() or not file.resolve().is_relative_to(self.root):
            return ""
        try:
            return limited_files.read_text(file).replace("\r\n", "\n")
        except (OSError, ValueError, MoorageError) as problem:
            self._note_unreadable(path, problem)
            return ""

    def table(self, path: str) -> dict[str, Any]:
        """A JSON, TOML or YAML file. Empty if it is absent or faulty."""
        text = self.text(path)
        if not text.strip():
            return {}
        try:
            content = _PARSERS[posixpath.splitext(path)[1]](text)
        except (ValueError, RecursionError) as problem:
            self._note_unreadable(path, problem)
            return {}
        return table_at(content)

    def _note_unreadable(self, path: str, problem: Exception) -> None:
        why = excerpt(" ".join(str(problem).split()), 200).rstrip(".")
        self.note(f"{path} cannot be read, so nothing was drafted from it: {why}.")


def _parse_yaml(text: str) -> Any:
    import yaml

    try:
        # This loader makes only strings, lists and dicts, so `on:` stays a word.
        return yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError as problem:
        raise ValueError(problem) from None


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".json": json.loads,
    ".toml": tomllib.loads,
    "": tomllib.loads,  # A Pipfile.
    ".yml": _parse_yaml,
    ".yaml": _parse_yaml,
}


def value_at(content: Any, *keys: str) -> Any:
    """None unless each key leads through a table. A user's file may have any shape."""
    for key in keys:
        if not isinstance(content, dict):
            return None
        content = content.get(key)
    return content


def table_at(content: Any, *keys: str) -> dict[str, Any]:
    value = value_at(content, *keys)
    return value if isinstance(value, dict) else {}


def list_at(content: Any, *keys: str) -> list[Any]:
    """One text counts as a list of one."""
    value = value_at(content, *keys)
    if isinstance(value, str):
        return [value]
    return value if isinstance(value, list) else []


def texts_at(content: Any, *keys: str) -> list[str]:
    return [item for item in list_at(content, *keys) if isinstance(item, str)]


@dataclass(frozen=True)
class Folder:
    """A folder of the project. Its methods take names from there."""

    project: Project
    path: str
    """Empty for the root."""

    def full(self, name: str) -> str:
        return posixpath.join(self.path, name)

    def has(self, name: str) -> bool:
        return self.full(name) in self.project.paths

    def first_of(self, *names: str) -> str | None:
        return next(filter(self.has, names), None)

    def names(self) -> list[str]:
        """All the files under it."""
        prefix = self.full("")
        return sorted(path.removeprefix(prefix) for path in self.project.paths if path.startswith(prefix))

    def text(self, name: str) -> str:
        if not self.has(name):
            return ""
        return self.project.text(self.full(name))

    def table(self, name: str) -> dict[str, Any]:
        if not self.has(name):
            return {}
        return self.project.table(self.full(name))

    def line(self, command: str, name: str) -> Line:
        return Line(command, self.full(name))

    def from_root(self, command: str) -> str:
        """The command, as it is typed in the checkout's root."""
        if not self.path:
            return command
        folder = f"./{self.path}" if self.path.startswith("-") else self.path
        return f"(cd {shlex.quote(folder)} && {command})"

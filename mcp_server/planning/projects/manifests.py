"""What a folder is built with, by rule, from the manifests at its top. No source file is opened."""

import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import printable

MAX_MANIFEST_BYTES = 1024 * 1024

MARKERS = {
    "rust": ("cargo.toml",),
    "go": ("go.mod", "go.work"),
    "python": ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "pipfile"),
    "java": ("pom.xml", "build.gradle", "build.gradle.kts"),
    "csharp": ("*.csproj", "*.sln", "*.slnx"),
    "ruby": ("gemfile",),
    "php": ("composer.json",),
    "swift": ("package.swift",),
    "dart": ("pubspec.yaml",),
    "elixir": ("mix.exs",),
    "cmake": ("cmakelists.txt",),
    "node": ("package.json",),
    "typescript": ("tsconfig.json",),
    "angular": ("angular.json",),
    "svelte": ("svelte.config.*",),
    "next": ("next.config.*",),
    "vite": ("vite.config.*",),
    "tauri": ("src-tauri", "tauri.conf.json"),
}
"""Names in lower case."""

DEPENDENCIES = {
    "typescript": "typescript",
    "react": "react",
    "vue": "vue",
    "@angular/core": "angular",
    "svelte": "svelte",
    "next": "next",
    "vite": "vite",
    "@tauri-apps/api": "tauri",
    "tauri": "tauri",
    "django": "django",
    "fastapi": "fastapi",
    "flask": "flask",
}

_PARSERS: dict[str, Callable[[str], Any]] = {
    "package.json": json.loads,
    "pyproject.toml": tomllib.loads,
    "cargo.toml": tomllib.loads,
}
_DEPENDENCY_LISTS = (
    "dependencies",
    "devDependencies",
    "peerDependencies",
    "project.dependencies",
    "tool.poetry.dependencies",
)
_SUMMARIES = ("description", "project.description", "tool.poetry.description", "package.description")
_MONOREPO_FILES = {"pnpm-workspace.yaml", "lerna.json", "turbo.json", "nx.json", "go.work"}
_MEMBER_LISTS = ("workspaces", "workspaces.packages", "workspace.members", "tool.uv.workspace.members")


@dataclass(frozen=True)
class Survey:
    stack: list[str]
    summary: str
    """The description that a manifest gives, if any."""
    members: list[str]
    """For a monorepo, the patterns of its packages' folders."""


def entries(folder: Path) -> dict[str, Path]:
    """The folder's children, by their names in lower case."""
    try:
        return {child.name.lower(): child for child in sorted(folder.iterdir())}
    except OSError as problem:
        raise MoorageError(
            "TARGET_UNAVAILABLE", f"{folder} cannot be listed ({problem.strerror}).", "Check its permissions."
        ) from None


def survey(folder: Path) -> Survey:
    found = entries(folder)
    documents = [_read(found[name], parse) for name, parse in _PARSERS.items() if name in found]

    def gathered(keys: tuple[str, ...]) -> list[Any]:
        return [_dig(document, key) for document in documents for key in keys]

    stack = [
        name
        for name, patterns in MARKERS.items()
        if any(fnmatch(entry, pattern) for pattern in patterns for entry in found)
    ]
    needed = {
        re.split(r"[^\w@/.-]", item.lower(), maxsplit=1)[0]
        for listed in gathered(_DEPENDENCY_LISTS)
        if isinstance(listed, list | dict)
        for item in listed
        if isinstance(item, str)
    }
    stack += [name for package, name in DEPENDENCIES.items() if package in needed]
    members = [
        item
        for listed in gathered(_MEMBER_LISTS)
        if isinstance(listed, list)
        for item in listed
        if isinstance(item, str)
    ]
    if members or _MONOREPO_FILES.intersection(found):
        members += ["packages/*", "apps/*"]
    summary = next((text.strip() for text in gathered(_SUMMARIES) if isinstance(text, str)), "")
    return Survey(list(dict.fromkeys(stack)), printable(summary[:1000]), members)


def _dig(document: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _read(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise ValueError("it is not a file")
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise ValueError("it is over the limit of 1 MiB")
        document = parse(path.read_text("utf-8-sig"))
        if not isinstance(document, dict):
            raise ValueError("it does not hold an object")
    except (OSError, ValueError, RecursionError) as problem:
        plainly = {UnicodeDecodeError: "it is not UTF-8", RecursionError: "it is nested too deeply"}
        why = plainly.get(type(problem), problem)
        raise MoorageError(
            "INVALID_DOCUMENT",
            f"The manifest {path} cannot be read: {why}.",
            "Correct that file, or pass `stack` so that it is not read.",
            details={"path": str(path)},
        ) from None
    return document

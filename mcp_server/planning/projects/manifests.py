"""What a folder is built with, by rule, from the manifests at its top. No source file is opened."""

import json
import re
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import printable

MAX_MANIFEST_BYTES = 1024 * 1024

Document = dict[str, Any]
"""A manifest, parsed."""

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
    children = entries(folder)
    documents = [_read(children[name], parse) for name, parse in _PARSERS.items() if name in children]
    stack = _stack_by_markers(children) + _stack_by_dependencies(documents)
    members = _member_patterns(documents)
    if members or _MONOREPO_FILES.intersection(children):
        members += ["packages/*", "apps/*"]
    return Survey(list(dict.fromkeys(stack)), _summary(documents), members)


def _stack_by_markers(names: Collection[str]) -> list[str]:
    stack = []
    for technology, patterns in MARKERS.items():
        if any(fnmatch(name, pattern) for pattern in patterns for name in names):
            stack.append(technology)
    return stack


def _stack_by_dependencies(documents: list[Document]) -> list[str]:
    packages: set[str] = set()
    for requirements in _values_at(documents, _DEPENDENCY_LISTS):
        if isinstance(requirements, list | dict):
            packages.update(_package_of(text) for text in requirements if isinstance(text, str))
    return [technology for package, technology in DEPENDENCIES.items() if package in packages]


def _package_of(requirement: str) -> str:
    """`Django>=4` is `django`."""
    return re.split(r"[^\w@/.-]", requirement.lower(), maxsplit=1)[0]


def _member_patterns(documents: list[Document]) -> list[str]:
    patterns: list[str] = []
    for members in _values_at(documents, _MEMBER_LISTS):
        if isinstance(members, list):
            patterns.extend(member for member in members if isinstance(member, str))
    return patterns


def _summary(documents: list[Document]) -> str:
    for text in _values_at(documents, _SUMMARIES):
        if isinstance(text, str):
            return printable(text.strip()[:1000])
    return ""


def _values_at(documents: list[Document], dotted_keys: tuple[str, ...]) -> list[Any]:
    return [_dig(document, dotted) for document in documents for dotted in dotted_keys]


def _dig(document: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document


def _read(path: Path, parse: Callable[[str], Any]) -> Document:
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

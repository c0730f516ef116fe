"""A project's description: by a model from the README, the manifests and the names of folders, else from a manifest."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from mcp_server.base import generated
from mcp_server.base.errors import MoorageError
from mcp_server.base.secret_search import in_workspace
from mcp_server.base.secrets import Secrets
from mcp_server.host.host import Host
from mcp_server.host.wire import printable
from mcp_server.planning import asking
from mcp_server.planning.fields import Labels, Text
from mcp_server.planning.projects import manifests

README_CHARACTERS = 8000
MANIFEST_CHARACTERS = 2000
_READMES = ("readme.md", "readme.rst", "readme.txt", "readme")
_MANIFESTS = (
    "package.json",
    "pyproject.toml",
    "cargo.toml",
    "go.mod",
    "pom.xml",
    "composer.json",
    "pubspec.yaml",
)

_FRONT_MATTER = re.compile(r"\A\s*---\n.*?\n---\n", re.DOTALL)
_BADGE = re.compile(r"shields\.io|badge|codecov\.io|travis-ci\.|circleci\.com", re.IGNORECASE)
_CONTENTS_ENTRY = re.compile(r"\s*+(?:[-*+]|\d++\.)\s++\[[^\]]*+\]\(#[^)]*+\)\s*+$")


class Described(BaseModel):
    description: Annotated[Text, Field(pattern=r"\S")]
    stack: Labels = []


@dataclass(frozen=True)
class Findings:
    values: dict[str, Any]
    """Fields of the project."""
    note: str | None = None


def by_rules(folder: Path, given: dict[str, Any]) -> Findings:
    """What the manifests say, under whatever was given. With `stack` given, they are not read."""
    if "stack" in given:
        return Findings(given)
    survey = manifests.survey(folder)
    detected: dict[str, Any] = {"stack": survey.stack}
    if survey.summary and "description" not in given:
        detected |= {"description": survey.summary, "described_by": "rules"}
    return Findings(detected | given)


def by_model(host: Host, folder: Path, rules: Findings, seconds: float) -> Findings:
    """The rules' findings, improved by a model if one answers in time."""
    material = sample(folder)
    if not material:
        return Findings(
            rules.values, "No model was asked: there is no README or manifest to describe it from."
        )
    try:
        answer = asking.for_data(host, "describe", material, Described, seconds)
    except MoorageError as error:
        return Findings(rules.values, f"The rules stood in for a model. {error.message}")
    stack = dict.fromkeys([*rules.values["stack"], *map(str.lower, answer.stack)])
    described = {
        "description": answer.description.strip(),
        "described_by": "model",
        "stack": list(stack)[:30],
    }
    return Findings(rules.values | described)


def sample(folder: Path) -> str:
    """What a model is shown. It is empty for a folder with no text in a README or a manifest."""
    children = manifests.entries(folder)
    texts: dict[Path, str] = {}
    readmes = [children[name] for name in _READMES if name in children]
    if readmes:
        texts[readmes[0]] = without_noise(_start_of(readmes[0], folder))[:README_CHARACTERS]
    for name in _MANIFESTS:
        if name in children:
            texts[children[name]] = _start_of(children[name], folder)[:MANIFEST_CHARACTERS]
    sections = [f"=== {path.name} ===\n{text}" for path, text in texts.items() if text.strip()]
    if not sections:
        return ""
    tree = "\n".join(islice(_folders(folder, 2), 80))
    if tree:
        sections.append(f"=== folders ===\n{tree}")
    return "\n\n".join(sections)


def _folders(folder: Path, depth: int, indent: str = "") -> Iterator[str]:
    """Hidden folders, links and caches are left out."""
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            if not path.is_dir() or path.is_symlink():
                continue
            if path.name.startswith(".") or path.name in generated.CACHE_FOLDERS:
                continue
            yield f"{indent}{printable(path.name)}/"
            if depth > 1:
                yield from _folders(path, depth - 1, f"{indent}  ")


def without_noise(readme: str) -> str:
    """Drop front matter, badges and the table of contents. Other images stay: they often say the most."""
    lines = _FRONT_MATTER.sub("", readme).splitlines()
    kept = [line for line in lines if not _is_badge(line) and not _CONTENTS_ENTRY.match(line)]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip()


def _is_badge(line: str) -> bool:
    has_image = "![" in line or "<img" in line
    return has_image and bool(_BADGE.search(line))


def _start_of(path: Path, folder: Path) -> str:
    # A cloned repository's README may be a link to any private file, and this text leaves the machine.
    if not (path.is_file() and path.resolve().is_relative_to(folder)):
        return ""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return Secrets.of(in_workspace(folder)).mask(file.read(64_000))
    except OSError:
        return ""

"""Finding the projects under a folder: its children, and one level of a monorepo's packages."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from mcp_server.base import generated
from mcp_server.base.errors import MoorageError
from mcp_server.planning.projects import manifests
from mcp_server.vcs import checkouts


@dataclass(frozen=True)
class Found:
    path: Path
    stack: list[str]
    package_of: Path | None = None
    problem: str | None = None


def discover(root: Path) -> Iterator[Found]:
    """`root` itself if it is a project, else those directly under it. Each is followed by its packages."""
    manifests.entries(root)  # An unreadable root is an error. An unreadable child is a row with a problem.
    itself = list(_with_packages(root))
    yield from itself
    if not (root / ".git").exists():
        listed_paths = {project.path for project in itself}
        for child in _subfolders(root):
            if child not in listed_paths:
                yield from _with_packages(child)


def key_of(project: Found) -> tuple[str, str]:
    """Sorts projects by folder, each before its packages."""
    return str(project.package_of or project.path), str(project.path)


def _with_packages(folder: Path, package_of: Path | None = None) -> Iterator[Found]:
    try:
        survey = manifests.survey(folder)
    except MoorageError as error:
        yield Found(folder, [], package_of, error.message)
        return
    if checkouts.checkout_at(folder).source == "git-worktree":  # A workspace of its repository.
        return
    if survey.stack or survey.members or (folder / ".git").exists():
        yield Found(folder, survey.stack, package_of)
    if package_of is None:
        for package in _expand(folder, survey.members):
            yield from _with_packages(package, folder)


def _expand(folder: Path, patterns: list[str]) -> list[Path]:
    """Like globs, but they cannot leave the folder, and `**` is one level. One that begins with `!` excludes."""
    subfolders_of = cache(_subfolders)
    wanted: set[Path] = set()
    unwanted = {folder}
    for pattern in set(patterns):
        level = [folder]
        for part in Path(pattern.removeprefix("!")).parts:
            children = [child for parent in level for child in subfolders_of(parent)]
            level = [child for child in children if fnmatch(child.name, part)]
        if pattern.startswith("!"):
            unwanted.update(level)
        else:
            wanted.update(level)
    return sorted(wanted - unwanted)


def _subfolders(folder: Path) -> list[Path]:
    try:
        return [child for child in sorted(folder.iterdir()) if _may_be_a_project(child)]
    except OSError:
        return []


def _may_be_a_project(path: Path) -> bool:
    if path.name.startswith(".") or path.name == "vendor" or generated.is_usually_generated(path.name):
        return False
    return path.is_dir() and not path.is_symlink()

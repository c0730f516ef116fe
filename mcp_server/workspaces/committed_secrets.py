"""Finding the secrets that Moorage knows in what is about to be committed, landed or pushed."""

import os
from collections.abc import Iterable
from pathlib import Path

from mcp_server.base.secrets import Secrets
from mcp_server.vcs import objects
from mcp_server.vcs.run import Place, Where


def in_tree(secrets: Secrets, place: Place, parents: list[str], tree: str) -> list[str]:
    """The files of `tree` that hold a secret which none of the parent commits holds, or are new and named with one."""
    changed = [path for path, how in objects.changes(place, parents[0], tree).items() if how != "D"]
    lines = secrets.lines()
    if not (lines and changed):
        return []
    holding = _new_names_holding(lines, place, changed, parents)
    for path in objects.files_holding(place, tree, lines).intersection(changed):
        content = objects.content(place, tree, path) or b""
        for line in lines:
            if line in content and not any(
                objects.files_holding(place, parent, [line]) for parent in parents
            ):
                holding.add(path)
    return sorted(holding)


def in_files(secrets: Secrets, root: Path, paths: Iterable[str], known: list[str]) -> list[str]:
    """Those of the files on the disk that hold a secret which none of the `known` commits holds."""
    lines = secrets.lines()
    if not lines:
        return []
    holding = set()
    for path in paths:
        file = root / path
        if file.is_symlink() or not file.is_file():
            continue
        content = file.read_bytes()
        for line in lines:
            if line in content and not any(objects.files_holding(root, commit, [line]) for commit in known):
                holding.add(path)
    return sorted(holding)


def in_commits(secrets: Secrets, root: Path, head: str, known: list[str]) -> list[str]:
    """The files and messages that hold a secret, in any commit under `head` and not under the `known` ones.

    A file counts even if a later commit has deleted it. A value that a known commit's files hold already is no news.
    """
    lines = secrets.lines()
    if not lines:
        return []
    places_by_line: dict[bytes, list[str]] = {}

    def search(place: str, content: bytes) -> None:
        for line in lines:
            if line in content:
                places_by_line.setdefault(line, []).append(place)

    for commit in objects.commits(root, head, *known):
        search(f"the message of {commit.id[:10]}", os.fsencode(commit.message))
    for path, content in objects.new_files(root, head, known):
        search(path, content)
    leaking = _new_names_holding(lines, root, objects.paths_changed_by_commits(root, head, *known), known)
    for line, places in places_by_line.items():
        if not any(objects.files_holding(root, commit, [line]) for commit in known):
            leaking.update(places)
    return sorted(leaking)


def _new_names_holding(lines: list[bytes], root: Where, paths: Iterable[str], known: list[str]) -> set[str]:
    """A recorded answer is often named after its request, with the key."""
    return {
        path
        for path in paths
        if any(line in os.fsencode(path) for line in lines)
        and all(objects.content(root, commit, path) is None for commit in known)
    }

"""Keeping the secrets that Moorage knows out of what it pushes."""

import os
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.host.wire import excerpt, printable
from mcp_server.vcs import objects


def refuse_in_commits(secrets: Secrets, root: Path, head: str, on_the_forge: list[str]) -> None:
    """Every new commit counts, since a push also sends a file that a later commit has deleted.

    A value that the files of a commit `on_the_forge` hold already is no news.
    """
    lines = secrets.lines()
    if not lines:
        return
    places_by_line: dict[bytes, list[str]] = {}

    def search(place: str, content: bytes) -> None:
        for line in lines:
            if line in content:
                places_by_line.setdefault(line, []).append(place)

    for commit in objects.commits(root, head, *on_the_forge):
        search(f"the message of {commit.id[:10]}", os.fsencode(commit.message))
    for path, content in objects.new_files(root, head, on_the_forge):
        search(path, content)
    leaking = _new_names_holding(lines, root, head, on_the_forge)
    for line, places in places_by_line.items():
        if not any(objects.files_holding(root, commit, [line]) for commit in on_the_forge):
            leaking.update(places)
    if leaking:
        named = excerpt(secrets.hide(printable(", ".join(sorted(leaking)))), 1000)
        raise MoorageError(
            "INVALID_STATE",
            f"A commit holds a known secret, in {named}. Nothing was pushed.",
            "Rewrite those commits without it: a later commit that removes it is not enough. "
            "If it is no secret, push the branch yourself first.",
        )


def _new_names_holding(lines: list[bytes], root: Path, head: str, on_the_forge: list[str]) -> set[str]:
    """A recorded answer is often named after its request, with the key."""
    return {
        path
        for path in objects.paths_changed_by_commits(root, head, *on_the_forge)
        if any(line in os.fsencode(path) for line in lines)
        and all(objects.content(root, commit, path) is None for commit in on_the_forge)
    }

"""The files of a target and of its candidate, as git's objects hold them. Each is read when it is first asked for."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from mcp_server.vcs import diffs, objects

_FILE_MODES = ("100644", "100755", "120000")


def _decoded(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")


class Version:
    """One commit's files."""

    def __init__(self, repository: Path, commit: str, changed: dict[str, str]) -> None:
        self.repository = repository
        self.commit = commit
        self.changed = changed
        """The blob of each file here that the other version lacks, or has otherwise."""
        self._texts: dict[str, str] = {}

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(objects.paths(self.repository, self.commit))

    def text(self, path: str) -> str:
        """Empty if there is no such file."""
        if path not in self._texts and path in self.paths:
            self._texts[path] = _decoded(objects.content(self.repository, self.commit, path) or b"")
        return self._texts.get(path, "")

    def changed_texts(self, paths: Iterable[str]) -> dict[str, str]:
        """Of some of the `changed` files, with one call of git."""
        wanted = list(paths)
        unread = [path for path in wanted if path not in self._texts]
        if unread:
            contents = objects.blobs(self.repository, [self.changed[path] for path in unread])
            self._texts.update(zip(unread, map(_decoded, contents), strict=True))
        return {path: self._texts[path] for path in wanted}


class Versions:
    def __init__(self, repository: Path, target: str, candidate: str) -> None:
        changes = diffs.entries(repository, target, candidate)
        old = {change.path: change.old_id for change in changes if change.old_mode in _FILE_MODES}
        new = {change.path: change.new_id for change in changes if change.new_mode in _FILE_MODES}
        self.before = Version(repository, target, old)
        self.after = Version(repository, candidate, new)
        self.changed = sorted(old.keys() | new.keys())
        self.deleted = sorted(old.keys() - new.keys())

    @cached_property
    def moved(self) -> dict[str, str]:
        """Where each file went that git takes for renamed."""
        changes = diffs.files(self.before.repository, self.before.commit, self.after.commit)
        return {change.old_path: change.path for change in changes if change.old_path}

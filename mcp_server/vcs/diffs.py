"""What differs between two trees: the files, and the patch."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mcp_server.vcs.run import Where, git

SUBMODULE_MODE = "160000"
_STATUS = {"A": "added", "D": "deleted", "R": "renamed"}


class FileChange(NamedTuple):
    path: str
    status: str
    """added, deleted, modified or renamed."""
    old_path: str | None
    old_mode: str
    new_mode: str
    old_id: str
    new_id: str
    added: int = 0
    removed: int = 0
    is_binary: bool = False


def _pathspecs(paths: Iterable[str], excluded: Iterable[str]) -> list[str]:
    return [
        "--",
        *(f":(literal){path}" for path in paths),
        *(f":(exclude,literal){path}" for path in excluded),
    ]


def entries(folder: Where, before: str, after: str) -> list[FileChange]:
    """Each path that differs, with no file read: so no renames, and no counts of lines."""
    options = ("-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none")
    return _parse(git(folder, "diff-tree", *options, before, after).fields)


def files(
    folder: Where, before: str, after: str, paths: Iterable[str] = (), excluded: Iterable[str] = ()
) -> list[FileChange]:
    words = ("diff-tree", "-r", "-z", "--raw", "--numstat", "-M", "--ignore-submodules=none", before, after)
    return _parse(git(folder, *words, *_pathspecs(paths, excluded)).fields)


def _parse(output: list[str]) -> list[FileChange]:
    """Git prints every `--raw` record first, and then the `--numstat` ones in the same order."""
    changes: list[FileChange] = []
    counted = 0
    fields = iter(output)
    for record in fields:
        if record.startswith(":"):
            changes.append(_read_raw_record(record, fields))
            continue
        added, removed, path = record.split("\t", 2)
        if not path:  # A rename's two paths follow.
            next(fields)
            next(fields)
        if added == "-":
            changes[counted] = changes[counted]._replace(is_binary=True)
        else:
            changes[counted] = changes[counted]._replace(added=int(added), removed=int(removed))
        counted += 1
    return changes


def _read_raw_record(record: str, following: Iterator[str]) -> FileChange:
    """Takes the record's path from the `following` fields. A rename has two there, the old one first."""
    old_mode, new_mode, old_id, new_id, letter_and_score = record[1:].split()
    status = _STATUS.get(letter_and_score[0], "modified")
    old_path = None
    if status == "renamed":
        old_path = next(following)
    path = next(following)
    return FileChange(path, status, old_path, old_mode, new_mode, old_id, new_id)


def patch(
    folder: Where, before: str, after: str, paths: Iterable[str] = (), excluded: Iterable[str] = ()
) -> str:
    """For reading: a binary file is only named."""
    words = ("-c", "core.quotePath=false", "diff-tree", "-p", "-M", "--ignore-submodules=none", before, after)
    return git(folder, *words, *_pathspecs(paths, excluded)).stdout.decode(errors="replace")


def staged_only_patch(folder: Where, path: str) -> str:
    """What is staged of a file that has changed again since. Empty for any other file."""
    pathspecs = _pathspecs([path], ())
    if not git(folder, "diff-files", "-p", *pathspecs).stdout:
        return ""
    words = ("-c", "core.quotePath=false", "diff-index", "--cached", "-p", "HEAD")
    return git(folder, *words, *pathspecs).stdout.decode(errors="replace")

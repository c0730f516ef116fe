"""A verified copy of a folder: contents, modes, times, links and empty folders."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from mcp_server.base.git import git
from mcp_server.workspaces import disk

BATCH_BYTES = 16 * 1024 * 1024


class Item(NamedTuple):
    path: str
    kind: Literal["folder", "file", "blob", "link", "pipe"]
    """A `file` is copied. A `blob` is a tracked file whose very bytes git already holds."""
    mode: int
    mtime_ns: int
    size: int = 0
    content: str = ""
    """A file's object id, or a link's text."""


def save(
    source: Path, entries: Iterable[tuple[str, os.stat_result]], copies: Path, blobs: Mapping[str, str]
) -> list[Item]:
    """Copy into `copies` what `blobs` (path: object id) does not cover, and read it back. Raises OSError."""
    items = [
        item for path, status in dict(entries).items() if (item := _describe(source, path, status, blobs))
    ]
    files = [item for item in items if item.kind == "file"]
    for item in files:
        copy = copies / item.path
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / item.path, copy)
        copy.chmod(0o600)
    for item in files:
        disk.sync(copies / item.path)
    for folder in {parent for item in files for parent in ("", *disk.parents(item.path))}:
        disk.sync(copies / folder)
    if wrong := damaged(files, copies):
        raise OSError(f"the copy of {wrong[0]} differs from the original")
    return items


def _describe(source: Path, path: str, status: os.stat_result, blobs: Mapping[str, str]) -> Item | None:
    facts = stat.S_IMODE(status.st_mode), status.st_mtime_ns
    match stat.S_IFMT(status.st_mode):
        case stat.S_IFDIR:
            return Item(path, "folder", *facts)
        case stat.S_IFLNK:
            return Item(path, "link", *facts, content=os.readlink(source / path))
        case stat.S_IFIFO:
            return Item(path, "pipe", *facts)
        case stat.S_IFSOCK:  # Only the program that listened on it can make one.
            return None
        case stat.S_IFREG:
            oid = disk.blob_id(f"{source}/{path}", disk.algorithm_of(blobs.get(path, "")))
            in_git = oid == blobs.get(path) and status.st_size <= BATCH_BYTES
            return Item(path, "blob" if in_git else "file", *facts, status.st_size, oid)
    raise OSError(f"{path} is a device")


def damaged(items: Iterable[Item], folder: Path) -> list[str]:
    """The files that are absent from `folder`, or differ from their record."""
    return [
        item.path
        for item in items
        if item.kind in ("file", "blob")
        and not (
            os.path.isfile(path := f"{folder}/{item.path}")
            and disk.blob_id(path, disk.algorithm_of(item.content)) == item.content
        )
    ]


def unpack(
    items: list[Item], copies: Path, repository: Path, target: Path, *, overwrite: bool = False
) -> None:
    """Write the items under `target`. It can be repeated after a crash, and leaves what is there already."""
    folders = [item for item in items if item.kind == "folder"]
    for item in folders:
        (target / item.path).mkdir(mode=0o700, parents=True, exist_ok=True)
    wanted = [i for i in items if i.kind != "folder" and (overwrite or not os.path.lexists(target / i.path))]
    blobs = _contents(repository, [item for item in wanted if item.kind == "blob"])
    for item in wanted:
        draft = (target / item.path).with_name(".moorage-restoring")
        draft.unlink(missing_ok=True)
        if item.kind == "link":
            os.symlink(item.content, draft)
        elif item.kind == "pipe":
            os.mkfifo(draft)
        else:
            draft.touch(0o600)
            if item.kind == "blob":
                draft.write_bytes(next(blobs))
            else:
                shutil.copyfile(copies / item.path, draft)
        _dress(draft, item)
        os.replace(draft, target / item.path)
    for item in reversed(folders):
        _dress(target / item.path, item)


def _dress(path: Path, item: Item) -> None:
    if item.kind != "link":
        path.chmod(item.mode)
    os.utime(path, ns=(item.mtime_ns, item.mtime_ns), follow_symlinks=False)


def _contents(repository: Path, items: list[Item]) -> Iterator[bytes]:
    """Straight from the object store, past every filter, a bounded batch at a time."""
    batches: list[list[Item]] = []
    room = 0
    for item in items:
        if item.size >= room:
            batches.append([])
            room = BATCH_BYTES
        batches[-1].append(item)
        room -= item.size
    for batch in batches:
        asked = "".join(f"{item.content}\n" for item in batch).encode()
        output, position = git(repository, "cat-file", "--batch", stdin=asked).stdout, 0
        for item in batch:
            header = f"{item.content} blob {item.size}\n".encode()
            if not output.startswith(header, position):
                raise OSError(f"the repository no longer holds the content of {item.path}")
            position += len(header) + item.size + 1
            yield output[position - item.size - 1 : position - 1]

"""A verified copy of a folder: contents, modes, times, extended attributes, links and empty folders."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from mcp_server.base import disk
from mcp_server.base.atomic import sync_to_disk
from mcp_server.vcs import objects

BATCH_BYTES = 16 * 1024 * 1024
DRAFT = ".moorage-restoring"
"""What is being written has this name until it is whole."""


class Item(NamedTuple):
    path: str
    kind: Literal["folder", "file", "blob", "link", "pipe"]
    """A `file` is copied. A `blob` is a tracked file whose very bytes git already holds."""
    mode: int
    mtime_ns: int
    size: int = 0
    content: str = ""
    """A file's object id, or a link's text."""
    attributes: dict[str, str] | None = None
    """Its extended attributes, with their values in hexadecimal."""
    hard_link_to: str | None = None
    """An earlier item that is the same file."""

    def dated_now(self) -> "Item":
        return self._replace(mtime_ns=time.time_ns())


def save(
    source: Path, entries: Iterable[tuple[str, os.stat_result]], copies: Path, blobs: Mapping[str, str]
) -> list[Item]:
    """Copy into `copies` what `blobs` (path: object id) does not cover, and read it back. Raises OSError."""
    items = _describe_all(source, entries, blobs)
    files = [item for item in items if item.kind == "file"]
    _require_room(source, files, copies)
    for item in files:
        copy = copies / item.path
        copy.parent.mkdir(parents=True, exist_ok=True)
        disk.copy_keeping_holes(source / item.path, copy)
        copy.chmod(0o600)
    sync(files, copies)
    if differing := damaged(files, copies):
        raise OSError(f"the copy of {differing[0]} differs from the original")
    return items


def _require_room(source: Path, files: list[Item], copies: Path) -> None:
    """Refuse beforehand, so that other programs don't meet a full disk meanwhile."""
    size = 0
    for item in files:
        allocated = os.lstat(source / item.path).st_blocks * 512  # A file's holes take no room in its copy.
        size += min(item.size, allocated)
    if size > shutil.disk_usage(copies.parent).free:
        raise OSError(errno.ENOSPC, f"{copies.parent.parent} has no room for {size:,} bytes")


def describe_in_place(folder: Path, entries: Iterable[tuple[str, os.stat_result]]) -> list[Item]:
    """The items for files that were written straight into a rescue, once they are synced."""
    items = _describe_all(folder, entries, {})
    sync(items, folder)
    return items


def sync(files: list[Item], root: Path) -> None:
    for item in files:
        sync_to_disk(root / item.path)
    for folder in {parent for item in files for parent in ("", *disk.parents(item.path))}:
        sync_to_disk(root / folder)


def _describe_all(
    source: Path, entries: Iterable[tuple[str, os.stat_result]], blobs: Mapping[str, str]
) -> list[Item]:
    items = []
    first_names: dict[tuple[int, int], str] = {}
    for path, status in dict(entries).items():
        item = _describe(source, path, status, blobs)
        if item is None:
            continue
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            first_name = first_names.setdefault((status.st_dev, status.st_ino), path)
            if first_name != path:
                item = item._replace(hard_link_to=first_name)
        items.append(item._replace(attributes=_attributes(f"{source}/{path}")))
    return items


def _attributes(path: str) -> dict[str, str] | None:
    """Those that a user can set. Python reads them on Linux only, and not every file system has them."""
    with suppress(OSError, AttributeError):
        names = os.listxattr(path, follow_symlinks=False)
        own = [name for name in names if name.startswith(("user.", "system.posix_acl_"))]
        return {name: os.getxattr(path, name).hex() for name in own} or None
    return None


def _describe(source: Path, path: str, status: os.stat_result, blobs: Mapping[str, str]) -> Item | None:
    mode = stat.S_IMODE(status.st_mode)
    mtime_ns = status.st_mtime_ns
    match stat.S_IFMT(status.st_mode):
        case stat.S_IFDIR:
            return Item(path, "folder", mode, mtime_ns)
        case stat.S_IFLNK:
            return Item(path, "link", mode, mtime_ns, content=os.readlink(source / path))
        case stat.S_IFIFO:
            return Item(path, "pipe", mode, mtime_ns)
        case stat.S_IFSOCK:  # Only the program that listened on it can make one.
            return None
        case stat.S_IFREG:
            oid = disk.blob_id(f"{source}/{path}", disk.algorithm_of(blobs.get(path, "")))
            # A blob is restored through memory, so a large file is copied even though git holds it.
            if oid == blobs.get(path) and status.st_size <= BATCH_BYTES:
                return Item(path, "blob", mode, mtime_ns, status.st_size, oid)
            return Item(path, "file", mode, mtime_ns, status.st_size, oid)
    raise OSError(f"{path} is a device")


def damaged(items: Iterable[Item], folder: Path) -> list[str]:
    """The files that are absent from `folder`, or differ from their record."""
    return [
        item.path
        for item in items
        if item.kind in ("file", "blob") and not _holds(f"{folder}/{item.path}", item.content)
    ]


def _holds(file: str, object_id: str) -> bool:
    return os.path.isfile(file) and disk.blob_id(file, disk.algorithm_of(object_id)) == object_id


def unpack(
    items: list[Item], copies: Path, repository: Path, target: Path, *, overwrite: bool = False
) -> None:
    """Write the items under `target`. It can be repeated after a crash, and leaves what is there already."""
    folders = [item for item in items if item.kind == "folder"]
    for item in folders:
        (target / item.path).mkdir(mode=0o700, parents=True, exist_ok=True)
    wanted = [item for item in items if item.kind != "folder"]
    if not overwrite:
        wanted = [item for item in wanted if not os.path.lexists(target / item.path)]
    blobs = _contents(repository, [item for item in wanted if item.kind == "blob"])
    for item in wanted:
        draft = (target / item.path).with_name(DRAFT)
        draft.unlink(missing_ok=True)
        try:
            if item.kind == "blob":
                _write(draft, item, next(blobs), target)
            else:
                _write(draft, item, copies / item.path, target)
            _set_metadata(draft, item)
            os.replace(draft, target / item.path)
        finally:
            draft.unlink(missing_ok=True)
    # Folders come last, since writing in one changes its time, and its mode may forbid writing.
    for item in reversed(folders):
        _set_metadata(target / item.path, item)


def _write(draft: Path, item: Item, content: bytes | Path, target: Path) -> None:
    if item.kind == "link":
        os.symlink(item.content, draft)
    elif item.kind == "pipe":
        os.mkfifo(draft)
    elif item.hard_link_to and _holds(f"{target}/{item.hard_link_to}", item.content):
        os.link(target / item.hard_link_to, draft)
    else:
        draft.touch(0o600)
        if isinstance(content, bytes):
            draft.write_bytes(content)
        else:
            disk.copy_keeping_holes(content, draft)


def _set_metadata(path: Path, item: Item) -> None:
    if item.attributes and hasattr(os, "setxattr"):
        _set_attributes(path, item.attributes)
    if item.kind != "link":
        path.chmod(item.mode)
    os.utime(path, ns=(item.mtime_ns, item.mtime_ns), follow_symlinks=False)


def _set_attributes(path: Path, attributes: dict[str, str]) -> None:
    for name, value in attributes.items():
        try:
            os.setxattr(path, name, bytes.fromhex(value))
        except OSError as problem:
            # The file system has none, or an earlier attempt has set them and made the folder read-only.
            if problem.errno not in (errno.ENOTSUP, errno.EACCES):
                raise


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
        yield from objects.blobs(repository, [item.content for item in batch])

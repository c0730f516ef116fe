"""Writes that a reader, or a crash, sees whole or not at all."""

import errno
import fcntl
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

DRAFT_PREFIX = ".moorage-draft-"


def write_atomic(path: Path, data: bytes | str, *, mode: int | None = None, sync: bool = True) -> None:
    """Replace `path`. It keeps its mode unless one is given. Without `sync` a power cut may lose it."""
    if mode is None and path.exists():
        mode = path.stat().st_mode & 0o7777
    with replacing(path, sync=sync) as draft:
        draft.write_bytes(data.encode() if isinstance(data, str) else data)
        if mode is not None:
            draft.chmod(mode)


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Give the block a path at which to make a draft, then rename the draft to `path`.

    `path` may be an ignored secret in a checkout, so the draft lies in a private folder that tells git to
    ignore all of it. If a kill leaves that folder behind, the next write of `path` removes it.
    """
    make_folder(path.parent, sync=sync)
    folder = path.with_name(f"{DRAFT_PREFIX}{zlib.crc32(os.fsencode(path.name)):08x}")
    draft = folder / "draft"
    ignore_file = folder / ".gitignore"
    descriptor = _create_and_lock(ignore_file)
    try:
        os.write(descriptor, b"*\n")
        draft.unlink(missing_ok=True)
        yield draft
        if sync:
            sync_to_disk(draft)
        os.replace(draft, path)
    finally:
        with suppress(OSError):  # The next writer may already be using the folder.
            draft.unlink(missing_ok=True)
            ignore_file.unlink()
            folder.rmdir()
        os.close(descriptor)
    if sync:
        sync_to_disk(path.parent)


def _create_and_lock(file: Path) -> int:
    """Make writers of one path take turns. Each deletes the file and its folder when it is done."""
    while True:
        if file.parent.is_symlink():
            file.parent.unlink()
        with suppress(FileExistsError):
            file.parent.mkdir(0o700)
        with suppress(FileNotFoundError), ExitStack() as unless_locked:
            descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            unless_locked.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # The writer before may have deleted the file while this one waited for its lock.
            if os.path.samestat(os.fstat(descriptor), file.stat()):
                unless_locked.pop_all()
                return descriptor


def make_folder(folder: Path, *, sync: bool = True) -> None:
    """`mkdir -p`. With `sync`, the new folders survive a power cut."""
    if folder.is_dir():
        return
    make_folder(folder.parent, sync=sync)
    folder.mkdir(exist_ok=True)
    if sync:
        sync_to_disk(folder.parent)


def sync_to_disk(path: Path | str) -> None:
    """Make a file's bytes, or a folder's list of names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync leaves data in the drive's cache.
            with suppress(OSError):  # Not every file system has it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        os.fsync(descriptor)
    except OSError as problem:
        if problem.errno != errno.EINVAL:  # Some file systems, such as SMB, cannot sync a folder.
            raise
    finally:
        os.close(descriptor)

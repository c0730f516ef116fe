"""Renames that overwrite nothing, so that a file which somebody saves at the same instant is never lost."""

import ctypes
import errno
import os
import sys
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_WORKING_DIRECTORY = -100
"""Linux's AT_FDCWD."""
_EXCHANGE = 2
"""RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS."""
_ONLY_IF_FREE = 4 if sys.platform == "darwin" else 1
"""RENAME_EXCL on macOS, and RENAME_NOREPLACE on Linux."""
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


def _rename_with_flag(source: Path, destination: Path, flag: int) -> bool:
    """False if this system or file system lacks the flag, as NFS does."""
    old = os.fsencode(source)
    new = os.fsencode(destination)
    if hasattr(_LIBC, "renameat2"):
        failed = _LIBC.renameat2(_WORKING_DIRECTORY, old, _WORKING_DIRECTORY, new, flag)
    elif hasattr(_LIBC, "renamex_np"):
        failed = _LIBC.renamex_np(old, new, flag)
    else:
        return False
    if not failed:
        return True
    code = ctypes.get_errno()
    if code in _UNSUPPORTED:
        return False
    raise OSError(code, os.strerror(code), str(destination))


def rename_if_free(source: Path, destination: Path) -> None:
    """Raises FileExistsError if something is at `destination`."""
    if _rename_with_flag(source, destination, _ONLY_IF_FREE):
        return
    if os.path.lexists(destination):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(destination))
    os.rename(source, destination)


def exchange(spare: Path, file: Path) -> None:
    """Give each of two files the other's name.

    Where the file system cannot do that in one step, `file` is absent for an instant, and lies at `halfway(spare)`.
    It stays there if this process is killed, or if somebody takes its name meanwhile (FileExistsError).
    """
    if _rename_with_flag(spare, file, _EXCHANGE):
        return
    os.rename(file, halfway(spare))
    rename_if_free(spare, file)
    os.rename(halfway(spare), spare)


def halfway(spare: Path) -> Path:
    return spare.with_name(f"{spare.name}.halfway")


def can_rename_between(one: Path, other: Path) -> bool:
    """Whether a file can be renamed from one of these folders into the other."""
    if one.stat().st_dev != other.stat().st_dev:
        return False
    # Two bind mounts may share a device. Linux refuses to cross them before it looks for the file.
    absent = os.urandom(16).hex()
    try:
        os.rename(one / absent, other / absent)
    except OSError as error:
        return error.errno != errno.EXDEV
    return True

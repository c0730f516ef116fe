"""File locks, which the kernel releases when their holder dies. Liveness is a held lock, never a PID.

These are `flock` locks because the host needs shared holders, a probe that takes nothing, and a
descriptor that a keeper can inherit. They exclude threads as well as processes, and are not re-entrant.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcp_server.base.errors import MoorageError


def _open(path: Path) -> int:
    try:
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)


def acquire(path: Path, *, shared: bool = False, seconds: float = 0) -> int | None:
    """A descriptor that holds the lock, or None if it stayed taken for `seconds`."""
    descriptor = _open(path)
    deadline = time.monotonic() + seconds
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    pause = 0.001
    while True:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            if os.fstat(descriptor).st_nlink:
                return descriptor
            os.close(descriptor)  # Its last holder has just removed the file.
            descriptor = _open(path)
            continue
        except BlockingIOError:
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return None
        time.sleep(pause)
        pause = min(pause * 2, 0.02)


def release(descriptor: int) -> None:
    # Unlocked explicitly: a child that another thread is forking holds a copy until it execs.
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


@contextmanager
def hold(
    path: Path, *, shared: bool = False, seconds: float = 60, busy: MoorageError | None = None
) -> Iterator[None]:
    """Hold the lock for the block, or raise `busy`."""
    descriptor = acquire(path, shared=shared, seconds=seconds)
    if descriptor is None:
        raise busy or MoorageError(
            "FOREGROUND_BUSY",
            f"Another call has held {path.name} for over {seconds:g} s.",
            "Try again.",
        )
    try:
        yield
    finally:
        release(descriptor)


def is_held(path: Path | str) -> bool:
    """Whether someone holds the lock exclusively. Probes don't disturb one another."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        release(descriptor)
    return False


def has_holders(path: Path) -> bool:
    """Whether anyone holds a shared lock. Probes take turns, or they would see each other."""
    if not path.exists():
        return False
    with hold(path.with_name(".probe")):
        descriptor = acquire(path)
        if descriptor is not None:
            release(descriptor)
        return descriptor is None


def release_and_remove(path: Path, descriptor: int) -> None:
    """For an exclusive lock whose file need exist only while it is held, so that none pile up."""
    path.unlink(missing_ok=True)
    release(descriptor)

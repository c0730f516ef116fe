"""Orders to keepers, and waiting on the locks of others."""

import fcntl
import os


def order(folder: str, line: str) -> bool:
    """Give the keeper in `folder` one short order. False if there is none to take it."""
    try:
        descriptor = os.open(f"{folder}/control", os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        os.set_blocking(descriptor, True)
        os.write(descriptor, f"{line}\n".encode())  # Under PIPE_BUF, so orders never interleave.
    except BrokenPipeError:
        return False
    finally:
        os.close(descriptor)
    return True


def has_keeper(folder: str) -> bool:
    try:
        descriptor = os.open(f"{folder}/lock", os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def live_children(folder: str) -> list[str]:
    """The folders of the child activities that still have a keeper."""
    if not os.path.isdir(f"{folder}/children"):
        return []
    folders = (f"{os.path.dirname(folder)}/{name}" for name in os.listdir(f"{folder}/children"))
    return list(filter(has_keeper, folders))


def stop_when_released(lock: str, folder: str, grace: float) -> None:
    """Block until nobody holds `lock`, however they let go of it, then stop the activity."""
    descriptor = os.open(lock, os.O_RDONLY | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    order(folder, f"stop {grace} detached")

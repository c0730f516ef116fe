"""Everything that differs between Linux and macOS.

On Linux the keeper is a child subreaper, so no descendant can leave its tree, and `/proc` names them
all. On macOS it has only the command's process group, and `darwin.py` stands in for `/proc`.
"""

import fcntl
import os
import sys

from mcp_server.activities.keeper import TYPE_CHECKING

if TYPE_CHECKING:
    import signal as signal
    from collections.abc import Callable
else:
    import _signal as signal  # The same functions, without the cost of importing `enum`.

HAS_PROC = sys.platform == "linux"
_OWNER_WRITES = 0o200
_SET_NAME = 15
_SET_CHILD_SUBREAPER = 36
TCP_LISTEN = "0A"
"""The state of a listening socket in /proc/net/tcp."""

Facts = tuple[int, int, bytes]
"""A process's parent, group and start time."""


def become_subreaper() -> bool:
    if not HAS_PROC:
        return False
    import ctypes

    libc = ctypes.CDLL(None)
    # So that `killall python3` doesn't stop every activity.
    libc.prctl(_SET_NAME, b"moorage-keeper", 0, 0, 0)
    return bool(libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def enlarge_pipe(descriptor: int, size: int) -> bool:
    try:
        return HAS_PROC and fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, size) >= size
    except OSError:
        return False


def fast_search() -> "Callable[[bytes, bytes], bool] | None":
    """`needle in haystack` by glibc, which is many times as quick on large pieces."""
    if not HAS_PROC:
        return None
    import ctypes

    libc = ctypes.CDLL(None)
    libc.memmem.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t]
    libc.memmem.restype = ctypes.c_void_p
    libc.strstr.argtypes = [ctypes.c_char_p, ctypes.c_char_p]
    libc.strstr.restype = ctypes.c_void_p

    def contains(haystack: bytes, needle: bytes) -> bool:
        if 0 in haystack or 0 in needle:  # `strstr` is the quicker, but takes a zero byte for the end.
            return libc.memmem(haystack, len(haystack), needle, len(needle)) is not None
        return libc.strstr(haystack, needle) is not None

    return contains


def _slurp(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 16384)
        finally:
            os.close(descriptor)
    except OSError:  # The process has gone.
        return b""


def boot_id() -> str:
    if not HAS_PROC:
        from mcp_server.activities.keeper import darwin

        return darwin.boot_id()
    return _slurp("/proc/sys/kernel/random/boot_id").decode().strip()


def facts(pid: int) -> Facts | None:
    if not HAS_PROC:
        from mcp_server.activities.keeper import darwin

        return darwin.facts(pid)
    # The fields follow the program's name, which is in brackets and may hold any character.
    fields = _slurp(f"/proc/{pid}/stat").rpartition(b")")[2].split(None, 20)
    if not fields:
        return None
    return int(fields[1]), int(fields[2]), fields[19]


def _start_time(pid: int) -> bytes | None:
    process = facts(pid)
    if process is None:
        return None
    _, _, started = process
    return started


def birth(pid: int) -> str:
    """What tells this process from any other that has had its pid; nothing where that cannot be read."""
    started = _start_time(pid)
    if started is None:
        return ""
    return f"{boot_id()}/{started.decode()}"


def is_keeper(pid: int, activities: str) -> bool:
    """Whether this is the keeper of an activity in the same state directory, which may have moved since it began."""
    words = _slurp(f"/proc/{pid}/cmdline")
    if b"\0moorage-keeper\0" not in words:
        return False
    if b"\0%s/" % os.fsencode(activities) in words:
        return True
    try:
        return os.readlink(f"/proc/{pid}/cwd").startswith(f"{activities}/")
    except OSError:
        return False


def is_notifier(pid: int, activities: str) -> bool:
    """Whether this is a notifier of the same state directory. It must outlive what started it, and delay no end."""
    home = os.fsencode(os.path.dirname(activities))
    return b"\0mcp_server\0notifier\0%s\0" % home in _slurp(f"/proc/{pid}/cmdline")


def is_frozen(pid: int) -> bool:
    if not HAS_PROC:
        from mcp_server.activities.keeper import darwin

        return darwin.is_frozen(pid)
    return _slurp(f"/proc/{pid}/stat").rpartition(b") ")[2].startswith(b"T")


def descendants(keeper: int, activities: str) -> dict[int, Facts]:
    """The keeper's tree, with each process's facts. Other keepers, notifiers, and their trees are no part of it."""
    children: dict[int, list[tuple[int, Facts]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        process = facts(int(name))
        if process:
            parent, _, _ = process
            children.setdefault(parent, []).append((int(name), process))
    tree = {}
    parents = [keeper]
    while parents:
        for pid, process in children.pop(parents.pop(), ()):
            if not is_keeper(pid, activities) and not is_notifier(pid, activities):
                tree[pid] = process
                parents.append(pid)
    return tree


def signal_group(group: int, number: int) -> bool:
    """Whether the group has a member that took the signal."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):  # macOS says EPERM for a group of zombies.
        return False
    return True


def signal_tree(activities: str, numbers: tuple[int, ...]) -> None:
    """Signal every descendant of this process, once."""
    tree = descendants(os.getpid(), activities)
    # Our own children are unreaped, which pins their groups' ids. A signal to a group cannot be outrun by forking.
    groups = {group for parent, group, _ in tree.values() if parent == os.getpid()} - {os.getpgrp()}
    for number in numbers:
        for group in groups:
            signal_group(group, number)
        for pid, (_, group, started) in tree.items():
            if group not in groups:
                _signal_exactly(pid, started, number)


def _signal_exactly(pid: int, started: bytes, number: int) -> None:
    """Only if `pid` is still the process that has this start time."""
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return
    except (OSError, AttributeError):  # Kernels before 5.3, and some sandboxes, have no pidfds.
        handle = -1
    try:
        if _start_time(pid) != started:
            return
        if handle >= 0:
            signal.pidfd_send_signal(handle, number)
        else:
            os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        pass
    finally:
        if handle >= 0:
            os.close(handle)


def descriptors(pid: int) -> list[int]:
    """The numbers of a process's open descriptors. Empty if they cannot be seen."""
    if not HAS_PROC:
        from mcp_server.activities.keeper import darwin

        return darwin.descriptors(pid)
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/fd")]
    except OSError:
        return []


def descriptor(pid: int, number: int) -> str:
    """What one of a process's descriptors leads to, such as a path or `pipe:[123]`. Empty if that cannot be seen."""
    if not HAS_PROC:
        from mcp_server.activities.keeper import darwin

        return darwin.descriptor(pid, number)
    try:
        return os.readlink(f"/proc/{pid}/fd/{number}")
    except OSError:
        return ""


def is_for_writing(pid: int, number: int) -> bool:
    """Whether a process's descriptor of a file can write to it. It may raise `OSError`."""
    if not HAS_PROC:
        from mcp_server.activities.keeper import darwin

        return darwin.is_for_writing(pid, number)
    return bool(os.lstat(f"/proc/{pid}/fd/{number}").st_mode & _OWNER_WRITES)  # The link's own mode tells.


def socket_inodes(pid: int) -> list[str]:
    targets = [descriptor(pid, number) for number in descriptors(pid)]
    sockets = [target for target in targets if target.startswith("socket:[")]
    return [socket.removeprefix("socket:[").removesuffix("]") for socket in sockets]


def listening_ports() -> dict[str, int]:
    """The port of each listening TCP socket, by inode."""
    ports = {}
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table) as lines:
            for fields in map(str.split, lines):
                if fields[3] == TCP_LISTEN:
                    inode = fields[9]
                    _, _, hex_port = fields[1].rpartition(":")
                    ports[inode] = int(hex_port, 16)
    return ports

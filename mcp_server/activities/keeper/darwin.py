"""What macOS's kernel says of a process, for those who cannot afford psutil, and for what psutil does not offer.

The numbers and layouts are those of `bsd/sys/proc_info.h` in Apple's xnu, and the same on Intel and Apple silicon.
The kernel answers only about the user's own processes, and not about one that has ended.
"""

import ctypes
import os
import struct

_LIST_DESCRIPTORS = 1  # PROC_PIDLISTFDS
_DESCRIPTOR = struct.Struct("=i4x")  # proc_fdinfo: proc_fd
_PROCESS_INFO = 3  # PROC_PIDTBSDINFO
_PROCESS = struct.Struct("=4xI8xI28x16s36xI16xQQ")  # proc_bsdinfo: status, ppid, comm, pgid, start's s and µs
_STOPPED = 4  # SSTOP
_FILE_INFO = 2  # PROC_PIDFDVNODEPATHINFO
_FILE = struct.Struct("=I172x1024s")  # vnode_fdinfowithpath: fi_openflags, vip_path
_FOR_WRITING = 2  # FWRITE
_SOCKET_INFO = 3  # PROC_PIDFDSOCKETINFO
_SOCKET = struct.Struct("=160xQ")  # socket_fdinfo: soi_so
_PIPE_INFO = 6  # PROC_PIDFDPIPEINFO
_PIPE = struct.Struct("=160xQQ")  # pipe_fdinfo: pipe_handle, pipe_peerhandle
_ROOM = 4096
"""More than any one of those needs. The kernel refuses only a buffer that is too small."""

_system = ctypes.CDLL(None)


def boot_id() -> str:
    """It is made once in each boot. The time of the boot would not do: setting the clock moves `kern.boottime`."""
    buffer = ctypes.create_string_buffer(64)
    size = ctypes.c_size_t(len(buffer))
    _system.sysctlbyname(b"kern.bootsessionuuid", buffer, ctypes.byref(size), None, ctypes.c_size_t(0))
    return buffer.value.decode()


def _about_process(pid: int, question: int, room: int = _ROOM) -> bytes:
    buffer = ctypes.create_string_buffer(room)
    length = _system.proc_pidinfo(pid, question, ctypes.c_uint64(0), buffer, room)
    return buffer.raw[: max(0, length)]


def _about_descriptor(pid: int, number: int, question: int) -> bytes:
    """Empty if the descriptor is of another kind than the question is for."""
    buffer = ctypes.create_string_buffer(_ROOM)
    length = _system.proc_pidfdinfo(pid, number, question, buffer, _ROOM)
    return buffer.raw[: max(0, length)]


def facts(pid: int) -> tuple[int, int, bytes] | None:
    """Its parent, group and start time.

    The start time is stored at the fork (`kern_fork.c`) and kept by `exec`, and setting the clock leaves it alone.
    psutil's `create_time` would not do: it adds how far the clock has been set since psutil was imported.
    """
    answer = _about_process(pid, _PROCESS_INFO)
    if not answer:
        return None
    _, parent, _, group, seconds, microseconds = _PROCESS.unpack_from(answer)
    return parent, group, b"%d%06d" % (seconds, microseconds)


def is_frozen(pid: int) -> bool:
    answer = _about_process(pid, _PROCESS_INFO)
    return bool(answer) and _PROCESS.unpack_from(answer)[0] == _STOPPED


def program(pid: int) -> str:
    """The name of the file that it runs, up to 15 bytes. A login shell's has no `-`, as its first argument has."""
    answer = _about_process(pid, _PROCESS_INFO)
    if not answer:
        return ""
    return _text(_PROCESS.unpack_from(answer)[2])


def descriptors(pid: int) -> list[int]:
    room = _ROOM
    answer = _about_process(pid, _LIST_DESCRIPTORS, room)
    while len(answer) == room:  # The kernel cuts the list short without a word.
        room *= 4
        answer = _about_process(pid, _LIST_DESCRIPTORS, room)
    return [number for (number,) in _DESCRIPTOR.iter_unpack(answer)]


def descriptor(pid: int, number: int) -> str:
    """What it leads to, spelled as Linux does."""
    answer = _about_descriptor(pid, number, _FILE_INFO)
    if answer:
        return _text(_FILE.unpack_from(answer)[1])
    answer = _about_descriptor(pid, number, _PIPE_INFO)
    if answer:
        # Each end has a handle, and knows the other's while that is open. The greater names the pair.
        return f"pipe:[{max(_PIPE.unpack_from(answer))}]"
    answer = _about_descriptor(pid, number, _SOCKET_INFO)
    if answer:
        return f"socket:[{_SOCKET.unpack_from(answer)[0]}]"
    return ""


def is_for_writing(pid: int, number: int) -> bool:
    """psutil's `open_files` has no mode on macOS."""
    answer = _about_descriptor(pid, number, _FILE_INFO)
    return bool(answer) and bool(_FILE.unpack_from(answer)[0] & _FOR_WRITING)


def _text(field: bytes) -> str:
    return os.fsdecode(field.partition(b"\0")[0])

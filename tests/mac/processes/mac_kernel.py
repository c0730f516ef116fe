"""The three functions of macOS's C library that Moorage calls, answered from Linux's `/proc`.

The offsets are counted from `bsd/sys/proc_info.h` in Apple's xnu. Like the real ones, they return 0 for a failure.
"""

import os
import stat
import struct

FILE_INFO_SIZE = 24
STAT_SIZE = 136
STATES = {b"T": 4, b"t": 4}
RUNNING = 2


def sysctlbyname(name, buffer, size, new, new_size):
    assert name == b"kern.bootsessionuuid"
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        buffer.value = file.read().strip().upper()
    return 0


def proc_pidinfo(pid, flavor, argument, buffer, size):
    try:
        answer = {1: descriptors, 3: bsd_info}[flavor](pid)[:size]
    except OSError:
        return 0
    buffer[: len(answer)] = answer
    return len(answer)


def descriptors(pid):
    return b"".join(struct.pack("=iI", int(number), 0) for number in os.listdir(f"/proc/{pid}/fd"))


def bsd_info(pid):
    with open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
    program = os.path.basename(os.readlink(f"/proc/{pid}/exe".encode()))  # It fails for a zombie.
    seconds, hundredths = divmod(int(fields[19]), 100)
    answer = bytearray(136)
    struct.pack_into("=I", answer, 4, STATES.get(fields[0], RUNNING))
    struct.pack_into("=II", answer, 12, pid, int(fields[1]))
    struct.pack_into("15s", answer, 48, program)
    struct.pack_into("=I", answer, 100, int(fields[2]))
    struct.pack_into("=QQ", answer, 120, seconds, hundredths * 10_000)
    return bytes(answer)


def proc_pidfdinfo(pid, number, flavor, buffer, size):
    link = f"/proc/{pid}/fd/{number}".encode()
    try:
        target = os.readlink(link)
        is_for_writing = os.lstat(link).st_mode & stat.S_IWUSR
    except OSError:
        return 0
    kind, _, inode = target.removesuffix(b"]").partition(b":[")
    if flavor == 2 and target.startswith(b"/"):
        struct.pack_into("=I", buffer, 0, 2 if is_for_writing else 1)
        struct.pack_into("1023s", buffer, FILE_INFO_SIZE + STAT_SIZE + 16, target)
        return 1200
    if flavor == 3 and kind == b"socket":
        struct.pack_into("=Q", buffer, FILE_INFO_SIZE + STAT_SIZE, int(inode))
        return 792
    if flavor == 6 and kind == b"pipe":
        ends = [int(inode) * 2, int(inode) * 2 + 1]
        if is_for_writing:
            ends.reverse()
        struct.pack_into("=QQ", buffer, FILE_INFO_SIZE + STAT_SIZE, *ends)
        return 184
    return 0

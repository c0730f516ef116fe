"""The keeper's record: `name=value` lines in one block.

The block is allocated before the keeper starts and rewritten in place, so a full disk cannot hide an
exit. A checksum tells a reader when it has caught a write half-way.
"""

import os
import time
from binascii import crc32

SIZE = 1024
VERSION = "1"

Record = dict[str, str]
"""state      allocated, starting, running, stopping or ended
readiness  pending, ready or failed; absent without a probe
coverage   owned-tree, process-group or unknown
keeper     the keeper's pid;  pid, birth: the command's, and what proves that the pid is still its
outputs    without a subreaper: the keeper's descriptors that are the command's output
input      open, full or closed
lock       the inode of the keeper's lock file, which tells the original folder from a copy
code, signal, command_ended, after_stop: how and when the command itself ended, and whether a stop came first
reason, ended (seconds since the epoch), log_end: the end of the whole tree
"""


def write(descriptor: int, record: Record) -> None:
    lines = "".join(f"{name}={value}\n" for name, value in {**record, "version": VERSION}.items())
    body = lines.encode().ljust(SIZE - 8)
    os.pwrite(descriptor, body + b"%08x" % crc32(body), 0)


def read(folder: str) -> Record:
    """Nothing, if the record is missing or damaged."""
    try:
        descriptor = os.open(f"{folder}/state", os.O_RDONLY)
    except FileNotFoundError:
        return {}
    try:
        for _ in range(5):
            block = os.pread(descriptor, SIZE, 0)
            body = block[:-8]
            if block[-8:] == b"%08x" % crc32(body):
                lines = body.decode().rstrip().splitlines()
                return dict(line.split("=", 1) for line in lines)
            time.sleep(0.001)
        return {}
    finally:
        os.close(descriptor)


def amend(folder: str, keep: "tuple[str, ...] | None" = None, **changes: str) -> None:
    """For whoever holds the activity's lock in place of a keeper. With `keep`, all other fields go."""
    fields = read(folder)
    if keep is not None:
        fields = {name: value for name, value in fields.items() if name in keep}
    descriptor = os.open(f"{folder}/state", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        write(descriptor, fields | changes)
    finally:
        os.close(descriptor)

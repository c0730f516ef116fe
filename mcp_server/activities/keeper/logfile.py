"""A log on disk: raw bytes in segments, each named by its offset, so a cursor outlives rotation."""

import os

SEGMENTS = 8


def segments(folder: str) -> list[tuple[int, int]]:
    """The (start, end) of each piece that is still on disk, in order."""
    pieces = []
    try:
        names = os.listdir(f"{folder}/log")
    except FileNotFoundError:
        return []
    for name in sorted(filter(str.isdigit, names)):
        try:
            size = os.stat(f"{folder}/log/{name}").st_size
        except FileNotFoundError:  # Rotated away just now.
            continue
        if size:
            pieces.append((int(name), int(name) + size))
    return pieces


def read(folder: str, offset: int, size: int) -> tuple[int, bytes]:
    """Up to `size` unbroken bytes from `offset`, or from the first byte after it that is kept; and where."""
    data = b""
    for start, end in segments(folder):
        position = offset + len(data)
        if end <= position:
            continue
        if len(data) >= size or (data and start > position):
            break
        try:
            descriptor = os.open(f"{folder}/log/{start:016d}", os.O_RDONLY)
        except FileNotFoundError:
            continue
        if not data:
            offset = max(offset, start)
        data += os.pread(descriptor, size - len(data), offset + len(data) - start)
        os.close(descriptor)
    return offset, data


def has_more(folder: str, offset: int) -> bool:
    """Whether any byte is kept at `offset` or after it."""
    _, data = read(folder, offset, 1)
    return bool(data)


class Writer:
    """Appends under a cap, keeping the first segment and the newest: a failure's cause is at either end.

    What cannot be written (the disk is full) is dropped, and leaves a gap too.
    """

    def __init__(self, folder: str, cap: int) -> None:
        earlier = segments(folder)  # An earlier keeper's.
        self.end = earlier[-1][1] if earlier else 0
        self._folder = f"{folder}/log"
        self._masked = f"{folder}/masked"
        self._segment_size = max(1, cap // SEGMENTS)
        self._kept = [f"{self._folder}/{start:016d}" for start, _ in earlier]
        self._descriptor = -1
        self._room = 0

    def append(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                if not self._room:
                    self._rotate()
                written = os.write(self._descriptor, rest[: self._room])
                self.end += written
                self._room -= written
                rest = rest[written:]
        except OSError:
            if self._room == self._segment_size:  # An empty segment must not push out a full one.
                self._remove(self._kept.pop())
            self.end += len(rest)
            self._room = 0

    def note_masked(self, trace: bytes) -> None:
        try:
            with open(self._masked, "ab") as file:
                file.write(trace)
        except OSError:  # The disk is full, so the line that held it is dropped too.
            pass

    def close(self) -> None:
        if self._descriptor >= 0:
            descriptor = self._descriptor
            self._descriptor = -1
            os.close(descriptor)

    def _rotate(self) -> None:
        self.close()
        while len(self._kept) >= SEGMENTS:
            self._remove(self._kept.pop(1))  # The oldest but for the first.
        path = f"{self._folder}/{self.end:016d}"
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._kept.append(path)
        self._room = self._segment_size

    def _remove(self, path: str) -> None:
        if os.path.exists(path):
            os.unlink(path)

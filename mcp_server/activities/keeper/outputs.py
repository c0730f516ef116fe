"""One stream of a command's output, on its way to the log."""

import os
import time

from mcp_server.activities.keeper import platforms
from mcp_server.activities.keeper.logfile import Writer
from mcp_server.activities.keeper.secrets import Masker

PIPE_SIZE = 512 * 1024
CHUNK = 120_000
"""Under the size from which every buffer would be mapped and faulted in afresh."""


class Output:
    """With a `tap`, the bytes also go there untouched, and a slow reader slows the command, as a pipe would."""

    def __init__(self, ends: tuple[int, int], log: Writer, secrets: list[bytes], tap: int = -1) -> None:
        # The keeper keeps the command's end open too, so its own never reads as closed.
        self.ours, self.theirs = ends
        self.tap = tap
        self.untapped = b""
        self.masker = Masker(secrets, log.note_masked)
        self._log = log
        self._roomy: bool | None = None
        for descriptor in (self.ours, tap) if tap >= 0 else (self.ours,):
            os.set_blocking(descriptor, False)

    def pump(self) -> bool:
        """Move some output along. False if there was none."""
        try:
            chunk = os.read(self.ours, CHUNK)
        except OSError:
            return False
        self._log.append(self.masker.feed(chunk))
        if self.tap >= 0:
            self.untapped += chunk
            self.feed_tap()
        # A flood is cheaper in large pieces. Only a flooder gets a large pipe: a user's quota is small.
        if self._log.end > PIPE_SIZE and self._roomy is None:
            self._roomy = platforms.enlarge_pipe(self.ours, PIPE_SIZE)
            self.masker.contains = platforms.fast_search() or self.masker.contains
        if self._roomy and len(chunk) < CHUNK // 2:
            time.sleep(0.0002)
        return bool(chunk)

    def show_early(self) -> None:
        if self.masker.could_show_more:
            self._log.append(self.masker.show_early())

    def drain(self) -> None:
        """What is left. It is bounded, in case a process outside the tree has the pipe and still writes."""
        limit = self._log.end + 2 * PIPE_SIZE
        while self._log.end < limit and self.pump():
            pass
        self._log.append(self.masker.finish())

    def feed_tap(self) -> None:
        try:
            self.untapped = self.untapped[os.write(self.tap, self.untapped) :]
        except BlockingIOError:
            pass
        except OSError:  # Its reader has gone.
            self.untapped, self.tap = b"", -1

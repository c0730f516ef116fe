"""A child program that speaks one JSON object a line, on its standard input and output."""

import json
import os
import queue
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

Json = dict[str, Any]

_LONGEST_LINE = 256 * 1024 * 1024
_MOST_UNREAD = 1000
"""A program that writes faster than its messages are handled is made to wait."""
_LAST_WORDS_SECONDS = 1.0
"""How long the output of a program that has exited is still read, if a child of its own holds that open."""
_ERRORS_READ = 65_536
_ERRORS_TOLD = 600


def messages_in(lines: IO[bytes]) -> Iterator[Json]:
    """Any line that is no JSON object is passed over, such as a wrapper script's own output."""
    while line := lines.readline(_LONGEST_LINE):
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(message, dict):
            yield message


class Ended(Exception):
    """The program has exited, or closed its output. The message is the end of what it wrote as errors."""


class Pipe:
    def __init__(
        self,
        argv: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        mask: Callable[[str], str] = str,
    ) -> None:
        """`mask` hides the secrets in the program's errors."""
        self._mask = mask
        self._exit_seen_at: float | None = None
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self._process = subprocess.Popen(
            argv,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
        )
        self._received: queue.Queue[Json | None] = queue.Queue(_MOST_UNREAD)
        self._to_send: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._is_closed = False
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._write, daemon=True).start()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for message in messages_in(lines):
                self._hand_over(message)
        self._hand_over(None)

    def _hand_over(self, message: Json | None) -> None:
        while not self._is_closed:
            with suppress(queue.Full):
                self._received.put(message, timeout=0.1)
                return

    def _write(self) -> None:
        """On a thread of its own, so that a program which has stopped reading can still be stopped."""
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as stream:  # `receive` reports the end.
            while line := self._to_send.get():
                stream.write(line)
                stream.flush()

    def send(self, message: Json) -> None:
        self._to_send.put(json.dumps(message).encode() + b"\n")

    def receive(self, seconds: float) -> Json | None:
        try:
            message = self._received.get(timeout=seconds)
        except queue.Empty:
            if self._has_long_exited():
                raise Ended(self._last_errors()) from None
            return None
        if message is None:
            self._received.put(None)  # So that a later call learns of the end too.
            raise Ended(self._last_errors())
        return message

    def _has_long_exited(self) -> bool:
        if self._process.poll() is None:
            return False
        if self._exit_seen_at is None:
            self._exit_seen_at = time.monotonic()
        return time.monotonic() - self._exit_seen_at > _LAST_WORDS_SECONDS

    def _last_errors(self) -> str:
        """Masked before they are shortened, since a part of a secret is no longer known for one."""
        size = self._errors.seek(0, os.SEEK_END)
        self._errors.seek(max(0, size - _ERRORS_READ))
        text = self._mask(self._errors.read().decode(errors="replace"))
        return " ".join(text[-_ERRORS_TOLD:].split())

    def close(self) -> None:
        """Let it save its conversation and leave. Then end all that is left of it, since its commands outlive it."""
        import psutil

        self._is_closed = True
        tree: list[psutil.Process] = []
        if self._process.returncode is None:  # Otherwise its id may be another process's by now.
            with suppress(psutil.Error):
                tree = psutil.Process(self._process.pid).children(recursive=True)
        self._to_send.put(None)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._process.terminate()
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in tree:
                with suppress(psutil.Error):
                    end(process)
            _ended, tree = psutil.wait_procs(tree, timeout=1)
        self._process.kill()
        self._process.wait()
        self._errors.close()

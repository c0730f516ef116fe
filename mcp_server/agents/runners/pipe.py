"""A child program that speaks one JSON object a line, on its standard input and output."""

import json
import os
import queue
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class Ended(Exception):
    """The program has closed its output. The message is the end of what it wrote as errors."""


class Pipe:
    def __init__(self, argv: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self._process = subprocess.Popen(
            argv,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
        )
        self._received: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                with suppress(ValueError):  # A wrapper script's own output.
                    message = json.loads(line)
                    if isinstance(message, dict):
                        self._received.put(message)
        self._received.put(None)

    def send(self, message: Json) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `receive` reports the end.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, seconds: float) -> Json | None:
        try:
            message = self._received.get(timeout=seconds)
        except queue.Empty:
            return None
        if message is None:
            self._received.put(None)  # So that a later call learns of the end too.
            raise Ended(self._last_errors())
        return message

    def _last_errors(self) -> str:
        size = self._errors.seek(0, os.SEEK_END)
        self._errors.seek(max(0, size - 600))
        text = self._errors.read().decode(errors="replace")
        return " ".join(text.split())

    def close(self) -> None:
        """Let it save its conversation and leave. Then end all that is left of it, since its commands outlive it."""
        import psutil

        assert self._process.stdin
        tree: list[psutil.Process] = []
        with suppress(psutil.Error):
            tree = psutil.Process(self._process.pid).children(recursive=True)
        with suppress(BrokenPipeError):
            self._process.stdin.close()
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

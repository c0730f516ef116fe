"""The `PATH` of the user's own shell, for a client that was started from the desktop and never ran that shell.

Only `PATH` is taken. A profile's other variables may be keys that the user never gave to this client.
"""

import os
import pwd
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

PATIENCE_SECONDS = 10
"""For each way of starting the shell."""

_SYSTEM_FOLDER = re.compile(r"(/usr(/local)?|/snap)?/(s?bin|games)/?")
_TAIL_BYTES = 256 * 1024
_MARK = "moorage-path="
_PRINT_PATH = f"""/bin/sh -c 'echo; echo "{_MARK}$PATH"'"""
"""Through sh, since fish and others hold PATH as a list."""
_WAYS_TO_START = (("-i", "-l"), ("-l",), ())
"""As a terminal does; then without the interactive files, which may start tmux; then as csh allows."""


def look_up() -> Callable[[], None]:
    """Start asking the shell. Returns a function that waits for its answer and sets this process's `PATH`."""
    inherited = os.environ.get("PATH", os.defpath).split(os.pathsep)
    in_terminal = os.environ.get("TERM", "") not in ("", "dumb", "linux")
    if in_terminal and not all(map(_SYSTEM_FOLDER.fullmatch, inherited)):
        # The user's shell has made this PATH, and what it left out was left out on purpose.
        return lambda: None
    from_shell: list[str] = []
    asking = threading.Thread(target=lambda: from_shell.extend(_ask_shell()), daemon=True)
    asking.start()

    def adopt() -> None:
        asking.join()
        if from_shell:
            # What was put ahead of the system's folders, such as a virtual environment, stays ahead.
            leading = takewhile(lambda folder: not _SYSTEM_FOLDER.fullmatch(folder), inherited)
            folders = [folder for folder in (*leading, *from_shell, *inherited) if folder]
            os.environ["PATH"] = os.pathsep.join(dict.fromkeys(folders))

    return adopt


def _ask_shell() -> list[str]:
    with suppress(OSError, KeyError):  # No such shell, or no such user.
        shell = os.environ.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell
        for flags in _WAYS_TO_START:
            output = _output_of([shell, *flags, "-c", _PRINT_PATH])
            printed = re.search(f"^{_MARK}(.*)\n", output, re.MULTILINE)
            if printed:
                return printed[1].split(os.pathsep)
    return []


def _output_of(command: list[str]) -> str:
    # Into a file, since a daemon that the profile starts would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        shell = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,  # An interactive shell would take over the client's terminal.
        )
        try:
            shell.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
        size = os.fstat(output.fileno()).st_size
        output.seek(max(0, size - _TAIL_BYTES))
        return os.fsdecode(output.read(_TAIL_BYTES))

"""The `moorage` command on a real pseudo-terminal, which it has as its controlling one."""

import os
import pty
import re
import subprocess
import sys
import termios
import threading
from contextlib import suppress
from select import select

from tests.support.clients import MOORAGE, eventually

CTRL_C = "\x03"
COLUMNS = 80

# A test runner in the background has these signals ignored, and its children would inherit that.
_LOG_IN = """
import os, signal, sys
for number in (signal.SIGINT, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)
os.login_tty(0)
os.execv(sys.argv[1], sys.argv[1:])
"""
_CODE_OR_CHARACTER = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|.", re.DOTALL)


class Terminal:
    def __init__(self, *words, cwd, lines=24):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (lines, COLUMNS))
        variables = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [sys.executable, "-c", _LOG_IN, *MOORAGE, *words],
            cwd=cwd,
            env={**variables, "TERM": "xterm"},
            stdin=theirs,
        )
        os.close(theirs)
        self._received = b""
        self._is_closing = threading.Event()
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        with suppress(OSError):  # Linux says so when the other end has closed.
            while not self._is_closing.is_set():
                if select([self._ours], [], [], 0.02)[0]:
                    piece = os.read(self._ours, 65536)
                    if not piece:
                        return
                    self._received += piece

    @property
    def received(self):
        """All that the command has written, with its escape codes."""
        return self._received.decode(errors="replace")

    @property
    def screen(self):
        """What a person sees, with the lines that have scrolled away. A line that is too long is not wrapped."""
        lines = [""]
        row = column = 0
        for piece in _CODE_OR_CHARACTER.findall(self.received):
            if piece == "\r":
                column = 0
            elif piece == "\n":
                row += 1
                lines.append("")
            elif piece == "\x1b[1A":
                row -= 1
            elif piece == "\x1b[2K":
                lines[row] = ""
            elif len(piece) == 1:
                lines[row] = lines[row][:column].ljust(column) + piece + lines[row][column + 1 :]
                column += 1
        return "\n".join(line.rstrip() for line in lines).rstrip()

    def await_screen(self, pattern):
        """The screen, once it has a match."""

        def matching_screen():
            screen = self.screen
            return re.search(pattern, screen) and screen

        return eventually(matching_screen, 60)

    def type(self, text):
        os.write(self._ours, text.encode())

    def exit_code(self):
        """Waits for the command's end, and for the last of its output."""
        code = self.process.wait(120)
        self._reader.join(30)
        return code

    def close(self):
        """As closing its window does."""
        if not self._is_closing.is_set():
            self._is_closing.set()
            self._reader.join()
            os.close(self._ours)
        self.process.wait(60)
        print(self.screen)  # pytest shows it if the test fails.

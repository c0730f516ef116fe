"""The command's input and output: pipes, or a terminal."""

import fcntl
import os
import time

from mcp_server.activities.keeper import platforms
from mcp_server.activities.keeper.logfile import Writer
from mcp_server.activities.keeper.platforms import signal
from mcp_server.activities.keeper.secrets import Masker

INPUT_BACKLOG = 1024 * 1024
PIPE_SIZE = 512 * 1024
ROWS, COLUMNS = 50, 200


class Streams:
    def __init__(self, log: Writer, masker: Masker, *, terminal: bool, stdin: bool) -> None:
        self.log = log
        self.masker = masker
        self.terminal = terminal
        self.pending = b""
        self._closing = False
        self._mid_line = False
        self._roomy: bool | None = None
        # The keeper keeps the command's end of the output open too, so it never reads as closed.
        if terminal:
            import termios

            self.output, self._their_output = os.openpty()
            termios.tcsetwinsize(self._their_output, (ROWS, COLUMNS))
            self.input, self._their_input = os.dup(self.output), os.dup(self._their_output)
        else:
            self.output, self._their_output = os.pipe()
            self._their_input, self.input = os.pipe() if stdin else (os.open(os.devnull, os.O_RDONLY), -1)
        os.set_blocking(self.output, False)
        if self.input >= 0:
            os.set_blocking(self.input, False)

    @property
    def input_state(self) -> str:
        if self.input < 0 or self._closing:
            return "closed"
        return "full" if len(self.pending) > INPUT_BACKLOG else "open"

    def spawn(self, argv: list[str], cwd: str, env: dict[str, str], *, main: bool) -> int:
        """Start a program in a session of its own. Only the `main` one gets the input."""
        ready, unready = os.pipe()
        if pid := os.fork():
            os.close(unready)
            os.read(ready, 1)  # Closed by its exec: from here on it can be signalled like any process.
            os.close(ready)
            if main:
                os.close(self._their_input)
            return pid
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            os.dup2(self._their_input if main else os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(self._their_output, 1)
            os.dup2(self._their_output, 2)
            if self.terminal and main:
                import termios

                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            os.chdir(cwd)
            os.execve(argv[0], argv, env)
        except BaseException as problem:
            os.write(2, f"moorage: could not start the command: {problem}\n".encode(errors="replace"))
        finally:
            os._exit(127)

    def pump(self) -> bool:
        """Move some output to the log. False if there was none."""
        try:
            chunk = os.read(self.output, PIPE_SIZE)
        except OSError:
            return False
        self.log.append(self.masker.feed(chunk))
        # A flood is cheaper in large pieces. Only a flooder gets a large pipe: a user's quota is small.
        if self.log.end > PIPE_SIZE and self._roomy is None:
            self._roomy = not self.terminal and platforms.enlarge_pipe(self.output, PIPE_SIZE)
        if self._roomy and len(chunk) < PIPE_SIZE // 4:
            time.sleep(0.0002)
        return bool(chunk)

    def drain(self) -> None:
        """What is left. It is bounded, in case a process outside the tree has the pipe and still writes."""
        limit = self.log.end + 2 * PIPE_SIZE
        while self.log.end < limit and self.pump():
            pass
        self.log.append(self.masker.finish())

    def send(self, data: bytes) -> None:
        if data and self.input_state != "closed":
            self.pending += data
            self._mid_line = not data.endswith((b"\n", b"\r"))

    def end_input(self) -> None:
        if self.terminal:  # A terminal stays open. Mid-line, a first Ctrl-D only flushes the line.
            self.send(b"\x04" * (2 if self._mid_line else 1))
            self._mid_line = False
        else:
            self._closing = True

    def flush_input(self) -> None:
        if self.input < 0:
            return
        try:
            if self.pending:
                self.pending = self.pending[os.write(self.input, self.pending) :]
        except BlockingIOError:
            pass
        except OSError:  # Nobody reads it any more.
            self.pending, self._closing = b"", True
        if self._closing and not self.pending:
            os.close(self.input)
            self.input = -1

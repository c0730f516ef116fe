"""The command's input and output: pipes, or a terminal."""

import fcntl
import os
import select

from mcp_server.activities.keeper.logfile import Writer
from mcp_server.activities.keeper.outputs import Output
from mcp_server.activities.keeper.platforms import signal

INPUT_BACKLOG = 1024 * 1024
ROWS, COLUMNS = 50, 200
LONGEST_TYPED_LINE = 1000
"""A terminal that is reading by lines drops what is past its limit: 1,024 bytes on macOS."""


class Streams:
    """`foreground` is a command line's own input, and pipes to its output and its errors."""

    def __init__(
        self, log: Writer, secrets: list[bytes], *, terminal: bool, stdin: bool, foreground: list[int]
    ) -> None:
        self.log = log
        self.terminal = terminal
        self.pending = b""
        self._closing = False
        self._column = 0
        if terminal:
            import termios

            ours, theirs = os.openpty()
            termios.tcsetwinsize(theirs, (ROWS, COLUMNS))
            self.outputs = [Output((ours, theirs), log, secrets)]
            self._their_input, self.input = os.dup(theirs), os.dup(ours)
        elif foreground:
            self.outputs = [Output(os.pipe(), log, secrets, tap) for tap in foreground[1:]]
            self._their_input, self.input = foreground[0], -1
        else:
            self.outputs = [Output(os.pipe(), log, secrets)]
            self._their_input, self.input = os.pipe() if stdin else (os.open(os.devnull, os.O_RDONLY), -1)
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
            os.dup2(self.outputs[0].theirs, 1)
            os.dup2(self.outputs[-1].theirs, 2)
            if self.terminal and main:
                import termios

                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            os.chdir(cwd)
            os.execve(argv[0], argv, env)
        except BaseException as problem:
            os.write(2, f"moorage: could not start the command: {problem}\n".encode(errors="replace"))
        finally:
            os._exit(127)

    def exchange(self, others: list[int], patience: float | None) -> list[int]:
        """Wait for anything to happen, move what can be moved, and return which of `others` can be read."""
        if any(output.masker.could_show_more for output in self.outputs):
            patience = 0.2 if patience is None else min(patience, 0.2)
        sources = [output.ours for output in self.outputs if not output.untapped]
        sinks = [output.tap for output in self.outputs if output.untapped] + [self.input] * bool(self.pending)
        readable, writable, _ = select.select(sources + others, sinks, [], patience)
        for output in self.outputs:
            if output.ours in readable:
                output.pump()
            elif output.tap in writable:
                output.feed_tap()
            elif not readable:
                output.show_early()
        return readable

    def drain(self) -> None:
        for output in self.outputs:
            output.drain()

    def send(self, data: bytes) -> None:
        if self.input_state == "closed":
            return
        if self.terminal and self._column + len(data) > LONGEST_TYPED_LINE and self._reads_by_lines():
            self.pending += b"\x04" * bool(self._column)  # Mid-line, Ctrl-D hands over the line so far.
            self._column = 0
        self.pending += data
        line_end = max(data.rfind(b"\n"), data.rfind(b"\r"), data.rfind(b"\x03"), data.rfind(b"\x04"))
        self._column = len(data) - line_end - 1 if line_end >= 0 else self._column + len(data)

    def end_input(self) -> None:
        if self.terminal:  # A terminal stays open.
            self.pending += b"\x04" * (2 if self._column else 1)
            self._column = 0
        else:
            self._closing = True

    def _reads_by_lines(self) -> bool:
        import termios

        return bool(termios.tcgetattr(self.input)[3] & termios.ICANON)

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

"""The command's input and output, through pipes or a terminal, and the output's way to the log."""

import fcntl
import os
import select
import time

from mcp_server.activities.keeper import TYPE_CHECKING, platforms
from mcp_server.activities.keeper.logfile import Writer
from mcp_server.activities.keeper.platforms import signal
from mcp_server.activities.keeper.secrets import Masker

if TYPE_CHECKING:
    from collections.abc import Callable

PIPE_SIZE = 512 * 1024
CHUNK = 120_000
"""Under the size from which every buffer would be mapped and faulted in afresh."""


class Output:
    """With a `tap`, the bytes also go there untouched, and a slow reader slows the command, as a pipe would."""

    def __init__(self, ends: tuple[int, int], log: Writer, secrets: list[bytes], tap: int = -1) -> None:
        # The keeper keeps the command's end open too, so its own never reads as closed.
        self.ours, self.theirs = ends
        self.tap = tap
        self.watch: Callable[[bytes], None] | None = None
        self.untapped = b""
        """What the tap has not taken yet."""
        self.masker = Masker(secrets, log.note_masked)
        self._log = log
        self._roomy: bool | None = None
        """Whether the pipe could be enlarged. None until that has been tried."""
        os.set_blocking(self.ours, False)
        if tap >= 0:
            os.set_blocking(tap, False)

    def pump(self) -> bool:
        """Move some output along. False if there was none."""
        try:
            chunk = os.read(self.ours, CHUNK)
        except OSError:
            return False
        self._log.append(self.masker.feed(chunk))
        if self.watch:
            self.watch(chunk)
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

    def catch_up(self) -> None:
        """Move all that is waiting. It is bounded, in case some process has the pipe and still writes."""
        limit = self._log.end + 2 * PIPE_SIZE
        while self._log.end < limit and self.pump():
            pass

    def drain(self) -> None:
        self.catch_up()
        self._log.append(self.masker.finish())

    def feed_tap(self) -> None:
        try:
            written = os.write(self.tap, self.untapped)
            self.untapped = self.untapped[written:]
        except BlockingIOError:
            pass
        except OSError:  # Its reader has gone.
            self.untapped = b""
            self.tap = -1


INPUT_BACKLOG = 1024 * 1024
PAUSE_SECONDS = 0.2
"""After this much silence, the harmless start of a possible secret is shown."""
ROWS = 50
COLUMNS = 200
CTRL_C = b"\x03"
CTRL_D = b"\x04"
LONGEST_TYPED_LINE = 1000
"""A terminal that is reading by lines drops what is past its limit: 1,024 bytes on macOS."""


_TERMINAL_REPLIES = {
    b"\x1b[6n": b"\x1b[1;1R",
    b"\x1b[5n": b"\x1b[0n",
    b"\x1b[c": b"\x1b[?1;2c",
    b"\x1b[0c": b"\x1b[?1;2c",
    b"\x1b]10;?": b"\x1b]10;rgb:ffff/ffff/ffff\x1b\\",
    b"\x1b]11;?": b"\x1b]11;rgb:0000/0000/0000\x1b\\",
}
"""Programs ask a terminal for its cursor's position, its status, its kind and its colours, and wait for the reply."""


class Streams:
    """`foreground` is a command line's own input, and pipes to its output and its errors."""

    def __init__(
        self, log: Writer, secrets: list[bytes], *, terminal: bool, stdin: bool, foreground: list[int]
    ) -> None:
        self.log = log
        self.terminal = terminal
        self.input = -1
        """The keeper's end of the command's input, if it has one."""
        self.pending = b""
        """Input that the command has not taken yet."""
        self._closing = False
        self._column = 0
        """How many bytes of the present line have been typed."""
        self._last_output = b""
        if terminal:
            import termios

            ours, theirs = os.openpty()
            termios.tcsetwinsize(theirs, (ROWS, COLUMNS))
            self.outputs = [Output((ours, theirs), log, secrets)]
            self.outputs[0].watch = self._answer_queries
            self._their_input = os.dup(theirs)
            self.input = os.dup(ours)
        elif foreground:
            self.outputs = [Output(os.pipe(), log, secrets, tap) for tap in foreground[1:]]
            self._their_input = foreground[0]
        else:
            self.outputs = [Output(os.pipe(), log, secrets)]
            if stdin:
                self._their_input, self.input = os.pipe()
            else:
                self._their_input = os.open(os.devnull, os.O_RDONLY)
        if self.input >= 0:
            os.set_blocking(self.input, False)

    @property
    def input_state(self) -> str:
        if self.input < 0 or self._closing:
            return "closed"
        if len(self.pending) > INPUT_BACKLOG:
            return "full"
        return "open"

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
            if main:
                os.dup2(self._their_input, 0)
            else:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(self.outputs[0].theirs, 1)
            os.dup2(self.outputs[-1].theirs, 2)
            if self.terminal and main:
                import termios

                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            os.chdir(cwd)
            os.execvpe(argv[0], argv, env)
        except BaseException as problem:
            os.write(2, f"moorage: could not start the command: {problem}\n".encode(errors="replace"))
        finally:
            os._exit(127)

    def exchange(self, others: list[int], patience: float | None) -> list[int]:
        """Wait for anything to happen, move what can be moved, and return which of `others` can be read."""
        could_show_more = any(output.masker.could_show_more for output in self.outputs)
        if could_show_more and (patience is None or patience > PAUSE_SECONDS):
            patience = PAUSE_SECONDS
        sources = [output.ours for output in self.outputs if not output.untapped]
        sinks = [output.tap for output in self.outputs if output.untapped]
        if self.pending:
            sinks.append(self.input)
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

    def catch_up(self) -> None:
        for output in self.outputs:
            output.catch_up()
            output.show_early()

    def _answer_queries(self, chunk: bytes) -> None:
        """A query may be split between two chunks, so the end of the last one is looked at again."""
        old_length = len(self._last_output)
        output = self._last_output + chunk
        self._last_output = output[-6:]
        replies = []
        for query, reply in _TERMINAL_REPLIES.items():
            position = output.find(query, max(0, old_length - len(query) + 1))
            while position >= 0:
                replies.append((position, reply))
                position = output.find(query, position + 1)
        if len(self.pending) < INPUT_BACKLOG:
            self.pending += b"".join(reply for _, reply in sorted(replies))

    def send(self, data: bytes) -> None:
        if self.input_state == "closed":
            return
        if self.terminal and not self._reads_by_lines():  # The Enter key sends a carriage return.
            data = data.replace(b"\r\n", b"\r").replace(b"\n", b"\r")
        if self.terminal and self._column + len(data) > LONGEST_TYPED_LINE and self._reads_by_lines():
            if self._column:
                self.pending += CTRL_D  # Mid-line, it hands over the line so far.
            self._column = 0
        self.pending += data
        line_end = max(data.rfind(b"\n"), data.rfind(b"\r"), data.rfind(CTRL_C), data.rfind(CTRL_D))
        if line_end >= 0:
            self._column = len(data) - line_end - 1
        else:
            self._column += len(data)

    def end_input(self) -> None:
        if self.terminal:  # A terminal stays open.
            if self._column:
                self.pending += CTRL_D  # Mid-line, the first only hands over the line so far.
            self.pending += CTRL_D
            self._column = 0
        else:
            self._closing = True

    def _reads_by_lines(self) -> bool:
        import termios

        local_modes = termios.tcgetattr(self.input)[3]
        return bool(local_modes & termios.ICANON)

    def flush_input(self) -> None:
        if self.input < 0:
            return
        try:
            if self.pending:
                written = os.write(self.input, self.pending)
                self.pending = self.pending[written:]
        except BlockingIOError:
            pass
        except OSError:  # Nobody reads it any more.
            self.pending = b""
            self._closing = True
        if self._closing and not self.pending:
            os.close(self.input)
            self.input = -1

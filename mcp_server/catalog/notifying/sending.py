"""Sending one notification, through `[notify] command` or the desktop's own notifier, and noting how that went."""

import hashlib
import html
import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mcp_server.activities.starting.arguments import shell
from mcp_server.activities.starting.environment import without_keys
from mcp_server.base import announcing, clock, versioned_files
from mcp_server.base.config import Config, Settings
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.host.wire import excerpt

FORMAT = 1
COMMAND_SECONDS = 10.0
_COMPLAINT_BYTES = 65_536
_APPLESCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")


class NotifySettings(Settings):
    command: str | None = None
    """Run by the shell, with $MOORAGE_TITLE and $MOORAGE_TEXT. Empty is off. Default: the desktop's own notifier."""


@dataclass(frozen=True)
class Sender:
    """What notifications go through: the person's command, or else a desktop's program."""

    command: str = ""
    program: str = ""

    @property
    def name(self) -> str:
        return self.program or "`[notify] command`"

    @property
    def digest(self) -> str:
        """Stored in place of the command, which may hold a token."""
        return hashlib.sha256(os.fsencode(self.command or self.program)).hexdigest()

    def command_line(self, title: str, text: str) -> list[str]:
        if self.command:
            return shell(self.command)
        if Path(self.program).name == "osascript":
            script = [word for line in _APPLESCRIPT for word in ("-e", line)]
            return [self.program, *script, "--", title, text]
        # notify-send undoes backslashes in a body, and the desktop then reads it as markup. A title is plain.
        body = html.escape(text, quote=False).replace("\\", "\\\\")
        return [self.program, "--app-name=Moorage", "--", title, body]


def sender_of(config: Config) -> Sender | None:
    command = config.table("notify", NotifySettings).command
    if command is None:
        program = announcing.desktop_program(config.environment)
        return Sender(program=program) if program else None
    return Sender(command=command) if command.strip() else None


def why_none(config: Config) -> tuple[str, str]:
    """Why there is no sender, and how to get one."""
    if config.table("notify", NotifySettings).command is not None:
        return "Notifications are switched off.", f"Remove or fill in `[notify] command` in {config.path}."
    way_out = f"Set `[notify] command` in {config.path}."
    if config.environment.get(announcing.DESKTOP_VARIABLE) == "0":
        return f"${announcing.DESKTOP_VARIABLE} switches the desktop's notifier off.", way_out
    return "This machine has no desktop notifier (notify-send, or osascript on a Mac).", way_out


def send(config: Config, sender: Sender, secrets: Secrets, title: str, text: str) -> str | None:
    """What went wrong, as the end of a sentence about the sender. None if it exited 0."""
    variables = without_keys(config.environment, config.key_variables(), ())
    variables |= {"MOORAGE_TITLE": title, "MOORAGE_TEXT": text}
    try:
        problem = _run(sender.command_line(title, text), variables)
    except (OSError, ValueError) as failure:
        problem = f"could not be started: {failure}"
    if problem:
        masked = secrets.including(commands=[sender.command]).mask_command(problem)
        problem = excerpt(" ".join(masked.split()), 300)
    outcome = {"at": clock.now(), "sender": sender.digest, "problem": problem}
    with suppress(OSError, MoorageError):  # A full disk, or a newer Moorage's record.
        _outcome_file(config).parent.mkdir(exist_ok=True)
        versioned_files.write(_outcome_file(config), FORMAT, outcome)
    return problem


def last_outcome(config: Config, sender: Sender) -> tuple[str, str | None] | None:
    """When this sender last ran, and what went wrong then. None if the last notification was not through it."""
    stored = versioned_files.read(_outcome_file(config), FORMAT)
    if stored is None or stored.get("sender") != sender.digest:
        return None
    return stored["at"], stored["problem"]


def _outcome_file(config: Config) -> Path:
    return config.path.parent / announcing.FOLDER / "last.json"


def _run(command_line: list[str], variables: dict[str, str]) -> str | None:
    with subprocess.Popen(
        command_line,
        env=variables,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            complaint = _complaint_until_exit(process)
        except subprocess.TimeoutExpired:
            return f"had not ended after {COMMAND_SECONDS:g} s, and was killed."
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    code = process.returncode
    if code == 0:
        return None
    ending = f"exited {code}" if code > 0 else f"was ended by signal {-code}"
    return f"{ending}. {complaint}"


def _complaint_until_exit(process: subprocess.Popen[bytes]) -> str:
    """The start of its errors. It does not wait for the pipe's end, which a background job may hold open."""
    assert process.stderr is not None
    os.set_blocking(process.stderr.fileno(), False)
    deadline = time.monotonic() + COMMAND_SECONDS
    complaint = b""
    while time.monotonic() < deadline:
        has_ended = process.poll() is not None
        piece = process.stderr.read(_COMPLAINT_BYTES) or b""
        complaint = (complaint + piece)[:_COMPLAINT_BYTES]
        if has_ended:
            return complaint.decode(errors="replace")
        if not piece:
            time.sleep(0.01)
    raise subprocess.TimeoutExpired(process.args, COMMAND_SECONDS)

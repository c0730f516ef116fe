"""What an engine must do for a driver, and the two files that a driver shares with the server.

Like the driver, this imports only the standard library.
"""

import json
import os
import shlex
import subprocess
from typing import Any, Literal, NamedTuple, Protocol

FORMAT = 1
PLAN = "plan.json"
"""What to run and where, without any secret."""
REPORT = "report.json"
"""What the driver last saw."""
ABANDONED = "abandoned"
"""A person's word that nobody need look on."""
HINT = "hint"
"""A file with the readiness probe's reason for failing, if it knows one."""
# Variables of the driver that hold shell text for the other side. They may hold secrets, so they are never stored.
EXPORTS = "MOORAGE_EXPORTS"
COMMAND = "MOORAGE_COMMAND"
HOME_LABEL = "moorage.home"
LISTENING = "cat /proc/net/tcp /proc/net/tcp6 2>/dev/null; true"

Json = dict[str, Any]


class Seen(NamedTuple):
    state: Literal["waiting", "running", "ended", "gone", "unknown"]
    """`gone` is the engine's own word that it has no such thing. `unknown` is the lack of any word."""
    code: int | None = None
    note: str = ""
    """Moorage's own words. They are stored and shown as they are."""
    quote: str = ""
    """The engine's words. They may hold a secret, so they go only to the log, which the keeper masks."""


class Output(NamedTuple):
    process: "subprocess.Popen[bytes]"
    repeated: int = 0
    """How many of its first bytes have been passed on before."""


class Refused(Exception):
    """The engine has not done what was asked."""


class Engine(Protocol):
    def start(self) -> Output | None:
        """Create the work under the activity's name, and give its output if that can be followed already."""

    def observe(self) -> Seen: ...

    def output(self, offset: int, *, follow: bool) -> Output:
        """The output from this byte on."""

    def run_inside(self, script: str) -> "subprocess.CompletedProcess[bytes]":
        """Run shell text beside the command, with its variables."""

    def stop(self, *, force: bool) -> None: ...

    def collect(self) -> list[str] | None:
        """Bring results back. Returns remarks for the log, or None if they could not all be fetched."""

    def remove(self) -> None: ...

    def remove_in_a_day(self) -> bool:
        """Whether the engine has agreed to do that by itself."""

    def close(self) -> None:
        """End its helpers on this machine, and leave the work alone."""


def ask(
    argv: list[str], variables: dict[str, str], stdin: bytes = b"", seconds: float = 20
) -> "subprocess.CompletedProcess[bytes]":
    """Run an engine's command line. One that hangs or is missing fails like any other."""
    try:
        return subprocess.run(argv, env=variables, input=stdin, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        why = f"{argv[0]} did not answer within {seconds:g} s"
    except OSError as failure:
        why = str(failure)
    return subprocess.CompletedProcess(argv, 125, b"", why.encode())


def read_from(argv: list[str], variables: dict[str, str]) -> "subprocess.Popen[bytes]":
    """Start an engine's command line, of which only the output is wanted."""
    return subprocess.Popen(
        argv, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )


def options(values: dict[str, Any]) -> list[str]:
    """`--name=value` for each name that has a value."""
    return [f"--{name}={value}" for name, value in values.items() if value]


def complaint(done: "subprocess.CompletedProcess[bytes]") -> str:
    """The last lines of its stderr. None is cut: secrets are masked later, and a part of one would be missed."""
    kept: list[str] = []
    room = 400
    for line in reversed(done.stderr.decode(errors="replace").splitlines()):
        if kept and len(line) > room:
            break
        if line.strip():
            kept.append(line.strip())
            room -= len(line)
    if room < -4000:
        return "Its message is too long to show."
    return " ".join(reversed(kept))


def read(folder: str, name: str) -> Json:
    try:
        with open(f"{folder}/{name}", "rb") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}


def write(folder: str, name: str, data: Json) -> None:
    with open(f"{folder}/{name}.new", "w") as file:
        json.dump(data, file)
    os.replace(f"{folder}/{name}.new", f"{folder}/{name}")


def in_best_shell(command: str) -> str:
    return f'exec "$(command -v bash || echo sh)" -c -- {shlex.quote(command)}'

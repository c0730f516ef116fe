"""Announcing that something waits for the person, or has ended, so that they are notified of it.

There is no daemon, and whoever raises a thing may exit at once. So each announcement starts a *notifier*: a detached
`moorage notifier`, which waits a moment, looks whether the thing still stands, and runs the person's command
(`catalog/notifying/`). A thing is named by a few words, its *subject*:

    request ID
    loop ID QUESTION_ID KIND UNIT_ID
    task ID STAGE STEP
    client FILE_NAME SINCE

A client's hook announces too, so this module imports next to nothing.
"""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

FOLDER = "notifications"
CLAIMS = f"{FOLDER}/announced"
"""An empty file for each subject. Only the process that makes it starts a notifier."""
DESKTOP_VARIABLE = "MOORAGE_DESKTOP_NOTIFICATIONS"
"""With `0`, the desktop's own notifier is not the default."""

_IN_THE_BACKGROUND = "trap '' TERM; cd / && exec \"$@\" &"
"""The shell ends at once, so the notifier is nobody's child: clients kill their server's children when they exit.
TERM is ignored until Python runs, since a keeper cannot tell what a process is while that is changing its program."""


def announce(home: "os.PathLike[str] | str", environment: "Mapping[str, str]", *subject: str) -> None:
    """Call it once the thing is stored. It never fails, and with nothing to notify through, it does nothing."""
    try:
        if _can_notify(home, environment) and _claim(home, subject):
            _start_notifier(os.fspath(home), environment, subject)
    except (OSError, ValueError, RecursionError):  # `moorage doctor` names a fault in config.toml.
        return


def desktop_program(environment: "Mapping[str, str]") -> str | None:
    """The path of the desktop's own notifier, if there is one and it is not switched off."""
    if environment.get(DESKTOP_VARIABLE) == "0":
        return None
    name = "osascript" if sys.platform == "darwin" else "notify-send"
    for folder in os.get_exec_path(environment):
        path = os.path.join(folder, name)
        if os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def _can_notify(home: "os.PathLike[str] | str", environment: "Mapping[str, str]") -> bool:
    command = _configured_command(os.path.join(home, "config.toml"))
    if command is None:
        return desktop_program(environment) is not None
    return isinstance(command, str) and bool(command.strip())


def _configured_command(config_file: str) -> object:
    if not os.path.isfile(config_file):
        return None
    with open(config_file, "rb") as file:
        content = file.read()
    if b"notify" not in content:
        return None
    import tomllib

    table = tomllib.loads(content.decode().removeprefix("\ufeff")).get("notify", {})
    if not isinstance(table, dict):
        return ""
    return table.get("command")


def _claim(home: "os.PathLike[str] | str", subject: "Sequence[str]") -> bool:
    """Whether this is the subject's first announcement."""
    folder = os.path.join(home, CLAIMS)
    os.makedirs(folder, exist_ok=True)
    name = "+".join(subject).replace("/", "_")[:200]
    try:
        os.close(os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return False
    return True


def _start_notifier(home: str, environment: "Mapping[str, str]", subject: "Sequence[str]") -> None:
    """Keepers know a notifier by its words, and take it for no part of their tree: see `keeper/platforms.py`."""
    notifier = [sys.executable, "-P", "-m", "mcp_server", "notifier", home, str(time.time()), *subject]
    variables = {**environment, "MOORAGE_HOME": home}
    variables.pop("MOORAGE_ACTIVITY_ID", None)
    # A client waits for whoever holds a hook's output.
    no_streams = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in (0, 1, 2)]
    shell = ["/bin/sh", "-c", _IN_THE_BACKGROUND, "sh", *notifier]
    pid = os.posix_spawn(shell[0], shell, variables, file_actions=no_streams, setpgroup=0)
    os.waitpid(pid, 0)

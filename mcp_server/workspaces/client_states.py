"""Writing what each client's hooks last said of it: one small file for each of its sessions.

A *client* is a program such as Claude Code, and a *session* is one of its conversations. `client_watch.py` reads the
files, and judges whether what they say is still true.

A hook comes before each of an agent's steps, so this module imports next to nothing. That is why it locks and
replaces its files itself: `base/versioned_files.py` and `base/locks.py` would take longer to import than a hook may.

    format          of the file
    client, sessionId, cwd, transcriptPath
    state, detail   one of `STATES`, or `ENDED`; and a word such as a tool's name
    since, seenAt   when the state began, and when a hook last came, in seconds since 1970
    questions       while it waits: the tool that each agent asks about, by its id. The main agent's id is empty.
    pid, birth      the client's process
    order           when that hook was started, to compare with another hook of the same process
"""

import fcntl
import json
import os
import time
import zlib

from mcp_server.activities.keeper import platforms

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMAT = 1
FOLDER = "clients"
STATES = ("working", "waiting", "idle", "failed", "unknown")
ENDED = "ended"
"""Kept for a while in place of the file's removal, so that a slower hook cannot bring the session back."""

HOSTED_AGENT_MARKER = "MOORAGE_HOSTED_AGENT"
"""A variable of each client that Moorage runs as a hosted agent's runner. Its hooks note no state."""

SHELLS = frozenset(
    {"sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "nu", "pwsh", "tcsh", "zsh"}
)
_LAUNCHERS = frozenset({"env", "timeout", "uv", "uvx"})
_ADOPTERS = frozenset({"init", "systemd", "launchd", "tini", "docker-init", "dumb-init"})
"""What becomes a hook's parent when its client has gone."""
_LONGEST_DETAIL = 80
_LOCK_SECONDS = 1.0


def record(
    home: "os.PathLike[str] | str",
    *,
    client: str,
    session_id: str,
    cwd: "os.PathLike[str] | str",
    state: str,
    detail: str | None = None,
    transcript_path: str | None = None,
    agent_id: str = "",
    tool: str | None = None,
    tool_seconds: float = 0,
) -> None:
    """Note a session's state. Call it in the hook's own process, not in a fork: the client is found among its parents.

    `detail` is a fixed word, such as a tool's name, and never what an agent wrote. It may raise `OSError`.
    `agent_id` names a sub-agent. `tool` is the one that the event is about, which has run for `tool_seconds`.
    """
    if state not in STATES:
        raise ValueError(f"A client's state is one of {', '.join(STATES)}, and not {state!r}.")
    pid = _client_process()
    if pid is None:
        return
    report = {
        "client": client,
        "sessionId": session_id,
        "cwd": os.path.realpath(cwd),
        "transcriptPath": transcript_path,
        "state": state,
        "detail": detail[:_LONGEST_DETAIL] if detail else None,
        "seenAt": time.time(),
        "pid": pid,
        "birth": platforms.birth(pid),
        "order": _order_of_this_hook(),
        "agentId": agent_id,
        "tool": tool,
        "toolSeconds": tool_seconds,
    }
    os.makedirs(home, mode=0o700, exist_ok=True)
    os.makedirs(os.path.join(home, FOLDER), mode=0o700, exist_ok=True)
    _update(file_of(home, client, session_id), report)


def forget(home: "os.PathLike[str] | str", client: str, session_id: str) -> None:
    """Note that a session has ended. It may raise `OSError`."""
    file = file_of(home, client, session_id)
    stored = read(file)
    if stored is None or stored["format"] > FORMAT:
        return
    _update(file, {**stored, "state": ENDED, "seenAt": time.time(), "order": _order_of_this_hook()})


def file_of(home: "os.PathLike[str] | str", client: str, session_id: str) -> str:
    key = json.dumps(
        [client, session_id]
    ).encode()  # An id is the client's own text, and may be no file's name.
    return os.path.join(home, FOLDER, f"{zlib.crc32(key):08x}{zlib.adler32(key):08x}.json")


def read(file: str) -> "dict[str, Any] | None":
    """None if it is absent or damaged. It holds nothing that the next hook will not say again."""
    try:
        with open(file, "rb") as opened:
            stored = json.load(opened)
    except (FileNotFoundError, ValueError):
        return None
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        return None
    return stored


def after(stored: "dict[str, Any] | None", report: "dict[str, Any]") -> "dict[str, Any] | None":
    """What the file holds once a hook has made this report. None if it stays as it is."""
    updated = {**report, "format": FORMAT, "since": report["seenAt"]}
    if report["state"] == "waiting":
        updated["questions"] = {report.get("agentId", ""): report.get("detail")}
    if stored is None:
        return updated
    if stored["format"] > FORMAT:
        return None
    if (stored.get("pid"), stored.get("birth")) != (report.get("pid"), report.get("birth")):
        return updated  # The session was resumed by another process.
    if stored.get("order", []) > report["order"]:
        return None
    still_open = _questions_left_open(stored, report)
    if still_open and report["state"] == "waiting":
        updated["questions"] = {**still_open, **updated["questions"]}
    elif still_open:
        return {**stored, "questions": still_open, "detail": list(still_open.values())[-1]}
    if stored.get("state") == report["state"] and "since" in stored:
        updated["since"] = stored["since"]
    updated["transcriptPath"] = report.get("transcriptPath") or stored.get("transcriptPath")
    return updated


def _questions_left_open(stored: "dict[str, Any]", report: "dict[str, Any]") -> "dict[str, str | None]":
    """An agent's step settles only its own question. A turn's beginning or end settles them all."""
    is_a_step = report["state"] == "working" and report.get("tool")
    if stored.get("state") != "waiting" or not (is_a_step or report["state"] == "waiting"):
        return {}
    questions = dict(stored.get("questions", {}))
    agent_id = report.get("agentId", "")
    seconds = report.get("toolSeconds", 0)
    began_before = seconds > 0 and report["seenAt"] - seconds < stored.get("since", 0)
    ran_in_parallel = began_before and questions.get(agent_id) not in (None, report.get("tool"))
    if not ran_in_parallel:
        questions.pop(agent_id, None)
    return questions


def lock(folder: str) -> int:
    """Make all who change the folder take turns. Closing the descriptor ends the turn."""
    descriptor = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except OSError:
            if time.monotonic() > deadline:  # Its holder may be suspended, and a hook must not hang.
                os.close(descriptor)
                raise
        time.sleep(0.002)


def _update(file: str, report: "dict[str, Any]") -> None:
    folder = os.path.dirname(file)
    descriptor = lock(folder)
    try:
        updated = after(read(file), report)
        if updated is None:
            return
        draft = os.path.join(folder, "draft")
        with open(draft, "wb") as opened:
            opened.write(json.dumps(updated).encode())
        os.replace(draft, file)
    finally:
        os.close(descriptor)


def _order_of_this_hook() -> list[int]:
    """A client starts its hooks in the order of its events, though they may finish in another."""
    process = platforms.facts(os.getpid())
    if process is None:
        return [time.monotonic_ns()]
    _, _, started = process
    if not platforms.HAS_PROC:
        # macOS gives microseconds by the wall clock, which can be set back. So only the hook's age is taken from it.
        age = time.time_ns() - int(started) * 1000
        return [time.monotonic_ns() - age]
    return [
        int(started),
        os.getpid(),
    ]  # The clock's tick is 10 ms. Within one, the later process has the higher id.


def _client_process() -> int | None:
    """The nearest ancestor that is no shell or launcher. None if the client has gone."""
    pid = os.getppid()
    while pid:
        parent, program = _parent_and_program(pid)
        if not program or program in _ADOPTERS:
            return None
        if program not in SHELLS and program not in _LAUNCHERS:
            return pid
        pid = parent
    return None


def _parent_and_program(pid: int) -> tuple[int, str]:
    """No program's name if the process has gone."""
    process = platforms.facts(pid)
    if process is None:
        return 0, ""
    if not platforms.HAS_PROC:
        from mcp_server.activities.keeper import darwin

        return process[0], darwin.program(pid)
    try:
        path = os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
    except PermissionError:  # Another user's process, or one that has shielded itself, shows only its title.
        with open(f"/proc/{pid}/comm", errors="replace") as title:
            path = title.read().strip()
    except OSError:
        return 0, ""
    return process[0], os.path.basename(path)

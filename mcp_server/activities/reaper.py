"""Stops an activity that has lost its keeper. It takes the keeper's place, so it outlives its caller too."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp_server.activities import keeper
from mcp_server.activities.keeper import platforms, record
from mcp_server.base import locks

STOP_COMMAND_SECONDS = 60


def start(
    folder: str, grace: float, reason: str | None = "stopped", stop_command: dict[str, Any] | None = None
) -> None:
    """Nothing happens if a keeper is there. With no `reason`, its processes go but no end is recorded.

    `stop_command` holds `subprocess.run`'s `args`, `cwd` and `env`.
    """
    lock = locks.acquire(Path(folder, "lock"), seconds=0.2)
    if lock is None:
        return
    try:
        record.amend(folder, state="stopping", coverage="unknown")
        request = {"grace": grace, "reason": reason, "stop_command": stop_command, "sys_path": sys.path}
        subprocess.run(
            keeper.command_line(sys.executable, "reaper", folder),
            input=json.dumps(request).encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
            cwd="/",
            env={},
        )
    finally:
        os.close(lock)  # Not unlocked: the reaper shares it.


def main() -> None:
    folder = sys.argv[-1]
    request = json.load(sys.stdin)
    if os.fork():
        os._exit(0)
    sys.path += request["sys_path"]
    reason = request["reason"]
    if request["stop_command"]:
        try:
            subprocess.run(**request["stop_command"], timeout=STOP_COMMAND_SECONDS, check=True)
        except (subprocess.SubprocessError, OSError):
            reason = "stop-command-failed"
    end_survivors(folder, request["grace"], set())
    if reason:
        record.amend(folder, state="ended", reason=reason, ended=str(time.time()))


def note_survivors(folder: str) -> bool:
    """Write down the activity's processes, so that each stays proven once its parent has gone. False if it has none."""
    from mcp_server.activities.processes import SEEN, survivors

    activities, activity_id = os.path.split(folder)
    found = survivors(activity_id, record.read(folder), activities)
    if not found:
        return False
    draft = Path(folder, f"{SEEN}.draft")
    with suppress(OSError):  # On a full disk, the other proofs remain.
        draft.write_text("".join(f"{process.pid} {platforms.birth(process.pid)}\n" for process in found))
        draft.replace(Path(folder, SEEN))
    return True


def await_survivors(folder: str, keeper_pid: int) -> None:
    """In a fork of the keeper: return when the activity has no process left, or the keeper has gone."""
    began = time.monotonic()
    while os.getppid() == keeper_pid and note_survivors(folder):
        time.sleep(min(0.05 + (time.monotonic() - began) / 10, 2))


def end_survivors(folder: str, grace: float, warned_groups: set[int]) -> None:
    """TERM, then KILL until none is left. `warned_groups` have had their TERM, and a second often means hurry."""
    import psutil

    from mcp_server.activities.processes import survivors

    activities, activity_id = os.path.split(folder)
    fields = record.read(folder)
    proven: set[psutil.Process] = set()
    asked_at = None
    while True:
        # One that was proven by its parent stays proven after that parent has gone.
        proven = set(filter(_is_alive, proven))
        proven.update(survivors(activity_id, fields, activities))
        if not proven:
            return
        overdue = -1.0
        if asked_at is not None:
            overdue = time.monotonic() - asked_at - grace
        for process in proven:
            with suppress(psutil.Error, OSError):  # psutil checks that the pid has not been reused.
                if overdue >= 0:
                    process.kill()
                elif asked_at is None and os.getpgid(process.pid) not in warned_groups:
                    process.terminate()
                    process.resume()  # A stopped process must be continued to see TERM.
        if asked_at is None:
            asked_at = time.monotonic()
        time.sleep(min(2, 0.02 + max(0, overdue) / 20))


def _is_alive(process: Any) -> bool:
    import psutil

    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False

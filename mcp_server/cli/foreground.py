"""Ties an activity to this process's input, output, signals and exit code, for `moorage run`."""

import os
import signal
import sys
import threading
import time
from typing import Any

from mcp_server.activities import control, registry
from mcp_server.activities.keeper import logfile
from mcp_server.base.errors import MoorageError
from mcp_server.cli.person import Person

TIMED_OUT = 124


def run_in_foreground(me: Person, **arguments: Any) -> int:
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: received.append(number))
    piped = sys.stdin is not None and not sys.stdin.isatty()
    # With stopOnDetach, the tree goes even if this process is killed outright.
    activity_id = me.call("activity.start", **arguments, stdin=piped, stopOnDetach=True)["activity"]["id"]
    if piped:
        threading.Thread(target=_forward_input, args=(me, activity_id), daemon=True).start()
    cursor = heeded = 0
    while True:
        if len(received) > heeded:  # A second signal means now.
            me.call("activity.stop", activityId=activity_id, graceSeconds=0 if heeded else 5)
            heeded = len(received)
        activity = me.call("activity.status", activityId=activity_id)["activity"]
        if activity["state"] == "unknown":
            me.call("activity.stop", activityId=activity_id)
        try:
            caught_up, cursor = _copy_output(registry.folder(me.host, activity_id), cursor)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            received.append(signal.SIGPIPE)
            continue
        if caught_up and "exit" in activity:
            return _exit_code(activity["exit"], received)
        time.sleep(0.02 if caught_up else 0)


def _copy_output(folder: str, cursor: int) -> tuple[bool, int]:
    """Raw bytes, as a script expects, rather than the cleaned text that activity.readLogs gives."""
    start, data = logfile.read(folder, cursor, 4 * 1024 * 1024)
    if start > cursor:
        print(f"moorage: {start - cursor:,} bytes of output were not kept", file=sys.stderr)
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
    return not data, start + len(data)


def _forward_input(me: Person, activity_id: str) -> None:
    while True:
        data = os.read(0, 65536)
        while True:
            try:
                control.write(me.host, activity_id, data, close=not data)
                break
            except MoorageError as error:
                if error.code != "LIMIT_EXCEEDED":
                    return
                time.sleep(0.02)
        if not data:
            return


def _exit_code(ending: dict[str, Any], received: list[int]) -> int:
    if received:
        return 128 + received[0]
    if ending["reason"] == "timeout":
        return TIMED_OUT
    if "signal" in ending:
        return 128 + int(getattr(signal, ending["signal"], None) or ending["signal"][3:])
    return int(ending.get("code", 1)) or int(ending["reason"] != "exit")

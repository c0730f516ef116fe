"""Ties an activity to this process's input, output, signals and exit code, for `moorage run`."""

import os
import signal
import threading
import time
from typing import Any

from mcp_server.base import clock
from mcp_server.cli.shared import Data, Person
from mcp_server.host.callers import Channel

TIMED_OUT = 124
LEFTOVER_SECONDS = 2
"""How long what the command left running may take to end by itself, as a `tee` does."""


def run_in_foreground(me: Person, **arguments: Any) -> int:
    received_signals = _collect_signals()
    # Pipes between, because the keeper must never block on whatever our own output is.
    output, output_tap = os.pipe()
    errors, errors_tap = os.pipe()
    line = Channel(foreground=(os.dup(0), output_tap, errors_tap))
    # With stopOnDetach, the tree goes even if this process is killed outright.
    activity_id = me.call("activity.start", line, **arguments, stopOnDetach=True)["activity"]["id"]
    for descriptor in line.foreground:
        os.close(descriptor)
    copiers = [
        threading.Thread(target=_copy, args=(output, 1, received_signals), daemon=True),
        threading.Thread(target=_copy, args=(errors, 2, received_signals), daemon=True),
    ]
    for copier in copiers:
        copier.start()
    activity = _watch_until_it_ends(me, activity_id, received_signals)
    for copier in copiers:
        copier.join(0.5)
        while copier.is_alive() and not received_signals:
            copier.join(0.1)
    return _exit_code(_ending(activity), received_signals)


def _collect_signals() -> list[int]:
    """A list to which each signal that would have ended this process is added from now on."""
    received_signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda number, _: received_signals.append(number))
    return received_signals


def _watch_until_it_ends(me: Person, activity_id: str, received_signals: list[int]) -> Data:
    heeded_count = 0
    while True:
        activity: Data = me.call("activity.status", activityId=activity_id)["activity"]
        if "exit" in activity:
            return activity
        if len(received_signals) > heeded_count or activity["state"] == "unknown":
            grace_seconds = 0 if heeded_count else 5  # A second signal means now.
            me.call("activity.stop", activityId=activity_id, graceSeconds=grace_seconds)
            heeded_count = len(received_signals)
        elif _has_overdue_leftovers(activity):
            me.call("activity.stop", activityId=activity_id)
        time.sleep(0.03)


def _has_overdue_leftovers(activity: Data) -> bool:
    if activity["state"] != "running" or "commandExit" not in activity:
        return False
    return clock.seconds_since(activity["commandExit"]["observedAt"]) > LEFTOVER_SECONDS


def _ending(activity: Data) -> Data:
    """A command that ended by itself keeps its own exit, even if what it left running had to be stopped."""
    if "commandExit" in activity and not activity["commandExit"].get("afterStop"):
        return {**activity["commandExit"], "reason": "exit"}
    return dict(activity["exit"])


def _copy(source: int, sink: int, received_signals: list[int]) -> None:
    try:
        with open(sink, "wb", closefd=False) as file:
            while data := os.read(source, 65536):
                file.write(data)
                file.flush()
    except BrokenPipeError:  # Our reader has gone. Python ignores SIGPIPE, so it is noted by hand.
        received_signals.append(signal.SIGPIPE)
        os.close(source)


def _exit_code(ending: Data, received_signals: list[int]) -> int:
    if received_signals:
        return 128 + received_signals[0]
    if ending["reason"] == "timeout":
        return TIMED_OUT
    if "signal" in ending:
        return 128 + _signal_number(ending["signal"])
    code = int(ending.get("code", 1))
    if code == 0 and ending["reason"] != "exit":
        return 1
    return code


def _signal_number(name: str) -> int:
    """A signal that has no name of its own is called SIG and its number."""
    if hasattr(signal, name):
        return int(getattr(signal, name))
    return int(name[len("SIG") :])

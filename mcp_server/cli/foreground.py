"""Ties an activity to this process's input, output, signals and exit code, for `moorage run`."""

import os
import signal
import threading
import time
from contextlib import suppress
from typing import Any

from mcp_server.base import clock
from mcp_server.cli.shared import Person
from mcp_server.host.callers import Channel

TIMED_OUT = 124
LEFTOVER_SECONDS = 2
"""How long what the command left running may take to end by itself, as a `tee` does."""


def run_in_foreground(me: Person, **arguments: Any) -> int:
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda number, _: received.append(number))
    # Pipes between, because the keeper must never block on whatever our own output is.
    (output, output_tap), (errors, errors_tap) = os.pipe(), os.pipe()
    line = Channel(foreground=(os.dup(0), output_tap, errors_tap))
    # With stopOnDetach, the tree goes even if this process is killed outright.
    activity_id = me.call("activity.start", line, **arguments, stopOnDetach=True)["activity"]["id"]
    for descriptor in line.foreground:
        os.close(descriptor)
    copiers = [
        threading.Thread(target=_copy, args=(*ends, received), daemon=True)
        for ends in ((output, 1), (errors, 2))
    ]
    for copier in copiers:
        copier.start()
    heeded = 0
    while "exit" not in (activity := me.call("activity.status", activityId=activity_id)["activity"]):
        if len(received) > heeded or activity["state"] == "unknown":  # A second signal means now.
            me.call("activity.stop", activityId=activity_id, graceSeconds=0 if heeded else 5)
            heeded = len(received)
        elif (
            activity["state"] == "running"
            and "commandExit" in activity
            and clock.seconds_since(activity["commandExit"]["observedAt"]) > LEFTOVER_SECONDS
        ):
            me.call("activity.stop", activityId=activity_id)
        time.sleep(0.03)
    for copier in copiers:
        copier.join(0.5)
        while copier.is_alive() and not received:
            copier.join(0.1)
    own = activity.get("commandExit", {"afterStop": True})
    return _exit_code(activity["exit"] if own.get("afterStop") else {**own, "reason": "exit"}, received)


def _copy(source: int, sink: int, received: list[int]) -> None:
    with suppress(BrokenPipeError), open(sink, "wb", closefd=False) as file:
        while data := os.read(source, 65536):
            file.write(data)
            file.flush()
        return
    received.append(signal.SIGPIPE)
    os.close(source)


def _exit_code(ending: dict[str, Any], received: list[int]) -> int:
    if received:
        return 128 + received[0]
    if ending["reason"] == "timeout":
        return TIMED_OUT
    if "signal" in ending:
        return 128 + int(getattr(signal, ending["signal"], None) or ending["signal"][3:])
    return int(ending.get("code", 1)) or int(ending["reason"] != "exit")

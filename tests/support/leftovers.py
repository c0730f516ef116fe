"""Ends the activities that a test left running in its own state directory."""

import os
import time
from contextlib import suppress

from mcp_server.base import locks


def end_leftovers(home):
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline and (
        live := list(filter(locks.is_held, home.glob("activities/*/lock")))
    ):
        for lock in live:
            with suppress(OSError):
                control = os.open(lock.with_name("control"), os.O_WRONLY | os.O_NONBLOCK)
                os.write(control, b"stop 0\n")
                os.close(control)
        time.sleep(0.02)

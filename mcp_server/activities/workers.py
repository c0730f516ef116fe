"""Workers: the activities that run Moorage's own code, such as a hosted agent, a loop's controller or a workflow.

All are launched, seen to live or die, and stopped in one way. When a worker dies, its feature sees `died` here
the next time that it looks, and reports the work as interrupted. How that work resumes is the feature's own.
"""

import io
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from mcp_server.activities import registry, store
from mcp_server.activities.models import FINAL_STATES, Activity, Kind
from mcp_server.activities.starting.arguments import Launch
from mcp_server.activities.starting.launch import start as start_activity
from mcp_server.base import locks
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.records.sessions import Session

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


@contextmanager
def launching(host: Host, activity_id: str) -> Iterator[None]:
    """Hold this from before a record names the worker until `start` has returned. Meanwhile it counts as alive."""
    path = host.lock("worker", activity_id)
    descriptor = locks.acquire(path)
    while descriptor is None:  # Somebody is looking at the lock.
        time.sleep(0.001)
        descriptor = locks.acquire(path)
    try:
        yield
    finally:
        locks.release_and_remove(path, descriptor)


def start(
    call: Call,
    activity_id: str,
    kind: Kind,
    session: Session,
    *arguments: str,
    name: str | None = None,
    env: Mapping[str, str] | None = None,
) -> Activity:
    """Run `moorage worker KIND ARGUMENTS` as an activity. `session` is the one that the worker acts for."""
    words = ("worker", kind, *arguments)
    # `-P`: the folder that it runs from is not searched for modules.
    argv = (sys.executable, "-P", "-m", "mcp_server", *words)
    launch = Launch(
        id=activity_id,
        workspace=workspaces.get(call.db, session.workspace_id),
        command=shlex.join(["moorage", *words]),
        kind=kind,
        name=name,
        env=env or {},
        worker=session,
        argv=argv,
    )
    return start_activity(call, launch)


def observe(host: Host, activity_id: str | None) -> Literal["alive", "stopped", "died"]:
    """Whether a worker that has recorded no ending of its own is still there."""
    if not activity_id:
        return "died"
    # The lock first: once it is free, the activity exists if it ever will.
    if locks.is_held(host.lock("worker", activity_id)):
        return "alive"
    row = store.find(host.db, activity_id)
    if row is None:
        return "died"
    state = registry.state_of(host, row)
    if state not in FINAL_STATES:
        return "alive"
    if state == "stopped":
        return "stopped"
    return "died"


class _Log(io.FileIO):
    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            os._exit(128 + signal.SIGPIPE)


def die_with_keeper() -> None:
    """In a worker: once its keeper is dead, end at the next `print`, as SIGPIPE ends other programs.

    Python would raise there instead, and the worker would record that error as the failure of its work.
    """
    log = _Log(sys.stdout.fileno(), "w", closefd=False)
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(log), "utf-8", "backslashreplace", line_buffering=True)


def stop_event() -> threading.Event:
    """In a worker: an event that is set once it has been asked to stop."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # From another thread: the handler may interrupt this one while it holds the event's own lock.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    return stopping

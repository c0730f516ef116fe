"""Finding and killing the processes that a test's own servers and keepers are."""

import os
import shlex
import signal
import sys

import psutil

from mcp_server.activities.keeper import orders, record
from tests.support.clients import eventually


def python(program):
    """A shell command that runs this Python source."""
    return f"{sys.executable} -I -S -u -c {shlex.quote(program)}"


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_keeper(home, activity_id):
    folder = f"{home}/activities/{activity_id}"
    os.kill(int(record.read(folder)["keeper"]), signal.SIGKILL)
    eventually(lambda: not orders.has_keeper(folder))


def kill_server(session):
    """SIGKILL the stdio server that this test process started with `--session session`."""
    (server,) = [
        child for child in psutil.Process().children() if alive(child.pid) and session in child.cmdline()
    ]
    server.kill()
    eventually(lambda: not alive(server.pid))

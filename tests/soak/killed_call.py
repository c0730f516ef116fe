"""One call or command, in a process that kills itself just before a chosen write."""

import itertools
import os
import signal
import sys

from mcp_server.catalog import toolsets
from mcp_server.catalog.opening import open_host
from mcp_server.cli.app import run
from tests.support import dying

toolsets.everything()  # Imported once, in the process from which each of these is forked.


def call_and_die(environment, repo, operation, arguments, fatal_write):
    os.environ.clear()
    os.environ.update(environment)
    host, writes = open_host(), itertools.count(1)
    caller = host.client(repo, key="k", allow="high", toolsets=toolsets.ALL)
    host.call(caller, "session.status")

    def before_write():
        if next(writes) == fatal_write:
            os.kill(os.getpid(), signal.SIGKILL)

    dying.watch_database(host.db.connection, before_write)
    dying.watch_files(before_write)
    host.call(caller, operation, arguments)
    os._exit(0)


def command_and_die(environment, repo, words, ledger, interval):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(repo)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.argv = ["moorage", *words]
    dying.die_at_new_writes(ledger, interval)
    run()

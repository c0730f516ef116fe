"""One call, in a process that kills itself just before a chosen write."""

import itertools
import os
import signal
import sys

from mcp_server.catalog import toolsets
from mcp_server.catalog.opening import open_host

toolsets.everything()  # Imported once, in the process from which each of these is forked.

CHANGES = {f"os.{name}" for name in "rename remove rmdir link symlink chmod truncate posix_spawn".split()}
GIT_READS = set(
    "rev-parse status ls-files ls-tree cat-file for-each-ref rev-list merge-base diff log version".split()
)


def call_and_die(environment, repo, operation, arguments, fatal_write):
    os.environ.clear()
    os.environ.update(environment)
    host, writes = open_host(), itertools.count(1)
    caller = host.client(repo, key="k", allow="high", toolsets=toolsets.ALL)
    host.call(caller, "session.status")
    connection = host.db.connection

    def before_write():
        if next(writes) == fatal_write:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_event(event, details):
        if (
            event in CHANGES
            or (event == "os.mkdir" and not os.path.exists(details[0]))
            or (
                event == "open"
                and not isinstance(details[0], int)
                and details[2] & (os.O_WRONLY | os.O_TRUNC)
            )
            or (event == "subprocess.Popen" and not GIT_READS.intersection(map(str, details[1])))
        ):
            before_write()

    def on_statement(sql):
        is_change = sql.lstrip().startswith(("INSERT", "UPDATE", "DELETE"))
        if sql == "COMMIT" or (is_change and not connection.in_transaction):
            before_write()

    connection.set_trace_callback(on_statement)
    sys.addaudithook(on_event)
    host.call(caller, operation, arguments)
    os._exit(0)

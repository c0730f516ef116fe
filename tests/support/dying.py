"""The real `moorage` command, which is killed at one stage of the journal, `connect(program=dying("moved"))`, or
just before a write: a commit to the database, a change to the file system, or the start of a program that may make one.
"""

import os
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path

CHANGES = {f"os.{name}" for name in "rename remove rmdir link symlink chmod truncate posix_spawn".split()}
GIT_READS = set(
    "rev-parse status ls-files ls-tree cat-file for-each-ref rev-list merge-base diff log version".split()
)
SAME_PLACE = ("host/gate.py", "host/replay.py")
"""These differ between a call and its repeat, which does not make their writes different ones."""


def dying(stage):
    """`stage` dies just before it is noted, and `stage+` once the note has been committed."""
    return [sys.executable, "-P", __file__, stage]


def _arm(stage):
    from contextlib import contextmanager

    from mcp_server.base.database import Database
    from mcp_server.host.records import journal

    note, transaction, noted = journal.note, Database.transaction, []

    def die_if_committed(db):
        if noted and not db.connection.in_transaction:
            os.kill(os.getpid(), signal.SIGKILL)

    def fatal_note(db, entry, reached, data):
        if reached == stage:
            os.kill(os.getpid(), signal.SIGKILL)
        note(db, entry, reached, data)
        if f"{reached}+" == stage:
            noted.append(reached)
            die_if_committed(db)

    @contextmanager
    def fatal_transaction(db, **options):
        with transaction(db, **options):
            yield
        die_if_committed(db)

    journal.note, Database.transaction = fatal_note, fatal_transaction


def watch_files(before_write):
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

    sys.addaudithook(on_event)


def watch_database(connection, before_write):
    def on_statement(sql):
        is_change = sql.lstrip().startswith(("INSERT", "UPDATE", "DELETE"))
        if sql == "COMMIT" or (is_change and not connection.in_transaction):
            before_write()

    connection.set_trace_callback(on_statement)
    return connection


def _place_of_the_write():
    """The product's lines that lead to it, with the stage and the event of a task's run. Empty for Python's own."""
    words = []
    frame = sys._getframe()
    while frame := frame.f_back:
        _, is_ours, file = frame.f_code.co_filename.rpartition("/mcp_server/")
        if not is_ours or file in SAME_PLACE:
            continue
        words.append(f"{file}:{frame.f_code.co_name}:{frame.f_lineno}")
        if file == "planning/doing/worker.py" and frame.f_code.co_name == "_take_in":
            words.append(frame.f_locals["course"].run.stage)
            words.append(getattr(frame.f_locals.get("event"), "kind", "step"))
    return " ".join(reversed(words))


def die_at_new_writes(ledger, interval):
    """List in the file `ledger` each write that no process has reached before, and die before every `interval`th.

    The workers of `do` that this process starts do the same.
    """
    from mcp_server.activities import workers
    from mcp_server.base.database import Database

    descriptor = os.open(ledger, os.O_WRONLY | os.O_APPEND)
    one_at_a_time = threading.Lock()
    connect = Database._connect
    start = workers.start_activity

    def before_write():
        place = _place_of_the_write()
        with one_at_a_time:
            known = Path(ledger).read_text().splitlines()
            if place and place not in known:
                os.write(descriptor, f"{place}\n".encode())
                if (len(known) + 1) % int(interval) == 0:
                    os.kill(os.getpid(), signal.SIGKILL)

    def start_doomed(call, launch):
        if launch.kind == "task":
            launch = replace(launch, argv=(*dying("writes"), str(ledger), str(interval), "worker", "task"))
        return start(call, launch)

    sys.dont_write_bytecode = True
    workers.start_activity = start_doomed
    Database._connect = lambda db: watch_database(connect(db), before_write)
    watch_files(before_write)


if __name__ == "__main__":
    if (fatal := sys.argv.pop(1)) == "writes":
        die_at_new_writes(sys.argv.pop(1), sys.argv.pop(1))
    else:
        _arm(fatal)
    from mcp_server.cli.main import main

    main()

"""The real `moorage` command, which is killed at one stage of the journal: `connect(program=dying("moved"))`."""

import os
import signal
import sys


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


if __name__ == "__main__":
    _arm(sys.argv.pop(1))
    from mcp_server.cli.main import main

    main()

"""Taking in the report that a command wrote to `$MOORAGE_JUNIT`, once its keeper has sealed it.

No lock is needed. The first result to be stored stays, and files are deleted only after one is, so whoever
read them while they were going finds that it came second.
"""

import marshal
import os
from contextlib import suppress
from pathlib import Path

from mcp_server.activities import test_results
from mcp_server.activities.keeper import reports
from mcp_server.activities.store import ActivityRow
from mcp_server.activities.test_results import Report
from mcp_server.base import disk
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets
from mcp_server.host.host import Host

_DELETING_SECONDS = 60
_UNSEALED = "it may be partial, since the command was stopped, its keeper was lost or the disk was full"


def take_in(host: Host, row: ActivityRow, folder: str) -> None:
    """If there is a sealed report. After an error it is still there, for a later call."""
    sealed = f"{folder}/{reports.SEALED}"
    if not os.path.isdir(sealed):
        return
    _require_no_transaction(host)
    if not test_results.is_settled(host.db, row.id):
        _settle(host, row, _read(host, folder))
    Path(folder, reports.SECRETS).unlink(missing_ok=True)
    _delete(sealed)


def take_in_and_clear(host: Host, row: ActivityRow, folder: str) -> None:
    """For an activity that is over. It leaves none of the files, sealed or not."""
    take_in(host, row, folder)
    with suppress(OSError):
        os.rmdir(f"{folder}/{reports.OPEN}")
    for name in (reports.SECRETS, reports.SEARCHED, reports.OPEN):
        path = f"{folder}/{name}"
        if os.path.lexists(path):
            _require_no_transaction(host)
            _settle(host, row, _UNSEALED)
            _delete(path)


def _delete(path: str) -> None:
    with suppress(
        MoorageError
    ):  # A container's files may be another user's, and the activity must still end.
        disk.delete(Path(path), _DELETING_SECONDS)


def _require_no_transaction(host: Host) -> None:
    """The caller's could yet be rolled back, when the files had gone."""
    if host.db.connection.in_transaction:
        raise MoorageError("FOREGROUND_BUSY", "The activity's report is not stored yet.", "Try again.")


def _read(host: Host, folder: str) -> Report | str | None:
    """A text says why the files are no report."""
    found = []
    with suppress(FileNotFoundError):
        found = marshal.loads(Path(folder, reports.SECRETS).read_bytes())
    secrets = Secrets.of(map(os.fsdecode, found))
    report = host.read_report(Path(folder, reports.SEALED), secrets.hide)
    if isinstance(report, str):
        return secrets.hide(report)
    assert report is None or isinstance(report, Report)  # The host's floor is below that of the type.
    return report


def _settle(host: Host, row: ActivityRow, report: Report | str | None) -> None:
    with host.db.transaction(durable=True):
        if test_results.is_settled(host.db, row.id):
            return
        if isinstance(report, Report):
            test_results.save(host.db, row.id, row.project_id, report)
        else:
            test_results.save_problem(host.db, row.id, report or "its files name no test")

"""Removing, once a day, the sessions and lock files that hold nothing, and old records of searches."""

import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from mcp_server.base import clock, locks, secret_search
from mcp_server.base.database import Database
from mcp_server.host.records import sessions

UNUSED_DAYS = 30


def prune_if_due(db: Database, home: Path) -> None:
    stamp = home / "locks" / "pruned"
    with suppress(OSError, sqlite3.OperationalError):  # A full disk. Nothing depends on this.
        if stamp.exists() and time.time() - stamp.stat().st_mtime < 86_400:
            return
        stamp.touch()
        before = time.time() - UNUSED_DAYS * 86_400
        for session_id in sessions.never_used(db, clock.iso(before)):
            if not locks.has_holders(home / "locks/attached" / session_id):
                sessions.delete_unless_named(db, session_id)
        for path in home.glob(f"{secret_search.RECORDS}/*"):
            if path.stat().st_mtime < before:
                path.unlink()
        for path in home.glob("locks/*/*"):
            if path.stat().st_mtime < before:
                _remove_lock_unless_held(path)


def _remove_lock_unless_held(path: Path) -> None:
    descriptor = locks.acquire(path)
    if descriptor is not None:
        locks.release_and_remove(path, descriptor)

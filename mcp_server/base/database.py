"""The one SQLite database, shared by every server, command and worker of a user; and the ids of its records."""

import os
import re
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from mcp_server.base import locks
from mcp_server.base.atomic import sync_to_disk
from mcp_server.base.errors import MoorageError, changed_under_us


def new_id(prefix: str) -> str:
    return f"{prefix}-{os.urandom(6).hex()}"


def is_id(prefix: str, text: str) -> bool:
    """Whether `new_id` could have made this text. A branch such as `ws-reconnect` only begins like an id."""
    return bool(re.fullmatch(rf"{prefix}-[0-9a-f]{{12}}", text))


Row = sqlite3.Row
Parameters = Sequence[Any] | Mapping[str, Any]

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
"""The store's version is the number of these that it has had. A released one is never edited."""


WAL_BYTES = 4 * 1024 * 1024
_FULL_TEXT_TABLE = re.compile(r"(?m)^CREATE VIRTUAL TABLE (.* USING fts5.*);$")


class _Lease:
    """Closes a connection when its thread ends. Left alone, that would wait for a full garbage collection."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        finalizer = weakref.finalize(self, connection.close)
        finalizer.atexit = False  # At exit, another thread may still be using it.


@contextmanager
def _all_or_nothing(
    connection: sqlite3.Connection, *, begin: str, end: str, undo: list[str]
) -> Iterator[None]:
    connection.execute(begin)
    try:
        yield
        connection.execute(end)
    except BaseException:
        if connection.in_transaction:  # After some errors, SQLite has rolled back by itself.
            for statement in undo:
                connection.execute(statement)
        raise


def _text_of(migrations: list[Path]) -> str:
    return "\n".join(path.read_text("utf-8") for path in migrations)


class Database:
    """Each thread has its own connection. Statements outside `transaction` commit at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._local = threading.local()
        self._migrate()
        # Outlives every thread. Without it the write-ahead index would be deleted whenever they are all idle,
        # and on a full disk could not be made again, so nothing could even be read.
        self._anchor = self._connect()
        self._anchor.execute("PRAGMA user_version").fetchall()

    @property
    def connection(self) -> sqlite3.Connection:
        lease: _Lease | None = getattr(self._local, "lease", None)
        if lease is None:
            lease = _Lease(self._connect())
            self._local.lease = lease
        return lease.connection

    def run(self, sql: str, parameters: Parameters = ()) -> int:
        """Execute one statement, and return how many rows it changed."""
        return self.connection.execute(sql, parameters).rowcount

    def one(self, sql: str, parameters: Parameters = ()) -> Row | None:
        with closing(self.connection.execute(sql, parameters)) as cursor:
            row: Row | None = cursor.fetchone()
        return row

    def all(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        return self.connection.execute(sql, parameters).fetchall()

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        row = self.one(sql, parameters)
        return row[0] if row else None

    def insert(self, table: str, **columns: Any) -> None:
        names = ", ".join(columns)
        marks = ", ".join("?" * len(columns))
        self.run(f"INSERT INTO {table} ({names}) VALUES ({marks})", tuple(columns.values()))

    def update(self, table: str, row_id: Any, /, **columns: Any) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self.run(f"UPDATE {table} SET {assignments} WHERE id = ?", (*columns.values(), row_id))

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """A write transaction; inside another, a savepoint.

        A commit always survives kill -9. A `durable` one is also synced, to survive a power cut.
        """
        connection = self.connection
        if connection.in_transaction:
            undo = ["ROLLBACK TO inner", "RELEASE inner"]
            with _all_or_nothing(connection, begin="SAVEPOINT inner", end="RELEASE inner", undo=undo):
                yield
            return
        if durable:
            connection.execute("PRAGMA synchronous = FULL")
        try:
            with _all_or_nothing(connection, begin="BEGIN IMMEDIATE", end="COMMIT", undo=["ROLLBACK"]):
                yield
        finally:
            if durable:
                connection.execute("PRAGMA synchronous = NORMAL")
        self._checkpoint_if_due()

    def require_current(self) -> None:
        """Refuse to go on with a database that a newer Moorage has migrated since this one opened it."""
        if self.value("PRAGMA user_version") > len(MIGRATIONS):
            raise changed_under_us("a newer version has migrated the database")

    def sync(self) -> None:
        """Make all that is committed survive a power cut.

        Commits lie in the write-ahead log until a checkpoint, which SQLite syncs itself. SQLite holds no lock
        on the log's file, so opening and closing it here releases none.
        """
        sync_to_disk(f"{self.path.resolve()}-wal")

    def close(self) -> None:
        """Close this thread's connection. Those of other threads close when their thread ends."""
        self._local.__dict__.pop("lease", None)
        self._anchor.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
        connection.row_factory = Row
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = NORMAL")
        # On macOS, a plain sync leaves data in the drive's cache.
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA wal_autocheckpoint = 0")  # See `_checkpoint_if_due`.
        connection.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
        return connection

    def _checkpoint_if_due(self) -> None:
        """Move the write-ahead log into the database, while this connection keeps every writer out.

        Up to 3.51.2, SQLite can corrupt a database if one connection writes while another does this
        (the "WAL-reset bug" in its documentation).
        """
        with suppress(OSError, sqlite3.OperationalError):  # The next transaction tries again.
            if os.stat(f"{self.path}-wal").st_size > WAL_BYTES:
                self.connection.execute("BEGIN IMMEDIATE")
                try:
                    self._anchor.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                finally:
                    self.connection.execute("ROLLBACK")

    def _version(self) -> int:
        version: int = self.value("PRAGMA user_version")
        if version > len(MIGRATIONS):
            raise MoorageError(
                "INVALID_STATE",
                f"{self.path} was written by a newer Moorage (format {version}; this one reads up to "
                f"{len(MIGRATIONS)}). It was left untouched.",
                "Upgrade Moorage, or set MOORAGE_HOME to another folder.",
            )
        return version

    def _migrate(self) -> None:
        # SQLite doesn't wait for a change of journal mode, so first starts take turns.
        with locks.hold(self.path.parent / "locks" / "migration"):
            version = self._version()
            if version < len(MIGRATIONS):
                self._apply_migrations_after(version)
            # Only knowledge needs full-text search, so the rest works with a SQLite that lacks it.
            has_full_text_tables = self.value("SELECT 1 FROM sqlite_master WHERE name = 'knowledge_drafts'")
            if not has_full_text_tables and self._has_fts5():
                for table in _FULL_TEXT_TABLE.findall(_text_of(MIGRATIONS)):
                    self.run(f"CREATE VIRTUAL TABLE IF NOT EXISTS {table}")

    def _apply_migrations_after(self, version: int) -> None:
        """In one transaction, and without their full-text tables."""
        self.value("PRAGMA journal_mode = WAL")
        steps = _FULL_TEXT_TABLE.sub("", _text_of(MIGRATIONS[version:]))
        try:
            self.connection.executescript(
                f"BEGIN IMMEDIATE;\n{steps}\nPRAGMA user_version = {len(MIGRATIONS)};\nCOMMIT;"
            )
        finally:
            self.connection.rollback()

    def _has_fts5(self) -> bool:
        return bool(self.value("SELECT sqlite_compileoption_used('ENABLE_FTS5')"))

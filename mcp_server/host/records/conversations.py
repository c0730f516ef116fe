"""Which revision of a session's binding each conversation has acknowledged.

A conversation is one chat with a model. Several can share a session, through several servers or on one
connection, and a switch by one must not send the commands of another to a workspace that it has never seen.
"""

import sqlite3
from contextlib import suppress
from dataclasses import dataclass, field

from mcp_server.base import clock
from mcp_server.base.database import Database
from mcp_server.host.records.sessions import Session


@dataclass
class Conversations:
    """The conversations of one connection. `name` is the client's id for a chat, or None if it gives none."""

    connected_at: str = field(default_factory=clock.now)
    has_unnamed_chats: bool = False
    """The client puts several chats on this connection, and does not say which one is calling."""
    hook_name: str | None = None
    """The name under which the client's hooks store what they have told the unnamed conversation."""
    _first_session_id: str | None = None
    _revisions: dict[tuple[str, str | None], int] = field(default_factory=dict)

    def known_revision(self, db: Database, session: Session, name: str | None) -> int:
        if self._first_session_id is None:
            self._first_session_id = session.id
        stored = _stored(db, session.id, name or self.hook_name)
        if (session.id, name) not in self._revisions:
            if name and stored is not None:
                first = stored
            else:
                first = self._starting_revision(db, session)
            # Another call of this conversation may have set it meanwhile.
            self._revisions.setdefault((session.id, name), first)
            if name and stored is None:
                store(db, session.id, name, first)
        return max(self._revisions[session.id, name], stored or 0)

    def acknowledge(self, db: Database, session: Session, name: str | None) -> None:
        if self._revisions.get((session.id, name), 0) < session.revision:
            self._revisions[session.id, name] = session.revision
            if name:
                store(db, session.id, name, session.revision)

    def _starting_revision(self, db: Database, session: Session) -> int:
        """The session's acknowledged revision, not counting the moves made since this connection opened."""
        if session.id != self._first_session_id:  # The connection has changed sessions.
            return 0
        sql = "SELECT max(revision) FROM runs WHERE session_id = ? AND created_at <= ?"
        at_connection: int = db.value(sql, (session.id, self.connected_at)) or 1
        return min(session.acknowledged_revision, at_connection)


def store(db: Database, session_id: str, name: str, revision: int) -> None:
    with suppress(sqlite3.OperationalError):  # A full disk must not keep a client from looking or stopping.
        db.run(
            "INSERT INTO acknowledged_revisions VALUES (?, ?, ?) ON CONFLICT (session_id, conversation)"
            " DO UPDATE SET revision = max(revision, excluded.revision)",
            (session_id, name, revision),
        )


def _stored(db: Database, session_id: str, name: str | None) -> int | None:
    if not name:
        return None
    sql = "SELECT revision FROM acknowledged_revisions WHERE session_id = ? AND conversation = ?"
    revision: int | None = db.value(sql, (session_id, name))
    return revision

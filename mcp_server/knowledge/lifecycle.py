"""What happens to a stored entry: edits, changes of status, use and erasure. Each runs inside a transaction."""

import json
import sqlite3
from typing import Any, cast

from pydantic.alias_generators import to_camel

from mcp_server.base import clock
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.records import journal
from mcp_server.knowledge import duplicates, index, store
from mcp_server.knowledge.models import DRAFTS, Actor, Entry, EventType, Status

NEXT: dict[Status, tuple[Status, ...]] = {
    "candidate": ("pending_review", "published", "archived"),
    "pending_review": ("published", "archived"),
    "published": ("archived",),
    "archived": (),
}
_REVISE = "To bring it back or change it, make a new candidate from it: `moorage knowledge revise {}`."


def move(db: Database, entry: Entry, status: Status, actor: Actor, detail: str | None = None) -> Entry:
    """Change an entry's status. Publishing a revision archives the entry that it replaces."""
    if status == entry.status:
        return entry
    _refuse_step_back(entry, status)
    if status == "published":
        _refuse_second_successor(db, entry)
    now = clock.now()
    columns: dict[str, Any] = {"status": status, "updated_at": now}
    if status == "published":
        columns |= {"verified": True, "published_at": now}
    db.update("knowledge", entry.id, **columns)
    store.record(db, entry.id, cast(EventType, status), actor, detail)  # Nothing moves to `candidate`.
    if status == "published":
        _take_the_place_of_the_replaced(db, entry, actor)
    return _reindexed(db, entry)


def _refuse_step_back(entry: Entry, status: Status) -> None:
    if status in NEXT[entry.status]:
        return
    recovery = "Publish or archive it." if entry.status in DRAFTS else _REVISE.format(entry.id)
    raise MoorageError(
        "INVALID_STATE", f"{entry.id} is {entry.status}, and cannot go back to {status}.", recovery
    )


def _refuse_second_successor(db: Database, entry: Entry) -> None:
    if not entry.replaces:
        return
    rival = store.published_successor(db, entry.replaces)
    if rival:
        raise MoorageError(
            "INVALID_STATE",
            f"{rival} is a published revision of the same entry, and {entry.id} does not have its changes.",
            f"Revise that one instead: `moorage knowledge revise {rival}`.",
        )


def _take_the_place_of_the_replaced(db: Database, entry: Entry, actor: Actor) -> None:
    if not entry.replaces:
        return
    replaced = store.find(db, entry.replaces)
    if replaced:
        db.update("knowledge", entry.id, reuse_count=replaced.reuse_count, last_used_at=replaced.last_used_at)
        move(db, replaced, "archived", actor, f"replaced by {entry.id}")


def edit(db: Database, entry: Entry, changes: dict[str, Any], actor: Actor) -> Entry:
    if entry.status not in DRAFTS:
        raise MoorageError(
            "INVALID_STATE",
            f"{entry.id} is {entry.status}, and only entries under review can be edited.",
            _REVISE.format(entry.id),
        )
    # An empty value and a missing one are the same.
    changes = {
        name: value for name, value in changes.items() if (value or None) != (getattr(entry, name) or None)
    }
    if not changes:
        return entry
    edited = entry.model_copy(update=changes)
    columns = {name: value or None for name, value in changes.items()}
    columns |= {
        "tags": json.dumps(edited.tags, ensure_ascii=False),
        "fingerprint": duplicates.fingerprint(edited),
    }
    db.update("knowledge", entry.id, updated_at=clock.now(), **columns)
    store.record(db, entry.id, "edited", actor, ", ".join(map(to_camel, changes)))
    return _reindexed(db, entry)


def _reindexed(db: Database, before: Entry) -> Entry:
    seq = store.seq_of(db, before.id)
    entry = store.get(db, before.id)
    index.remove(db, index.OF_STATUS[before.status], seq)
    db.run("DELETE FROM knowledge_vectors WHERE seq = ?", (seq,))
    if entry.status in index.OF_STATUS:
        index.add(db, index.OF_STATUS[entry.status], index.document(entry, seq), entry.kind, entry.tags)
    return entry


def reuse(db: Database, entry: Entry, actor: Actor) -> Entry:
    if entry.status != "published":
        raise MoorageError(
            "INVALID_STATE",
            f"{entry.id} is {entry.status}; only the use of a published entry is counted.",
            "A person publishes entries with `moorage knowledge review`.",
        )
    store.record(db, entry.id, "reused", actor)
    store.count_use(db, entry.id)
    return store.get(db, entry.id)


def erase(db: Database, entry: Entry) -> None:
    """Remove the entry, its timeline, its terms, its vector, and the journal's copies of its text."""
    if entry.status in index.OF_STATUS:
        index.remove(db, index.OF_STATUS[entry.status], store.seq_of(db, entry.id))
    db.run("DELETE FROM knowledge WHERE id = ?", (entry.id,))
    for link in ("duplicate_of", "replaces"):
        db.run(f"UPDATE knowledge SET {link} = NULL WHERE {link} = ?", (entry.id,))
    index.compact(db)
    gone = MoorageError("NOT_FOUND", f"This call succeeded, but {entry.id} has been erased since.")
    journal.erase_results(db, "knowledge.", "$.entry.id", entry.id, gone)


def scrub(db: Database) -> str | None:
    """Rewrite the database file and empty its log, where deleted text lingers. Returns what prevented it."""
    try:
        db.run("VACUUM")
        was_blocked = db.value("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.OperationalError as failure:
        return str(failure)
    if was_blocked:
        return "another process was reading it"
    return None

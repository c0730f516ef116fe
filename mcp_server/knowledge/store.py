"""Entries and their timelines in SQLite."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, cast

from mcp_server.base import clock
from mcp_server.base.database import Database, Row
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.wire import Key
from mcp_server.knowledge.models import Actor, Entry, Event, EventType, Kind, Status

Scope = tuple[str, dict[str, Any]]
"""A subquery for the sessions whose drafts a caller sees, and its parameters."""

_IS_DRAFT = "status IN ('candidate', 'pending_review')"
_MOST_CONFIDENT = "CASE confidence WHEN 'high' THEN '0' WHEN 'medium' THEN '1' ELSE '2' END"
_LAST_USED = "coalesce(last_used_at, published_at)"


def _entry(row: Row) -> Entry:
    return Entry.model_validate({**row, "tags": json.loads(row["tags"])})


def _first(db: Database, condition: str, parameters: dict[str, Any]) -> Entry | None:
    row = db.one(f"SELECT * FROM knowledge WHERE {condition} LIMIT 1", parameters)
    return _entry(row) if row else None


def _visible_in(scope: Scope | None) -> tuple[str, dict[str, Any]]:
    """A condition on entries, and its parameters."""
    if scope is None:
        return "TRUE", {}
    sessions, parameters = scope
    proposed = (
        "SELECT 1 FROM knowledge_events WHERE entry_id = knowledge.id "
        f"AND type IN ('created', 'proposed_again') AND session_id IN ({sessions})"
    )
    return f"(status = 'published' OR ({_IS_DRAFT} AND EXISTS ({proposed})))", parameters


def find(db: Database, entry_id: str, scope: Scope | None = None) -> Entry | None:
    is_visible, parameters = _visible_in(scope)
    return _first(db, f"id = :entry AND {is_visible}", {**parameters, "entry": entry_id})


def get(db: Database, entry_id: str, scope: Scope | None = None) -> Entry:
    if entry := find(db, entry_id, scope):
        return entry
    raise MoorageError(
        "NOT_FOUND",
        f"There is no knowledge entry {entry_id[:80]!r}.",
        advice("See {} for the ids.", NextStep("knowledge.list")),
    )


def seq_of(db: Database, entry_id: str) -> int:
    return int(db.value("SELECT seq FROM knowledge WHERE id = ?", (entry_id,)))


def by_seq(db: Database, seqs: Iterable[int]) -> dict[int, Entry]:
    sql = "SELECT * FROM knowledge WHERE seq IN (SELECT value FROM json_each(?))"
    return {row["seq"]: _entry(row) for row in db.all(sql, (json.dumps(list(seqs)),))}


def reuse_counts(db: Database, seqs: Iterable[int]) -> dict[int, int]:
    sql = "SELECT seq, reuse_count FROM knowledge WHERE seq IN (SELECT value FROM json_each(?))"
    return {row[0]: row[1] for row in db.all(sql, (json.dumps(list(seqs)),))}


def twin(db: Database, fingerprint: str, digest: str) -> Entry | None:
    """An entry that says the same, now or when it arrived. An archived one is the last resort."""
    return _first(
        db,
        "fingerprint = :fingerprint OR intake_digest = :digest ORDER BY status = 'archived', seq DESC",
        {"fingerprint": fingerprint, "digest": digest},
    )


def from_origin(db: Database, origin: str) -> Entry | None:
    """The latest entry to come from this file or section."""
    return _first(db, "id = :origin OR origin = :origin ORDER BY seq DESC", {"origin": origin})


def origin(db: Database, entry_id: str) -> str:
    """What all versions of an entry have in common: the section that it came from, or the first one's id."""
    return str(db.value("SELECT coalesce(origin, id) FROM knowledge WHERE id = ?", (entry_id,)))


def intake_digest(db: Database, entry_id: str) -> str:
    return str(db.value("SELECT intake_digest FROM knowledge WHERE id = ?", (entry_id,)))


def listing(db: Database, *, statuses: Sequence[Status]) -> Iterator[Entry]:
    return (entry for _, entry in keyed_listing(db, statuses=statuses))


def keyed_listing(
    db: Database,
    scope: Scope | None = None,
    *,
    statuses: Sequence[Status] = (),
    kind: Kind | None = None,
    tags: Sequence[str] = (),
    unused_since: str | None = None,
    after: Key | None = None,
) -> Iterator[tuple[Key, Entry]]:
    """Drafts alone come most confident first, unused entries longest unused first, and all else newest first.

    Each comes with its key, which is a text and a number.
    """
    is_visible, parameters = _visible_in(scope)
    conditions = [is_visible]
    parameters = {**parameters, "kind": kind, "since": unused_since}
    if statuses:
        named_statuses = {f"status{number}": status for number, status in enumerate(statuses)}
        placeholders = ", ".join(f":{name}" for name in named_statuses)
        conditions.append(f"status IN ({placeholders})")
        parameters |= named_statuses
    if kind:
        conditions.append("kind = :kind")
    order = "rank, seq"
    if unused_since:
        conditions.append(f"{_LAST_USED} <= :since")
        columns = f"{_LAST_USED} AS rank, seq AS place"
    elif statuses and not {"published", "archived"}.intersection(statuses):
        columns = f"{_MOST_CONFIDENT} AS rank, seq AS place"
    else:
        columns = "'' AS rank, -seq AS place"
        order = "seq DESC"
    if after:
        conditions.append("(rank, place) > (:rank, :place)")
        parameters |= {"rank": after[0], "place": after[1]}
    # Tags are compared here, since SQLite knows the letter case of ASCII alone.
    wanted = {tag.casefold() for tag in tags}
    if wanted:
        columns += ", tags"
    sql = f"SELECT seq, {columns} FROM knowledge WHERE {' AND '.join(conditions)} ORDER BY {order}"
    with closing(db.connection.execute(sql, parameters)) as cursor:
        for row in cursor:
            if wanted and not wanted.issubset(json.loads(row["tags"].casefold())):
                continue
            for entry in by_seq(db, [row["seq"]]).values():
                yield (row["rank"], row["place"]), entry


def inbox_count(db: Database) -> int:
    """How many entries wait for a person."""
    return int(db.value(f"SELECT count(*) FROM knowledge WHERE {_IS_DRAFT}"))


def has_pitfalls(db: Database) -> bool:
    sql = "SELECT 1 FROM knowledge INDEXED BY knowledge_pitfalls WHERE status = 'published' AND kind = 'pitfall'"
    return bool(db.value(sql))


def record(
    db: Database,
    entry_id: str,
    event: EventType,
    actor: Actor,
    detail: str | None = None,
    activity_id: str | None = None,
) -> bool:
    """Append to the timeline, unless the entry has gone or has an event for this activity already."""
    return bool(
        db.run(
            "INSERT OR IGNORE INTO knowledge_events (entry_id, type, at, actor, session_id, activity_id, detail) "
            "SELECT id, ?, ?, ?, ?, ?, ? FROM knowledge WHERE id = ?",
            (event, clock.now(), actor.kind, actor.session_id, activity_id, detail, entry_id),
        )
    )


def events(db: Database, entry_id: str, uses: int) -> list[Event]:
    """Oldest first: the latest `uses` uses, and as many of the other events, which they must not crowd out."""
    latest = (
        "SELECT * FROM (SELECT * FROM knowledge_events WHERE entry_id = :entry "
        "AND type {} ('reused', 'injected', 'proposed_again') ORDER BY seq DESC LIMIT :uses)"
    )
    sql = f"{latest.format('IN')} UNION ALL {latest.format('NOT IN')} ORDER BY seq"
    return [Event.model_validate(dict(row)) for row in db.all(sql, {"entry": entry_id, "uses": uses})]


def count_use(db: Database, entry_id: str) -> None:
    db.run(
        "UPDATE knowledge SET reuse_count = reuse_count + 1, last_used_at = ? WHERE id = ?",
        (clock.now(), entry_id),
    )


def published_successor(db: Database, entry_id: str) -> str | None:
    """The published entry that has replaced this one, directly or through further revisions."""
    later = "SELECT k.id FROM knowledge k JOIN line ON k.replaces = line.id"
    line = f"SELECT id FROM knowledge WHERE replaces = ? UNION {later}"
    sql = f"WITH RECURSIVE line AS ({line}) SELECT id FROM line JOIN knowledge USING (id) WHERE status = 'published'"
    return cast(str | None, db.value(sql, (entry_id,)))


def vector_state(db: Database, model_id: str) -> tuple[int, int, int]:
    """How many entries are published, how many have a vector from this model, and the newest one's serial."""
    published, embedded, newest = db.all(
        "SELECT entries, (SELECT count(*) FROM knowledge_vectors WHERE model = ?), "
        "(SELECT max(serial) FROM knowledge_vectors) FROM knowledge_totals WHERE id = 'knowledge_published'",
        (model_id,),
    )[0]
    return published, embedded, newest or 0


def vectors(db: Database, model_id: str) -> Iterator[Row]:
    # The unary plus makes SQLite walk the index on `seq`, rather than sort every vector.
    return db.connection.execute(
        "SELECT seq, vector FROM knowledge_vectors WHERE +model = ? ORDER BY seq", (model_id,)
    )


def without_vector(db: Database, model_id: str, most: int | None) -> list[int]:
    rows = db.all(
        "SELECT seq FROM knowledge WHERE status = 'published' "
        "AND seq NOT IN (SELECT seq FROM knowledge_vectors WHERE model = ?) ORDER BY published_at DESC LIMIT ?",
        (model_id, most or -1),
    )
    return [row[0] for row in rows]


def keep_vectors(db: Database, model_id: str, by_entry: dict[int, bytes]) -> None:
    """An entry that was archived or erased while it was being embedded is passed over."""
    with db.transaction():
        for seq, vector in by_entry.items():
            db.run(
                "INSERT OR REPLACE INTO knowledge_vectors (seq, model, vector) "
                "SELECT seq, ?, ? FROM knowledge WHERE seq = ? AND status = 'published'",
                (model_id, vector, seq),
            )

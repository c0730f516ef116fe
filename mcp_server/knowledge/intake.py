"""Taking an entry in: secrets masked, duplicates caught, provenance kept."""

import json
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from mcp_server.base import clock
from mcp_server.base.database import Database, new_id
from mcp_server.base.secrets import Secrets
from mcp_server.host.wire import Arguments
from mcp_server.knowledge import duplicates, index, store, terms
from mcp_server.knowledge.models import DRAFTS, Actor, Draft, Entry

A = TypeVar("A", bound=Arguments)

TERMS_COMPARED = 40


@dataclass(frozen=True)
class Proposal:
    entry: Entry
    created: bool
    duplicate_of: str | None


@dataclass(frozen=True)
class Prepared:
    """A masked draft, with all that can be worked out before the database is locked."""

    draft: Draft
    fingerprint: str
    digest: str
    document: index.Document


def prepare(draft: Draft) -> Prepared:
    return Prepared(draft, duplicates.fingerprint(draft), duplicates.digest(draft), index.document(draft))


def masked(given: A, secrets: Secrets) -> tuple[A, list[str]]:
    """A copy without secrets, and the wire names of the fields that held some."""
    changed = {name: safe for name, value in given if (safe := secrets.mask_data(value)) != value}
    fields = type(given).model_fields
    return given.model_copy(update=changed), [fields[name].alias or name for name in changed]


def propose(db: Database, draft: Draft, actor: Actor) -> Proposal:
    """The same fact is stored once. One that is only alike is stored and marked: a word can reverse a rule."""
    prepared = prepare(draft)
    twin = store.twin(db, prepared.fingerprint, prepared.digest)
    if twin and twin.status != "archived":
        store.record(db, twin.id, "proposed_again", actor)
        return Proposal(twin, False, twin.id)
    alike = _most_alike(db, prepared) or twin
    duplicate_of = alike.id if alike else None
    return Proposal(store.get(db, add(db, prepared, actor, duplicate_of=duplicate_of)), True, duplicate_of)


def revise(db: Database, entry: Entry, actor: Actor) -> Entry:
    """A candidate copy of a published or archived entry, which takes its place when it is published."""
    if entry.status in DRAFTS:
        return entry
    origin = store.origin(db, entry.id)
    latest = store.from_origin(db, origin)
    if latest and latest.status in DRAFTS and latest.replaces == entry.id:
        return latest
    draft = Draft.model_construct(**{name: getattr(entry, name) for name in Draft.model_fields})
    provenance = entry.model_dump(include={"source_project", "source_project_name"}, by_alias=False)
    copy = add(
        db, prepare(draft), actor, detail=f"from {entry.id}", replaces=entry.id, origin=origin, **provenance
    )
    return store.get(db, copy)


def add(
    db: Database,
    prepared: Prepared,
    actor: Actor,
    *,
    publish: bool = False,
    detail: str | None = None,
    **columns: Any,
) -> str:
    """Store an entry, and return its id."""
    draft, now = prepared.draft, clock.now()
    row = {
        **dict(draft),
        "id": new_id("kn"),
        "tags": json.dumps(draft.tags, ensure_ascii=False),
        "status": "published" if publish else "candidate",
        "verified": publish,
        "published_at": now if publish else None,
        "created_at": now,
        "updated_at": now,
        "fingerprint": prepared.fingerprint,
        "intake_digest": prepared.digest,
        "source_project": actor.project_id,
        "source_project_name": actor.project_name,
        "source_session_id": actor.session_id,
        **columns,
    }
    entry_id: str = row["id"]
    db.insert("knowledge", **row)
    document = replace(prepared.document, seq=store.seq_of(db, entry_id))
    index.add(db, index.PUBLISHED if publish else index.DRAFTS, document, draft.kind, draft.tags)
    store.record(db, entry_id, "created", actor, detail)
    if publish:
        store.record(db, entry_id, "published", actor)
    return entry_id


def _most_alike(db: Database, prepared: Prepared) -> Entry | None:
    draft, document = prepared.draft, prepared.document
    sample = terms.of_query(f"{draft.title}\n{draft.content[:2000]}")[:TERMS_COMPARED]
    likeness = {}
    for where in (index.PUBLISHED, index.DRAFTS):
        frequencies = {term.text: index.frequency(db, where, term.text) for term in sample}
        rarest = sorted(filter(frequencies.get, frequencies), key=frequencies.__getitem__)[:8]
        for other in index.documents(db, where, index.best(db, where, rarest, 10) if rarest else []):
            likeness[other.seq] = duplicates.likeness(document, other)
    closest = max(likeness, key=likeness.__getitem__, default=0)
    return store.by_seq(db, [closest])[closest] if likeness.get(closest, 0) >= duplicates.ALIKE else None

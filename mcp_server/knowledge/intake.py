"""Taking an entry in: secrets masked, duplicates caught, provenance kept."""

import json
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from mcp_server.base import clock
from mcp_server.base.database import Database, new_id
from mcp_server.base.secrets import Secrets
from mcp_server.host.wire import Arguments
from mcp_server.knowledge import duplicates, index, store, terms
from mcp_server.knowledge.models import DRAFTS, Actor, Draft, Entry, Status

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
    safe_values = {}
    for name, value in given:
        safe_value = secrets.mask_data(value)
        if safe_value != value:
            safe_values[name] = safe_value
    fields = type(given).model_fields
    wire_names = [fields[name].alias or name for name in safe_values]
    return given.model_copy(update=safe_values), wire_names


def propose(db: Database, draft: Draft, actor: Actor) -> Proposal:
    """The same fact is stored once. One that is only alike is stored and marked: a word can reverse a rule."""
    prepared = prepare(draft)
    twin = store.twin(db, prepared.fingerprint, prepared.digest)
    if twin and twin.status != "archived":
        store.record(db, twin.id, "proposed_again", actor)
        return Proposal(twin, created=False, duplicate_of=twin.id)
    alike = _most_alike(db, prepared) or twin
    duplicate_of = alike.id if alike else None
    entry_id = add(db, prepared, actor, duplicate_of=duplicate_of)
    return Proposal(store.get(db, entry_id), created=True, duplicate_of=duplicate_of)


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
    copy_id = add(
        db, prepare(draft), actor, detail=f"from {entry.id}", replaces=entry.id, origin=origin, **provenance
    )
    return store.get(db, copy_id)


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
    draft = prepared.draft
    now = clock.now()
    status: Status = "published" if publish else "candidate"
    row = {
        **dict(draft),
        "id": new_id("kn"),
        "tags": json.dumps(draft.tags, ensure_ascii=False),
        "status": status,
        "verified": publish,
        "published_at": None,
        "created_at": now,
        "updated_at": now,
        "fingerprint": prepared.fingerprint,
        "intake_digest": prepared.digest,
        "source_project": actor.project_id,
        "source_project_name": actor.project_name,
        "source_session_id": actor.session_id,
        **columns,
    }
    if publish:
        row["published_at"] = now
    entry_id: str = row["id"]
    db.insert("knowledge", **row)
    document = replace(prepared.document, seq=store.seq_of(db, entry_id))
    index.add(db, index.OF_STATUS[status], document, draft.kind, draft.tags)
    store.record(db, entry_id, "created", actor, detail)
    if publish:
        store.record(db, entry_id, "published", actor)
    return entry_id


def _most_alike(db: Database, prepared: Prepared) -> Entry | None:
    """The published or draft entry that is most like this one, if any is alike enough to be marked."""
    draft = prepared.draft
    sample = terms.of_query(f"{draft.title}\n{draft.content[:2000]}")[:TERMS_COMPARED]
    likeness_by_seq = {}
    for where in (index.PUBLISHED, index.DRAFTS):
        for other in _sharing_rarest_terms(db, where, sample):
            likeness_by_seq[other.seq] = duplicates.likeness(prepared.document, other)
    if not likeness_by_seq:
        return None
    closest = max(likeness_by_seq, key=lambda seq: likeness_by_seq[seq])
    if likeness_by_seq[closest] < duplicates.ALIKE:
        return None
    return store.by_seq(db, [closest])[closest]


def _sharing_rarest_terms(db: Database, where: index.Index, sample: list[terms.Term]) -> list[index.Document]:
    frequencies = {term.text: index.frequency(db, where, term.text) for term in sample}
    indexed = [text for text, frequency in frequencies.items() if frequency]
    if not indexed:
        return []
    rarest = sorted(indexed, key=lambda text: frequencies[text])[:8]
    return index.documents(db, where, index.best(db, where, rarest, 10))

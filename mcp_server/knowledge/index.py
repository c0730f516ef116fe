"""The two full-text indexes: published entries, which are searched, and drafts, which are not."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from mcp_server.base.database import Database
from mcp_server.knowledge import terms
from mcp_server.knowledge.models import Draft, Entry, Kind, Status

Index = Literal["knowledge_published", "knowledge_drafts"]
PUBLISHED: Index = "knowledge_published"
DRAFTS: Index = "knowledge_drafts"
OF_STATUS: dict[Status, Index] = {"candidate": DRAFTS, "pending_review": DRAFTS, "published": PUBLISHED}
HEAD_WEIGHT = 2


@dataclass(frozen=True)
class Document:
    """An entry's terms, separated by spaces. The head is its title and tags."""

    seq: int
    head: str
    body: str

    @property
    def length(self) -> int:
        return self.head.count(" ") + self.body.count(" ") + 2


def facets(kind: Kind | None, tags: Iterable[str]) -> list[str]:
    """Terms that stand for a kind and for whole tags. No text yields one, since they start with `_`."""
    hashed = [hashlib.sha256(tag.casefold().encode()).hexdigest()[:16] for tag in tags]
    return [f"_{name}" for name in (kind, *hashed) if name]


def document(entry: Draft | Entry, seq: int = 0) -> Document:
    # A title that is only the content's first line says nothing more, and must not count three times.
    first_line = entry.content.partition("\n")[0]
    is_cut_from_it = entry.title.endswith("…") and first_line.startswith(entry.title[:-1])
    title = entry.title
    if title == first_line or is_cut_from_it:
        title = ""
    head = terms.of_text("\n".join([title, *entry.tags]))
    return Document(seq, " ".join(head), " ".join(terms.of_text(entry.content)))


def add(db: Database, index: Index, added: Document, kind: Kind, tags: Iterable[str]) -> None:
    db.insert(index, rowid=added.seq, head=added.head, body=added.body, facets=" ".join(facets(kind, tags)))
    _count(db, index, 1, added.length)


def remove(db: Database, index: Index, seq: int) -> None:
    for removed in documents(db, index, [seq]):
        db.run(f"DELETE FROM {index} WHERE rowid = ?", (seq,))
        _count(db, index, -1, -removed.length)


def _count(db: Database, index: Index, entries: int, length: int) -> None:
    db.run(
        "UPDATE knowledge_totals SET entries = entries + ?, length = length + ? WHERE id = ?",
        (entries, length, index),
    )


def compact(db: Database) -> None:
    """Drop the terms of removed entries, which FTS5 otherwise only marks as deleted."""
    for index in (PUBLISHED, DRAFTS):
        db.run(f"INSERT INTO {index} ({index}) VALUES ('optimize')")


def totals(db: Database, index: Index) -> tuple[int, int]:
    """How many entries it holds, and how many terms they have in all."""
    entries, length = db.all("SELECT entries, length FROM knowledge_totals WHERE id = ?", (index,))[0]
    return entries, length


def frequency(db: Database, index: Index, term: str) -> int:
    """How many entries have this term."""
    return int(db.value(f"SELECT count(*) FROM {index} WHERE {index} MATCH ?", (_any_of([term]),)))


def best(
    db: Database,
    index: Index,
    wanted: Sequence[str],
    limit: int,
    ways: Sequence[Sequence[Sequence[str]]] = (),
    required: Sequence[str] = (),
) -> list[int]:
    """Entries with any of the wanted terms, best first by FTS5's BM25; among equals, used ones and then new ones.

    Each must have all that is `required`, and a term from every group of one of the `ways`, if there are any.
    """
    if ways:
        any_way = " OR ".join(_one_of_every(groups) for groups in ways)
    else:
        any_way = _any_of(wanted)
    required_terms = [_any_of([term]) for term in required]
    condition = " AND ".join([f"({any_way})", *required_terms])
    # The condition is a query of its own, or BM25 would count a term once for each time that it appears there.
    rows = db.all(
        f"SELECT rowid FROM {index} WHERE {index} MATCH ? "
        f"AND +rowid IN (SELECT rowid FROM {index} WHERE {index} MATCH ?) "
        f"ORDER BY bm25({index}, {HEAD_WEIGHT}, 1, 0), "
        "rowid IN (SELECT seq FROM knowledge WHERE reuse_count > 0) DESC, rowid DESC LIMIT ?",
        (_any_of(wanted), condition, limit),
    )
    return [row[0] for row in rows]


def having_all(db: Database, index: Index, required: Sequence[str]) -> list[int]:
    expression = " AND ".join(_any_of([term]) for term in required)
    return [row[0] for row in db.all(f"SELECT rowid FROM {index} WHERE {index} MATCH ?", (expression,))]


def documents(db: Database, index: Index, seqs: Iterable[int]) -> list[Document]:
    sql = f"SELECT rowid, head, body FROM {index} WHERE rowid IN (SELECT value FROM json_each(?))"
    return [Document(*row) for row in db.all(sql, (json.dumps(list(seqs)),))]


def _one_of_every(groups: Sequence[Sequence[str]]) -> str:
    return "(" + " AND ".join(_any_of(group) for group in groups) + ")"


def _any_of(group: Sequence[str]) -> str:
    # A term never holds a quotation mark, so quoting it keeps it from being read as an operator.
    return "(" + " OR ".join(f'"{term}"' for term in group) + ")"

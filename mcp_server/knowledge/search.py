"""Finding the few published entries that answer a query, or none."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcp_server.base.database import Database
from mcp_server.host.host import Host
from mcp_server.knowledge import index, ranking, store, terms
from mcp_server.knowledge.models import Entry, Kind, Mode
from mcp_server.knowledge.ranking import Weighted

SHORTLIST = 60


@dataclass(frozen=True)
class Results:
    hits: list[tuple[Entry, str]]
    """Each entry, and why it matched."""
    mode: Mode
    note: str | None = None


def search(
    host: Host, query: str, *, kind: Kind | None = None, tags: Sequence[str] = (), limit: int = 3
) -> Results:
    db = host.db
    entries, length = index.totals(db, index.PUBLISHED)
    if not entries:
        return Results([], "keyword")
    weighted = weigh(db, index.PUBLISHED, terms.of_query(query))
    needed = ranking.needed_coverage(entries)
    seqs = shortlist(db, index.PUBLISHED, weighted, needed, index.facets(kind, tags))
    scored = [
        ranking.score(weighted, each, length / entries) for each in index.documents(db, index.PUBLISHED, seqs)
    ]
    scored = sorted((each for each in scored if each.coverage >= needed - 1e-9), key=lambda each: -each.bm25)
    found = store.by_seq(db, [each.seq for each in scored[:limit]])
    return Results([(found[each.seq], ranking.explain(each)) for each in scored[:limit]], "keyword")


def weigh(db: Database, where: index.Index, query: Sequence[terms.Term]) -> list[Weighted]:
    frequencies = {term.text: index.frequency(db, where, term.text) for term in query}
    return ranking.weigh(query, frequencies, index.totals(db, where)[0])


def shortlist(
    db: Database, where: index.Index, query: Sequence[Weighted], coverage: float, facets: Sequence[str] = ()
) -> list[int]:
    rare = [each.term.text for each in ranking.essential(query, coverage)]
    return index.best(db, where, [rare, *([facet] for facet in facets)], SHORTLIST) if rare else []

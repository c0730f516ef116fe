"""Finding the few published entries that answer a query, or none."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.knowledge import index, meaning, ranking, settings, store
from mcp_server.knowledge.keywords import Matcher
from mcp_server.knowledge.models import Entry, Kind, Mode
from mcp_server.knowledge.ranking import Scored

READ_AT_EACH_END = 50_000
"""Of a longer text, only this many characters at its start and at its end are read."""
NEAREST = 30


@dataclass(frozen=True)
class Results:
    hits: list[tuple[Entry, str]]
    """Each entry, and why it matched."""
    mode: Mode
    note: str | None = None


@dataclass(frozen=True)
class _Hit:
    rank: float
    scored: Scored
    cosine: float | None = None


def search(
    host: Host,
    text: str,
    *,
    kind: Kind | None = None,
    tags: Sequence[str] = (),
    limit: int = 3,
    provider: str | None = None,
) -> Results:
    """With `provider`, the text is sent to no other provider to be embedded."""
    chosen = settings.load(host.config)
    if len(text) > 2 * READ_AT_EACH_END:
        text = f"{text[:READ_AT_EACH_END]}\n{text[-READ_AT_EACH_END:]}"
    matcher = Matcher(host.db, index.facets(kind, tags))
    mode: Mode = "keyword"
    similar = note = None
    if provider and chosen.embedding_provider not in (None, provider) and chosen.uses_vectors:
        mode, note = (
            "keyword-fallback",
            f"Only keywords were searched: this conversation stays with {provider}.",
        )
    elif chosen.uses_vectors:
        try:
            similar, mode = meaning.similarities(host, chosen, text), "hybrid"
        except MoorageError as error:
            mode, note = "keyword-fallback", f"Only keywords were searched. {error.message} {error.recovery}"
    if not matcher.entries:
        return Results([], mode, note)
    hits = _hybrid(matcher, text, similar, chosen.min_similarity) if similar else _by_keyword(matcher, text)

    uses = store.reuse_counts(host.db, (hit.scored.seq for hit in hits))
    hits.sort(key=lambda hit: (round(hit.rank, 6), uses.get(hit.scored.seq, 0), hit.scored.seq), reverse=True)
    best: dict[int, _Hit] = {}
    for hit in hits:
        best.setdefault(hit.scored.seq, hit)
    # An entry may have been archived or erased since the index was read.
    entries = store.by_seq(host.db, list(best)[:limit])
    found = [
        (entries[seq], ranking.explain(hit.scored, hit.cosine))
        for seq, hit in best.items()
        if seq in entries and entries[seq].status == "published"
    ]
    return Results(found, mode, note)


def _by_keyword(matcher: Matcher, text: str) -> list[_Hit]:
    query = matcher.whole(text)
    answers = [
        each
        for each in matcher.score(query, matcher.shortlist(query))
        if ranking.answers(each, matcher.entries)
    ]
    return [_Hit(each.score, each) for each in answers + matcher.by_sentence(text)]


def _hybrid(matcher: Matcher, text: str, similar: meaning.Similarities, min_similarity: float) -> list[_Hit]:
    query = matcher.whole(text)
    allowed = index.having_all(matcher.db, index.PUBLISHED, matcher.facets) if matcher.facets else None
    answers = [
        each
        for each in matcher.score(query, {*matcher.shortlist(query), *similar.nearest(NEAREST, allowed)})
        if ranking.answers_in_meaning(each, similar.of(each.seq), matcher.entries, min_similarity)
    ]
    answers += matcher.by_sentence(text)
    best = max((each.score for each in answers), default=0)
    return [
        _Hit(ranking.blend(each, similar.of(each.seq), best), each, similar.of(each.seq)) for each in answers
    ]

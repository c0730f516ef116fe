"""Finding the few published entries that answer a query, or none."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.knowledge import index, models, ranking, store, terms, vectors
from mcp_server.knowledge.models import Entry, Kind, Mode
from mcp_server.knowledge.ranking import Query, Scored

SHORTLIST = 60
LONG = 20
"""No entry covers much of a text with more terms than this, so its sentences are tried one by one too."""
LONGEST = 200
"""With more distinct terms than this, only its sentences are."""
SENTENCES = 16
SENTENCE_EVIDENCE = 3
"""A long text has many chances of a stray match, so a sentence of it needs more in common with an entry."""

_FULL_STOP = re.compile(r"[.!?]\s|[\n。！？；]")
_SENTENCE_END = re.compile(r"[.!?;:]\s|[\n。！？；]")


class Matcher:
    """One search's view of the index."""

    def __init__(self, db: Database, facets: Sequence[str]) -> None:
        self.db, self.facets = db, facets
        self.entries, self._length = index.totals(db, index.PUBLISHED)
        self._frequencies: dict[str, int] = {}

    def weigh(self, asked: Sequence[terms.Term]) -> Query:
        for term in asked:
            if term.text not in self._frequencies:
                self._frequencies[term.text] = index.frequency(self.db, index.PUBLISHED, term.text)
        return ranking.weigh(asked, self._frequencies, self.entries)

    def shortlist(self, query: Query) -> list[int]:
        ways = ranking.ways_to_answer(query, self.entries)
        return (
            index.best(self.db, index.PUBLISHED, list(query.weights), SHORTLIST, ways, self.facets)
            if ways
            else []
        )

    def score(self, query: Query, seqs: Iterable[int]) -> list[Scored]:
        documents = index.documents(self.db, index.PUBLISHED, seqs)
        return [ranking.score(query, document, self._length / self.entries) for document in documents]

    def is_convinced(self, query: Query, scored: Scored) -> bool:
        def passages() -> Iterator[set[str]]:
            for entry in store.by_seq(self.db, [scored.seq]).values():
                # A title that was cut from the content's start is no second statement of the topic.
                is_own = not entry.content.startswith(entry.title.rstrip("…"))
                title = terms.of_text(entry.title) if is_own else []
                for sentence in _FULL_STOP.split(entry.content):
                    yield {*title, *terms.of_text(sentence)}

        return ranking.is_convincing(query, scored, passages(), self.entries)

    def whole(self, text: str) -> Query:
        asked = terms.of_query(text)
        return self.weigh(asked if len(asked) <= LONGEST else [])

    def by_sentence(self, text: str) -> list[Scored]:
        """The entries that answer one sentence of a long text. A short text gives none."""
        sentences = list(dict.fromkeys(filter(None, _sentences(text))))
        if len(sentences) < 2 or len(terms.of_text(text[:2000])) <= LONG:
            return []
        queries = [self.weigh(terms.of_query(sentence)) for sentence in sentences]
        queries.sort(key=lambda query: -sum(word.weight for word in query.words if word.known))
        return [
            scored
            for query in queries[:SENTENCES]
            for scored in self.score(query, self.shortlist(query))
            if scored.evidence >= SENTENCE_EVIDENCE and ranking.answers(scored, self.entries)
        ]


def _sentences(text: str) -> Iterator[str]:
    """One that runs on comes in overlapping stretches."""
    for sentence in _SENTENCE_END.split(text):
        words = sentence.split()
        for start in range(0, max(len(words) - 10, 1), 10):
            yield " ".join(words[start : start + 20])[:300]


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
    chosen = models.load_settings(host.config)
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
            similar, mode = vectors.similarities(host, chosen, text), "hybrid"
        except MoorageError as error:
            mode, note = "keyword-fallback", f"Only keywords were searched. {error.message} {error.recovery}"
    if not matcher.entries:
        return Results([], mode, note)
    hits = (
        _hybrid(matcher, text, similar, vectors.min_similarity(chosen, text))
        if similar
        else _by_keyword(matcher, text, limit)
    )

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


def _by_keyword(matcher: Matcher, text: str, limit: int) -> list[_Hit]:
    query = matcher.whole(text)
    scored = sorted(matcher.score(query, matcher.shortlist(query)), key=lambda each: -each.score)
    answers: list[Scored] = []
    for each in scored:
        if len(answers) >= limit and each.score < answers[-1].score - 1e-6:
            break
        if ranking.answers(each, matcher.entries) and matcher.is_convinced(query, each):
            answers.append(each)
    return [_Hit(each.score, each) for each in answers + matcher.by_sentence(text)]


def _hybrid(matcher: Matcher, text: str, similar: vectors.Similarities, min_similarity: float) -> list[_Hit]:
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

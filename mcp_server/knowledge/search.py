"""Finding the few published entries that answer a query, or none."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.knowledge import index, models, ranking, store, terms, vectors
from mcp_server.knowledge.models import Entry, Kind, KnowledgeSettings, Mode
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
        self.db = db
        self.facets = facets
        self.entries, self._length = index.totals(db, index.PUBLISHED)
        self._frequencies: dict[str, int] = {}

    def weigh(self, asked: Sequence[terms.Term]) -> Query:
        for term in asked:
            if term.text not in self._frequencies:
                self._frequencies[term.text] = index.frequency(self.db, index.PUBLISHED, term.text)
        return ranking.weigh(asked, self._frequencies, self.entries)

    def shortlist(self, query: Query) -> list[int]:
        ways = ranking.ways_to_answer(query, self.entries)
        if not ways:
            return []
        return index.best(self.db, index.PUBLISHED, list(query.weights), SHORTLIST, ways, self.facets)

    def score(self, query: Query, seqs: Iterable[int]) -> list[Scored]:
        documents = index.documents(self.db, index.PUBLISHED, seqs)
        return [ranking.score(query, document, self._length / self.entries) for document in documents]

    def is_convinced(self, query: Query, scored: Scored) -> bool:
        return ranking.is_convincing(query, scored, self._passages(scored.seq), self.entries)

    def _passages(self, seq: int) -> Iterator[set[str]]:
        """A generator, so that the entry is read only if its passages are asked for."""
        for entry in store.by_seq(self.db, [seq]).values():
            # A title that was cut from the content's start is no second statement of the topic.
            has_own_title = not entry.content.startswith(entry.title.rstrip("…"))
            title = terms.of_text(entry.title) if has_own_title else []
            for sentence in _FULL_STOP.split(entry.content):
                yield {*title, *terms.of_text(sentence)}

    def whole(self, text: str) -> Query:
        asked = terms.of_query(text)
        if len(asked) > LONGEST:
            return self.weigh([])
        return self.weigh(asked)

    def by_sentence(self, text: str) -> list[Scored]:
        """The entries that answer one sentence of a long text. A short text gives none."""
        sentences = [sentence for sentence in dict.fromkeys(_sentences(text)) if sentence]
        if len(sentences) < 2 or len(terms.of_text(text[:2000])) <= LONG:
            return []
        queries = [self.weigh(terms.of_query(sentence)) for sentence in sentences]
        queries.sort(key=lambda query: -sum(word.weight for word in query.words if word.is_indexed))
        answers = []
        for query in queries[:SENTENCES]:
            for scored in self.score(query, self.shortlist(query)):
                if scored.evidence >= SENTENCE_EVIDENCE and ranking.answers(scored, self.entries):
                    answers.append(scored)
        return answers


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


@dataclass(frozen=True)
class _Method:
    """How one search goes. With no `similarities`, it is by keywords alone."""

    mode: Mode
    similarities: vectors.Similarities | None = None
    note: str | None = None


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
    settings = models.load_settings(host.config)
    if len(text) > 2 * READ_AT_EACH_END:
        text = f"{text[:READ_AT_EACH_END]}\n{text[-READ_AT_EACH_END:]}"
    matcher = Matcher(host.db, index.facets(kind, tags))
    method = _choose_method(host, settings, text, provider)
    if not matcher.entries:
        return Results([], method.mode, method.note)
    if method.similarities:
        hits = _hybrid(matcher, text, method.similarities, vectors.min_similarity(settings, text))
    else:
        hits = _by_keyword(matcher, text, limit)
    return Results(_best_entries(host.db, hits, limit), method.mode, method.note)


def _choose_method(host: Host, settings: KnowledgeSettings, text: str, provider: str | None) -> _Method:
    if not settings.uses_vectors:
        return _Method("keyword")
    if provider and settings.embedding_provider not in (None, provider):
        note = f"Only keywords were searched: this conversation stays with {provider}."
        return _Method("keyword-fallback", note=note)
    try:
        return _Method("hybrid", vectors.similarities(host, settings, text))
    except MoorageError as error:
        note = f"Only keywords were searched. {error.message} {error.recovery}"
        return _Method("keyword-fallback", note=note)


def _best_entries(db: Database, hits: list[_Hit], limit: int) -> list[tuple[Entry, str]]:
    """Each entry once, with why it matched. Among equals, the most used comes first, and then the newest."""
    uses = store.reuse_counts(db, (hit.scored.seq for hit in hits))

    def merit(hit: _Hit) -> tuple[float, int, int]:
        return round(hit.rank, 6), uses.get(hit.scored.seq, 0), hit.scored.seq

    best_hits: dict[int, _Hit] = {}
    for hit in sorted(hits, key=merit, reverse=True):
        best_hits.setdefault(hit.scored.seq, hit)
    # An entry may have been archived or erased since the index was read.
    entries = store.by_seq(db, list(best_hits)[:limit])
    return [
        (entries[seq], ranking.explain(hit.scored, hit.cosine))
        for seq, hit in best_hits.items()
        if seq in entries and entries[seq].status == "published"
    ]


def _by_keyword(matcher: Matcher, text: str, limit: int) -> list[_Hit]:
    query = matcher.whole(text)
    shortlisted = matcher.score(query, matcher.shortlist(query))
    answers: list[Scored] = []
    for scored in sorted(shortlisted, key=lambda scored: -scored.score):
        # Those that tie with the last are kept beyond the limit, since their use decides among them.
        if len(answers) >= limit and scored.score < answers[-1].score - 1e-6:
            break
        if ranking.answers(scored, matcher.entries) and matcher.is_convinced(query, scored):
            answers.append(scored)
    answers += matcher.by_sentence(text)
    return [_Hit(scored.score, scored) for scored in answers]


def _hybrid(matcher: Matcher, text: str, similar: vectors.Similarities, min_similarity: float) -> list[_Hit]:
    query = matcher.whole(text)
    allowed = None
    if matcher.facets:
        allowed = index.having_all(matcher.db, index.PUBLISHED, matcher.facets)
    candidates = {*matcher.shortlist(query), *similar.nearest(NEAREST, allowed)}
    answers = [
        scored
        for scored in matcher.score(query, candidates)
        if ranking.answers_in_meaning(scored, similar.of(scored.seq), matcher.entries, min_similarity)
    ]
    answers += matcher.by_sentence(text)
    best_score = max((scored.score for scored in answers), default=0)
    hits = []
    for scored in answers:
        cosine = similar.of(scored.seq)
        hits.append(_Hit(ranking.blend(scored, cosine, best_score), scored, cosine))
    return hits

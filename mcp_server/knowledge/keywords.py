"""Matching a text's words against the published entries."""

import re
from collections.abc import Iterable, Iterator, Sequence

from mcp_server.base.database import Database
from mcp_server.knowledge import index, ranking, terms
from mcp_server.knowledge.ranking import Query, Scored

SHORTLIST = 60
LONG = 20
"""No entry covers much of a text with more terms than this, so its sentences are tried one by one too."""
LONGEST = 200
"""With more distinct terms than this, only its sentences are."""
SENTENCES = 16
SENTENCE_EVIDENCE = 3
"""A long text has many chances of a stray match, so a sentence of it needs more in common with an entry."""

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

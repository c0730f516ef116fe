"""How well an entry answers a query. Pure arithmetic."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mcp_server.knowledge.index import HEAD_WEIGHT, Document
from mcp_server.knowledge.terms import Term

K1, B = 1.2, 0.75


@dataclass(frozen=True)
class Weighted:
    term: Term
    frequency: int
    weight: float


@dataclass(frozen=True)
class Scored:
    seq: int
    bm25: float
    coverage: float
    """The share of the query's weight that the entry holds."""
    matched: tuple[Weighted, ...]


def idf(frequency: int, entries: int) -> float:
    """Unlike FTS5's own, this stays above zero for a term that most of a small store holds."""
    return math.log(1 + (entries - frequency + 0.5) / (frequency + 0.5))


def weigh(terms: Sequence[Term], frequencies: Mapping[str, int], entries: int) -> list[Weighted]:
    """Heaviest first. A word that no entry has weighs as much as the rarest that one could have."""
    weighted = [
        Weighted(term, frequencies[term.text], idf(max(frequencies[term.text], 1), entries)) for term in terms
    ]
    return sorted(weighted, key=lambda each: -each.weight)


def needed_coverage(entries: int) -> float:
    """0.25 with one entry, rising to 0.4 by 500: in a larger store, more entries share a word by chance."""
    return 0.25 + 0.15 * min(1, math.log(max(entries, 1)) / math.log(500))


def essential(query: Sequence[Weighted], coverage: float) -> list[Weighted]:
    """The rarer terms, one of which an entry must have to reach this coverage."""
    known = [each for each in query if each.frequency]
    allowance = coverage * sum(each.weight for each in query)
    while known and known[-1].weight < allowance - 1e-9:
        allowance -= known.pop().weight
    return known


def score(query: Sequence[Weighted], document: Document, mean_length: float) -> Scored:
    head, body = (f" {field.replace(' ', '  ')} " for field in (document.head, document.body))
    damping = K1 * (1 - B + B * document.length / mean_length)
    bm25, matched = 0.0, []
    for each in query:
        spaced = f" {each.term.text} "
        if each.frequency and (count := HEAD_WEIGHT * head.count(spaced) + body.count(spaced)):
            bm25 += each.weight * count * (K1 + 1) / (count + damping)
            matched.append(each)
    total = sum(each.weight for each in query)
    return Scored(document.seq, bm25, sum(each.weight for each in matched) / (total or 1), tuple(matched))


def explain(scored: Scored) -> str:
    """The words that matched, as the query spelt them, rarest first."""
    written = list(dict.fromkeys(each.term.written for each in scored.matched))
    wholes = [each.term.written for each in scored.matched if each.term.joined]
    shown = [word for word in written if not any(word != whole and word in whole for whole in wholes)]
    return f"has {', '.join(word[:40] for word in shown[:8])} ({scored.coverage:.0%} of the query's weight)"

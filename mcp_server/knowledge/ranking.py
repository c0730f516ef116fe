"""How well an entry answers a query, and whether well enough to be shown. Pure arithmetic."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from mcp_server.knowledge.index import HEAD_WEIGHT, Document
from mcp_server.knowledge.terms import LIGHT_VERBS, Term

K1, B = 1.2, 0.75
DERIVED = 0.5
"""The worth of a term that repeats others: a compound, or a pair."""
LENIENT, STRICT = 0.8, 1.25
MEANING, KEYWORDS = 0.7, 0.3
READ_BY_A_MODEL = 200
"""About how many of an entry's terms its vector reflects."""
ONE_PASSAGE = 80
"""An entry with no more terms than this, such as a short function, is read as one passage."""
LONG_IN_PAIRS = 300
"""In a script without spaces, an entry with more terms than this has pairs of characters in common by chance."""
TOLERANCE = 1e-9


@dataclass(frozen=True)
class Word:
    """One share of a query's weight: a word, or a character."""

    term: Term
    weight: float
    known: bool
    within: tuple[str, ...]
    """The query's compounds or pairs that hold it."""
    worth_alone: float
    """The share of its weight that an entry earns with it but none of those."""


@dataclass(frozen=True)
class Query:
    terms: Sequence[Term]
    weights: Mapping[str, float]
    """Of the terms that some entry has."""
    words: Sequence[Word]
    """Heaviest first."""
    total: float


@dataclass(frozen=True)
class Scored:
    seq: int
    score: float = 0
    coverage: float = 0
    """The share of the query's weight that the entry holds."""
    evidence: float = 0
    """How many of the query's words it holds, those in its title or tags counted twice."""
    matched: Sequence[Term] = ()
    length: int = 0


def idf(frequency: int, entries: int) -> float:
    """Unlike FTS5's own, this stays above zero for a term that most of a small store holds.

    A word that no entry has weighs as much as the rarest that one could have.
    """
    frequency = min(max(frequency, 1), entries)
    return math.log(1 + (entries - frequency + 0.5) / (frequency + 0.5))


def weigh(terms: Sequence[Term], frequencies: Mapping[str, int], entries: int) -> Query:
    within: dict[str, list[str]] = {term.text: [] for term in terms if term.role in ("word", "character")}
    for term in terms:
        for part in within.keys() & term.parts:
            within[part].append(term.text)
    # A compound of stop words (`to-do`) has no part to stand for it.
    within |= {term.text: [] for term in terms if term.role == "compound" and not within.keys() & term.parts}
    words = []
    for term in (each for each in terms if each.text in within):
        held = tuple(within[term.text])
        whole_is_known = any(frequencies[each] for each in held)
        worth_alone = 1.0
        if term.role == "character" and held:
            # If the store uses the pair as a word, half of it is another word. If not, it may stand alone.
            worth_alone = 0 if whole_is_known else 1 - _growth(entries) / 2
        known = whole_is_known or bool(frequencies[term.text])
        words.append(Word(term, idf(frequencies[term.text], entries), known, held, worth_alone))
    weights = {
        term.text: idf(frequencies[term.text], entries) * (1 if term.text in within else DERIVED)
        for term in terms
        if frequencies[term.text]
    }
    return Query(
        terms, weights, sorted(words, key=lambda word: -word.weight), sum(word.weight for word in words)
    )


def _growth(entries: int) -> float:
    """From 0 with one entry to 1 at 500. The larger the store, the likelier a match by chance."""
    return min(1, math.log(max(entries, 1)) / math.log(500))


def needed_coverage(entries: int) -> float:
    return 0.25 + 0.15 * _growth(entries)


def ways_to_answer(query: Query, entries: int) -> list[list[list[str]]]:
    """An answer has, for one of these ways, a term from each of its groups. Few entries do, so few are scored.

    A way is the heaviest word that an entry has, and the words that could make up the rest of its coverage.
    """

    def essential(words: Sequence[Word], weight: float) -> Sequence[Word]:
        """Without one of these, the words cannot add up to this weight."""
        while words and words[-1].weight < weight - TOLERANCE:
            words, weight = words[:-1], weight - words[-1].weight
        return words

    def spellings(words: Sequence[Word]) -> list[str]:
        compounds = [text for word in words if word.term.role == "word" for text in word.within]
        return [text for text in (*(word.term.text for word in words), *compounds) if text in query.weights]

    known = [word for word in query.words if word.known]
    needed = LENIENT * needed_coverage(entries) * query.total
    ways = []
    for position, word in enumerate(essential(known, needed)):
        rest = needed - word.weight
        others = [spellings(essential(known[position + 1 :], rest))] if rest > TOLERANCE else []
        ways.append([spellings([word]), *others])
    return ways


def score(query: Query, document: Document, mean_length: float) -> Scored:
    # With a space on either side of each term, counting substrings counts terms.
    head, body = (f" {field.replace(' ', '  ')} " for field in (document.head, document.body))
    damping = K1 * (1 - B + B * document.length / mean_length)
    counts = {
        text: count
        for text in query.weights
        if (count := HEAD_WEIGHT * head.count(f" {text} ") + body.count(f" {text} "))
    }
    bm25 = sum(query.weights[text] * count * (K1 + 1) / (count + damping) for text, count in counts.items())
    covered = evidence = 0.0
    for word in query.words:
        text, is_character = word.term.text, word.term.role == "character"
        wholes = [each for each in word.within if each in counts]
        if not wholes and text not in counts:
            continue
        if is_character and word.within and not wholes:
            covered += word.worth_alone * word.weight
            continue
        covered += word.weight
        in_head = any(f" {each} " in head for each in (text, *wholes))
        evidence += (0.5 if is_character else 1) * (2 if in_head else 1)
    coverage = covered / (query.total or 1)
    matched = [term for term in query.terms if term.text in counts]
    return Scored(document.seq, bm25 * math.sqrt(coverage), coverage, evidence, matched, document.length)


def answers(scored: Scored, entries: int) -> bool:
    """One word in common is often chance, and several seldom are: the bar moves with the evidence."""
    strictness = min(STRICT, max(LENIENT, STRICT - 0.2 * (scored.evidence - 1)))
    on_topic = scored.coverage >= 1 - TOLERANCE or any(
        term.text not in LIGHT_VERBS for term in scored.matched
    )
    return on_topic and scored.coverage >= strictness * needed_coverage(entries) - TOLERANCE


def is_convincing(query: Query, scored: Scored, passages: Iterable[Set[str]], entries: int) -> bool:
    """A second look at an entry that `answers`. A long text holds most common words somewhere, so what matched
    must stand together. A passage is the terms of the entry's title and of one of its sentences."""
    growth = _growth(entries)
    if scored.coverage >= 1 - TOLERANCE:
        return True
    if pairs := {term.text for term in query.terms if term.role == "pair"}:
        needed = min(2, 0.4 * growth * len(pairs))
        return (
            scored.length <= LONG_IN_PAIRS
            or scored.coverage >= 0.7
            or any(len(pairs & passage) >= needed for passage in passages)
        )
    matched = [word for word in query.words if word.term in scored.matched]
    if len(matched) >= 0.75 * len(query.words) or scored.coverage >= 0.65 * growth:
        return True
    if scored.length <= ONE_PASSAGE:
        passages = [set[str]().union(*passages)]
    telling = [word for word in matched if word.term.text not in LIGHT_VERBS]
    return scored.evidence > 1 and any(
        sum(word.weight for word in telling if word.term.text in passage) >= 0.35 * growth * query.total
        for passage in passages
    )


def answers_in_meaning(scored: Scored, cosine: float, entries: int, min_similarity: float) -> bool:
    """Shared words make up for some distance. An entry that has all of them needs no model's consent."""
    needed = min_similarity - 0.2 * (1 - _growth(entries))
    if scored.length > READ_BY_A_MODEL and answers(scored, entries):
        needed /= 2  # Its vector may not reflect the part that matched, but it shows the topic.
    return cosine + KEYWORDS * scored.coverage >= needed or scored.coverage >= 1 - TOLERANCE


def blend(scored: Scored, cosine: float, best_score: float) -> float:
    return MEANING * cosine + KEYWORDS * scored.score / (best_score or 1)


def explain(scored: Scored, cosine: float | None = None) -> str:
    """The words that matched, as the query spelt them, and how close the meaning is."""
    parts = {part for term in scored.matched for part in term.parts}
    shown: list[str] = []
    for term in (each for each in scored.matched if each.text not in parts and each.role != "prefix"):
        if term.role == "pair" and shown and shown[-1].endswith(term.text[0]):
            shown[-1] += term.text[1]
        else:
            shown.append(term.written[:40])
    reasons = [f"has {', '.join(shown[:10])} ({scored.coverage:.0%} of the query's weight)"] if shown else []
    return "; ".join(reasons if cosine is None else [*reasons, f"similarity of meaning {cosine:.2f}"])

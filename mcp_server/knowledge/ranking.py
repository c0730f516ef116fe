"""How well an entry answers a query, and whether well enough to be shown. Pure arithmetic."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from mcp_server.knowledge.index import HEAD_WEIGHT, Document
from mcp_server.knowledge.terms import LIGHT_VERBS, Term

# BM25's constants: how soon the repeats of a term stop counting, and how much an entry's length counts.
K1 = 1.2
B = 0.75
DERIVED = 0.5
"""The worth of a term that repeats others: a compound, or a pair."""
# The least and the most that the needed coverage is multiplied by, with much evidence and with little.
LENIENT = 0.8
STRICT = 1.25
# The shares of a hybrid search's rank.
MEANING = 0.7
KEYWORDS = 0.3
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
    is_indexed: bool
    """Whether some entry has it, alone or in a compound or pair of the query."""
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
    """`frequencies` says how many of the store's `entries` have each term."""
    wholes_by_word = _wholes_by_word(terms)
    words = []
    weights = {}
    for term in terms:
        is_word = term.text in wholes_by_word
        if is_word:
            words.append(_word(term, tuple(wholes_by_word[term.text]), frequencies, entries))
        if frequencies[term.text]:
            worth = 1 if is_word else DERIVED
            weights[term.text] = idf(frequencies[term.text], entries) * worth
    heaviest_first = sorted(words, key=lambda word: -word.weight)
    return Query(terms, weights, heaviest_first, total=sum(word.weight for word in words))


def _wholes_by_word(terms: Sequence[Term]) -> dict[str, list[str]]:
    """The terms that share the query's weight, each with the compounds or pairs that hold it."""
    wholes: dict[str, list[str]] = {term.text: [] for term in terms if term.role in ("word", "character")}
    for term in terms:
        for part in wholes.keys() & term.parts:
            wholes[part].append(term.text)
    # A compound of stop words (`to-do`) has no part to stand for it.
    partless = [term for term in terms if term.role == "compound" and wholes.keys().isdisjoint(term.parts)]
    for term in partless:
        wholes[term.text] = []
    return wholes


def _word(term: Term, wholes: tuple[str, ...], frequencies: Mapping[str, int], entries: int) -> Word:
    whole_is_indexed = any(frequencies[whole] for whole in wholes)
    if term.role != "character" or not wholes:
        worth_alone = 1.0
    elif whole_is_indexed:
        worth_alone = 0.0  # The store uses the pair as a word, so half of it is another word.
    else:
        worth_alone = 1 - _growth(entries) / 2
    is_indexed = whole_is_indexed or bool(frequencies[term.text])
    return Word(term, idf(frequencies[term.text], entries), is_indexed, wholes, worth_alone)


def _growth(entries: int) -> float:
    """From 0 with one entry to 1 at 500. The larger the store, the likelier a match by chance."""
    return min(1, math.log(max(entries, 1)) / math.log(500))


def needed_coverage(entries: int) -> float:
    return 0.25 + 0.15 * _growth(entries)


def ways_to_answer(query: Query, entries: int) -> list[list[list[str]]]:
    """An answer has, for one of these ways, a term from each of its groups. Few entries do, so few are scored.

    A way is the heaviest word that an entry has, and the words that could make up the rest of its coverage.
    """
    indexed_words = [word for word in query.words if word.is_indexed]
    needed = LENIENT * needed_coverage(entries) * query.total
    ways = []
    for position, word in enumerate(_essential(indexed_words, needed)):
        groups = [_spellings(query, [word])]
        still_needed = needed - word.weight
        if still_needed > TOLERANCE:
            lighter_words = indexed_words[position + 1 :]
            groups.append(_spellings(query, _essential(lighter_words, still_needed)))
        ways.append(groups)
    return ways


def _essential(words: Sequence[Word], weight: float) -> Sequence[Word]:
    """The heaviest of the words: without one of these, the words cannot add up to this weight."""
    while words and words[-1].weight < weight - TOLERANCE:
        weight -= words[-1].weight
        words = words[:-1]
    return words


def _spellings(query: Query, words: Sequence[Word]) -> list[str]:
    """The indexed terms by which an entry can have one of these words."""
    texts = [word.term.text for word in words]
    for word in words:
        if word.term.role == "word":
            texts.extend(word.within)
    return [text for text in texts if text in query.weights]


def score(query: Query, document: Document, mean_length: float) -> Scored:
    head = _padded(document.head)
    body = _padded(document.body)
    counts = {}
    for text in query.weights:
        count = HEAD_WEIGHT * head.count(f" {text} ") + body.count(f" {text} ")
        if count:
            counts[text] = count
    damping = K1 * (1 - B + B * document.length / mean_length)
    bm25 = sum(query.weights[text] * count * (K1 + 1) / (count + damping) for text, count in counts.items())
    coverage, evidence = _coverage_and_evidence(query, counts.keys(), head)
    matched = [term for term in query.terms if term.text in counts]
    return Scored(document.seq, bm25 * math.sqrt(coverage), coverage, evidence, matched, document.length)


def _padded(field: str) -> str:
    """With a space of its own on either side of each term, so that counting substrings counts terms."""
    return f" {field.replace(' ', '  ')} "


def _coverage_and_evidence(query: Query, held_terms: Set[str], padded_head: str) -> tuple[float, float]:
    covered = 0.0
    evidence = 0.0
    for word in query.words:
        text = word.term.text
        held_wholes = [whole for whole in word.within if whole in held_terms]
        if not held_wholes and text not in held_terms:
            continue
        is_character = word.term.role == "character"
        if is_character and word.within and not held_wholes:
            covered += word.worth_alone * word.weight
            continue
        covered += word.weight
        worth = 0.5 if is_character else 1
        if any(f" {spelling} " in padded_head for spelling in (text, *held_wholes)):
            worth *= 2
        evidence += worth
    return covered / (query.total or 1), evidence


def _has_every_word(scored: Scored) -> bool:
    return scored.coverage >= 1 - TOLERANCE


def answers(scored: Scored, entries: int) -> bool:
    """One word in common is often chance, and several seldom are: the bar moves with the evidence."""
    strictness = min(STRICT, max(LENIENT, STRICT - 0.2 * (scored.evidence - 1)))
    on_topic = _has_every_word(scored) or any(term.text not in LIGHT_VERBS for term in scored.matched)
    return on_topic and scored.coverage >= strictness * needed_coverage(entries) - TOLERANCE


def is_convincing(query: Query, scored: Scored, passages: Iterable[Set[str]], entries: int) -> bool:
    """A second look at an entry that `answers`. A long text holds most common words somewhere, so what matched
    must stand together. A passage is the terms of the entry's title and of one of its sentences."""
    if _has_every_word(scored):
        return True
    pairs = {term.text for term in query.terms if term.role == "pair"}
    if pairs:
        return _pairs_stand_together(pairs, scored, passages, _growth(entries))
    return _words_stand_together(query, scored, passages, _growth(entries))


def _pairs_stand_together(
    pairs: set[str], scored: Scored, passages: Iterable[Set[str]], growth: float
) -> bool:
    if scored.length <= LONG_IN_PAIRS or scored.coverage >= 0.7:
        return True
    needed = min(2, 0.4 * growth * len(pairs))
    return any(len(pairs & passage) >= needed for passage in passages)


def _words_stand_together(query: Query, scored: Scored, passages: Iterable[Set[str]], growth: float) -> bool:
    matched = [word for word in query.words if word.term in scored.matched]
    if len(matched) >= 0.75 * len(query.words) or scored.coverage >= 0.65 * growth:
        return True
    if scored.evidence <= 1:
        return False
    if scored.length <= ONE_PASSAGE:
        passages = [set[str]().union(*passages)]
    telling = [word for word in matched if word.term.text not in LIGHT_VERBS]
    needed = 0.35 * growth * query.total
    for passage in passages:
        weight = sum(word.weight for word in telling if word.term.text in passage)
        if weight >= needed:
            return True
    return False


def answers_in_meaning(scored: Scored, cosine: float, entries: int, min_similarity: float) -> bool:
    """Shared words make up for some distance. An entry that has all of them needs no model's consent."""
    needed = min_similarity - 0.2 * (1 - _growth(entries))
    if scored.length > READ_BY_A_MODEL and answers(scored, entries):
        needed /= 2  # Its vector may not reflect the part that matched, but it shows the topic.
    return cosine + KEYWORDS * scored.coverage >= needed or _has_every_word(scored)


def blend(scored: Scored, cosine: float, best_score: float) -> float:
    return MEANING * cosine + KEYWORDS * scored.score / (best_score or 1)


def explain(scored: Scored, cosine: float | None = None) -> str:
    """The words that matched, as the query spelt them, and how close the meaning is."""
    reasons = []
    words = _matched_as_written(scored.matched)
    if words:
        reasons.append(f"has {', '.join(words[:10])} ({scored.coverage:.0%} of the query's weight)")
    if cosine is not None:
        reasons.append(f"similarity of meaning {cosine:.2f}")
    return "; ".join(reasons)


def _matched_as_written(matched: Sequence[Term]) -> list[str]:
    """Parts and prefixes are left out, and pairs that overlap are joined again."""
    parts = {part for term in matched for part in term.parts}
    words: list[str] = []
    for term in matched:
        if term.text in parts or term.role == "prefix":
            continue
        if term.role == "pair" and words and words[-1].endswith(term.text[0]):
            words[-1] += term.text[1]
        else:
            words.append(term.written[:40])
    return words

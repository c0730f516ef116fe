"""When two entries are the same fact, and when they only look alike."""

import hashlib
import json
import re

from mcp_server.knowledge import terms
from mcp_server.knowledge.index import Document
from mcp_server.knowledge.models import Draft, Entry

ALIKE = 0.7
"""The share of their terms that two entries must have in common to be shown to the reviewer as a pair."""

# Symbols and a flag's letter case can be the whole point (`>=`, `-D`), so they are kept. So is punctuation
# that is code (`!ready`, `../lib`, `a?.b`, `;` in backticks). That of prose is not.
_UNIT = re.compile(
    r"(?<![\w-])(--?[A-Za-z]\b)|(\w++(?:\.\w++)*+)"
    r"|(!=|::|[.!?]{1,3}(?=[\w/])|(?<=`)[^\w\s`]{1,3}(?=`)|[^\w\s.,;:!?'\"`()。、“”‘「」-]|(?<!\w)-(?=\w))"
)
_WIDE_STOPS = str.maketrans("！？", "  ")
_ARTICLES = frozenset({"a", "an", "the"})


def fingerprint(entry: Draft | Entry) -> str:
    """Equal for texts that differ only in case, spacing, punctuation and articles. Word order counts."""
    return _hash([_units(entry.title), _units(entry.content)])


def _units(text: str) -> list[str]:
    """The words, flags and symbols that a fingerprint is made of. A text with none stands for itself."""
    plain = terms.spaced(terms.fold(text.translate(_WIDE_STOPS)))
    units = []
    for position, (flag, word, symbol) in enumerate(_UNIT.findall(plain)):
        # A capital A is more often a name ("plan A") than an article, except at the start.
        is_name = word == "A" and position > 0
        if is_name or word.casefold() not in _ARTICLES:
            units.append(flag or symbol or word.casefold())
    return units or [text]


def digest(entry: Draft | Entry) -> str:
    """Equal only when every field that a file can hold is the very same."""
    return _hash([getattr(entry, name) or None for name in Draft.model_fields])


def _hash(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:32]


def likeness(first: Document, second: Document) -> float:
    """The share of their terms that two entries have in common, from 0 to 1."""
    first_terms = _telling_terms(first)
    second_terms = _telling_terms(second)
    all_terms = first_terms | second_terms
    if not all_terms:
        return 0.0
    return len(first_terms & second_terms) / len(all_terms)


def _telling_terms(document: Document) -> set[str]:
    return set(f"{document.head} {document.body}".split()) - terms.STOP_WORDS

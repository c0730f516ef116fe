"""The one tokenizer, for entries and for queries. Changing what it yields takes a migration of the index."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

# Scripts that are written without spaces, and Hangul, whose words carry their particles.
_UNSPACED = (
    "\u0e01-\u0eff\u3041-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
)
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"
_PIECE = re.compile(
    rf"([{_UNSPACED}]++)|({_LETTER}++(?:(?:[_'-]|(?<=\d)\.(?=\d)){_LETTER}++)*+(?:(?:\+\+|#)(?!\w))?)"
)
_PART = re.compile(
    r"\d++(?:\.\d++)*+|[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])[+#]*+|[A-Z]?[a-z]++[+#]*+|[^\x00-\x7f]++"
)
_SEPARATOR = re.compile(r"[_-]")
_ACCENT = re.compile("[\u0300-\u036f]")
_CONTRACTION = re.compile(r"'(?:s|re|ve|ll|d|m)$", re.IGNORECASE)
LONGEST_TERM = 64

_ENGLISH_STOP_WORDS = """
a about after again all also am an and any anyone anything are arent as at be because been before being but
by can cannot cant could couldnt did didnt do does doesnt doing dont during each for from get gets getting
got had has hasnt have havent having he her here him his how i if in into is isnt it its just let like me
might much must my need no not of on onto or our please shall she should shouldnt so some someone something
such than that the their them then there these they this those to too us very want was wasnt we were what
when where whether which while who whom whose why will with wont would wouldnt you your
"""
STOP_WORDS = frozenset(_ENGLISH_STOP_WORDS.split())
LIGHT_VERBS = frozenset({"add", "make", "put", "run", "set", "take", "tri", "use", "work"})
"""As terms. They help to rank (`docker run`), but sharing one says nothing about the topic."""
_CHINESE_STOP_WORDS = re.compile(
    "(?:怎么|如何)(?:处理|解决)|怎么回事|是什么原因|这个问题|想知道|的时候|需要|些什么"
    "|什么时候|关于|为什么|為什麼|怎么样|怎么办|怎么|怎麼|怎样|什么|什麼|如何|为何|是否|是不是|有没有|会不会|能不能|可不可以|可以"
    "|请问|哪里|哪儿|哪些|哪个|多少|多久|应该|一下|一个|这个|那个|我们|你们|他们|(?<![目标])的(?![确士])|[吗嗎呢吧啊我]"
)


@dataclass(frozen=True)
class Term:
    text: str
    written: str
    """How the query spelt it, for saying why an entry matched."""
    role: Literal["word", "compound", "prefix", "character", "pair"] = "word"
    parts: tuple[str, ...] = ()
    """The words of a compound (`maxTokens`), or the characters of a pair."""


def fold(text: str) -> str:
    """Compatibility forms made plain and accents dropped. Case is kept, since it marks camelCase."""
    if text.isascii():
        return text
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).replace("’", "'")


@lru_cache(maxsize=65_536)
def stem(word: str) -> str:
    """The term for one word in lower case."""
    if not (3 <= len(word) <= 30 and word.isascii() and word.isalpha()):
        return word[:LONGEST_TERM]
    import snowballstemmer

    # A stemmer keeps state while it works, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))


def _split(word: str) -> tuple[Term, ...]:
    """The terms of one word as written: its parts, their compound, and the prefixes of a version."""
    word = _CONTRACTION.sub("", word).replace("'", "")
    parts = [part for piece in _SEPARATOR.split(word) for part in _PART.findall(piece)]
    terms = [Term(stem(part.casefold()), part) for part in parts]
    if len(parts) > 1:
        stems = tuple(term.text for term in terms)
        terms.append(Term(stem("".join(parts).casefold()), word, "compound", stems))
    for part in parts:
        if "." in part:
            terms += _prefixes_of_version(part)
    return tuple(terms)


def _prefixes_of_version(version: str) -> list[Term]:
    """`20.11` finds `20.11.1`, and `20` finds both."""
    numbers = version.split(".")
    prefixes = [".".join(numbers[:length]) for length in range(1, min(len(numbers), 3))]
    return [Term(stem(prefix), prefix, "prefix") for prefix in prefixes]


_split_common = lru_cache(maxsize=65_536)(_split)


def _characters_and_pairs(run: str) -> Iterator[str]:
    for position, character in enumerate(run):
        yield character
        if position + 1 < len(run):
            yield run[position : position + 2]


def _of_run(run: str) -> list[Term]:
    """The terms of a run of characters in a script that is written without spaces."""
    terms = []
    for text in _characters_and_pairs(run):
        if len(text) == 1:
            terms.append(Term(text, text, "character"))
        else:
            terms.append(Term(text, text, "pair", tuple(text)))
    return terms


def _of_word(word: str) -> tuple[Term, ...]:
    if len(word) > LONGEST_TERM:  # The cache limits how many words it holds, but not their size.
        return _split(word)
    return _split_common(word)


def spaced(text: str) -> str:
    """With a space on either side of each character of a script that is written without them."""
    return re.sub(f"[{_UNSPACED}]", r" \g<0> ", text)


def of_text(text: str) -> list[str]:
    """Every term, in order, with repeats."""
    texts: list[str] = []
    for run, word in _PIECE.findall(fold(text)):
        if run:
            texts += _characters_and_pairs(run)
        else:
            texts += [term.text for term in _of_word(word)]
    return texts


def of_query(text: str) -> list[Term]:
    """The distinct terms that say what the text is about."""
    distinct: dict[str, Term] = {}
    for run, word in _PIECE.findall(_CHINESE_STOP_WORDS.sub(" ", fold(text))):
        terms = _of_run(run) if run else _of_word(word)
        for term in terms:
            if term.written.casefold() not in STOP_WORDS:
                distinct.setdefault(term.text, term)
    return list(distinct.values())


def wholes(text: str) -> set[str]:
    """The terms of a query, without those that are only part of another."""
    terms = of_query(text)
    parts = {part for term in terms for part in term.parts}
    return {term.text for term in terms if term.text not in parts and term.role != "prefix"}

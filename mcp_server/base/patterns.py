"""Regular expressions that users write. They are matched line by line, and always under a time limit."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import regex

MOST_REPEATS = 100_000
"""`regex` writes out a counted repeat when it compiles it, so nested ones could fill the memory."""
LONG_LINE = 2000
"""From about this many characters, a pattern that takes the square of a line's length is slow."""

_LEADING_ANYTHING = regex.compile(r"(?:\.\*\??)+(?![*+?{])")
_MAY_SEE_OTHER_LINES = regex.compile(r"\\[AZzsWDnxuUNpPRXG0-9]|\[\^|\[:|\(\?(?![:i]|P<)|[\x00-\x1f]|\\[tab]-")
_CLASS = r"\[(?:\\.|[^\\\]])+\]"
_PIECE = regex.compile(
    rf"(?s)(?P<repeated>\\[wdS]|\.|{_CLASS})[+*]|\(\?i\)|\((?:\?:|\?P<\w+>)?|{_CLASS}|\\.|."
)
_TOO_INTRICATE = regex.compile(
    r"\)[*+{]|[*+?]\{|\\[0-9gGK]|\(\?(?!:|i\)|P<)|\(\*|\[(?:\\.|[^\\\]])*\[|\[\^?\]"
)
"""A repeated group, a back reference, a lookaround, a flag, a nested class and the like."""


@dataclass(frozen=True)
class Pattern:
    expression: regex.Pattern[str]
    stays_in_a_line: bool
    """It matches a text of many lines just where it matches each, so the text can be searched in one go."""

    def search(self, text: str, deadline: float, start: int = 0) -> regex.Match[str] | None:
        """Raises TimeoutError at the deadline, which is a time of `time.monotonic`."""
        seconds = deadline - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        return self.expression.search(text, start, concurrent=True, timeout=seconds)

    def matching_lines(self, text: str, deadline: float) -> Iterator[tuple[int, int, int]]:
        """For each line that matches: where it starts and ends in `text`, and where the match begins."""
        # Searched alone, a long line that lacks the pattern's literal text is passed over at once.
        if self.stays_in_a_line and not _has_long_line(text):
            return self._search_whole_text(text, deadline)
        return self._search_line_by_line(text, deadline)

    def _search_whole_text(self, text: str, deadline: float) -> Iterator[tuple[int, int, int]]:
        start = 0
        while start < len(text):
            match = self.search(text, deadline, start)
            if not match:
                return
            start = text.rfind("\n", 0, match.start()) + 1
            if start == len(text):  # An empty match after the last line feed is in no line.
                return
            end = _end_of_line(text, start)
            yield start, end, match.start()
            start = end + 1

    def _search_line_by_line(self, text: str, deadline: float) -> Iterator[tuple[int, int, int]]:
        start = 0
        while start < len(text):
            end = _end_of_line(text, start)
            match = self.search(text[start:end], deadline)
            if match:
                yield start, end, start + match.start()
            start = end + 1


def _end_of_line(text: str, start: int) -> int:
    line_feed = text.find("\n", start)
    if line_feed < 0:
        return len(text)
    return line_feed


def _has_long_line(text: str) -> bool:
    start = 0
    while start + LONG_LINE < len(text):
        line_feed = text.rfind("\n", start, start + LONG_LINE)
        if line_feed < 0:
            return True
        start = line_feed + 1
    return False


def _tried_once_a_run(pattern: str) -> str:
    r"""A leading `\w+` becomes `(?<!\w)\w+`. It matches the same, but is not tried anew at each letter of a word."""
    if _TOO_INTRICATE.search(pattern):
        return pattern
    pieces = []
    is_leading = True
    open_groups_lead = [True]
    for piece in _PIECE.finditer(pattern):
        if is_leading and piece["repeated"]:
            pieces.append(f"(?<!{piece['repeated']})")
        pieces.append(piece[0])
        if piece[0] == "|":
            is_leading = open_groups_lead[-1]
        elif piece[0] == ")":
            open_groups_lead.pop()
            is_leading = False
        elif not piece[0].startswith("("):
            is_leading = False
        elif piece[0] != "(?i)":
            open_groups_lead.append(is_leading)
    return "".join(pieces)


def _most_repeats(pattern: str) -> int:
    """An estimate. A count that ends a group may be nested, so those multiply. Of the others, the largest counts."""
    ending_a_group = regex.findall(r"\{(\d{1,18})(?:,\d*)?\}[?+]?\)", pattern)
    others = regex.findall(r"\{(\d{1,18})(?:,\d*)?\}(?![?+]?\))", pattern)
    nested = math.prod(max(1, int(count)) for count in ending_a_group)
    return nested * max(map(int, others), default=1)


@lru_cache(maxsize=64)
def compiled(pattern: str, *, ignore_case: bool = False) -> Pattern:
    """Raises ValueError for a pattern that cannot be used."""
    if _most_repeats(pattern) > MOST_REPEATS:
        raise ValueError(f"not a valid regular expression (it repeats something over {MOST_REPEATS:,} times)")
    # A search needs no leading `.*`, which would cost the square of a line's length.
    leading = _LEADING_ANYTHING.match(pattern)
    if leading:
        pattern = pattern[leading.end() :]
    flags: int = regex.MULTILINE
    if ignore_case:
        flags |= regex.IGNORECASE
    try:
        regex.compile(pattern, flags)  # So that an error names a position in the user's own pattern.
        expression = regex.compile(_tried_once_a_run(pattern), flags)
    except (regex.error, RecursionError, OverflowError) as problem:
        raise ValueError(f"not a valid regular expression ({problem})") from None
    return Pattern(expression, stays_in_a_line=not _MAY_SEE_OTHER_LINES.search(pattern))

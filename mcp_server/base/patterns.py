"""Regular expressions that users write. They are matched line by line, and always under a time limit."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import regex

MOST_REPEATS = 100_000
"""`regex` writes out a counted repeat when it compiles it, so nested ones could fill the memory."""

_LEADING_ANYTHING = regex.compile(r"(?:\.\*\??)+(?![*+?{])")
_MAY_SEE_OTHER_LINES = regex.compile(r"\\[AZzsWDnxuUNpPRXG0-9]|\[\^|\[:|\(\?(?![:i]|P<)|[\x00-\x1f]|\\[tab]-")


@dataclass(frozen=True)
class Pattern:
    expression: regex.Pattern[str]
    stays_in_a_line: bool
    """It matches a text of many lines just where it matches each, so the text can be searched in one go."""

    def search(self, text: str, deadline: float, start: int = 0) -> regex.Match[str] | None:
        """Raises TimeoutError at the deadline, which is a time of `time.monotonic`."""
        if (seconds := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return self.expression.search(text, start, concurrent=True, timeout=seconds)

    def matching_lines(self, text: str, deadline: float) -> Iterator[tuple[int, int, int]]:
        """For each line that matches: where it starts and ends in `text`, and where the match begins."""
        start = 0
        while start < len(text):
            if self.stays_in_a_line:
                if not (match := self.search(text, deadline, start)):
                    return
                start, position = text.rfind("\n", 0, match.start()) + 1, match.start()
            end = found if (found := text.find("\n", start)) >= 0 else len(text)
            if not self.stays_in_a_line:
                match = self.search(text[start:end], deadline)
                position = start + match.start() if match else start
            if match and start < len(text):
                yield start, end, position
            start = end + 1


@lru_cache(maxsize=64)
def compiled(pattern: str, *, ignore_case: bool = False) -> Pattern:
    """Raises ValueError for a pattern that cannot be used."""
    if (
        math.prod(max(1, int(count)) for count in regex.findall(r"\{(\d{1,18})(?:,\d*)?\}[?+]?\)", pattern))
        * max(map(int, regex.findall(r"\{(\d{1,18})(?:,\d*)?\}(?![?+]?\))", pattern)), default=1)
        > MOST_REPEATS
    ):
        raise ValueError(f"not a valid regular expression (it repeats something over {MOST_REPEATS:,} times)")
    # A search needs no leading `.*`, which would cost the square of a line's length.
    source = pattern[leading.end() :] if (leading := _LEADING_ANYTHING.match(pattern)) else pattern
    try:
        expression = regex.compile(source, regex.MULTILINE | regex.IGNORECASE * ignore_case)
    except (regex.error, RecursionError, OverflowError) as problem:
        raise ValueError(f"not a valid regular expression ({problem})") from None
    return Pattern(expression, not _MAY_SEE_OTHER_LINES.search(source))

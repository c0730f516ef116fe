"""Characters that a model reads but a screen does not draw, or that reorder what is drawn.

They are spelled out wherever a person reads text to decide on it. The console's dom.js does the same.
"""

import json
import re
from collections.abc import Callable

_INVISIBLE = (
    r"\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e"
    r"\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a"
    r"\U000e0000-\U000e0fff"
)
"""Controls but tab and line feed, line separators, and Unicode's default ignorable code points."""
_RUN = re.compile(rf"[{_INVISIBLE}]+")
_SHAPING = re.compile(r"[\ufe0e\ufe0f]?[\u200c\u200d]?")
"""After a character that is not ASCII, these are part of an emoji or of a word in a script such as Persian."""


def _spelled(text: str, spell: Callable[[str], str]) -> str:
    def replacement(run: re.Match[str]) -> str:
        follows_non_ascii = run.start() > 0 and not text[run.start() - 1].isascii()
        if follows_non_ascii and _SHAPING.fullmatch(run[0]):
            return run[0]
        return spell(run[0])

    return _RUN.sub(replacement, text)


def made_visible(text: str) -> str:
    """`text`, with each invisible character written as an escape such as `\\u200b`."""
    return _spelled(text, lambda run: run.encode("unicode_escape").decode())


def made_visible_in_json(text: str) -> str:
    """As `made_visible`, with JSON's own escapes, so that a program still reads the same data."""
    return _spelled(text, lambda run: json.dumps(run)[1:-1].replace("\x7f", r"\u007f"))

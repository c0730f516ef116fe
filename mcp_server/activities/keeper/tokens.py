"""Finds vendors' tokens and PEM private keys in a stream, by the shapes in `base/token_shapes.py`.

`re` costs a keeper time and memory, so it is imported only once the output holds the beginning of a shape.
"""

from mcp_server.activities.keeper import TYPE_CHECKING
from mcp_server.base import token_shapes

if TYPE_CHECKING:
    import re
    from collections.abc import Callable

LONGEST = 16 * 1024
"""The most that is held back while a token or a key may be unfinished."""
CONTEXT = 32
"""How many bytes before a token show whether it begins a word."""

PREFIXES = tuple(prefix.encode() for prefix in token_shapes.PREFIXED_TOKENS)
_BEGINNINGS = {prefix[:length] for prefix in PREFIXES for length in range(1, len(prefix))}
_LONGEST_PREFIX = max(map(len, PREFIXES))
_WORD = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

_KEY_MARK = token_shapes.PRIVATE_KEY_MARK.encode()
_KEY_BEGINS = b"-----BEGIN "
_PART_OF_A_KEY_LINE = r"(?:[-+>\s]|\\[rn])*+(?:END[A-Z -]*+|[\w+/=-]*+(?:: ?)?\\?)"

_SHAPES = {
    _KEY_MARK: token_shapes.PRIVATE_KEY,
    **{prefix.encode(): prefix + rest for prefix, rest in token_shapes.PREFIXED_TOKENS.items()},
}
"""Each pattern, under a piece of plain text that every match holds."""
_TELLING_BYTES = b"_kgxJKI"
"""Each of those pieces has one of these bytes, which much output lacks."""


def _compiled(pattern: str) -> "re.Pattern[bytes]":
    import re

    return re.compile(pattern.encode())


def _begins_word(data: bytes, position: int, before: bytes) -> bool:
    """A colour code or a written `\\n` ends in a letter, but is not part of the word that follows it."""
    before = (before + data[max(0, position - CONTEXT) : position])[-CONTEXT:]
    if not before or before[-1] not in _WORD or before.endswith((b"\\n", b"\\t", b"\x1b(B")):
        return True
    _, escape, code = before.rpartition(b"\x1b[")
    return bool(escape) and not code[:-1].strip(b"0123456789;?")


def replace(
    data: bytes, before: bytes, hide: "Callable[[bytes], bytes]", contains: "Callable[[bytes, bytes], bool]"
) -> bytes:
    """`data`, with each token and key replaced by what `hide` gives for it. `before` came just before it."""

    def replacement(match: "re.Match[bytes]") -> bytes:
        is_whole = match[0].startswith(_KEY_BEGINS) or _begins_word(match.string, match.start(), before)
        return hide(match[0]) if is_whole else match[0]

    # Looking for one byte is many times quicker than looking for several.
    absent = {byte for byte in _TELLING_BYTES if byte not in data}
    for anchor, pattern in _SHAPES.items():
        if absent.isdisjoint(anchor) and contains(data, anchor):
            data = _compiled(pattern).sub(replacement, data)
    return data


def unfinished(data: bytes, before: bytes) -> tuple[int, int]:
    """Where a token or key that may go on begins (else the length of `data`), and how much of it is no secret."""
    floor = max(0, len(data) - LONGEST)
    candidates = [(len(data), 0)]
    key = data.rfind(_KEY_BEGINS, floor)
    if key >= 0:
        header, closed, _ = data[key + len(_KEY_BEGINS) : key + 64].partition(b"-----")
        public = len(_KEY_BEGINS + header + closed)
        if not closed and key + public == len(data) and b"\n" not in header:
            candidates.append((key, public))
        elif closed and _KEY_MARK in header:
            match = _compiled(token_shapes.PRIVATE_KEY).match(data, key)
            key_end = match.end() if match else key + public
            if match and b"-----END " in match[0]:
                floor = key_end  # The key is whole, so only what follows it can be unfinished.
            elif _compiled(_PART_OF_A_KEY_LINE).fullmatch(data, key_end):
                candidates.append((key, public))
    # The data may end within a prefix.
    for start in range(max(floor, len(data) - _LONGEST_PREFIX), len(data)):
        ending = data[start:]
        if _KEY_BEGINS.startswith(ending) or (ending in _BEGINNINGS and _begins_word(data, start, before)):
            candidates.append((start, len(ending)))
    # Or its last word may hold a whole prefix, and go on.
    last_word = floor + len(data[floor:].rstrip(_WORD + b"."))
    for prefix in PREFIXES:
        start = data.find(prefix, last_word)
        while start >= 0 and not _begins_word(data, start, before):
            start = data.find(prefix, start + 1)
        if start >= 0:
            candidates.append((start, len(prefix)))
    return min(candidates)

"""The patterns of an OpenAPI document are JavaScript's regular expressions. The validator reads Python's."""

import re
import sys
from functools import cache
from typing import Any

import regex

_PIECE = re.compile(r"\\[pP]\{[\w= -]+\}|\\.|\(\?<(?=\w)|.", re.S)


class _Respelled(str):
    """A pattern in Python's spelling, which a message quotes as the document has it."""

    written: str

    def __repr__(self) -> str:
        return repr(self.written)


def for_python(node: Any) -> Any:
    """A copy of a document or a schema, with each pattern in Python's spelling."""
    if isinstance(node, list):
        return [for_python(child) for child in node]
    if not isinstance(node, dict):
        return node
    copy = {key: for_python(child) for key, child in node.items()}
    if isinstance(copy.get("pattern"), str):
        copy["pattern"] = respelled(copy["pattern"])
    if isinstance(copy.get("patternProperties"), dict):
        copy["patternProperties"] = {respelled(key): each for key, each in copy["patternProperties"].items()}
    return copy


@cache
def respelled(pattern: str) -> str:
    r"""Python lacks Unicode properties, such as `\p{L}`, and writes a named group otherwise."""
    pieces = []
    is_in_class = False
    for piece in _PIECE.findall(pattern):
        if piece in ("[", "]"):
            is_in_class = piece == "["
        if piece.startswith((r"\p{", r"\P{")):
            pieces.append(_ranges(piece) if is_in_class else f"[{_ranges(piece)}]")
        elif piece == "(?<" and not is_in_class:
            pieces.append("(?P<")
        else:
            pieces.append(piece)
    result = _Respelled("".join(pieces))
    result.written = pattern
    return result


@cache
def _ranges(unicode_property: str) -> str:
    """The characters that have the property, as the inside of a character class."""
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    runs = regex.finditer(f"{unicode_property}+", everything)
    return "".join(rf"\U{run.start():08x}-\U{run.end() - 1:08x}" for run in runs)

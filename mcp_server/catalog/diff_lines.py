"""A file's patch as numbered lines, and their highlighting."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal

from pygments.lexer import Lexer
from pygments.lexers import TextLexer, find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Name, Number, String

from mcp_server.host.wire import Model

LONGEST_HIGHLIGHTED_LINE = 1000
_STYLES = (
    (Comment, "comment"),
    (String, "string"),
    (Keyword, "keyword"),
    (Number, "number"),
    (Name.Function, "name"),
    (Name.Class, "name"),
    (Name.Tag, "name"),
)
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


class Line(Model):
    kind: Literal["hunk", "same", "added", "removed"]
    old: int | None = None
    new: int | None = None
    tokens: list[tuple[str, str]]
    """Each is a style, which may be empty, and a piece of the text."""


def numbered(patch: str) -> Iterator[Line]:
    """The hunks' headers and lines, each as one token with no style."""
    is_in_hunk = False
    old_number = 0
    new_number = 0
    for line in patch.split("\n"):
        if header := _HUNK.match(line):
            is_in_hunk = True
            old_number = int(header[1])
            new_number = int(header[2])
            yield Line(kind="hunk", tokens=[("", line)])
        elif line.startswith("diff "):
            is_in_hunk = False
        elif is_in_hunk:
            sign = line[:1]
            tokens = [("", line[1:].removesuffix("\r"))]
            if sign == " ":
                yield Line(kind="same", old=old_number, new=new_number, tokens=tokens)
                old_number += 1
                new_number += 1
            elif sign == "+":
                yield Line(kind="added", new=new_number, tokens=tokens)
                new_number += 1
            elif sign == "-":
                yield Line(kind="removed", old=old_number, tokens=tokens)
                old_number += 1


def highlight(path: str, rows: list[Line]) -> None:
    """Each side of each hunk is read as one text, so that a string or a comment can span lines."""
    lexer_class = find_lexer_class_for_filename(path) or TextLexer
    lexer = lexer_class()
    for is_header, group in groupby(rows, lambda row: row.kind == "hunk"):
        if is_header:
            continue
        hunk = [row for row in group if len(_text_of(row.tokens)) <= LONGEST_HIGHLIGHTED_LINE]
        old_side = [row for row in hunk if row.kind != "added"]
        new_side = [row for row in hunk if row.kind != "removed"]
        _highlight_side(lexer, old_side, kinds=("removed",))
        _highlight_side(lexer, new_side, kinds=("added", "same"))


def _highlight_side(lexer: Lexer, side: list[Line], *, kinds: tuple[str, ...]) -> None:
    """Style the rows of these kinds. The others are only their context."""
    if not any(row.kind in kinds for row in side):
        return
    texts = [_text_of(row.tokens) for row in side]
    for row, text, tokens in zip(side, texts, _tokens_by_line(lexer, texts), strict=False):
        if row.kind in kinds and _text_of(tokens) == text:  # A lexer must hide nothing.
            row.tokens = tokens


def _tokens_by_line(lexer: Lexer, texts: list[str]) -> list[list[tuple[str, str]]]:
    source = "".join(f"{text}\n" for text in texts)
    lines: list[list[tuple[str, str]]] = [[]]
    for _, token_type, text in lexer.get_tokens_unprocessed(source):
        style = _style_of(token_type)
        for number, piece in enumerate(text.split("\n")):
            if number > 0:
                lines.append([])
            tokens = lines[-1]
            if tokens and tokens[-1][0] == style:  # Neighbours of one style become one token.
                _, earlier_piece = tokens.pop()
                piece = earlier_piece + piece
            tokens.append((style, piece))
    return lines


def _style_of(token_type: Any) -> str:
    for family, style in _STYLES:
        if token_type in family:
            return style
    return ""


def _text_of(tokens: list[tuple[str, str]]) -> str:
    return "".join(piece for _, piece in tokens)

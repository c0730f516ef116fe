"""Filling in the placeholders of a shell command, so that what goes in stays text."""

import re
import shlex
from collections.abc import Mapping

_PIECE = re.compile(r"\\.|['\"]|(?<!\$)\{\w+\}", re.DOTALL)


def fill(template: str, values: Mapping[str, str]) -> str:
    """A placeholder may stand bare or inside either kind of quotes."""
    quote, position, filled = "", 0, ""
    while match := _PIECE.search(template, position):
        piece = match[0][0] if quote == "'" and match[0][0] == "\\" else match[0]
        filled += template[position : match.start()]
        position = match.start() + len(piece)
        if piece in ("'", '"') and quote in ("", piece):
            quote = "" if quote else piece
        elif piece[0] == "{" and piece[1:-1] in values:
            text = values[piece[1:-1]]
            piece = text if shlex.quote(text) == text else f"{quote}{shlex.quote(text)}{quote}"
        filled += piece
    return filled + template[position:]

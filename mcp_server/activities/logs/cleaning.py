"""Raw terminal output as text that a model can read: the last frame of each line, without codes."""

import codecs
import re

_ESCAPE = (
    rb"\x1b(?:\[[0-?]{0,64}+[ -/]{0,8}+[@-~]|[\]PX^_][^\x07\x1b\n]{0,4096}+(?:\x07|\x1b\\)|[ -/]{0,8}+[0-~])"
)
_NOISE = re.compile(_ESCAPE + rb"|[\x00-\x07\x0b-\x1a\x1c-\x1f\x7f]++|\x1b")
_ANY_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]")
_LINE_START = re.compile(rb"\r++|\x1b\[[01]?G")
_UP = re.compile(rb"\x1b\[(\d{0,3})[AF]")
_DOWN = re.compile(rb"\x1b\[\d{0,3}[BE]")
_ERASE = re.compile(rb"\x1b\[[012]?[JK]")
_UNFINISHED_ESCAPE = re.compile(
    rb"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}|[\]PX^_][^\x07\x1b\n]{0,4096}\x1b?|[ -/]{0,8})\Z"
)
_PIECE = re.compile(_NOISE.pattern + rb"|\x08|([^\x00-\x08\x0b-\x1f\x7f]+)")
_PLAIN = bytes(byte for byte in range(256) if not _ANY_CONTROL.match(bytes([byte])))

LONGEST_ESCAPE = 4200
"""No escape sequence that is recognised here has more bytes."""


def is_plain(raw: bytes) -> bool:
    return not raw.translate(None, _PLAIN)


def complete(raw: bytes) -> bytes:
    """`raw` without a character or an escape sequence that its next bytes will finish."""
    if unfinished := _UNFINISHED_ESCAPE.search(raw, max(0, len(raw) - LONGEST_ESCAPE)):
        return raw[: unfinished.start()]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    decoder.decode(raw[-3:])
    unfinished_character, _ = decoder.getstate()
    return raw[: len(raw) - len(unfinished_character)]


def last_frame(line: bytes) -> int:
    """Where the last redraw that shows anything begins."""
    end = len(line)
    for start in reversed([match.end() for match in _LINE_START.finditer(line)]):
        if _NOISE.sub(b"", line[start:end]).strip(b"\n"):
            return start
        end = start
    return 0


def clean_line(line: bytes) -> str:
    if not _ANY_CONTROL.search(line):
        return line.decode(errors="replace")
    shown = _NOISE.sub(b"", line[last_frame(line) :])
    first, *rest = shown.decode(errors="replace").split("\b")
    if not rest:
        return first
    characters = list(first)
    for typed in rest:
        characters[-1:] = typed  # A backspace takes the last character, if there is one.
    return "".join(characters)


def lines_redrawn(line: bytes) -> int:
    """How many earlier lines this one replaces, by moving up and erasing without coming down again."""
    if b"\x1b" not in line or not _ERASE.search(line) or _DOWN.search(line):
        return 0
    return sum(int(count or 1) for count in _UP.findall(line))


def clean(raw: bytes) -> str:
    if is_plain(raw):
        return raw.decode(errors="replace")
    lines: list[str] = []
    for line in raw.split(b"\n"):
        kept = max(0, len(lines) - lines_redrawn(line))
        lines[kept:] = [clean_line(line)]
    return "\n".join(lines)


def take(raw: bytes, room: int) -> tuple[str, int]:
    """The text of a start of `raw` that fits in `room` bytes, and how many raw bytes that was.

    It ends at a line's end where it can, and always holds at least one whole character if `raw` has one.
    """
    head = raw[:room]
    end = len(head)
    if len(raw) > room:
        end = head.rfind(b"\n") + 1
    if end and is_plain(head):
        text = head[:end].decode(errors="replace")
        if "\ufffd" not in text:
            return text, end
    return _take_line_by_line(raw, room)


def _take_line_by_line(raw: bytes, room: int) -> tuple[str, int]:
    parts: list[str] = []
    used = 0
    while used < len(raw):
        end = raw.find(b"\n", used) + 1 or len(raw)
        line = raw[used:end]
        text = clean_line(line)
        kept = max(0, len(parts) - lines_redrawn(line))
        size = len(text.encode()) - sum(len(part.encode()) for part in parts[kept:])
        if size > room:
            if not any(parts):
                text, taken = _take_within_line(line, room)
                return text, used + taken
            break
        parts[kept:] = [text]
        room -= size
        used = end
    return "".join(parts), used


def _take_within_line(line: bytes, room: int) -> tuple[str, int]:
    taken: list[str] = []
    for piece in _PIECE.finditer(line, last_frame(line)):
        position = piece.start()
        printable = piece[1] or b""
        for character in printable[: room + 8].decode(errors="surrogateescape"):
            is_stray_byte = "\udc80" <= character <= "\udcff"
            shown = "\ufffd" if is_stray_byte else character
            room -= len(shown.encode())
            if room < 0 and taken:
                return "".join(taken), position
            taken.append(shown)
            position += 1 if is_stray_byte else len(character.encode())
    return "".join(taken), len(line)

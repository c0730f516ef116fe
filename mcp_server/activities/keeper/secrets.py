"""Masks secret values, vendors' tokens and private keys in a stream, also when one arrives in pieces."""

from mcp_server.activities.keeper import TYPE_CHECKING, tokens
from mcp_server.base import token_shapes

if TYPE_CHECKING:
    from collections.abc import Callable

MASK = token_shapes.MASK.encode()
HARMLESS = 3
"""How much of a possible secret's start may be shown early, so that a prompt isn't left a letter short."""
MOST_TRACES = 64


def checksum(value: bytes) -> int:
    """Sixteen bits: enough to recognise a secret that a pattern spells out, and too few to find one."""
    return int.from_bytes(value) % 65521


def trace_of(value: bytes) -> bytes:
    """A line of the `masked` file: a hidden value's length and checksum, and how a look-alike of it begins."""
    prefix = next(filter(value.startswith, tokens.PREFIXES), b"")
    filler = b"0" if value.isdigit() else b"a"
    return b"%d %d %s\n" % (len(value), checksum(value), prefix + filler)


class Masker:
    """`on_hidden` is given the trace of each value the first time that it is hidden."""

    def __init__(self, secrets: list[bytes], on_hidden: "Callable[[bytes], None]" = lambda _: None) -> None:
        self._secrets = sorted(secrets, key=len, reverse=True)
        self.contains: Callable[[bytes, bytes], bool] = bytes.__contains__
        self._on_hidden = on_hidden
        self._traced: set[bytes] = set()
        self._before = b""
        """The last bytes before those that are held."""
        self._held = b""
        """An ending that might begin a secret."""
        self._shown = b""
        """The start of what is held, if that was shown early."""
        self._harmless = HARMLESS
        """How much may be held, for it to be shown early."""

    @property
    def could_show_more(self) -> bool:
        return len(self._shown) < len(self._held) <= self._harmless

    def feed(self, chunk: bytes) -> bytes:
        """What can be written now. An ending that might begin a secret is held back."""
        data = self._held + chunk
        value_start = self._start_of_unfinished_value(data)
        token_start, public_length = tokens.unfinished(data[:value_start], self._before)
        cut = self._past_whole_value(data, token_start)
        self._held = data[cut:]
        self._harmless = HARMLESS
        if cut == token_start:
            self._harmless += public_length
        return self._mask(data[:cut])

    def show_early(self) -> bytes:
        """For when the output has paused. If a secret does follow, the rest of it is still masked."""
        fresh = self._held[len(self._shown) :]
        self._shown = self._held
        return fresh

    def finish(self) -> bytes:
        data = self._held
        self._held = b""
        return self._mask(data)

    def _mask(self, data: bytes) -> bytes:
        shown = self._shown
        before = self._before
        self._shown = shown[len(data) :]
        self._before = (before + data[-tokens.CONTEXT :])[-tokens.CONTEXT :]
        for secret in self._secrets:
            if self.contains(data, secret):
                data = data.replace(secret, self._hide(secret))
        data = tokens.replace(data, before, self._hide, self.contains)
        if not shown:
            return data
        common = 0  # What was shown early is in the log already.
        while common < min(len(shown), len(data)) and shown[common] == data[common]:
            common += 1
        return data[common:]

    def _hide(self, value: bytes) -> bytes:
        if len(self._traced) < MOST_TRACES and value not in self._traced:
            self._traced.add(value)
            self._on_hidden(trace_of(value))
        return MASK

    def _start_of_unfinished_value(self, data: bytes) -> int:
        cut = len(data)
        for secret in self._secrets:
            start = data.find(secret[:1], max(0, len(data) - len(secret) + 1), cut)
            while start >= 0 and not secret.startswith(data[start:]):
                start = data.find(secret[:1], start + 1, cut)
            if start >= 0:
                cut = start
        return cut

    def _past_whole_value(self, data: bytes, cut: int) -> int:
        """`cut`, moved to the end of a secret that it would split."""
        for secret in self._secrets:
            start = data.find(secret, max(0, cut - len(secret) + 1), cut + len(secret) - 1)
            if start >= 0:
                cut = start + len(secret)
        return cut

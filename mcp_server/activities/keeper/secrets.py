"""Masks secret values in a stream, also when one arrives in pieces."""

from mcp_server.activities.keeper import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

MASK = b"***"
HARMLESS = 3
"""How much of a possible secret's start may be shown early, so that a prompt isn't left a letter short."""


class Masker:
    def __init__(self, secrets: list[bytes]) -> None:
        self._secrets = sorted(secrets, key=len, reverse=True)
        self.contains: Callable[[bytes, bytes], bool] = bytes.__contains__
        self._held = b""
        self._shown = b""

    @property
    def could_show_more(self) -> bool:
        return len(self._shown) < len(self._held) <= HARMLESS

    def feed(self, chunk: bytes) -> bytes:
        """What can be written now. An ending that might begin a secret is held back."""
        if not self._secrets:
            return chunk
        data = self._held + chunk
        cut = self._cut(data)
        self._held = data[cut:]
        return self._mask(data[:cut])

    def show_early(self) -> bytes:
        """For when the output has paused. If a secret does follow, the rest of it is still masked."""
        fresh, self._shown = self._held[len(self._shown) :], self._held
        return fresh

    def finish(self) -> bytes:
        data, self._held = self._held, b""
        return self._mask(data)

    def _mask(self, data: bytes) -> bytes:
        shown, self._shown = self._shown, self._shown[len(data) :]
        for secret in self._secrets:
            if self.contains(data, secret):
                data = data.replace(secret, MASK)
        if not shown:
            return data
        common = 0
        while common < min(len(shown), len(data)) and shown[common] == data[common]:
            common += 1
        return data[common:]

    def _cut(self, data: bytes) -> int:
        cut = len(data)
        for secret in self._secrets:
            start = data.find(secret[:1], max(0, len(data) - len(secret) + 1), cut)
            while start >= 0 and not secret.startswith(data[start:]):
                start = data.find(secret[:1], start + 1, cut)
            cut = cut if start < 0 else start
        for secret in self._secrets:  # Never cut through a whole one.
            start = data.find(secret, max(0, cut - len(secret) + 1), cut + len(secret) - 1)
            cut = cut if start < 0 else start + len(secret)
        return cut

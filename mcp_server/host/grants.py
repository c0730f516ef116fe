"""What a caller may do."""

import json
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Risk = Literal["low", "medium", "high", "person"]
Ceiling = Literal["low", "medium", "high"]
RISKS: tuple[Risk, ...] = ("low", "medium", "high", "person")


OWN_TRANSCRIPT = "agent.recall"
"""Every grant includes it: it gives a hosted agent only what that agent has been sent before."""


def exceeds(risk: Risk, ceiling: Risk) -> bool:
    return RISKS.index(risk) > RISKS.index(ceiling)


def _as_written(text: str) -> str:
    return text


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


@dataclass(frozen=True)
class Grant:
    ceiling: Risk
    """The highest risk that runs without asking."""
    operations: frozenset[str] | None = None
    """Dotted names; None is all of them."""
    paths: tuple[tuple[str, ...], ...] = ()
    """Lists of gitignore patterns, relative to the workspace. A path is writable if every list matches it."""

    def includes(self, operation: str) -> bool:
        return self.operations is None or operation in self.operations or operation == OWN_TRANSCRIPT

    def may_write(self, path: str) -> bool:
        if not self.paths:
            return True
        from mcp_server.base import globs

        # Also without regard to case, since on macOS `Tests/x` is the `tests/x` that a pattern may exclude.
        return all(
            globs.compiled(map(spell, patterns)).match_file(spell(path))
            for patterns in self.paths
            for spell in (_as_written, _folded)
        )

    def narrow(
        self, ceiling: Ceiling, operations: Iterable[str] | None = None, paths: Iterable[str] | None = None
    ) -> "Grant":
        """A child's grant: what is asked for, but never wider than this one."""
        return Grant(
            self.ceiling if exceeds(ceiling, self.ceiling) else ceiling,
            self.operations if operations is None else frozenset(filter(self.includes, operations)),
            self.paths if paths is None else (*self.paths, tuple(paths)),
        )

    def dumps(self) -> str:
        operations = None if self.operations is None else sorted(self.operations)
        return json.dumps({"ceiling": self.ceiling, "operations": operations, "paths": self.paths})

    @classmethod
    def loads(cls, text: str) -> "Grant":
        data = json.loads(text)
        operations = None if data["operations"] is None else frozenset(data["operations"])
        return cls(data["ceiling"], operations, tuple(tuple(patterns) for patterns in data["paths"]))

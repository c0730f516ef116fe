"""What a caller may do."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from mcp_server.base import spellings

Risk = Literal["low", "medium", "high", "person"]
Ceiling = Literal["low", "medium", "high"]
RISKS: tuple[Risk, ...] = ("low", "medium", "high", "person")


OWN_TRANSCRIPT = "agent.recall"
"""Every grant includes it: it gives a hosted agent only what that agent has been sent before."""


def exceeds(risk: Risk, ceiling: Risk) -> bool:
    return RISKS.index(risk) > RISKS.index(ceiling)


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

        for patterns in self.paths:
            if not globs.compiled(patterns).match_file(path):
                return False
            # Also without regard to case, since on macOS `Tests/x` is the `tests/x` that a pattern may exclude.
            if not globs.compiled(map(spellings.folded, patterns)).match_file(spellings.folded(path)):
                return False
        return True

    def narrow(
        self, ceiling: Ceiling, operations: Iterable[str] | None = None, paths: Iterable[str] | None = None
    ) -> "Grant":
        """A child's grant: what is asked for, but never wider than this one."""
        child = self
        if not exceeds(ceiling, self.ceiling):
            child = replace(child, ceiling=ceiling)
        if operations is not None:
            child = replace(child, operations=frozenset(filter(self.includes, operations)))
        if paths is not None:
            child = replace(child, paths=(*self.paths, tuple(paths)))
        return child

    def dumps(self) -> str:
        operations = None if self.operations is None else sorted(self.operations)
        return json.dumps({"ceiling": self.ceiling, "operations": operations, "paths": self.paths})

    @classmethod
    def loads(cls, text: str) -> "Grant":
        data = json.loads(text)
        operations = data["operations"]
        if operations is not None:
            operations = frozenset(operations)
        paths = tuple(tuple(patterns) for patterns in data["paths"])
        return cls(data["ceiling"], operations, paths)


NO_OPERATIONS = Grant("low", frozenset())
"""For a session that only owns a worker, whose work is done under other sessions' grants."""

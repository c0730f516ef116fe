"""Gitignore patterns that users write, compiled so that no pattern can take long to match."""

import re
from collections.abc import Iterable
from typing import Any

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

MOST_DOUBLE_STARS = 4

_STAR_BEFORE_ANOTHER = re.compile(
    r"\[\^/\]\*((?:\\.|\[\^/\](?!\*)|\[(?!\^/\])\^?\]?(?:\\.|[^\]\\])*\]|[^\\\[/()])*)(?=\[\^/\]\*)"
)


class _Pattern(GitIgnoreSpecPattern):
    @classmethod
    def pattern_to_regex(cls, pattern: Any) -> Any:
        """Between two stars, the first place that fits is as good as any, so it is never tried again."""
        if pattern.split("/").count("**") > MOST_DOUBLE_STARS:
            raise ValueError(f"a pattern may have {MOST_DOUBLE_STARS} `**` at most")
        expression, includes = super().pattern_to_regex(pattern)
        if expression:
            expression = _STAR_BEFORE_ANOTHER.sub(r"(?>[^/]*?\1)", expression)
        return expression, includes


def compiled(lines: Iterable[str]) -> GitIgnoreSpec:
    """Raises ValueError for a line that is no gitignore pattern."""
    return GitIgnoreSpec.from_lines(lines, _Pattern, backend="simple")

"""Whether a unit's code is a refactoring, whose tests rightly pass without it, or is new.

It is judged from what the coder did, never from what a role says:

    it adds files    a refactoring, if lines have moved into them from the files that were there
    it adds none     a refactoring, unless it only adds lines
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

_PROSE = (".md", ".rst", ".adoc")


class Edit(NamedTuple):
    path: str
    before: bytes | None
    """None for a new file."""
    after: bytes | None


def is_refactoring(edits: Iterable[Edit]) -> bool:
    removed: set[bytes] = set()
    added: set[bytes] = set()
    in_new_files: set[bytes] = set()
    for edit in edits:
        if edit.path.endswith(_PROSE):
            continue
        before = _lines(edit.before)
        after = _lines(edit.after)
        removed |= before - after
        added |= after - before
        if edit.before is None:
            in_new_files |= after
    if in_new_files:
        return bool(in_new_files & removed)
    return bool(removed) or not added


def _lines(content: bytes | None) -> set[bytes]:
    """Without their indentation, and without those that are only brackets."""
    return {line.strip() for line in (content or b"").splitlines() if re.search(rb"\w", line)}

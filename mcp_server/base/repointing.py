"""Repointing: making the absolute paths in a text lead into one checkout, where they led into another.

A path is recognised as written, through a link, from the home folder (`~`, `$HOME`) and as a URL or a shell spells it.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote

_HOME = r"(?:~|\$HOME|\$\{HOME\})(?=/)"
_IN_A_NAME = r"""[^/\s\0"'`:;,=?&#()<>|\[\]{}\\]"""
# Neither the middle of a longer path, nor the host in `http://app`. A compiler's `-I/path` is a start.
_AT_A_START = r"(?:(?<![\w.~})*])(?<!:/)|(?<=(?<![\w/.-])-[A-Za-z]))"
_SHARED = re.compile(r"/(?:\.git|\.\.)(?:/|$)")
"""What follows a checkout's root in a path that is the repository's, or that leaves the checkout again."""


def _escaped(path: str) -> str:
    return path.replace(" ", "\\ ")


def _spellings(checkout: str, home: str | None) -> list[str]:
    spellings = [checkout]
    if home and Path(checkout).is_relative_to(os.path.realpath(home)):
        from_home = Path(checkout).relative_to(os.path.realpath(home))
        spellings += [f"{start}/{from_home}" for start in ("~", "$HOME", "${HOME}")]
    return [*spellings, *map(_escaped, spellings)]


class Repointer:
    def __init__(self, root: Path, others: Iterable[Path], home: str | None) -> None:
        self._root = str(root)
        # One checkout may lie inside another, so the paths that are right already must be recognised too.
        self._checkouts = {self._root, *map(str, others)}
        self._home = home
        # A checkout's own name may hold what otherwise ends a path, such as a space.
        spellings = {spelling for checkout in self._checkouts for spelling in _spellings(checkout, home)}
        roots = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        self._path = re.compile(f"{_AT_A_START}(?:{roots}|{_HOME}|/{_IN_A_NAME})(?:{_IN_A_NAME}|/)*")
        self._real_folders: dict[str, str | None] = {}

    def text(self, text: str) -> str:
        return self._path.sub(lambda match: self._repointed(match[0]), text)

    def _repointed(self, path: str) -> str:
        start = self._checkout_in(path)
        rest = path.removeprefix(start)
        if not start or self._real_folder(start) == self._root or _SHARED.match(rest):
            return path
        if start not in self._checkouts and unquote(start) != start:
            return quote(self._root) + rest
        if start not in self._checkouts and "\\ " in start:
            return _escaped(self._root) + rest
        return self._root + rest

    def _checkout_in(self, path: str) -> str:
        """The beginning of the path that spells the innermost checkout around it, or "" if there is none."""
        start = ""
        for name in re.finditer(r"[^/]+", path):
            folder = self._real_folder(path[: name.end()])
            if folder is None:
                break
            if folder in self._checkouts:
                start = path[: name.end()]
        return start

    def _real_folder(self, spelling: str) -> str | None:
        if spelling not in self._real_folders:
            path = spelling
            if self._home and not spelling.startswith("/"):
                path = os.path.join(self._home, spelling.partition("/")[2])
            self._real_folders[spelling] = None
            for candidate in (unquote(path), path.replace("\\ ", " "), path):
                # A checkout that has been removed may still be named.
                leads_to_a_checkout = any(Path(root).is_relative_to(candidate) for root in self._checkouts)
                if os.path.isabs(candidate) and (leads_to_a_checkout or os.path.isdir(candidate)):
                    self._real_folders[spelling] = os.path.realpath(candidate)
        return self._real_folders[spelling]

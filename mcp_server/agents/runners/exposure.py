"""Whether a runner's own read, search or command would show its model a known secret."""

import glob
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcp_server.base import patterns
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import Secrets, is_secret_file
from mcp_server.files import searching
from mcp_server.files.confinement import Fence

_PIECE = 1024 * 1024
_WORD = re.compile(r"""[^\s'"`;|&<>(){}=,]+""")
_OWN_FOLDER = re.compile(r"\$PWD/|\$\{PWD\}/|\$\(pwd\)/")
_MOST_FOLDERS = 20


def secret_file_named_in(command: str, folder: Path) -> Path | None:
    """An existing secret file that a word of the command names, from `folder` or from a folder that it names."""
    words = [os.path.expanduser(word) for word in dict.fromkeys(_WORD.findall(_OWN_FOLDER.sub("", command)))]
    named_folders = [folder / word for word in words if os.path.isdir(folder / word)]
    for start in [folder, *named_folders[:_MOST_FOLDERS]]:
        for word in words:
            for name in _names_meant_by(word, start):
                path = start / name
                if os.path.isfile(path) and (is_secret_file(name) or is_secret_file(os.path.realpath(path))):
                    return path
    return None


def _names_meant_by(word: str, folder: Path) -> list[str]:
    """A bare `*` singles out no file. A pattern among folders is not followed, since that may take any time."""
    parent, name = os.path.split(word)
    if "*" not in name or "*" in parent or not name.strip("*") or "\0" in word:
        return [word]
    return glob.glob(word, root_dir=folder)


def holds_secret(file: Path, secrets: Secrets) -> bool:
    """A log can be larger than the memory, so it is read in pieces that overlap."""
    if not secrets.values:
        return False
    overlap = len(secrets.values[0])
    with suppress(OSError):  # Then the runner cannot read it either.
        if not file.is_file():
            return False
        with file.open(encoding="utf-8", errors="replace") as text:
            end_of_last = ""
            while piece := text.read(_PIECE):
                if secrets.found_in(end_of_last + piece):
                    return True
                end_of_last = piece[-overlap:]
    return False


def files_matched_at_a_secret(
    fence: Fence, folder: Path, query: str | None, secrets: Secrets
) -> Iterator[str]:
    """The files under `folder` in which a search for `query` could print a line that holds a secret."""
    if not secrets.values:
        return
    for name in searching.files_under(fence, folder, None):
        if holds_secret(fence.root / name, secrets):
            with suppress(OSError), (fence.root / name).open(encoding="utf-8", errors="replace") as lines:
                if any(secrets.found_in(line) and _may_match(query, line) for line in lines):
                    yield name


def _may_match(query: str | None, line: str) -> bool:
    """grep's dialects are not Python's, so a query that Python may read otherwise counts as a match."""
    if not query or re.search(r"\\[|(){}<>+?]|\[\[:", query) or query.casefold() in line.casefold():
        return True
    try:
        pattern = patterns.compiled(query, ignore_case=True)
        return any(True for _ in pattern.matching_lines(line, time.monotonic() + 1))
    except (ValueError, TimeoutError, MoorageError):
        return True

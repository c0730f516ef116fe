"""Finding the lines that match a pattern."""

import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.files import scanner
from mcp_server.files.confinement import Fence, is_closed_by_name
from mcp_server.files.text import MAX_FILE_BYTES, decode, read_bytes
from mcp_server.files.walking import walk
from mcp_server.host.wire import Model

PATIENCE_SECONDS = 20
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_MOST_ALTERNATIVES = 100


class Match(Model):
    path: str
    line: int
    text: str


def files_under(fence: Fence, top: Path, glob: str | None) -> list[str]:
    from pathspec import GitIgnoreSpec

    try:
        wanted = GitIgnoreSpec.from_lines(_alternatives(glob or "*"))
    except ValueError:
        raise MoorageError("INVALID_ARGUMENT", "glob is not a valid pattern.", "Try one like *.py.") from None
    if top.is_file():
        name = fence.name(top)
        decode(read_bytes(top, name), name)  # Skipping the one file that was named would look like no match.
        return [name]
    names, deadline = [], time.monotonic() + PATIENCE_SECONDS
    prefix = len(os.path.join(fence.root, ""))
    for entry, _ in walk(fence, top):
        if time.monotonic() > deadline:
            raise _too_slow()
        if entry.is_file(follow_symlinks=False) and not is_closed_by_name(entry.path[prefix:]):
            names.append(entry.path[prefix:])
    return sorted(wanted.match_files(names) if glob else names)


def _alternatives(glob: str) -> list[str]:
    """`*.{ts,tsx}` as two patterns: gitignore's syntax has no braces, and would quietly match nothing."""
    choices = [part.split(",") if odd % 2 else [part] for odd, part in enumerate(_BRACES.split(glob))]
    if math.prod(map(len, choices)) > _MOST_ALTERNATIVES:
        raise MoorageError(
            "LIMIT_EXCEEDED", f"glob has over {_MOST_ALTERNATIVES} alternatives.", "Use fewer braces."
        )
    return list(map("".join, product(*choices)))


def search(root: Path, files: list[str], pattern: str, *, ignore_case: bool, most: int) -> list[Match]:
    flags = re.IGNORECASE if ignore_case else re.NOFLAG
    try:
        re.compile(pattern, flags)
    except (re.error, RecursionError, OverflowError) as problem:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"pattern is not a valid regular expression: {problem}.",
            "Put a backslash before characters such as ( [ * + that you mean literally.",
        ) from None
    job = {"pattern": pattern, "flags": flags, "files": files, "most": most}
    done = subprocess.run(
        [sys.executable, "-I", "-S", scanner.__file__],
        input=json.dumps(job | {"seconds": PATIENCE_SECONDS, "largest": MAX_FILE_BYTES}).encode(),
        capture_output=True,
        cwd=root,
    )
    if done.returncode == -signal.SIGALRM:
        raise _too_slow()
    done.check_returncode()
    rows = map(json.loads, done.stdout.splitlines())
    return [Match(path=displayed(path), line=line, text=text) for path, line, text in rows]


def displayed(name: str) -> str:
    """A file's name need not be UTF-8, and a result must be."""
    return os.fsencode(name).decode(errors="replace")


def _too_slow() -> MoorageError:
    return MoorageError(
        "LIMIT_EXCEEDED",
        f"The search took over {PATIENCE_SECONDS} s.",
        "Narrow it with path or glob, or use a pattern without nested repeats.",
    )

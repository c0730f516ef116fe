"""What was seen at a checkout's last checkpoint, to tell quickly that nothing has changed since.

A hook asks that before every command of an agent, so this module imports no more than `git status` needs.
"""

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp_server.vcs import status

PATIENCE_SECONDS = 3
"""How long a command waits for its checkpoint. Then it starts, and the checkpoint goes on beside it."""
SLOW = "The last checkpoint was too slow to wait for, and has not been seen to finish."


def file_of(home: Path, git_dir: Path) -> Path:
    """Its time is that of the last look, whichever process took it."""
    name = os.fsencode(git_dir)
    return home / "checkpoints/looks" / f"{zlib.crc32(name):08x}{zlib.adler32(name):08x}.json"


def read(file: Path) -> dict[str, Any]:
    """`status` and `stamps` make the fingerprint. `problem` is why the last attempt failed."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError):
        return {}


def stamp(root: Path, path: str) -> list[int] | None:
    try:
        facts = os.lstat(f"{root}/{path}")
    except OSError:
        return None
    return [facts.st_mode, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino]


def is_unchanged(file: Path, root: Path, seen: status.Status) -> bool:
    """Git says which files differ from HEAD. Their stamps, and the ignored files', say whether they changed again."""
    last = read(file)
    same = last.get("status") == repr(seen) and "problem" not in last
    if same := same and all(stamp(root, path) == known for path, known in last["stamps"].items()):
        os.utime(file)
    return same


def record_problem(file: Path, problem: str) -> None:
    from mcp_server.base.atomic import write_atomic

    with suppress(OSError):
        write_atomic(file, json.dumps({**read(file), "problem": problem}), sync=False)

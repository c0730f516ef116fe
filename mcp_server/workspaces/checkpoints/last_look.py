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
    """The fields, of which any may be absent:

    id, state      the last checkpoint, and a digest of what it holds
    status         what `git status` said
    stamps         of the files whose changes `git status` would not show
    index          the stamp of git's index, where files are flagged as assume-unchanged or skip-worktree
    dirty          the paths that had uncommitted changes
    recent         the files that were read too soon after a change for git to notice another
    modes, data    as in the checkpoint's `Details`
    problem        why the last attempt failed
    """
    try:
        look = dict(json.loads(file.read_bytes()))
    except (OSError, ValueError):
        look = {}
    if os.path.exists(_unwritten_problem(file)):
        look["problem"] = "The disk of the state directory is full, or cannot be written."
    return look


def write(file: Path, look: dict[str, Any]) -> None:
    from mcp_server.base.atomic import write_atomic

    write_atomic(file, json.dumps(look), sync=False)
    _unwritten_problem(file).unlink(missing_ok=True)


def _unwritten_problem(file: Path) -> Path:
    """An empty file, which a full disk still has room for."""
    return file.with_suffix(".failed")


def stamp(root: Path, path: str) -> list[int] | None:
    try:
        facts = os.lstat(f"{root}/{path}")
    except OSError:
        return None
    return [facts.st_mode, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino]


def is_unchanged(file: Path, root: Path, git_dir: Path, seen: status.Status) -> bool:
    """Git says which files differ from HEAD. Their stamps, and the ignored files', say whether they changed again."""
    last = read(file)
    if "problem" in last or last.get("status") != repr(seen):
        return False
    if any(stamp(root, path) != last_stamp for path, last_stamp in last["stamps"].items()):
        return False
    # A file that has been flagged since has no stamp, and git would not tell of its edits.
    if stamp(git_dir, "index") != last.get("index") and status.tracked(root).flagged - last["stamps"].keys():
        return False
    os.utime(file)
    return True


def record_problem(file: Path, problem: str) -> None:
    try:
        write(file, {**read(file), "problem": problem})
    except OSError:
        with suppress(OSError):
            _unwritten_problem(file).touch()

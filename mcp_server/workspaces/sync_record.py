"""The record of a sync that is under way. It lies in the worktree's git directory, so any later sync can go on."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.host.records.workspaces import Workspace

FORMAT = 2

Stage = Literal[
    "moving",
    "setting_aside",
    "starting",
    "resolving",
    "carrying",
    "resolving_work",
    "aborting",
    "ending",
    "moving_unjournalled",
]
"""`changes/sync_stages.py` says what each means, and what follows it."""


@dataclass
class Progress:
    stage: Stage
    target: str
    tip: str
    """The target's commit."""
    branch: str
    old_head: str
    new_head: str = ""
    """Where this sync takes the branch, once that is known. An abort takes back no other commit."""
    left_out: int = 0
    """How many of the branch's commits are not its own, and stay behind."""
    stranded: Sequence[str] = ()
    """The newest of the commits that it leaves out and that no other branch holds."""
    work: str | None = None
    """The uncommitted work that was set aside: see `vcs/set_aside.py`."""
    is_work_back: bool = False
    marked: Sequence[str] = ()
    """The conflicted files that were seen with markers, or that rerere resolved. Any other needs `git add`."""
    half_written: Sequence[str] = ()
    """The files that a rebase may have been writing when it died. An abort puts them back."""
    is_aborted: bool = False
    is_incoming: bool = False
    """Whether `target` is the branch's own remote copy: see `changes/incoming.py`."""
    setup_activity_id: str | None = None
    files: Sequence[str] = ()
    index: Sequence[str] = ()
    """Only in the stage moving_unjournalled: the old and the new tree of each."""
    format: int = FORMAT


def _file(workspace: Workspace) -> Path:
    return Path(f"{workspace.git_dir}/moorage-sync.json")


def exists(workspace: Workspace) -> bool:
    return _file(workspace).exists()


def write(workspace: Workspace, progress: Progress) -> None:
    write_atomic(_file(workspace), json.dumps(asdict(progress)))


def remove(workspace: Workspace) -> None:
    _file(workspace).unlink(missing_ok=True)


def read(workspace: Workspace) -> Progress | None:
    if not exists(workspace):
        return None
    stored = json.loads(_file(workspace).read_bytes())
    if stored["format"] > FORMAT:
        raise MoorageError("INVALID_STATE", "A newer Moorage began a sync there.", "Finish it with that one.")
    if stored["format"] == 1:
        return _from_format_1(stored)
    return Progress(**stored)


def is_work_aside(workspace: Workspace) -> bool:
    progress = read(workspace)
    return bool(progress and progress.work and not progress.is_work_back)


def note_on(workspace: Workspace) -> str | None:
    """For whoever looks at the files while they are not the worktree's whole work."""
    if not exists(workspace):
        return None
    if is_work_aside(workspace):
        return (
            "A sync is under way, and the uncommitted work is set aside until you finish or abort that sync."
        )
    return "A sync is under way, so some commits may be absent until you finish or abort it."


def _from_format_1(stored: dict[str, Any]) -> Progress:
    """0.2.0 had four stages, and noted beside them whether one had been seen to stop at a conflict."""
    has_stopped = stored.pop("has_stopped", False)
    progress = Progress(**{**stored, "format": FORMAT})
    if progress.stage == "moving":
        progress.stage = "moving_unjournalled"
    elif progress.stage == "resolving" and not has_stopped:
        progress.stage = "starting"
    elif progress.stage == "carrying" and has_stopped:
        progress.stage = "resolving_work"
        progress.is_work_back = True
    return progress

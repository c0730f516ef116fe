"""`git status`, parsed. It imports little, since a hook reads it before every command that an agent runs."""

import os
import re
from typing import NamedTuple

from mcp_server.vcs.run import Where, git


class Staged(NamedTuple):
    """An index entry that differs from HEAD's, as `git update-index --index-info` takes it. Mode 0 is a removal."""

    mode: str
    oid: str
    stage: int
    path: str


class Status(NamedTuple):
    head: str | None
    branch: str | None
    changed: list[str]
    """Tracked paths whose file or index entry differs from HEAD's."""
    staged: list[Staged]
    untracked: list[str]
    """A repository inside the checkout is named with a final slash."""
    ignored: list[str]
    """A folder that is ignored whole is named with a final slash."""

    @property
    def is_dirty(self) -> bool:
        return bool(self.changed or self.untracked)


def read(root: Where, *, ignored: bool = False, seconds: float = 120) -> Status:
    """As git tells it, so without the edits of flagged files. `snapshots.selection.uncommitted` has those too."""
    options = ["--no-renames", "--no-ahead-behind", "--untracked-files=all"]
    if ignored:
        options.append("--ignored=matching")
    fields = git(root, "status", "--porcelain=v2", "-z", "--branch", *options, timeout=seconds).fields
    headers = dict(field[2:].split(" ", 1) for field in fields if field[0] == "#")
    status = Status(headers["branch.oid"], headers["branch.head"], [], [], [], [])
    if status.head == "(initial)":
        status = status._replace(head=None)
    if status.branch == "(detached)":
        status = status._replace(branch=None)
    for field in fields:
        if field[0] == "?":
            status.untracked.append(field[2:])
        elif field[0] == "!":
            status.ignored.append(field[2:])
        elif field[0] == "1":
            _add_change(status, field)
        elif field[0] == "u":
            _add_conflict(status, field)
    return status


def _add_change(status: Status, field: str) -> None:
    _, letters, _, _, mode, _, _, oid, path = field.split(" ", 8)
    status.changed.append(path)
    if letters[0] != ".":
        status.staged.append(Staged(mode, oid, 0, path))


def _add_conflict(status: Status, field: str) -> None:
    *facts, path = field.split(" ", 10)
    modes = facts[3:6]
    object_ids = facts[7:10]
    status.changed.append(path)
    status.staged.append(Staged("0", "0" * len(object_ids[0]), 0, path))
    for stage, (mode, oid) in enumerate(zip(modes, object_ids, strict=True), start=1):
        if int(mode):
            status.staged.append(Staged(mode, oid, stage, path))


class Tracked(NamedTuple):
    paths: set[str]
    """All that are in the index. A submodule is one path."""
    assume_unchanged: set[str]
    skip_worktree: set[str]

    @property
    def flagged(self) -> set[str]:
        """The paths whose edits git has been told not to look for."""
        return self.assume_unchanged | self.skip_worktree


def tracked(root: Where) -> Tracked:
    listed = os.fsdecode(b"\0" + git(root, "ls-files", "-z", "-v").stdout)
    return Tracked(
        paths=set(re.findall("\0. ([^\0]+)", listed)),
        assume_unchanged=set(re.findall("\0[a-z] ([^\0]+)", listed)),
        skip_worktree=set(re.findall("\0[sS] ([^\0]+)", listed)),
    )

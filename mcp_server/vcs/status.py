"""`git status`, parsed. It imports little, since a hook reads it before every command that an agent runs."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from mcp_server.vcs.run import git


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


def read(root: Path, *, ignored: bool = False, seconds: float = 120) -> Status:
    options = (
        "--no-renames",
        "--no-ahead-behind",
        "--untracked-files=all",
        *["--ignored=matching"] * ignored,
    )
    fields = git(root, "status", "--porcelain=v2", "-z", "--branch", *options, timeout=seconds).fields
    headers = dict(field[2:].split(" ", 1) for field in fields if field[0] == "#")
    head, branch = headers["branch.oid"], headers["branch.head"]
    found = Status(
        None if head == "(initial)" else head, None if branch == "(detached)" else branch, [], [], [], []
    )
    for field in fields:
        if field[0] in "?!":
            (found.untracked if field[0] == "?" else found.ignored).append(field[2:])
        elif field[0] == "1":
            _, letters, _, _, mode, _, _, oid, path = field.split(" ", 8)
            found.changed.append(path)
            found.staged.extend([Staged(mode, oid, 0, path)] * (letters[0] != "."))
        elif field[0] == "u":
            *facts, path = field.split(" ", 10)
            found.changed.append(path)
            found.staged.append(Staged("0", "0" * len(facts[7]), 0, path))
            found.staged.extend(
                Staged(facts[2 + n], facts[6 + n], n, path) for n in (1, 2, 3) if int(facts[2 + n])
            )
    return found


def tracked(root: Path) -> tuple[set[str], set[str]]:
    """The paths in the index, and those among them whose edits git has been told not to look for."""
    listed = os.fsdecode(b"\0" + git(root, "ls-files", "-z", "-v").stdout)
    return set(re.findall("\0. ([^\0]+)", listed)), set(re.findall("\0[a-zS] ([^\0]+)", listed))


def tracked_and_untracked(root: Path) -> tuple[list[str], list[str]]:
    """Every file that git does not ignore. A submodule is one name."""
    cached, others = (
        git(root, "ls-files", "-z", "--deduplicate", *flags).fields
        for flags in (["--cached"], ["--others", "--exclude-standard"])
    )
    return cached, others

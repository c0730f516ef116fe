"""One checkout, addressed so that git answers about it even while it is moved aside."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mcp_server.base.git import Outcome, git

# Each of these settings can make git skip a look at the disk.
_DISTRUST = [
    word
    for setting in ("fsmonitor=false", "untrackedCache=false", "trustctime=true", "checkStat=default")
    for word in ("-c", f"core.{setting}")
]


class Tracked(NamedTuple):
    flag: str
    """As `git ls-files -v` gives it: `S` is skip-worktree, and lower case is assume-unchanged."""
    mode: str
    oid: str
    stage: str
    path: str


@dataclass
class Tree:
    """It remembers the index as first read, so make a new one for each look."""

    root: Path
    git_dir: Path

    def git(self, *arguments: str, **options: Any) -> Outcome:
        place = (f"--git-dir={self.git_dir}", f"--work-tree={self.root}")
        return git(self.root, *place, *_DISTRUST, *arguments, **options)

    @cached_property
    def index(self) -> bytes:
        """Left as bytes, each entry between NULs: most looks need only a few of very many entries."""
        return b"\0" + self.git("ls-files", "-z", "-v", "--stage").stdout

    def tracked(self, beginning: bytes = b"") -> Iterator[Tracked]:
        """The index's entries, or those whose line begins with this regular expression."""
        for line in re.findall(rb"\0(%s[^\0]+)" % beginning, self.index):
            facts, _, path = os.fsdecode(line).partition("\t")
            flag, mode, oid, stage = facts.split()
            yield Tracked(flag, mode, oid, stage, path)

    def tracks_under(self, folder: str) -> bool:
        """Whether the folder holds a tracked file, beyond the placeholders that keep an empty one in git."""
        pattern = rb"\t%s/(?!\.(?:gitkeep|keep|gitignore)\0)" % re.escape(os.fsencode(folder))
        return bool(re.search(pattern, self.index))

    def ignores(self, paths: list[str]) -> set[str]:
        """Those of the paths that the ignore rules match."""
        if not paths:
            return set()
        asked = b"".join(b"./" + os.fsencode(path) + b"\0" for path in paths)
        answer = self.git("check-ignore", "--no-index", "-z", "--stdin", stdin=asked, check=False)
        return {path.removeprefix("./") for path in answer.fields}

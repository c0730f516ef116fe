"""Why a squash or a rebase counts as merged: finding a branch's changes under other commit ids.

Contents are compared exactly. `git cherry` overlooks whitespace, and `git merge-tree` obeys merge drivers,
so either would take some unmerged work for merged.
"""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mcp_server.base.errors import MoorageError
from mcp_server.vcs.objects import describe, merge_base
from mcp_server.vcs.run import as_lines, git

MOST_COMMITS = 5000
"""How many commits of either side are compared. Work that lies beyond them counts as unmerged."""
MOST_MERGES = 400
DOWNLOAD = 20
"""How many merges one counts for when a partial clone must first fetch its files."""


class Version(NamedTuple):
    mode: str
    oid: str


Change = dict[str, tuple[Version, Version]]
"""By path, what it was and what it became. An absent file has a mode and an id of zeros."""


class Match(NamedTuple):
    commit: str
    one_by_one: bool


def find(repository: Path, head: str, target: str) -> Match | None:
    """The commit of `target` that completes the changes of `head`, if one can be found."""
    try:
        return _find(repository, head, target)
    except MoorageError:  # As in a partial clone that is offline. Unmerged work can still be preserved.
        return None


def _find(repository: Path, head: str, target: str) -> Match | None:
    sides = git(
        repository, "rev-list", "--left-right", "--topo-order", "--parents", f"{head}...{target}", "--"
    )
    rows = [(line[0], line[1:].split()) for line in reversed(sides.text.split("\n")) if line]
    ours = [ids for side, ids in rows if side == "<"]
    theirs = [ids[0] for side, ids in rows if side == ">" and len(ids) == 2][:MOST_COMMITS]
    if not ours or len(ours) > MOST_COMMITS or not (theirs or len(ours[-1]) > 2):
        return None
    base = merge_base(repository, head, target)
    if not base:
        return None
    whole = _changes(repository, [f"{head} {base}"]).get(head, {})
    if not whole:
        # Merging the target back in, after a squash, leaves a branch with no difference from it.
        return find(repository, ours[-1][1], target) if len(ours[-1]) > 2 else None
    steps = _changes(repository, [ids[0] for ids in ours if len(ids) <= 2])
    touched = {path for step in steps.values() for path in step}.union(whole)
    comparison = _Comparison(repository, _changes(repository, theirs, touched))
    comparison.measure([whole, *steps.values()])
    # A merge commit may hold changes of its own, which no step shows.
    if len(steps) > 1 and all(len(ids) == 2 for ids in ours) and (last := comparison.each(steps.values())):
        return Match(last, one_by_one=True)
    commit = comparison.first(whole, undone=touched.difference(whole))
    return Match(commit, one_by_one=False) if commit else None


def _changes(repository: Path, commits: list[str], paths: set[str] | None = None) -> dict[str, Change]:
    """What each commit changed, in the order given, leaving out those that changed nothing in `paths`."""
    narrowed = sorted(paths) if paths and len(paths) <= 200 else []
    words = ["diff-tree", "--stdin", "-r", "-z", "--root", "--no-renames", "--ignore-submodules=none"]
    asked = as_lines(commits)
    fields = iter(git(repository, "--literal-pathspecs", *words, "--", *narrowed, stdin=asked).fields)
    changes: dict[str, Change] = {}
    change: Change = {}
    for item in fields:
        if not item.startswith(":"):
            change = changes[item] = {}
            continue
        old_mode, new_mode, old, new, _ = item[1:].split()
        if (path := next(fields)) and (paths is None or path in paths):
            change[path] = Version(old_mode, old), Version(new_mode, new)
    return {commit: change for commit, change in changes.items() if change}


@dataclass
class _Comparison:
    repository: Path
    candidates: dict[str, Change]
    sizes: dict[str, int] = field(default_factory=dict)
    merges: int = 0

    def measure(self, ours: list[Change]) -> None:
        changes = [*ours, *self.candidates.values()]
        ids = {version.oid for change in changes for pair in change.values() for version in pair}
        self.sizes = {oid: size for oid, (_, size) in describe(self.repository, ids).items()}

    def each(self, steps: Iterable[Change]) -> str | None:
        """The last of the commits that repeat these steps, if every step has one of its own."""
        used: list[str] = []
        for step in steps:
            if not (commit := self.first(step, skip=used)):
                return None
            used.append(commit)
        return used[-1]

    def first(self, change: Change, undone: Iterable[str] = (), skip: Iterable[str] = ()) -> str | None:
        """The first commit that makes this change. It must leave alone what the branch did and then undid."""
        skipped = set(skip)
        for commit, theirs in self.candidates.items():
            shared = [(change[path], theirs[path]) for path in theirs if path in change]
            if (
                shared
                and commit not in skipped
                and theirs.keys().isdisjoint(undone)
                and all(self._may_repeat(*ours, *other) for ours, other in shared)
                and self._already_has(commit, {path: change[path] for path in change if path not in theirs})
                and all(ours[1].oid == other[1].oid or self._merges(*ours, *other) for ours, other in shared)
            ):
                return commit
        return None

    def _may_repeat(self, old: Version, new: Version, before: Version, after: Version) -> bool:
        """A cheap test: the same edit changes a file's size by the same amount."""
        if new == after:
            return True
        are_files = all(version.mode.startswith("100") for version in (old, new, before, after))
        if not are_files or after.mode != (before.mode if old.mode == new.mode else new.mode):
            return False
        if not self._are_here(old, new, before, after):
            return True
        return self.sizes[new.oid] - self.sizes[old.oid] == self.sizes[after.oid] - self.sizes[before.oid]

    def _are_here(self, *versions: Version) -> bool:
        return all(version.oid in self.sizes for version in versions)

    def _already_has(self, commit: str, rest: Change) -> bool:
        if not rest:
            return True
        narrowed = sorted(rest) if len(rest) <= 200 else []
        listing = git(
            self.repository, "--literal-pathspecs", "ls-tree", "-rz", commit, "--", *narrowed
        ).fields
        held = {path: facts.split()[::2] for facts, _, path in (line.partition("\t") for line in listing)}
        return all(
            held.get(path) == (list(new) if int(new.mode) else None) for path, (_, new) in rest.items()
        )

    def _merges(self, old: Version, new: Version, before: Version, after: Version) -> bool:
        """Whether our edit, applied to the file as they had it, gives exactly the file that they made."""
        self.merges += 1 if self._are_here(old, new, before, after) else DOWNLOAD
        if self.merges > MOST_MERGES:
            return False
        with tempfile.TemporaryDirectory() as folder:
            for name, version in (("before", before), ("old", old), ("new", new)):
                Path(folder, name).write_bytes(self._blob(version))
            merged = git(folder, "merge-file", "-p", "before", "old", "new", check=False)
        return merged.ok and merged.stdout == self._blob(after)

    def _blob(self, version: Version) -> bytes:
        return git(self.repository, "cat-file", "blob", version.oid).stdout

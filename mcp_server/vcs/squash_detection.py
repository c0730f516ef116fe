"""Why a squash or a rebase counts as merged: finding a branch's changes under other commit ids.

Contents are compared exactly. `git cherry` overlooks whitespace, and `git merge-tree` obeys merge drivers,
so either would take some unmerged work for merged.

*Ours* is what only the branch has, and *theirs* what only the target has. A *step* is the change of one of our commits.
"""

import tempfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mcp_server.base.errors import MoorageError
from mcp_server.vcs.objects import describe, merge_base, parents
from mcp_server.vcs.run import as_lines, git

MOST_COMMITS = 5000
"""How many commits of either side are compared. Work that lies beyond them counts as unmerged."""
MOST_MERGES = 400
MERGES_FOR_A_DOWNLOAD = 20
"""How many merges one counts for when a partial clone must first fetch its files."""
MOST_PATHS_NAMED = 200


class Version(NamedTuple):
    mode: str
    oid: str


class Edit(NamedTuple):
    """What a file was and what it became. An absent file has a mode and an id of zeros."""

    old: Version
    new: Version


Change = dict[str, Edit]
"""By path."""


class Match(NamedTuple):
    commit: str
    one_by_one: bool
    has_more: bool = False
    """Whether it also changes files that the branch does not."""
    is_presumed: bool = False
    """Whether no commit was seen to make the changes, and the branch was only left with none."""


def find(repository: Path, head: str, target: str, since: Sequence[str] = ()) -> Match | None:
    """The commit of `target` that completes the changes of `head`, if one can be found.

    With `since`, only the changes that come after those commits are looked for.
    """
    try:
        return _find(repository, head, target, since)
    except MoorageError:  # As in a partial clone that is offline. Unmerged work can still be preserved.
        return None


def _find(repository: Path, head: str, target: str, since: Sequence[str]) -> Match | None:
    ours, theirs = _commits_apart(repository, head, target, since)
    if not ours or len(ours) > MOST_COMMITS:
        return None
    newest = ours[-1]
    if not theirs and not newest.is_merge:
        return None
    base = _base_of(repository, head, target, since)
    if not base:
        return None
    whole = _changes(repository, [f"{head} {base}"]).get(head, {})
    if not whole:
        # Merging the target back in, after a squash, leaves a branch with no difference from it.
        if newest.is_merge:
            return find(repository, newest.parents[0], target, since)
        return None
    steps = _changes(repository, [commit.id for commit in ours if not commit.is_merge])
    touched = set(whole)
    for step in steps.values():
        touched.update(step)
    comparison = _Comparison(repository, _changes(repository, theirs, touched))
    if not comparison.candidates:
        return None
    comparison.measure([whole, *steps.values()])
    if len(steps) > 1:
        copies = comparison.commits_repeating(steps.values())
        is_linear = all(len(commit.parents) == 1 for commit in ours)
        # A merge commit may hold changes of its own, which no step shows.
        if copies and (is_linear or _make_together(comparison, copies, whole)):
            return Match(copies[-1], one_by_one=True)
    squash = comparison.first_commit_making(whole, undone=touched.difference(whole))
    if squash:
        has_more = not _changes(repository, [squash])[squash].keys() <= whole.keys()
        return Match(squash, one_by_one=False, has_more=has_more)
    return None


def _base_of(repository: Path, head: str, target: str, since: Sequence[str]) -> str | None:
    """What the changes of `head` are measured from."""
    base = merge_base(repository, head, target)
    if base and since and merge_base(repository, base, *since) != base:
        return base  # It has merged the target in since it was cut.
    return merge_base(repository, head, target, *since)


def _make_together(comparison: "_Comparison", copies: list[str], whole: Change) -> bool:
    """Whether these commits of theirs, from the first to the last, make this change."""
    in_order = [commit for commit in comparison.candidates if commit in copies]
    repository = comparison.repository
    span = f"{in_order[-1]} {parents(repository, in_order[0])[0]}"
    together = _Comparison(repository, _changes(repository, [span], set(whole)))
    together.measure([whole])
    return together.first_commit_making(whole) is not None


class _Commit(NamedTuple):
    id: str
    parents: list[str]

    @property
    def is_merge(self) -> bool:
        return len(self.parents) > 1


def _commits_apart(
    repository: Path, head: str, target: str, since: Sequence[str]
) -> tuple[list[_Commit], list[str]]:
    """Our commits, and the ids of those of theirs that have one parent. Both are oldest first."""
    words = (
        "rev-list",
        "--left-right",
        "--topo-order",
        "--parents",
        f"{head}...{target}",
        "--not",
        *since,
        "--",
    )
    ours = []
    theirs = []
    for line in reversed(git(repository, *words).text.split("\n")):
        if not line:
            continue
        side = line[0]
        commit_id, *parents = line[1:].split()
        if side == "<":
            ours.append(_Commit(commit_id, parents))
        elif side == ">" and len(parents) == 1:
            theirs.append(commit_id)
    return ours, theirs[:MOST_COMMITS]


def _pathspecs(paths: Collection[str] | None) -> list[str]:
    """The paths to narrow a git command to. With too many it is given none, and lists every path."""
    if not paths or len(paths) > MOST_PATHS_NAMED:
        return []
    return sorted(paths)


def _changes(repository: Path, commits: list[str], paths: set[str] | None = None) -> dict[str, Change]:
    """What each commit changed, in the order given, leaving out those that changed nothing in `paths`."""
    words = ["diff-tree", "--stdin", "-r", "-z", "--root", "--no-renames", "--ignore-submodules=none"]
    diff = git(repository, "--literal-pathspecs", *words, "--", *_pathspecs(paths), stdin=as_lines(commits))
    changes: dict[str, Change] = {}
    change: Change = {}
    # Git prints a commit's id, and then two fields for each of its files: the versions, and the path.
    fields = iter(diff.fields)
    for record in fields:
        if not record.startswith(":"):
            change = {}
            changes[record] = change
            continue
        old_mode, new_mode, old_id, new_id, _ = record[1:].split()
        path = next(fields)
        if path and (paths is None or path in paths):
            change[path] = Edit(Version(old_mode, old_id), Version(new_mode, new_id))
    return {commit: change for commit, change in changes.items() if change}


@dataclass
class _Comparison:
    repository: Path
    candidates: dict[str, Change]
    """Their commits, oldest first, each with what it did to the paths that the branch touched."""
    sizes: dict[str, int] = field(default_factory=dict)
    """By object id. It lacks the files that a partial clone has not fetched."""
    merges: int = 0

    def measure(self, ours: list[Change]) -> None:
        object_ids: set[str] = set()
        for change in (*ours, *self.candidates.values()):
            for edit in change.values():
                object_ids.update((edit.old.oid, edit.new.oid))
        self.sizes = {oid: size for oid, (_, size) in describe(self.repository, object_ids).items()}

    def commits_repeating(self, steps: Iterable[Change]) -> list[str]:
        """The commits that repeat these steps. None at all, unless every step has one of its own."""
        used: list[str] = []
        for step in steps:
            commit = self.first_commit_making(step, skip=used)
            if not commit:
                return []
            used.append(commit)
        return used

    def first_commit_making(
        self, change: Change, undone: Iterable[str] = (), skip: Iterable[str] = ()
    ) -> str | None:
        """The first commit that makes this change. It must leave alone what the branch did and then undid."""
        skipped = set(skip)
        for commit, their_change in self.candidates.items():
            shared = [(change[path], their_change[path]) for path in their_change if path in change]
            if not shared or commit in skipped or not their_change.keys().isdisjoint(undone):
                continue
            # The test that needs no git command comes first, and the merges, which are counted, last.
            if not all(self._may_repeat(ours, theirs) for ours, theirs in shared):
                continue
            rest = {path: edit for path, edit in change.items() if path not in their_change}
            if not self._already_has(commit, rest):
                continue
            if all(self._repeats(ours, theirs) for ours, theirs in shared):
                return commit
        return None

    def _may_repeat(self, ours: Edit, theirs: Edit) -> bool:
        """A cheap test: the same edit changes a file's size by the same amount."""
        if ours.new == theirs.new:
            return True
        are_files = all(version.mode.startswith("100") for version in (*ours, *theirs))
        if not are_files:
            return False
        we_kept_the_mode = ours.old.mode == ours.new.mode
        expected_mode = theirs.old.mode if we_kept_the_mode else ours.new.mode
        if theirs.new.mode != expected_mode:
            return False
        if not self._are_here(*ours, *theirs):
            return True
        return self._growth(ours) == self._growth(theirs)

    def _growth(self, edit: Edit) -> int:
        return self.sizes[edit.new.oid] - self.sizes[edit.old.oid]

    def _are_here(self, *versions: Version) -> bool:
        return all(version.oid in self.sizes for version in versions)

    def _already_has(self, commit: str, rest: Change) -> bool:
        """Whether each of these files is, in the commit, as our change leaves it."""
        if not rest:
            return True
        listing = git(
            self.repository, "--literal-pathspecs", "ls-tree", "-rz", commit, "--", *_pathspecs(rest)
        )
        held = {}
        for line in listing.fields:
            facts, _, path = line.partition("\t")
            if path in rest:
                mode, _, oid = facts.split()
                held[path] = Version(mode, oid)
        # A file that we deleted has a mode of zeros, and must be absent.
        wanted = {path: edit.new for path, edit in rest.items() if int(edit.new.mode)}
        return held == wanted

    def _repeats(self, ours: Edit, theirs: Edit) -> bool:
        """Whether our edit, applied to the file as they had it, gives exactly the file that they made."""
        if ours.new.oid == theirs.new.oid:
            return True
        if self._are_here(*ours, *theirs):
            self.merges += 1
        else:
            self.merges += MERGES_FOR_A_DOWNLOAD
        if self.merges > MOST_MERGES:
            return False
        with tempfile.TemporaryDirectory() as folder:
            for name, version in (("before", theirs.old), ("old", ours.old), ("new", ours.new)):
                Path(folder, name).write_bytes(self._blob(version))
            merged = git(folder, "merge-file", "-p", "before", "old", "new", check=False)
        return merged.ok and merged.stdout == self._blob(theirs.new)

    def _blob(self, version: Version) -> bytes:
        return git(self.repository, "cat-file", "blob", version.oid).stdout

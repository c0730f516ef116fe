"""Predicting which paths two worktrees, or a worktree and its target, would conflict in.

Many worktrees edit the same changelog or list of routes, and a trial merge of each pair would cost the square of
their number. So each side's hunks are read once, and a pair is merged only where hunks cannot tell.
"""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

from mcp_server.base import disk
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import diffs, hunks, objects
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.hunks import Hunk
from mcp_server.vcs.run import Place


@dataclass(frozen=True)
class Side:
    """One side of a trial merge: the changes that lead from `base` to `tree`."""

    place: Place
    base: str
    tree: str
    changes: list[FileChange]
    head: str
    """The commit whose history a merge sees."""
    target_tip: str | None = None
    """What it is to land on, if it is behind that: see `OwnCommits.known_tip`."""

    @cached_property
    def commit(self) -> str:
        return objects.trial_commit(self.place, self.tree, self.head)

    @cached_property
    def by_path(self) -> dict[str, FileChange]:
        return {change.path: change for change in self.changes}

    @cached_property
    def paths(self) -> set[str]:
        return {path for change in self.changes for path in (change.path, change.old_path) if path}

    @cached_property
    def folders(self) -> set[str]:
        return {parent for path in self.paths for parent in disk.parents(path)}

    @cached_property
    def on_target(self) -> "Side":
        """The same changes after a sync, so that sides cut at different times can be compared line by line."""
        if self.target_tip is None:
            return self
        tree, conflicted = objects.merge(self.place, self.target_tip, self.commit)
        changes = diffs.entries(self.place, self.target_tip, tree)
        clean = [change for change in changes if change.path not in conflicted]
        return Side(self.place, self.target_tip, tree, clean, self.target_tip)

    @cached_property
    def _hunks(self) -> dict[tuple[str, str], list[Hunk]]:
        return hunks.between(self.place, self.base, self.tree, sorted(self.paths))

    def hunks_of(self, change: FileChange) -> list[Hunk] | None:
        """None for a file that is not text."""
        return self._hunks.get((change.old_id, change.new_id))


def between(one: Side, other: Side, with_a_driver: Container[str] | None = None) -> list[str]:
    """The paths that conflict. Without `with_a_driver`, the paths that have a merge driver, git decides them all.

    Only paths that both sides change count: the rest would be their bases' conflicts with each other.
    """
    file_or_folder = (one.paths & other.folders) | (other.paths & one.folders)
    shared = (one.paths & other.paths) | file_or_folder
    if not shared:
        return []
    try:
        if (
            with_a_driver is not None
            and not file_or_folder
            and not any(path in with_a_driver for path in shared)
        ):
            verdicts = {path: _conflicts_by_lines(one, other, path) for path in shared}
            if None not in verdicts.values():
                return sorted(path for path in shared if verdicts[path])
        return _by_merging(one, other, shared)
    except MoorageError:  # The two have no history in common.
        return sorted(shared)


def _conflicts_by_lines(one: Side, other: Side, path: str) -> bool | None:
    """None if only a merge can tell."""
    ours = one.by_path.get(path)
    theirs = other.by_path.get(path)
    if ours and theirs and ours.old_id != theirs.old_id:
        one = one.on_target
        other = other.on_target
        ours = one.by_path.get(path)
        theirs = other.by_path.get(path)
    if ours is None or theirs is None or ours.old_id != theirs.old_id:
        return None
    if ours.status != theirs.status or ours.status == "renamed" or ours.new_mode != theirs.new_mode:
        return None
    if ours.new_id == theirs.new_id:
        return False
    if ours.status == "added":
        return True
    our_hunks = one.hunks_of(ours)
    their_hunks = other.hunks_of(theirs)
    if our_hunks is None or their_hunks is None:
        return None
    return hunks.collide(our_hunks, their_hunks)


def _by_merging(one: Side, other: Side, shared: set[str]) -> list[str]:
    renamed_to = {change.path for change in (*one.changes, *other.changes) if change.old_path in shared}
    candidates = shared | renamed_to
    _, conflicted = objects.merge(one.place, one.commit, other.commit)
    # Where a file meets a folder, git names the file with a suffix.
    names = {path if path in candidates else path.rpartition("~")[0] for path in conflicted}
    return sorted(names & candidates)

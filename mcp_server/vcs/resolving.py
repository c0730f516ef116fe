"""A rebase or merge that stops at its conflicts, where git's own commands can go on with it.

A git command that is cut short can drop work: after a rebase has died between two commits, `--continue` skips one. So
each command here that changes the checkout runs to its end, even if its caller is killed.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mcp_server.base import disk, locks
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import checkouts, diffs, index_entries, move_plans, moving_files, objects, status
from mcp_server.vcs.index_entries import Entries, Entry
from mcp_server.vcs.run import SLOW_SECONDS, Outcome, Place, as_lines, failure, git

_AS_ASKED = ("-c", "rebase.autoStash=false", "-c", "rebase.autoSquash=false", "-c", "rebase.updateRefs=false")
_MARKER = re.compile(rb"^(<{7}|>{7})( |\r?$)", re.MULTILINE)
_REMEMBERED = re.compile(r"(?:Resolved|Staged) '(.+)' using previous resolution\.")
"""What rerere says. Nothing else tells a file that it has resolved from one that cannot hold markers."""


@contextmanager
def _turn(root: Path) -> Iterator[int]:
    path = Path(f"{checkouts.git_dir_of(root)}/moorage-sync-turn")
    descriptor = locks.acquire(path, seconds=45)
    if descriptor is None:
        raise MoorageError("FOREGROUND_BUSY", "Git is still working on an earlier sync there.", "Try again.")
    try:
        yield descriptor
    finally:
        locks.release_and_remove(path, descriptor)


def wait_for_git(root: Path) -> None:
    """Wait for the end of a command whose caller was killed."""
    with _turn(root):
        pass


def _change(root: Path, *arguments: str, check: bool = True) -> Outcome:
    with _turn(root) as lock:
        return git(root, *_AS_ASKED, *arguments, check=check, timeout=SLOW_SECONDS, lock=lock)


class Merged(NamedTuple):
    tree: str
    """With markers in the files that conflict."""
    sides: Entries
    """Those files' entries for the index."""


def merge_with_sides(root: Path, ours: str, theirs: str) -> Merged:
    """Only objects are written."""
    arguments = ("merge-tree", "--write-tree", "--no-messages", "-z", ours, theirs)
    outcome = git(root, *arguments, check=False)
    if outcome.code > 1 or not outcome.fields:
        raise failure(outcome, *arguments)
    tree, *lines = outcome.fields
    sides: Entries = {}
    for line in filter(None, lines):
        facts, _, path = line.partition("\t")
        mode, oid, stage = facts.split()
        sides.setdefault(path, []).append(Entry(mode, oid, int(stage)))
    return Merged(tree, sides)


def rebase(root: Path, git_dir: Path, onto: str, upstream: str) -> list[str]:
    """Rebase up to the first conflict. Returns the files there that rerere has resolved and not staged."""
    return _up_to_a_conflict(root, git_dir, "rebase", "--merge", "--no-fork-point", "--onto", onto, upstream)


def merge(
    root: Path, git_dir: Path, commit: str, known_as: str, message: str, head_as: str = "HEAD"
) -> list[str]:
    """Begin a merge that conflicts. Returns as `rebase`.

    `known_as` is the commit's stand-in, and `head_as` is HEAD's: see `combining.knowing`.
    This is not left to `git merge`, which resets the files when it fails, and with them a save that has just come in.
    """
    merged = merge_with_sides(root, head_as, known_as)
    with moving_files.moving(root, git_dir) as move:
        move_plans.plan_files(move, Place(root, {}), "HEAD", merged.tree, even_if_sparse=merged.sides)
        move.plan_index(index_entries.after(diffs.entries(root, "HEAD", merged.tree)) | merged.sides)
        move.carry_out()
    write_atomic(git_dir / "MERGE_MSG", message)
    # Or git would leave out the second parent, if the target was reset to a commit that the branch has.
    write_atomic(git_dir / "MERGE_MODE", "no-ff")
    # Last, since a commit from here on claims to hold the merge.
    write_atomic(git_dir / "MERGE_HEAD", f"{commit}\n")
    remembered = _REMEMBERED.findall(_change(root, "rerere").stderr)
    if unmerged(root):
        return remembered
    return go_on(root, git_dir)


def go_on(root: Path, git_dir: Path) -> list[str]:
    """Continue to the next conflict, or to the end. Returns as `rebase`."""
    return _up_to_a_conflict(root, git_dir, *_continuing(git_dir))


def _continuing(git_dir: Path) -> tuple[str, ...]:
    if _is_rebasing(git_dir):
        return ("rebase", "--continue")
    return ("merge", "--continue")


def _is_rebasing(git_dir: Path) -> bool:
    operation = checkouts.operation_in(git_dir)
    return operation is not None and operation.name == "rebasing"


def _up_to_a_conflict(root: Path, git_dir: Path, *arguments: str) -> list[str]:
    while True:
        outcome = _change(root, *arguments, check=False)
        if outcome.ok:
            return []
        remembered = _REMEMBERED.findall(outcome.stderr)
        if unmerged(root):
            return remembered
        if not remembered:
            raise failure(outcome, *arguments)
        # Under rerere.autoUpdate, git stops although it has staged a resolution for every file.
        arguments = _continuing(git_dir)


def has_rebase_died(git_dir: Path) -> bool:
    """Whether a rebase is open that did not stop at a commit, as after a full disk. To continue it would skip one."""
    if not (git_dir / "rebase-merge").exists():
        return False
    stopped_at = git_dir / "rebase-merge/stopped-sha"
    return not stopped_at.exists() or not stopped_at.stat().st_size


def left_by_dead_rebase(root: Path, git_dir: Path, old_head: str, onto: str) -> set[str]:
    """The files that a rebase may have written, whole or in part, before it failed to write the index."""
    state = status.read(root, ignored=True)
    unknown = {*state.changed, *state.untracked, *state.ignored}
    in_checkout = set(objects.changes(root, old_head, onto))
    if not (git_dir / "rebase-merge").exists():
        # It failed in its first checkout, or never began. So a file may as well hold a person's save.
        return {path for path in in_checkout & unknown if _is_beginning_of(root, onto, path)}
    in_commits: set[str] = set()
    for commit in objects.commits(root, old_head, onto):
        for parent in commit.parents:
            in_commits.update(objects.changes(root, parent, commit.id))
    return (in_checkout | in_commits) & unknown


def _is_beginning_of(root: Path, commit: str, path: str) -> bool:
    """Whether the file is absent, or holds all or the first part of what the commit has there."""
    if not disk.is_storable(root, path):
        return True
    written = git(root, "cat-file", "--filters", f"{commit}:{path}", check=False).stdout
    if (root / path).is_symlink():
        return written == os.fsencode(os.readlink(root / path))
    return written.startswith((root / path).read_bytes())


def unmerged(root: Path) -> list[str]:
    return list(dict.fromkeys(entry.path for entry in status.read(root).staged if entry.stage))


def with_markers(root: Path, paths: Iterable[str], sides: Sequence[str]) -> list[str]:
    """The files that have more markers than in any of these commits. A document may quote a conflict."""
    marked = []
    for path in paths:
        if not (root / path).is_file():
            continue
        count = len(_MARKER.findall((root / path).read_bytes()))
        if count and all(count > _markers_in_commit(root, side, path) for side in sides):
            marked.append(path)
    return marked


def _markers_in_commit(root: Path, commit: str, path: str) -> int:
    content = objects.content(root, commit, path) or b""
    return len(_MARKER.findall(content))


def take_as_resolved(root: Path) -> list[str]:
    """Stage every edit to a tracked file. Returns the edited files that had no conflict.

    A submodule is left out: its checkout does not follow a sync, so to stage it would take back the target's bump.
    """
    entries, flags = index_entries.read(root)
    # Git would take a file that a sparse checkout leaves out for a deleted one.
    paths = [
        path
        for path in status.read(root).changed
        if path in entries and path not in flags and not index_entries.is_submodule(entries[path])
    ]
    unstaged = git(root, "diff", "--name-only", "-z", "--no-renames", "--diff-filter=MDT").fields
    git(root, "update-index", "--remove", "-z", "--stdin", stdin=as_lines(paths, "\0"), timeout=SLOW_SECONDS)
    return [path for path in paths if path in unstaged and not index_entries.is_conflict(entries[path])]


def unstage(root: Path, paths: list[str]) -> None:
    from_input = ("--pathspec-from-file=-", "--pathspec-file-nul")
    git(root, "--literal-pathspecs", "reset", "--quiet", *from_input, stdin=as_lines(paths, "\0"))


def forget_operation(root: Path, git_dir: Path) -> None:
    """End git's rebase or merge, with no change to HEAD, the index or a file."""
    if (git_dir / "rebase-merge").exists():
        _change(root, "rebase", "--quit")
    _change(root, "merge", "--quit")

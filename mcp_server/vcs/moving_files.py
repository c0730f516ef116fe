"""Moving a checkout's files and index from one tree to another, around the edits that a person has there."""

import stat
from collections.abc import Iterable
from pathlib import Path

from mcp_server.base import disk
from mcp_server.vcs import diffs, resolving, status
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.run import SLOW_SECONDS, Place, as_lines, git, setting
from mcp_server.vcs.snapshots import trial as trials
from mcp_server.vcs.status import Staged


def unknown_files_in_the_way(root: Path, changes: list[FileChange]) -> list[str]:
    """The untracked and ignored files that the new tree needs the place of. Git would overwrite the ignored ones."""
    leaving = {each.path for each in changes if each.status == "deleted"}
    found: set[str] = set()
    for path in (each.path for each in changes if each.status == "added"):
        blocked = (each for each in disk.parents(path) if disk.is_storable(root, each))
        if parent := next(blocked, None):
            found.add(parent)
        else:
            found.update(name for name, facts in disk.walk(root, path) if not stat.S_ISDIR(facts.st_mode))
    return sorted(found - leaving)


def move(place: Path | Place, old: str, new: str) -> None:
    """Git checks every file first, and changes nothing if one that must change has been edited."""
    git(place, "update-index", "-q", "--refresh", check=False, timeout=SLOW_SECONDS)
    git(place, "read-tree", "-m", "-u", old, new, timeout=SLOW_SECONDS)


def move_index(root: Path, old: str, new: str) -> None:
    git(root, "read-tree", "-m", "-i", old, new)
    refresh_index(root)


def refresh_index(root: Path) -> None:
    """After the index and the files were written apart."""
    if setting(root, "core.sparseCheckout") == "true":
        git(root, "sparse-checkout", "reapply", check=False)
    git(root, "update-index", "-q", "--unmerged", "--refresh", check=False, timeout=SLOW_SECONDS)


def finish_move(root: Path, git_dir: Path, common_dir: Path, old: str, new: str) -> list[str]:
    """Write the files of a move that was interrupted. Returns those that have been edited since, which stay.

    The index is not touched: see `set_entries`.
    """
    changes = diffs.entries(root, old, new)
    with trials.trial(root, common_dir) as place, trials.copied_index(place, git_dir) as private:
        git(private, "read-tree", old)
        on_disk = trials.stage(private, [each.path for each in changes])
        edited = {each.path for each in diffs.entries(private, old, on_disk) if each.status != "deleted"}
        edited &= {each.path for each in diffs.entries(private, new, on_disk)}
        set_entries(private, [each for each in changes if each.path not in edited])
        wanted = git(private, "write-tree").text
        git(private, "read-tree", on_disk)
        move(private, on_disk, wanted)
    return sorted(edited)


def set_entries(place: Path | Place, changes: Iterable[FileChange]) -> None:
    """Give these paths their new state in the index."""
    lines = (f"{each.new_mode} {each.new_id}\t{each.path}" for each in changes)
    git(place, "update-index", "-z", "--index-info", stdin=as_lines(lines, "\0"))


def restore_index(root: Path, head: str | None, staged: list[Staged], paths: list[str] | None) -> None:
    """Make the index, or only these paths in it, `head` with these entries staged."""
    if paths is None:
        git(root, "read-tree", "--reset", head or "--empty")
    elif paths:
        resolving.unstage(root, paths)
    if staged:
        lines = (f"{each.mode} {each.oid} {each.stage}\t{each.path}" for each in staged)
        git(root, "update-index", "-z", "--index-info", stdin=as_lines(lines, "\0"))
    refresh_index(root)


def take_back(root: Path, git_dir: Path, common_dir: Path, old: str, new: str) -> None:
    """Reverse whatever part of `move` from `old` to `new` has happened. A file that was edited since stays."""
    staged = {each.path: each.oid for each in status.read(root).staged}
    back = diffs.entries(root, new, old)
    finish_move(root, git_dir, common_dir, new, old)
    if written := [each for each in back if staged.get(each.path) == each.old_id]:
        set_entries(root, written)
    refresh_index(root)

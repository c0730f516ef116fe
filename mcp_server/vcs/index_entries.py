"""Reading and writing single entries of a checkout's index, with the flags that tell git not to look at a file."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from mcp_server.vcs.diffs import SUBMODULE_MODE, FileChange
from mcp_server.vcs.run import SLOW_SECONDS, Place, Where, as_lines, git

ASSUME_UNCHANGED = "--assume-unchanged"
SKIP_WORKTREE = "--skip-worktree"


class Entry(NamedTuple):
    mode: str
    oid: str
    stage: int = 0
    """1 to 3 for the sides of a conflict."""


Entries = dict[str, list[Entry]]
"""By path. A path has several while it is in conflict, and none if it is not in the index."""


class Index(NamedTuple):
    entries: Entries
    flags: dict[str, list[str]]
    """For each path that has any, as options of `git update-index`."""


def read(place: Where) -> Index:
    index = Index({}, {})
    for line in git(place, "ls-files", "-z", "-v", "--stage").fields:
        facts, _, path = line.partition("\t")
        letter, mode, oid, stage = facts.split()
        index.entries.setdefault(path, []).append(Entry(mode, oid, int(stage)))
        if letter.islower():
            index.flags.setdefault(path, []).append(ASSUME_UNCHANGED)
        if letter in "Ss":
            index.flags.setdefault(path, []).append(SKIP_WORKTREE)
    return index


def of_tree(place: Where, tree: str | None) -> Entries:
    """The entries of an index that holds just this tree. None stands for a branch with no commit."""
    entries: Entries = {}
    if tree is None:
        return entries
    for line in git(place, "ls-tree", "-r", "-z", tree).fields:
        facts, _, path = line.partition("\t")
        mode, _, oid = facts.split()
        entries[path] = [Entry(mode, oid)]
    return entries


def after(changes: Iterable[FileChange]) -> Entries:
    """The entries that these changes lead to."""
    entries: Entries = {}
    for change in changes:
        entries[change.path] = []
        if change.status != "deleted":
            entries[change.path].append(Entry(change.new_mode, change.new_id))
    return entries


def is_submodule(entries: Iterable[Entry]) -> bool:
    return any(entry.mode == SUBMODULE_MODE for entry in entries)


def is_conflict(entries: Iterable[Entry]) -> bool:
    return any(entry.stage for entry in entries)


def write(place: Where, entries: Mapping[str, list[Entry]]) -> None:
    """Give these paths just these entries, with no flags, in one write of the index."""
    if not entries:
        return
    no_object = _id_of_no_object(place)
    # A mode of 0 removes all of a path's entries.
    lines = [f"0 {no_object}\t{path}" for path in entries]
    for path, stages in entries.items():
        lines += [f"{entry.mode} {entry.oid} {entry.stage}\t{path}" for entry in stages]
    git(place, *_whole_index(place), "update-index", "-z", "--index-info", stdin=as_lines(lines, "\0"))


def _id_of_no_object(place: Where) -> str:
    """Zeros, as many as this repository's ids have digits."""
    any_id = git(place, "hash-object", "--stdin").text
    return "0" * len(any_id)


def _whole_index(place: Where) -> list[str]:
    """A private index must not be split, or git would leave its shared part in the repository."""
    if isinstance(place, Place) and "GIT_INDEX_FILE" in place.env:
        return ["-c", "core.splitIndex=false"]
    return []


def set_flags(root: Path, flags: Mapping[str, list[str]]) -> None:
    paths_by_flag = defaultdict[str, list[str]](list)
    for path, own_flags in flags.items():
        for flag in own_flags:
            paths_by_flag[flag].append(path)
    for flag, paths in paths_by_flag.items():
        git(root, "update-index", flag, "-z", "--stdin", stdin=as_lines(paths, "\0"))


def refresh(root: Path) -> None:
    """Have git note which files match their entries, after the two were written apart."""
    git(root, "update-index", "-q", "--unmerged", "--refresh", check=False, timeout=SLOW_SECONDS)


def outside_sparse_checkout(root: Path, git_dir: Path, paths: Collection[str]) -> set[str]:
    """Those of the paths that the checkout's sparse patterns leave out."""
    if not paths or not (git_dir / "info/sparse-checkout").exists():
        return set()
    if git(root, "config", "--bool", "core.sparseCheckout", check=False).text != "true":
        return set()
    # Before 2.41 git has no command that asks this. So it applies the patterns to an index of just these paths,
    # in an empty folder.
    with tempfile.TemporaryDirectory(prefix="moorage-sparse-") as folder:
        variables = {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": folder, "GIT_INDEX_FILE": f"{folder}/.index"}
        place = Place(Path(folder), variables)
        any_file = [Entry("100644", git(root, "hash-object", "-w", "--stdin").text)]
        write(place, dict.fromkeys(paths, any_file))
        git(place, *_whole_index(place), "-c", "index.sparse=false", "sparse-checkout", "reapply")
        return {path for path, flags in read(place).flags.items() if SKIP_WORKTREE in flags}

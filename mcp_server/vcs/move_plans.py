"""Planning a move of a checkout's files (see `moving_files`) from one of git's trees to another."""

import stat
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from mcp_server.base import disk, spellings
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import checkouts, diffs, index_entries, moving_files, objects, working_tree
from mcp_server.vcs.diffs import SUBMODULE_MODE, FileChange
from mcp_server.vcs.moving_files import Edited, Move
from mcp_server.vcs.run import SLOW_SECONDS, Place, as_lines, git
from mcp_server.vcs.snapshots import trial

_NO_FILE = ("000000", SUBMODULE_MODE)


def trial_in(root: Path) -> AbstractContextManager[Place]:
    """A place for trees that hold uncommitted files, which must not become the repository's objects."""
    common_dir = checkouts.checkout_at(root).common_dir
    assert common_dir, "only a git checkout has moves"
    return trial.trial(root, common_dir)


def unknown_files_in_the_way(root: Path, changes: list[FileChange]) -> list[str]:
    """The untracked and ignored files that the new tree needs the place of. Git would overwrite the ignored ones."""
    leaving = {change.path for change in changes if change.status == "deleted"}
    in_the_way: set[str] = set()
    for change in changes:
        if change.status != "added":
            continue
        files_above = [parent for parent in disk.parents(change.path) if disk.is_storable(root, parent)]
        if files_above:
            in_the_way.add(files_above[0])
            continue
        for path, facts in disk.walk(root, change.path):
            if not stat.S_ISDIR(facts.st_mode):
                in_the_way.add(path)
    if spellings.ignores_case(root):
        folded_leaving = set(map(spellings.folded, leaving))
        return sorted(path for path in in_the_way if spellings.folded(path) not in folded_leaving)
    return sorted(in_the_way - leaving)


def require_distinct_names(root: Path, changes: list[FileChange]) -> None:
    """Refuse to add a file whose name this disk cannot tell from another tracked file's, which it would overwrite."""
    added = {change.path for change in changes if change.status == "added"}
    if not added or not spellings.ignores_case(root):
        return
    leaving = {change.path for change in changes if change.status == "deleted"}
    staying = index_entries.read(root).entries.keys() - leaving
    for group in spellings.alike(staying | added):
        if not added.isdisjoint(group):
            raise MoorageError(
                "INVALID_STATE",
                f"{' and '.join(group)} would be one file in {root}, whose disk ignores case and Unicode form.",
                "Rename or remove one of them in a commit, then try again.",
            )


def hidden_edits(root: Path, git_dir: Path, among: Collection[str]) -> list[str]:
    """Those of the paths whose file has an edit that assume-unchanged or skip-worktree hides from git."""
    tree = working_tree.WorkingTree(root, git_dir)
    flagged = [
        entry
        for entry in tree.tracked(working_tree.FLAGGED)
        if entry.path in among and disk.is_storable(root, entry.path)
    ]
    return working_tree.hidden_edits(tree, flagged)


def tree_on_disk(place: Place, git_dir: Path, paths: Iterable[str]) -> str:
    """The index's tree, with these paths and those in conflict as the disk has them, whatever their flags.

    A submodule stays as the index has it, wherever its own checkout is. So does a flagged file that is absent.
    """
    with trial.copied_index(place, git_dir) as private:
        index = index_entries.read(private)
        conflicted = [path for path, entries in index.entries.items() if index_entries.is_conflict(entries)]
        to_read = []
        submodules: index_entries.Entries = {}
        for path in {*paths, *conflicted}:
            entries = index.entries.get(path, [])
            is_file = disk.is_storable(place.folder, path)
            if index_entries.is_submodule(entries) and not is_file:
                submodules[path] = [entries[-1]._replace(stage=0)]  # No tree can hold a conflict.
            elif is_file or path not in index.flags:
                to_read.append(path)
        index_entries.write(private, submodules)
        return trial.stage(private, to_read)


def plan_files(move: Move, place: Place, old: str, new: str, *, even_if_sparse: Collection[str] = ()) -> None:
    """Plan to take the files from the tree `old` to `new`. Raises Edited if one of those is not as `old` has it.

    `place` has the trees' objects. A file that a sparse checkout leaves out is not written, but for `even_if_sparse`.
    """
    changes = diffs.entries(place, old, new)
    # The fingerprints come first, so that a save after git's look below cannot pass for the old file.
    fingerprints = {
        change.path: moving_files.fingerprint(move.root, change.path)
        for change in changes
        if change.old_mode not in _NO_FILE
    }
    present = [path for path, fingerprint in fingerprints.items() if fingerprint]
    _require_unedited(move, old, place, present)
    arriving = {change.path for change in changes if change.new_mode not in _NO_FILE}
    absent = arriving.difference(present, even_if_sparse)
    arriving -= index_entries.outside_sparse_checkout(move.root, move.git_dir, absent)
    changes_attributes = any(Path(change.path).name == ".gitattributes" for change in changes)
    drafts = _check_out(move, place, new, arriving, changes_attributes)
    for change in changes:
        if change.path in arriving:
            move.plan_file(change.path, fingerprints.get(change.path), drafts / change.path)
        else:
            move.plan_file(change.path, fingerprints.get(change.path), None)


def _require_unedited(move: Move, tree: str, place: Place, paths: list[str]) -> None:
    if not paths:
        return
    expected = index_entries.of_tree(place, tree)
    # In a trial of its own, since an edit that it finds may hold a secret.
    with trial_in(move.root) as trial:
        on_disk = index_entries.of_tree(trial, tree_on_disk(trial, move.git_dir, paths))
    edited = [path for path in paths if on_disk.get(path) != expected[path]]
    if edited:
        raise Edited(edited)


def _check_out(move: Move, place: Place, tree: str, paths: Collection[str], changes_attributes: bool) -> Path:
    """Write these files of the tree, through git's filters, into a folder among the spares. Returns that folder."""
    drafts = move.spares / "drafts"
    if not paths:
        return drafts
    drafts.mkdir(exist_ok=True)
    variables = {**place.env, "GIT_INDEX_FILE": str(move.spares / "index")}
    private = Place(move.root, variables)
    git(private, "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "read-tree", tree)
    words = ["checkout-index", "--force", "-z", "--stdin"]
    if changes_attributes:
        # In the checkout, git would go by the old attributes. In an empty folder it takes the index's.
        private = Place(drafts, {**variables, "GIT_DIR": str(move.git_dir), "GIT_WORK_TREE": str(drafts)})
        filter_programs = _what_filters_may_need(private, tree, paths)
        if filter_programs:
            git(private, *words, stdin=as_lines(filter_programs, "\0"), timeout=SLOW_SECONDS)
    else:
        words.append(f"--prefix={drafts}/")
    git(private, *words, stdin=as_lines(sorted(paths), "\0"), timeout=SLOW_SECONDS)
    return drafts


def _what_filters_may_need(place: Place, tree: str, paths: Collection[str]) -> list[str]:
    """A filter runs in the top folder, and may be a script of the project's. So it needs the unfiltered files there."""

    def filtered(names: Iterable[str]) -> set[str]:
        fields = git(
            place, "check-attr", "--cached", "-z", "--stdin", "filter", stdin=as_lines(names, "\0")
        ).fields
        without_a_script = ("unspecified", "unset", "lfs", "git-crypt")
        return {
            name
            for name, value in zip(fields[::3], fields[2::3], strict=True)
            if value not in without_a_script
        }

    if not filtered(paths):
        return []
    all_paths = objects.paths(place, tree)
    return sorted(set(all_paths) - filtered(all_paths))


def plan_from_git(move: Move, wanted: index_entries.Entries) -> None:
    """Plan to write these files, which are absent, from the repository's objects."""
    if not wanted:
        return
    place = Place(move.root, {})
    with trial.copied_index(place, move.git_dir) as private:
        index = index_entries.read(private)
        conflicts: index_entries.Entries = {
            path: [] for path, entries in index.entries.items() if index_entries.is_conflict(entries)
        }
        index_entries.write(private, {**conflicts, **wanted})
        tree = trial.stage(private, [])
    drafts = _check_out(move, place, tree, wanted, changes_attributes=True)
    for path in wanted:
        move.plan_file(path, None, drafts / path)


def plan_checkout(move: Move, old: str | None, new: str) -> None:
    """Plan what `git checkout` does between two commits, for files and index. None is a branch with no commit."""
    old = old or objects.empty_tree(move.root)
    plan_files(move, Place(move.root, {}), old, new)
    move.plan_index(index_entries.after(diffs.entries(move.root, old, new)))


def plan_rest_of_unjournalled(move: Move, trial: Place, old: str, new: str) -> list[str]:
    """Plan the files that are left of a move which 0.2.0 began, with no journal, between these trees.

    Returns those that are as neither tree has them. They may be somebody's edits, so they stay.
    """
    changes = diffs.entries(trial, old, new)
    paths = {change.path for change in changes}
    on_disk = tree_on_disk(trial, move.git_dir, paths)
    edited = {change.path for change in diffs.entries(trial, old, on_disk) if change.status != "deleted"}
    edited &= paths.intersection(objects.changes(trial, new, on_disk))
    left = [change for change in changes if change.path not in edited]
    plan_files(move, trial, on_disk, tree_with(trial, move.git_dir, on_disk, index_entries.after(left)))
    return sorted(edited)


def tree_with(place: Place, git_dir: Path, tree: str, entries: index_entries.Entries) -> str:
    """`tree`, with these entries in place of its own."""
    with trial.copied_index(place, git_dir) as private:
        git(private, "-c", "core.splitIndex=false", "read-tree", tree)
        index_entries.write(private, entries)
        return trial.stage(private, [])

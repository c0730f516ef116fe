"""Setting a checkout's uncommitted work aside while a conflict is resolved, and bringing it back.

The *work* is a commit as `git stash` makes them: its tree has the tracked files, its first parent is HEAD, and its
second has the index. The shared stash is not used. Nor is `git reset --hard`, which would destroy a save that came
after the commit was made: the files go and come back by a move (see `moving_files`).
"""

import os
from contextlib import suppress
from pathlib import Path

from mcp_server.vcs import (
    checkouts,
    diffs,
    index_entries,
    move_plans,
    moving_files,
    objects,
    refs,
    resolving,
    status,
)
from mcp_server.vcs.run import SLOW_SECONDS, Place, as_lines, git

_REF = "refs/worktree/moorage-sync"
_KEEP_REASON = "Uncommitted work, set aside by a sync of Moorage's: "


def _commit(root: Path, tree: str, message: str, *parents: str) -> str:
    words = ("commit-tree", "--no-gpg-sign", tree, *objects.parent_options(parents))
    return git(root, *words, stdin=os.fsencode(message), env=objects.NOBODY).text


def commit_of_work(root: Path, git_dir: Path) -> str | None:
    """None if there is no uncommitted work. An edit that a flag such as assume-unchanged hides is none."""
    # No tree can hold a file that was added with `git add -N`, so it is added in earnest.
    intended = git(root, "diff-files", "--name-only", "--diff-filter=A", "-z").fields
    if intended:
        git(root, "update-index", "--add", "-z", "--stdin", stdin=as_lines(intended, "\0"))
    place = Place(root, {})
    staged = move_plans.tree_on_disk(place, git_dir, [])
    files = move_plans.tree_on_disk(place, git_dir, status.read(root).changed)
    if staged == files == objects.tree_of(root, "HEAD"):
        return None
    index_commit = _commit(root, staged, "The index", "HEAD")
    return _commit(root, files, f"{_KEEP_REASON}{git_dir}", "HEAD", index_commit)


def keep(root: Path, git_dir: Path, common_dir: Path, work: str, tip: str) -> None:
    """Keep the work, and the commits under it that `tip` lacks, from git's garbage collection until `release`.

    A `git gc` in another checkout does not see this one's refs, and `git push --mirror` would publish a shared ref.
    So the objects go into a pack with a `.keep` file, which git never prunes.
    """
    owner = os.path.relpath(git_dir, common_dir)
    if (work, owner) not in _keep_files(common_dir).values():
        revisions = as_lines([work, f"^{tip}"])
        pack = git(root, "pack-objects", "-q", "--revs", "--stdout", stdin=revisions, timeout=SLOW_SECONDS)
        reason = f"--keep={_KEEP_REASON}{work} {owner}"
        git(root, "index-pack", "--stdin", reason, stdin=pack.stdout, timeout=SLOW_SECONDS)
    refs.set_to(root, _REF, work)  # By which a cleanup knows that the worktree holds work.


def _keep_files(common_dir: Path) -> dict[Path, tuple[str, str]]:
    """Our `.keep` files, each with its work and the git directory of the checkout that it is from."""
    ours = {}
    for file in common_dir.glob("objects/pack/*.keep"):
        with suppress(FileNotFoundError):  # A fetch has one for a moment.
            reason = checkouts.read_pointer(file)
            if reason.startswith(_KEEP_REASON):
                work, _, owner = reason.removeprefix(_KEEP_REASON).partition(" ")
                ours[file] = (work, owner)
    return ours


def release(root: Path, git_dir: Path, common_dir: Path) -> None:
    """Let git collect this checkout's work, and that of any worktree which was removed in the middle of a sync."""
    refs.set_to(root, _REF, None)
    for file, (_, owner) in _keep_files(common_dir).items():
        if owner == os.path.relpath(git_dir, common_dir) or not (common_dir / owner).exists():
            file.unlink(missing_ok=True)


def is_whole(root: Path, work: str) -> bool:
    """Whether the repository still has all of the work. 0.2.0 did not keep it from `git gc`."""
    return git(root, "rev-list", "--quiet", "--objects", work, f"^{work}^", "--", check=False).ok


def paths(root: Path, work: str) -> set[str]:
    return {*objects.changes(root, f"{work}^", work), *objects.changes(root, f"{work}^", f"{work}^2")}


def take_away(root: Path, git_dir: Path, work: str) -> None:
    """Make the files and the index HEAD's. Raises Edited, with nothing changed, if a file is newer than the work."""
    with moving_files.moving(root, git_dir) as move:
        move_plans.plan_files(move, Place(root, {}), work, "HEAD")
        move.plan_index(index_entries.after(diffs.entries(root, f"{work}^2", "HEAD")))
        move.carry_out()


def bring_back(root: Path, git_dir: Path, work: str) -> None:
    """Merge the work into the files as they now are, so that what was saved meanwhile stays. It may conflict.

    What was staged is staged again, unless that conflicts. Work that is back already is left as it is.
    Raises Edited, with nothing changed, if a file is saved at that very time.
    """
    place = Place(root, {})
    with moving_files.moving(root, git_dir) as move:
        staged_now = move_plans.tree_on_disk(place, git_dir, [])
        files_now = move_plans.tree_on_disk(place, git_dir, {*status.read(root).changed, *paths(root, work)})
        files = _merge_work(root, f"{work}^", files_now, f"{work}^{{tree}}")
        staged = _merge_work(root, f"{work}^", staged_now, f"{work}^2^{{tree}}")
        to_stage = [
            change
            for change in diffs.entries(root, staged_now, staged.tree)
            if change.path not in staged.sides
        ]
        move_plans.plan_files(move, place, files_now, files.tree, even_if_sparse=paths(root, work))
        move.plan_index(index_entries.after(to_stage) | files.sides)
        move.carry_out()


def _merge_work(root: Path, base: str, present_tree: str, work_tree: str) -> resolving.Merged:
    def labelled(tree: str, label: str) -> str:
        """Git labels a marker with the name that it was given. This one finds the commit by its message."""
        return f"{_commit(root, tree, label, base)[:12]}^{{/{label}}}"

    return resolving.merge_with_sides(
        root, labelled(present_tree, "the files now"), labelled(work_tree, "your uncommitted work")
    )

"""A rebase or merge that stops at its conflicts, as git's own commands do it, with uncommitted work set aside.

A git command that is cut short can drop work: after a rebase has died between two commits, `--continue` skips one. So
each command here that changes the checkout runs to its end, even if its caller is killed.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mcp_server.base import locks
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import checkouts, combining, objects, status
from mcp_server.vcs.objects import NOBODY
from mcp_server.vcs.run import SLOW_SECONDS, Outcome, as_lines, failure, git

_AS_ASKED = ("-c", "rebase.autoStash=false", "-c", "rebase.autoSquash=false", "-c", "rebase.updateRefs=false")
_MARKER = re.compile(rb"^(<{7}|>{7})( |\r?$)", re.MULTILINE)


@contextmanager
def _turn(root: Path) -> Iterator[int]:
    path = Path(f"{checkouts.git_dir_of(root)}/moorage-sync-turn")
    if (descriptor := locks.acquire(path, seconds=45)) is None:
        raise MoorageError(
            "FOREGROUND_BUSY", "Git is still working on an earlier sync there.", "Repeat the call."
        )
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


def commit_of_uncommitted_work(root: Path) -> str | None:
    """A commit as `git stash` makes them, of the tracked files. The shared stash is not used."""
    # A file added with `git add -N` cannot be stashed, so it is added in earnest.
    if intended := git(root, "diff-files", "--name-only", "--diff-filter=A", "-z").fields:
        git(root, "update-index", "--add", "-z", "--stdin", stdin=as_lines(intended, "\0"))
    # If files were only touched, `stash create` would fail without a word.
    git(root, "update-index", "-q", "--refresh", check=False, timeout=SLOW_SECONDS)
    return git(root, "stash", "create", env=NOBODY).text or None


def reset(root: Path, commit: str) -> None:
    _change(root, "reset", "--quiet", "--hard", commit)


def _stopping_at_conflicts(root: Path, *arguments: str) -> None:
    outcome = _change(root, *arguments, check=False)
    if not outcome.ok and not unmerged(root):
        raise failure(outcome, *arguments)


def rebase(root: Path, onto: str, upstream: str) -> None:
    _stopping_at_conflicts(root, "rebase", "--merge", "--no-fork-point", "--onto", onto, upstream)


def merge(root: Path, commit: str, message: str) -> None:
    _stopping_at_conflicts(root, "merge", "--no-autostash", "--ff", "--no-edit", "-m", message, commit)


def _is_back(root: Path, work: str) -> bool:
    if not (present := commit_of_uncommitted_work(root)):
        return False
    with suppress(combining.Conflict):
        # A stash's own tree holds the files, and its second parent the index.
        trees = [
            (objects.tree_of(root, work + part), objects.tree_of(root, present + part)) for part in ("", "^2")
        ]
        return all(combining.carry(root, f"{work}^", saved, now) == now for saved, now in trees)
    return False


def bring_back(root: Path, work: str) -> None:
    """What was staged is staged again, unless it conflicts. Work that is back already is left as it is."""
    if _is_back(root, work):
        return
    if not _change(root, "stash", "apply", "--index", work, check=False).ok and not unmerged(root):
        _stopping_at_conflicts(root, "stash", "apply", work)


def unmerged(root: Path) -> list[str]:
    return list(dict.fromkeys(each.path for each in status.read(root).staged if each.stage))


def with_markers(root: Path, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if (root / path).is_file() and _MARKER.search((root / path).read_bytes())]


def take_as_resolved(root: Path) -> None:
    _change(root, "add", "--update")


def go_on(root: Path, git_dir: Path) -> None:
    """Continue to the next conflict, or to the end."""
    operation = checkouts.operation_in(git_dir)
    _stopping_at_conflicts(
        root, "rebase" if operation and operation.name == "rebasing" else "merge", "--continue"
    )


def unstage(root: Path, paths: list[str]) -> None:
    git(
        root,
        "--literal-pathspecs",
        "reset",
        "--quiet",
        "--pathspec-from-file=-",
        "--pathspec-file-nul",
        stdin=as_lines(paths, "\0"),
    )


def go_back(root: Path, branch: str, commit: str) -> None:
    """Check out the branch at this commit, with no other change. A rebase stays open until `quit_rebase`."""
    _change(root, "symbolic-ref", "HEAD", f"refs/heads/{branch}")
    reset(root, commit)


def quit_rebase(root: Path, git_dir: Path) -> None:
    if (operation := checkouts.operation_in(git_dir)) and operation.name == "rebasing":
        _change(root, "rebase", "--quit")

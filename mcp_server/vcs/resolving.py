"""A rebase or merge that stops at its conflicts, as git's own commands do it, with uncommitted work set aside."""

import re
from collections.abc import Iterable
from pathlib import Path

from mcp_server.vcs import checkouts, status
from mcp_server.vcs.objects import NOBODY
from mcp_server.vcs.run import SLOW_SECONDS, as_lines, failure, git

_AS_ASKED = ("-c", "rebase.autoStash=false", "-c", "rebase.autoSquash=false", "-c", "rebase.updateRefs=false")
_MARKER = re.compile(rb"^(<{7}|>{7})( |\r?$)", re.MULTILINE)


def commit_of_uncommitted_work(root: Path) -> str | None:
    """A commit as `git stash` makes them, of the tracked files. The shared stash is not used."""
    # A file added with `git add -N` cannot be stashed, so it is added in earnest.
    if intended := git(root, "diff-files", "--name-only", "--diff-filter=A", "-z").fields:
        git(root, "update-index", "--add", "-z", "--stdin", stdin=as_lines(intended, "\0"))
    return git(root, "stash", "create", env=NOBODY).text or None


def reset(root: Path, commit: str) -> None:
    git(root, "reset", "--quiet", "--hard", commit, timeout=SLOW_SECONDS)


def _stopping_at_conflicts(root: Path, *arguments: str) -> None:
    outcome = git(root, *_AS_ASKED, *arguments, check=False, timeout=SLOW_SECONDS)
    if not outcome.ok and not unmerged(root):
        raise failure(outcome, *arguments)


def rebase(root: Path, onto: str, upstream: str) -> None:
    _stopping_at_conflicts(root, "rebase", "--merge", "--no-fork-point", "--onto", onto, upstream)


def merge(root: Path, commit: str, message: str) -> None:
    _stopping_at_conflicts(root, "merge", "--no-autostash", "--ff", "--no-edit", "-m", message, commit)


def bring_back(root: Path, work: str) -> None:
    """What was staged is staged again, unless it conflicts."""
    if not git(root, "stash", "apply", "--index", work, check=False).ok and not unmerged(root):
        _stopping_at_conflicts(root, "stash", "apply", work)


def unmerged(root: Path) -> list[str]:
    return list(dict.fromkeys(each.path for each in status.read(root).staged if each.stage))


def with_markers(root: Path, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if (root / path).is_file() and _MARKER.search((root / path).read_bytes())]


def go_on(root: Path, git_dir: Path) -> None:
    """Take the tracked files as resolved, and continue to the next conflict or to the end."""
    git(root, "add", "--update")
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


def abort(root: Path, git_dir: Path) -> None:
    if operation := checkouts.operation_in(git_dir):
        git(root, "rebase" if operation.name == "rebasing" else "merge", "--quit")
        if operation.branch:
            git(root, "symbolic-ref", "HEAD", f"refs/heads/{operation.branch}")

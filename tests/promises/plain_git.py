"""The reference: what plain git makes of a branch, in a copy that has none of the repository's refs or settings."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.promises import project
from tests.promises.situations import SUBMODULE
from tests.support.repos import git


def succeeds(folder, *arguments):
    return subprocess.run(["git", "-C", folder, *arguments], capture_output=True).returncode == 0


def tree_of(folder, commit):
    return git(folder, "rev-parse", f"{commit}^{{tree}}")


def differing_paths(folder, old, new):
    return set(git(folder, "diff-tree", "-r", "--name-only", old, new).splitlines())


def uncommitted_paths(root):
    arguments = ("--porcelain=2", "-uall", "--no-renames", "--ignore-submodules")
    lines = git(root, "--no-optional-locks", "status", *arguments).splitlines()
    return {line.split()[-1] for line in lines}


def resolve_conflicts(root):
    for path in git(root, "diff", "--name-only", "--diff-filter=U").splitlines():
        project.resolve(root / path)
        git(root, "add", "--sparse", "--", path)


def finish_rebase(root):
    """Resolve each conflict of the rebase that has stopped there."""
    for _ in range(50):
        resolve_conflicts(root)
        if succeeds(root, "-c", "core.editor=true", "rebase", "--continue"):
            return
    raise AssertionError(f"plain git cannot finish its rebase: {git(root, 'status')}")


@contextmanager
def _copy_of(repo):
    with TemporaryDirectory(dir=repo.parent) as folder:
        git_dir = Path(folder, ".git")
        (git_dir / "objects/info").mkdir(parents=True)
        (git_dir / "refs").mkdir()
        (git_dir / "HEAD").write_text("ref: refs/heads/none\n")
        (git_dir / "objects/info/alternates").write_text(f"{repo}/.git/objects\n")
        yield Path(folder)


def _check_out_work(copy, fork_point, head, as_one_commit):
    if as_one_commit:
        head = git(copy, "commit-tree", "-m", "All its changes", "-p", fork_point, f"{head}^{{tree}}")
    git(copy, "checkout", "-q", "--detach", head)


class Rebased:
    """The outcome of `git rebase --onto TIP FORK_POINT HEAD`. `tree` is None after a conflict.

    A merge or a squash takes a branch's changes all at once, so its reference is that rebase `as_one_commit`.
    """

    def __init__(self, repo, tip, fork_point, head, *, as_one_commit, resolving=False, with_check=None):
        self.tree = None
        self.passes = False
        self.changed_paths = set()
        with _copy_of(repo) as copy:
            _check_out_work(copy, fork_point, head, as_one_commit)
            if not succeeds(copy, "rebase", "-q", "--onto", tip, fork_point):
                if not resolving:
                    return
                finish_rebase(copy)
            self.tree = tree_of(copy, "HEAD")
            if with_check:
                self.passes = _passes(copy, with_check)
                self.changed_paths = differing_paths(copy, tip, "HEAD")


def carries_uncommitted_work(repo, root, tip, fork_point, head, *, as_one_commit):
    """Whether the rebase is still clean with the uncommitted work of `root` as one more commit."""
    with _copy_of(repo) as copy:
        _check_out_work(copy, fork_point, head, as_one_commit)
        for path in uncommitted_paths(root):
            (copy / path).unlink(missing_ok=True)
            if (root / path).exists():
                shutil.copyfile(root / path, copy / path)
        git(copy, "add", "-A")
        git(copy, "commit", "-q", "--allow-empty", "-m", "Uncommitted work")
        return succeeds(copy, "rebase", "-q", "--onto", tip, fork_point)


def passes_in_a_fresh_clone(repo, branch, command):
    with TemporaryDirectory(dir=repo.parent) as folder:
        git(repo, "clone", "-q", "--template=", "--branch", branch, repo, folder)
        if Path(folder, SUBMODULE).exists():
            git(folder, "submodule", "-q", "update", "--init")
        return _passes(folder, command)


def _passes(folder, command):
    return subprocess.run(["sh", "-c", command], cwd=folder, capture_output=True).returncode == 0

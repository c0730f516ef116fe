"""Adding and removing git's worktrees. Their commands trip over one another, so callers take turns."""

from pathlib import Path

from mcp_server.vcs import checkouts
from mcp_server.vcs.run import SLOW_SECONDS, git


def add(primary: Path, path: Path, branch: str, *, create_at: str | None, empty: bool) -> None:
    """Starting from a commit, not a ref, keeps a new branch from tracking the one that it was cut from."""
    words = ("--no-track", "-b", branch, str(path), create_at) if create_at else (str(path), branch)
    checkout = "--no-checkout" if empty else "--checkout"
    git(primary, "worktree", "add", "--quiet", checkout, *words, timeout=SLOW_SECONDS, hooks=True)


def add_locked_and_empty(primary: Path, path: Path, commit: str, reason: str) -> None:
    git(
        primary,
        "worktree",
        "add",
        "--detach",
        "--no-checkout",
        "--lock",
        "--reason",
        reason,
        str(path),
        commit,
    )


def check_out_sparsely(root: Path, folders: list[str]) -> None:
    """Fill a worktree that was added empty."""
    git(root, "sparse-checkout", "set", "--cone", "--", *folders, timeout=SLOW_SECONDS)
    git(root, "checkout", "--quiet", "HEAD", timeout=SLOW_SECONDS, hooks=True)


def forget_deleted(primary: Path, root: Path) -> None:
    git(primary, "worktree", "remove", str(root), check=False)


def wipe(root: Path, commit: str) -> None:
    """Make a scratch checkout hold exactly this commit, and no other file."""
    git(root, "reset", "--quiet", "--hard", commit, timeout=SLOW_SECONDS)
    git(root, "clean", "-ffdxq", check=False, timeout=SLOW_SECONDS)


def require_usable(root: Path) -> None:
    """Git may refuse a checkout, as when another user owns it."""
    git(root, "rev-parse", "--git-dir")


def create_repository(root: Path, author: str, address: str) -> None:
    """Make a folder a repository whose first commit holds all of its files."""
    git(root, "init", "--quiet", "--initial-branch=main")
    git(root, "config", "user.name", author)
    git(root, "config", "user.email", address)
    git(root, "add", ".")
    git(root, "commit", "--quiet", "--message", "Start")


def disable_sparse_checkout(folder: Path) -> None:
    """A new worktree inherits a sparse checkout, in which git would write out only a part of what is merged."""
    if git(folder, "config", "--bool", "core.sparseCheckout", check=False).text == "true":
        git(folder, "sparse-checkout", "disable")


def lock_reason(git_dir: Path) -> str | None:
    try:
        return checkouts.read_pointer(git_dir / "locked")
    except FileNotFoundError:
        return None

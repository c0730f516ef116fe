"""Adding and removing git's worktrees. Their commands trip over one another, so callers take turns."""

from pathlib import Path

from mcp_server.vcs import checkouts
from mcp_server.vcs.run import SLOW_SECONDS, git


def add(
    common_dir: Path, primary: Path, path: Path, checkout: tuple[str, ...], sparse: list[str], *, hooks: bool
) -> None:
    """`checkout` is what `checkout_words` gave. With `sparse`, only those folders are written."""
    *options, name = checkout
    in_steps = bool(sparse) or (common_dir / "git-crypt").is_dir()
    if in_steps:
        # Until it is whole, it stays locked and has no index, as while git itself checks it out.
        options = ["--no-checkout", "--lock", "--reason", "initializing", *options]
    git(primary, "worktree", "add", "--quiet", *options, str(path), name, timeout=SLOW_SECONDS, hooks=hooks)
    if in_steps:
        _check_out_and_unlock(path, sparse, hooks)


def _check_out_and_unlock(root: Path, sparse: list[str], hooks: bool) -> None:
    git_dir = _share_keys(root)
    try:
        if sparse:
            git(root, "sparse-checkout", "set", "--cone", "--", *sparse, timeout=SLOW_SECONDS)
        git(root, "checkout", "--quiet", "HEAD", timeout=SLOW_SECONDS, hooks=hooks)
    finally:
        if (git_dir / "index").exists():
            (git_dir / "locked").unlink()


def checkout_words(branch: str | None, start: str, *, is_new: bool, tracks: str | None) -> tuple[str, ...]:
    """Starting from a commit, not a ref, keeps a new branch from tracking the one that it was cut from."""
    if branch is None:
        return "--detach", start
    if not is_new:
        return (branch,)
    if tracks:
        return "--track", "-b", branch, tracks
    return "--no-track", "-b", branch, start


def _share_keys(root: Path) -> Path:
    """git-crypt looks for its keys in each worktree's own git directory. Returns that directory."""
    git_dir = checkouts.git_dir_of(root)
    assert git_dir
    if (git_dir / "../../git-crypt").is_dir():
        (git_dir / "git-crypt").symlink_to("../../git-crypt")
    return git_dir


def add_locked_and_empty(primary: Path, path: Path, commit: str, reason: str) -> None:
    options = ("--detach", "--no-checkout", "--lock", "--reason", reason)
    git(primary, "worktree", "add", *options, str(path), commit)
    _share_keys(path)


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


def switch_scratch(root: Path, commit: str) -> None:
    """Make a scratch checkout's tracked files those of this commit, whatever was done there."""
    git(root, "checkout", "--quiet", "--force", "--detach", commit, timeout=SLOW_SECONDS)


def add_scratch(primary: Path, path: Path, commit: str) -> None:
    """A whole, detached checkout. No hook runs, and the primary's sparse patterns do not apply."""
    add_locked_and_empty(primary, path, commit, "initializing")
    disable_sparse_checkout(path)
    git(path, "reset", "--quiet", "--hard", commit, timeout=SLOW_SECONDS)
    git(primary, "worktree", "unlock", str(path))


def forget_scratch(primary: Path, path: Path) -> None:
    git(primary, "worktree", "remove", "--force", "--force", str(path), check=False)

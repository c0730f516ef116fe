"""What a folder is, read from the disk without starting git."""

import fcntl
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from mcp_server.base import spellings
from mcp_server.base.errors import MoorageError

Source = Literal["directory", "git-primary", "git-worktree"]

MARK = "moorage-id"
"""A file in the checkout's git directory. Paths and inode numbers are reused; this is not."""

_GET_GENERATION = 0x80087601  # FS_IOC_GETVERSION


class Checkout(NamedTuple):
    root: Path
    source: Source
    git_dir: Path | None = None
    common_dir: Path | None = None


def read_pointer(path: Path) -> str:
    """The one line in one of git's small files."""
    with open(path, "rb") as file:
        return os.fsdecode(file.read(8192)).rstrip("\r\n")


def git_dir_of(root: Path) -> Path | None:
    """Where `root` itself says that its git directory is. That directory may not exist."""
    try:
        pointer = read_pointer(root / ".git")
    except IsADirectoryError:
        return (root / ".git").resolve()
    except FileNotFoundError:
        is_bare = root.name != ".git" and (root / "HEAD").is_file() and (root / "objects").is_dir()
        return root if is_bare else None
    if not pointer.startswith("gitdir: "):
        return None
    return (root / pointer.removeprefix("gitdir: ")).resolve()


def checkout_at(root: Path) -> Checkout:
    """`root` as a checkout of its own, or as a plain folder."""
    git_dir = git_dir_of(root)
    if git_dir is None or not (git_dir / "HEAD").exists():
        return Checkout(root, "directory")
    if not (git_dir / "commondir").exists():
        return Checkout(root, "git-primary", git_dir, git_dir)
    common_dir = (git_dir / read_pointer(git_dir / "commondir")).resolve()
    return Checkout(root, "git-worktree", git_dir, common_dir)


def locate(folder: Path) -> Checkout:
    """The checkout that holds `folder`; with none, the folder itself."""
    try:
        folder = folder.expanduser().resolve()
    except FileNotFoundError:
        raise MoorageError(
            "TARGET_UNAVAILABLE", "The current folder no longer exists.", "Change to another, or pass --root."
        ) from None
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise MoorageError(
            "TARGET_UNAVAILABLE",
            f"The root {folder} {problem}.",
            "Give an existing project folder as --root.",
        )
    folder = as_stored(folder)
    require_text(folder)
    for candidate in (folder, *folder.parents):
        checkout = checkout_at(candidate)
        if checkout.git_dir:
            return checkout
    return Checkout(folder, "directory")


def as_stored(folder: Path) -> Path:
    """The folder's path in the letter case that is on the disk. macOS accepts any, and keeps what was typed."""
    if not hasattr(fcntl, "F_GETPATH"):
        return Path("/", spellings.stored(Path("/"), str(folder.relative_to("/"))))
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return Path(os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")))
    finally:
        os.close(descriptor)


def require_text(folder: Path) -> None:
    """Results are JSON, which cannot name a path that is not text."""
    if any("\udc80" <= character <= "\udcff" for character in str(folder)):
        raise MoorageError(
            "INVALID_ARGUMENT", f"The path {os.fsencode(folder)!r} is not UTF-8.", "Rename that folder."
        )


def primary_of(checkout: Checkout) -> Checkout:
    """A worktree's main checkout. For a bare repository, that is the repository's own folder."""
    common = checkout.common_dir
    if common is None or checkout.source != "git-worktree":
        return checkout
    if git_dir_of(common.parent) == common:
        return Checkout(common.parent, "git-primary", common, common)
    root = (common / _configured_worktree(common)).resolve()
    return Checkout(root, "git-primary", common, common)


def _configured_worktree(common_dir: Path) -> str:
    """A submodule's git directory names its checkout in its configuration. Empty if this one names none."""
    from mcp_server.vcs.run import git

    for file in ("config.worktree", "config"):  # A sparse checkout moves the setting to the first.
        path = git(common_dir, "config", "--file", file, "core.worktree", check=False).text
        if path:
            return path
    return ""


def registered_root(git_dir: Path) -> Path | None:
    """Where git believes that the linked worktree with this administrative folder is."""
    try:
        pointer = git_dir / read_pointer(git_dir / "gitdir")
    except (FileNotFoundError, NotADirectoryError):
        return None
    if ".." in pointer.parts:
        pointer = pointer.resolve()
    return pointer.parent


def linked_worktrees(common_dir: Path) -> dict[Path, Path]:
    """Git's own register: each linked worktree's administrative folder, and its root."""
    roots = {}
    for git_dir in sorted(common_dir.glob("worktrees/*")):
        root = registered_root(git_dir)
        if root:
            roots[git_dir] = root
    return roots


def identity_of(checkout: Checkout, *, mark: bool = False) -> str:
    """What tells this checkout from another at the same path. With `mark`, an unmarked one gets its mark."""
    if checkout.git_dir is None:
        return inode_identity(checkout.root)
    path = checkout.git_dir / MARK
    if mark and not path.exists() and os.access(checkout.git_dir, os.W_OK):
        # Called inside a database transaction, so two servers don't both write one.
        from mcp_server.base.atomic import write_atomic

        write_atomic(path, os.urandom(16).hex() + "\n")
    try:
        return read_pointer(path)
    except FileNotFoundError:
        return inode_identity(checkout.git_dir)


def inode_identity(folder: Path) -> str:
    """Its inode, with what tells a new inode from a reused number, where the system has that."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        facts = os.fstat(descriptor)
        generation = getattr(facts, "st_birthtime", "")
        if sys.platform == "linux":
            with suppress(OSError):
                generation = fcntl.ioctl(descriptor, _GET_GENERATION, bytes(8)).hex()
        return f"inode:{facts.st_ino}:{generation}"
    finally:
        os.close(descriptor)


def mount_of(folder: Path) -> Path:
    return next(candidate for candidate in (folder, *folder.parents) if os.path.ismount(candidate))


def branch_of(git_dir: Path | None) -> str | None:
    """The branch that is checked out, if there is one and it can be read."""
    if git_dir is None:
        return None
    try:
        head = read_pointer(git_dir / "HEAD")
    except OSError:
        return None
    if head == "ref: refs/heads/.invalid":  # The reftable format keeps HEAD elsewhere.
        from mcp_server.vcs.run import git

        head = "ref: " + git(git_dir, "symbolic-ref", "-q", "HEAD", check=False).text
    if not head.startswith("ref: refs/heads/"):
        return None
    return head.removeprefix("ref: refs/heads/")


def is_lone_git_dir(root: Path) -> bool:
    """Whether this git directory has a main checkout that it does not name, as after `git init --separate-git-dir`."""
    return (root / "index").exists() and "bare = false" in (root / "config").read_text(errors="replace")


OperationName = Literal["rebasing", "merging", "bisecting", "cherry-picking", "reverting"]

_OPERATION_MARKERS: dict[str, OperationName] = {
    "rebase-merge/head-name": "rebasing",
    "rebase-apply/head-name": "rebasing",
    "BISECT_START": "bisecting",
    "MERGE_HEAD": "merging",
    "CHERRY_PICK_HEAD": "cherry-picking",
    "REVERT_HEAD": "reverting",
}
"""Files in a git directory. One that ends in `_HEAD` holds a commit; the others say where HEAD was before."""


class GitOperation(NamedTuple):
    name: OperationName
    branch: str | None


def operation_in(git_dir: Path | None) -> GitOperation | None:
    """What git is in the middle of in a checkout, and on which branch. A rebase or a bisect detaches HEAD."""
    if git_dir is None:
        return None
    for marker, name in _OPERATION_MARKERS.items():
        with suppress(OSError):
            text = read_pointer(git_dir / marker)
            if marker.endswith("_HEAD"):
                return GitOperation(name, branch_of(git_dir))
            if re.fullmatch(r"detached HEAD|[0-9a-f]{40,}", text):
                return GitOperation(name, None)
            return GitOperation(name, text.removeprefix("refs/heads/"))
    if (git_dir / "reftable").is_dir():
        return _operation_in_reftable(git_dir)
    return None


def _operation_in_reftable(git_dir: Path) -> GitOperation | None:
    """The reftable format keeps the markers of a cherry-pick and a revert among the refs, where only git reads them."""
    from mcp_server.vcs.run import git

    # Unlike `rev-parse`, this does not take a branch or a tag of that name for the marker.
    words = ("for-each-ref", "--include-root-refs", "--format=%(refname)", "CHERRY_PICK_HEAD", "REVERT_HEAD")
    markers = git(git_dir, *words, check=False).text.split()
    if not markers:
        return None
    return GitOperation(_OPERATION_MARKERS[markers[0]], branch_of(git_dir))


def branch_in_use(git_dir: Path | None) -> str | None:
    """The branch that is checked out, or that is being rebased or bisected."""
    branch = branch_of(git_dir)
    if branch:
        return branch
    operation = operation_in(git_dir)
    if operation and operation.branch:
        return operation.branch
    return None

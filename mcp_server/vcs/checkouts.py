"""What a folder is, read from the disk without starting git."""

import fcntl
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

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
        bare = root.name != ".git" and (root / "HEAD").is_file() and (root / "objects").is_dir()
        return root if bare else None
    return (root / pointer.removeprefix("gitdir: ")).resolve() if pointer.startswith("gitdir: ") else None


def checkout_at(root: Path) -> Checkout:
    """`root` as a checkout of its own, or as a plain folder."""
    git_dir = git_dir_of(root)
    if git_dir is None or not (git_dir / "HEAD").exists():
        return Checkout(root, "directory")
    if not (git_dir / "commondir").exists():
        return Checkout(root, "git-primary", git_dir, git_dir)
    return Checkout(root, "git-worktree", git_dir, (git_dir / read_pointer(git_dir / "commondir")).resolve())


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
    require_text(folder := as_stored(folder))
    found = (checkout_at(candidate) for candidate in (folder, *folder.parents))
    return next((checkout for checkout in found if checkout.git_dir), Checkout(folder, "directory"))


def as_stored(folder: Path) -> Path:
    """The folder's path in the letter case that is on the disk. macOS accepts any, and keeps what was typed."""
    if not hasattr(fcntl, "F_GETPATH"):
        return folder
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
    from mcp_server.vcs.run import git

    # A submodule's git directory names its checkout in its configuration.
    files = ("config.worktree", "config")  # A sparse checkout moves the setting to the first.
    named = next(
        filter(
            None, (git(common, "config", "--file", name, "core.worktree", check=False).text for name in files)
        ),
        "",
    )
    return Checkout((common / named).resolve(), "git-primary", common, common)


def registered_root(git_dir: Path) -> Path | None:
    """Where git believes that the linked worktree with this administrative folder is."""
    try:
        pointer = git_dir / read_pointer(git_dir / "gitdir")
    except (FileNotFoundError, NotADirectoryError):
        return None
    return (pointer.resolve() if ".." in pointer.parts else pointer).parent


def linked_worktrees(common_dir: Path) -> dict[Path, Path]:
    """Git's own register: each linked worktree's administrative folder, and its root."""
    found = ((git_dir, registered_root(git_dir)) for git_dir in sorted(common_dir.glob("worktrees/*")))
    return {git_dir: root for git_dir, root in found if root}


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
        with suppress(OSError):
            generation = (
                fcntl.ioctl(descriptor, _GET_GENERATION, bytes(8)).hex()
                if sys.platform == "linux"
                else generation
            )
        return f"inode:{facts.st_ino}:{generation}"
    finally:
        os.close(descriptor)


def mount_of(folder: Path) -> Path:
    return next(candidate for candidate in (folder, *folder.parents) if os.path.ismount(candidate))


def branch_of(git_dir: Path | None) -> str | None:
    """The branch that is checked out, if there is one and it can be read."""
    try:
        head = read_pointer(git_dir / "HEAD") if git_dir else ""
    except OSError:
        return None
    if head == "ref: refs/heads/.invalid" and git_dir:  # The reftable format keeps HEAD elsewhere.
        from mcp_server.vcs.run import git

        head = "ref: " + git(git_dir, "symbolic-ref", "-q", "HEAD", check=False).text
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref: refs/heads/") else None


def is_lone_git_dir(root: Path) -> bool:
    """Whether this git directory has a main checkout that it does not name, as after `git init --separate-git-dir`."""
    return (root / "index").exists() and "bare = false" in (root / "config").read_text(errors="replace")


class GitOperation(NamedTuple):
    name: Literal["rebasing", "merging", "bisecting", "cherry-picking", "reverting"]
    branch: str | None


def operation_in(git_dir: Path | None) -> GitOperation | None:
    """What git is in the middle of in a checkout, and on which branch. A rebase or a bisect detaches HEAD."""
    markers = {
        "rebase-merge/head-name": "rebasing",
        "rebase-apply/head-name": "rebasing",
        "BISECT_START": "bisecting",
        "MERGE_HEAD": "merging",
        "CHERRY_PICK_HEAD": "cherry-picking",
        "REVERT_HEAD": "reverting",
    }
    for marker, name in markers.items() if git_dir else ():
        with suppress(OSError):
            text = read_pointer(Path(f"{git_dir}/{marker}"))
            named = (
                None
                if re.fullmatch(r"detached HEAD|[0-9a-f]{40,}", text)
                else text.removeprefix("refs/heads/")
            )
            return GitOperation(name, branch_of(git_dir) if marker.endswith("_HEAD") else named)  # type: ignore[arg-type]
    return None


def branch_in_use(git_dir: Path | None) -> str | None:
    """The branch that is checked out, or that is being rebased or bisected."""
    return branch_of(git_dir) or ((operation := operation_in(git_dir)) and operation.branch) or None

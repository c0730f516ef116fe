"""Reading a folder as it is: links are never followed, and an unreadable part is an error, not a gap."""

import hashlib
import os
import shutil
import stat
import subprocess
from collections.abc import Callable, Container, Iterator
from pathlib import Path

SEARCH_SECONDS = 120


def walk(
    root: Path, start: str = "", skip: Callable[[str], bool] = lambda _: False
) -> Iterator[tuple[str, os.stat_result]]:
    """`start` and all below it, parents first, as paths relative to `root`. What is absent is left out."""
    pending = [start]
    while pending:
        path = pending.pop()
        try:
            status = os.lstat(f"{root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            prefix = f"{path}/" if path else ""
            # In reverse, since `pending` is taken from its end.
            for name in sorted(os.listdir(f"{root}/{path}"), reverse=True):
                child = prefix + name
                if not skip(child):
                    pending.append(child)


def stamp(status: os.stat_result) -> tuple[int, ...]:
    """Changes whenever a file does: a program can set mtime back, but not ctime."""
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def blob_id(path: Path | str, algorithm: str = "sha256") -> str:
    """The id that git would give these very bytes, or this link's text. Nothing is stored."""
    if os.path.islink(path):
        text = os.fsencode(os.readlink(path))
        return hashlib.new(algorithm, b"blob %d\0%s" % (len(text), text)).hexdigest()
    with open(path, "rb", buffering=0) as file:
        digest = hashlib.new(algorithm, b"blob %d\0" % os.fstat(file.fileno()).st_size)
        while block := file.read(65_536):
            digest.update(block)
    return digest.hexdigest()


def algorithm_of(object_id: str) -> str:
    return "sha1" if len(object_id) == 40 else "sha256"


def _run(folder: Path | str, command: list[str], seconds: float, *, check: bool = True) -> bytes:
    try:
        done = subprocess.run(
            # The second variable tells other inspections that this process only looks, as it does for git.
            ["/usr/bin/env", "LC_ALL=C", "GIT_OPTIONAL_LOCKS=0", *command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"`{command[0]}` took over {seconds} s") from None
    if check and done.returncode:
        raise OSError(os.fsdecode(done.stderr[:500]).strip())
    return done.stdout


def find(root: Path, *expression: str, check: bool = True) -> list[str]:
    """What `find` prints with -print0. It crosses a `node_modules` several times faster than Python can."""
    output = _run(root, ["find", ".", *expression], SEARCH_SECONDS, check=check)
    return sorted(path.removeprefix("./") for path in os.fsdecode(output).split("\0")[:-1])


def delete(folder: Path, seconds: float) -> None:
    """Delete a folder and all in it. It is done by `rm`, which finishes even if this process is killed."""
    if folder.is_dir():  # Read-only folders, as in Go's module cache, would stop it half-way.
        closed = ("-type", "d", "!", "-perm", "-500", "-exec", "chmod", "u+rwx", "{}", ";")
        read_only = ("-type", "d", "!", "-perm", "-200", "-exec", "chmod", "u+w", "{}", "+")
        find(folder, *closed, "-o", *read_only, check=False)
    _run("/", ["rm", "-rf", "--", str(folder)], seconds)


def undeletable(root: Path) -> list[str]:
    """The outermost folders of other users that this user may not empty."""
    user = os.geteuid()
    outermost: set[str] = set()
    # The paths are sorted, so a folder comes before those in it.
    for path in find(root, "-type", "d", "!", "-user", str(user), "-print0", check=False):
        if outermost.isdisjoint(parents(path)) and not _can_empty(root / path, user):
            outermost.add(path)
    return sorted(outermost)


def _can_empty(folder: Path, user: int) -> bool:
    try:
        names = os.listdir(folder)
        is_sticky = user != 0 and os.stat(folder).st_mode & stat.S_ISVTX  # Only a file's owner may delete it.
        if is_sticky and any(os.lstat(folder / name).st_uid != user for name in names):
            return False
    except FileNotFoundError:
        return True
    except PermissionError:
        return False
    return not names or os.access(folder, os.W_OK | os.X_OK)


def is_git_dir(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir() and (folder / "refs").is_dir()


def git_dirs_in(root: Path) -> list[str]:
    """Every `.git` below `root` except its own, and every bare repository."""
    paths = find(root, "-name", ".git", "-print0", "-prune", "-o", "-name", "HEAD", "-print0")
    of_checkouts = [path for path in paths if path.endswith("/.git")]
    with_a_head = [path.removesuffix("/HEAD") for path in paths if path.endswith("/HEAD")]
    bare = [folder for folder in with_a_head if is_git_dir(root / folder)]
    return of_checkouts + bare


def parents(path: str) -> list[str]:
    """Outermost first."""
    return [path[:position] for position, character in enumerate(path) if character == "/"]


def copy_keeping_holes(source: Path, target: Path) -> None:
    """Copy a file's bytes. A sparse file, such as a disk image, stays sparse."""
    status = source.stat()
    if status.st_blocks * 512 + 1024 * 1024 >= status.st_size:
        shutil.copyfile(source, target)
        return
    with source.open("rb") as reader, target.open("wb") as writer:
        while block := reader.read(65_536):
            is_hole = block.count(0) == len(block)
            if is_hole:
                writer.seek(len(block), os.SEEK_CUR)
            else:
                writer.write(block)
        writer.truncate()  # A seek alone does not lengthen a file that ends in a hole.


def is_storable(root: Path, path: str) -> bool:
    """Whether this is a file or a link that git could store: it is there, and not beyond a link."""
    try:
        mode = os.lstat(f"{root}/{path}").st_mode
    except (FileNotFoundError, NotADirectoryError):
        return False
    if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
        return False
    return not any(os.path.islink(f"{root}/{parent}") for parent in parents(path))


def is_under(path: str, places: Container[str]) -> bool:
    """Whether the path is one of `places`, or lies in one. No name ends in a slash."""
    return path in places or any(parent in places for parent in parents(path))


def is_gone(root: Path, path: str) -> bool:
    """Whether nothing is there but, at most, an empty folder."""
    if (root / path).is_dir():
        return os.access(root / path, os.R_OK) and not any((root / path).iterdir())
    return not os.path.lexists(root / path)

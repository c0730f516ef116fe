"""Reading a folder as it is: links are never followed, and an unreadable part is an error, not a gap."""

import hashlib
import os
import stat
import subprocess
from collections.abc import Callable, Iterator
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
            names = sorted(os.listdir(f"{root}/{path}"), reverse=True)
            pending += [child for name in names if not skip(child := f"{path}/{name}" if path else name)]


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


def sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def find(root: Path, *expression: str) -> list[str]:
    """What `find` prints with -print0. It crosses a `node_modules` several times faster than Python can."""
    try:
        done = subprocess.run(
            ["find", ".", *expression],
            cwd=root,
            env={"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SEARCH_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"searching the folder took over {SEARCH_SECONDS} s") from None
    if done.returncode:
        raise OSError(os.fsdecode(done.stderr[:500]).strip())
    return sorted(path.removeprefix("./") for path in os.fsdecode(done.stdout).split("\0")[:-1])


def is_git_dir(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir() and (folder / "refs").is_dir()


def git_dirs_in(root: Path) -> list[str]:
    """Every `.git` below `root` except its own, and every bare repository."""
    found = find(root, "-name", ".git", "-print0", "-prune", "-o", "-name", "HEAD", "-print0")
    bare = [path[:-5] for path in found if path.endswith("/HEAD") and is_git_dir(root / path[:-5])]
    return [path for path in found if path.endswith("/.git")] + bare


def parents(path: str) -> list[str]:
    """Outermost first."""
    return [path[:position] for position, character in enumerate(path) if character == "/"]

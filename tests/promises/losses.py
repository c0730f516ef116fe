"""Whether the contents that have left a checkout can still be had: from git, a checkpoint or a rescue."""

import hashlib
import os
import subprocess
from pathlib import Path

from tests.support.repos import git

_NOT_WORK = (".git", "node_modules")


def files_in(root):
    """The content of each file, by its path from `root`. A cache is nobody's work."""
    files = {}
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in _NOT_WORK]
        for name in set(names).difference(_NOT_WORK):
            path = Path(folder, name)
            files[str(path.relative_to(root))] = path.read_bytes()
    return files


def blob_id(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def _reachable(git_dir, *more):
    """An object that nothing refers to does not count: the next `git gc` takes it."""
    listing = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--all", *more)
    return set(git(git_dir, *listing).split())


def in_git(repo):
    return _reachable(repo, "--indexed-objects")


def saved_by_moorage(repo, home):
    """The ids of what checkpoints and rescues hold, read as the manual says to read them without Moorage."""
    saved = set()
    for store in home.glob("checkpoints/*.git"):
        saved |= _reachable(store)
    for rescue in home.glob("rescues/*"):
        saved |= {blob_id(content) for content in files_in(rescue / "files").values()}
        if (rescue / "objects").is_dir():
            listing = ["git", "-C", repo, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)"]
            environment = {**os.environ, "GIT_OBJECT_DIRECTORY": str(rescue / "objects")}
            saved.update(subprocess.check_output(listing, env=environment, text=True).split())
    return saved


def left_out_by_git(root, files):
    """Those of `files` that are outside the sparse checkout, and whose very bytes are in the index."""
    left_out = set()
    for line in git(root, "ls-files", "-t", "--stage").splitlines():
        flag, _, blob, _, path = line.split()
        if flag == "S" and path in files and blob_id(files[path]) == blob:
            left_out.add(path)
    return left_out

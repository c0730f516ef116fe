"""Real git repositories."""

import subprocess
from pathlib import Path


def git(folder, *arguments, check=True):
    done = subprocess.run(["git", "-C", str(folder), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout.strip()


def commit(folder, files, message="Change"):
    """Write `files` ({path: text}), commit everything, and return the commit's id."""
    _commit(folder, files, message)
    return git(folder, "rev-parse", "HEAD")


def _commit(folder, files, message):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", message)


def lock_on_main(repo):
    """The file that git holds while it moves `main`."""
    if (repo / ".git/reftable").is_dir():
        return repo / ".git/reftable/tables.list.lock"
    return repo / ".git/refs/heads/main.lock"


def make_repo(folder, files=None):
    """A repository on `main`. With `files={}` it has no commit."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q", "-b", "main", "--template=")
    if files != {}:
        _commit(folder, files or {"README.md": "# Sample\n"}, "Start")
    return folder

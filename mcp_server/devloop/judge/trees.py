"""Git, as the host uses it to judge a worktree.

An agent controls its worktree's HEAD, index and ignore rules, so none of them is believed: files are
read through an index of the host's own, and compared with trees whose ids the host has recorded.
"""

import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base import git as base
from mcp_server.base.git import Outcome

GENERATED = (
    *(
        "__pycache__/",
        ".pytest_cache/",
        ".mypy_cache/",
        ".ruff_cache/",
        ".hypothesis/",
        ".coverage",
        ".DS_Store",
    ),
    *("node_modules/", ".venv/", ".tox/", ".gradle/", ".next/", ".turbo/"),
)
"""Never committed and never judged, even where nothing tells git to ignore them."""

_PLAIN = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "core.ignoreStat=false")
_FED = ("--pathspec-from-file=-", "--pathspec-file-nul")
_NOBODY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Moorage DevLoop"), ("EMAIL", "devloop@moorage.invalid"))
}


def git(folder: Path, *arguments: str, check: bool = True) -> Outcome:
    return base.git(folder, *_PLAIN, *arguments, check=check)


def resolve(folder: Path, name: str) -> str | None:
    return git(folder, "rev-parse", "-q", "--verify", "--end-of-options", name, check=False).text or None


def tree_of(folder: Path, commit_id: str) -> str:
    return git(folder, "rev-parse", f"{commit_id}^{{tree}}").text


def is_ancestor(folder: Path, older: str, newer: str) -> bool:
    return git(folder, "merge-base", "--is-ancestor", older, newer, check=False).ok


def make_whole(folder: Path) -> None:
    """A new worktree inherits a sparse checkout, in which git would write out only a part of what is merged."""
    if git(folder, "config", "--bool", "core.sparseCheckout", check=False).text == "true":
        git(folder, "sparse-checkout", "disable")


def empty_tree(folder: Path) -> str:
    return base.git(folder, "mktree", stdin=b"").text


def commit(folder: Path, tree: str, parents: Iterable[str], message: str) -> str:
    """In the user's name, if git knows it."""
    arguments = ["commit-tree", tree, *(word for parent in parents for word in ("-p", parent))]
    made = base.git(folder, *arguments, stdin=message.encode(), check=False)
    return (made if made.ok else base.git(folder, *arguments, stdin=message.encode(), env=_NOBODY)).text


def merge(folder: Path, ours: str, theirs: str) -> tuple[str, list[str]]:
    """The merged tree, with markers in the files that conflict, and those files. No worktree changes."""
    arguments = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
    merged = git(folder, *arguments, check=False)
    if merged.code > 1 or not merged.fields:
        raise base.failure(merged, *arguments)
    tree, *conflicts = merged.fields
    return tree, list(filter(None, conflicts))


def changes(folder: Path, before: str, after: str) -> dict[str, str]:
    """Each path that differs, with git's letter for how."""
    if before == after:
        return {}
    fields = git(folder, "diff-tree", "-r", "-z", "--name-status", "--no-renames", before, after).fields
    return dict(zip(fields[1::2], fields[::2], strict=True))


def content(folder: Path, tree: str, path: str) -> bytes | None:
    found = git(folder, "cat-file", "blob", f"{tree}:{path}", check=False)
    return found.stdout if found.ok else None


def paths(folder: Path, tree: str) -> list[str]:
    return git(folder, "ls-tree", "-r", "-z", "--name-only", tree).fields


@dataclass(frozen=True)
class Worktree:
    root: Path
    index: Path

    def _git(self, *arguments: str, feed: Iterable[str] | None = None) -> Outcome:
        stdin = None if feed is None else b"".join(os.fsencode(path) + b"\0" for path in feed)
        env = {"GIT_INDEX_FILE": str(self.index), "GIT_LITERAL_PATHSPECS": "1"}
        return base.git(self.root, *_PLAIN, "-c", "core.splitIndex=false", *arguments, stdin=stdin, env=env)

    def _add(self, names: list[str]) -> str:
        if names:
            self._git("update-index", "--add", "--replace", "--remove", "-z", "--stdin", feed=names)
        return self._git("write-tree").text

    def snapshot(self, since: str, is_watched: Callable[[str], bool]) -> tuple[str, str]:
        """The files as a tree, and again with the ignored ones that are watched."""
        self.index.parent.mkdir(parents=True, exist_ok=True)
        for stale in set(self.index.parent.iterdir()) - {self.index}:  # The caller holds the loop's lock.
            stale.unlink(missing_ok=True)
        self._git("read-tree", "--reset", since)
        self._git("add", "--update")
        listing = ("ls-files", "-z", "--others", *(f"--exclude={pattern}" for pattern in GENERATED))
        others = self._git(*listing).fields
        installed = ("--exclude=site-packages/", "--exclude=*.egg-info/")
        visible = self._git(*listing, *installed, "--exclude-standard").fields if others else []
        tree = self._add(visible)
        hidden = sorted(filter(is_watched, set(others).difference(visible)))
        return tree, self._add(hidden) if hidden else tree

    def left_out(self, tree: str) -> list[str]:
        """The files that are here and not in `tree`. A repository inside this one is named with a final slash."""
        self._git("read-tree", "--reset", tree)
        return self._git("ls-files", "-z", "--others", *(f"--exclude={name}" for name in GENERATED)).fields

    def extras(self, tree: str) -> list[str]:
        """All that a new checkout of `tree` would lack: ignored files, installed packages, empty folders."""
        self._git("read-tree", "--reset", tree)
        return self._git("ls-files", "-z", "--others", "--directory").fields

    def restore(self, tree: str, names: list[str]) -> None:
        """Right after a snapshot: put these paths back as they are in `tree`."""
        self._git("restore", f"--source={tree}", "--staged", "--worktree", *_FED, feed=names)

    def graft(self, tree: str, source: str, names: list[str]) -> str:
        """`tree`, with these paths as they are in `source`. No file changes."""
        self._git("read-tree", "--reset", tree)
        self._git("restore", f"--source={source}", "--staged", *_FED, feed=names)
        return self._git("write-tree").text

    def overwrite(self, tree: str) -> None:
        """Right after a snapshot: make all the files that it saw match `tree`."""
        self._git("read-tree", "--reset", "-u", tree)

    def drop_bytecode(self, tree: str) -> None:
        """Python would run a stale or planted .pyc in place of the source beside it."""
        sources = (name for name in paths(self.root, tree) if name.endswith(".py"))
        for folder in {os.path.dirname(name) for name in sources}:
            cache = self.root / folder / "__pycache__"
            if cache.is_symlink():
                cache.unlink()
            shutil.rmtree(cache, ignore_errors=True)

    def point(self, branch: str, head: str) -> None:
        """Make git's own view agree with the host's. Commits that an agent made stay in the reflog."""
        git(self.root, "symbolic-ref", "HEAD", f"refs/heads/{branch}")
        git(self.root, "reset", "--quiet", "--mixed", head)

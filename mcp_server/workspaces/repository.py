"""Questions to, and small changes of, the repository that all of a project's worktrees share."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mcp_server.base import locks
from mcp_server.base.errors import MoorageError
from mcp_server.base.git import git
from mcp_server.host.host import Host
from mcp_server.host.wire import printable
from mcp_server.host.workspaces import Workspace
from mcp_server.workspaces import store

SLOW_SECONDS = 1800
"""For the commands that write or remove a whole checkout."""


def common_dir(workspace: Workspace) -> Path:
    if workspace.common_dir is None:
        raise MoorageError(
            "INVALID_STATE",
            f"{workspace.root} is not a git repository, so it has no worktrees.",
            "Work in it as it is, or run `git init` and make a first commit.",
        )
    return workspace.common_dir


@contextmanager
def exclusive(host: Host, project_id: str) -> Iterator[None]:
    """Git's worktree commands trip over one another's half-written files, so they take turns."""
    with locks.hold(host.lock("repository", project_id), seconds=600):
        yield


def commit_of(folder: Path, name: str) -> str | None:
    found = git(folder, "rev-parse", "-q", "--verify", "--end-of-options", name + "^{commit}", check=False)
    return found.text if found.ok and not found.text.startswith("^") else None


def refs(folder: Path, *prefixes: str) -> dict[str, str]:
    """Full ref names, with the objects that they point to."""
    lines = git(folder, "for-each-ref", "--format=%(refname) %(objectname)", *prefixes).text.split("\n")
    return {name: target for name, _, target in (line.partition(" ") for line in lines if line)}


def describe(common_dir: Path, object_ids: Iterable[str]) -> dict[str, tuple[str, int]]:
    """The type and size of those objects that are here. A partial clone is not made to fetch the rest."""
    if any(common_dir.glob("objects/pack/*.promisor")):
        object_ids = _downloaded(common_dir, set(object_ids))
    asked = "".join(f"{oid}\n" for oid in object_ids).encode()
    answer = git(common_dir, "cat-file", "--batch-check", stdin=asked).text
    return {oid: (kind, int(size)) for oid, kind, size in re.findall(r"(\w+) (\w+) (\d+)", answer)}


def _downloaded(common_dir: Path, object_ids: set[str]) -> set[str]:
    """Before 2.45, git either fetches a promised object or dies. Only rev-list can pass one over."""
    words = "--objects --no-object-names --no-walk --filter=tree:0 --ignore-missing --missing=allow-any"
    found: set[str] = set()
    # It also leaves out an object that lies under another one that was asked for, so the rest is asked again.
    while asked := "".join(f"{oid}\n" for oid in object_ids - found).encode():
        listed = git(common_dir, "rev-list", *words.split(), "--stdin", stdin=asked).text.split()
        if not (new := object_ids.intersection(listed) - found):
            break
        found |= new
    return found


def short(ref: str) -> str:
    return ref.removeprefix("refs/heads/").removeprefix("refs/remotes/")


def recordable(name: str | None) -> str | None:
    """A ref's name may be any bytes, and records hold only text. Without its name, a commit is still enough."""
    return name if name and printable(name) == name else None


def fetch(host: Host, workspace: Workspace) -> dict[str, MoorageError]:
    """Update every remote's tracking refs, and no local branch. Returns the remotes that failed."""
    common, failed = common_dir(workspace), {}
    with locks.hold(host.lock("fetch", workspace.project_id), seconds=120):
        for remote in git(common, "remote").text.split():
            try:
                withdrawn = _fetch_beside_worktrees(host, workspace, remote)
                store.set_withdrawn(host.db, workspace.project_id, remote, withdrawn)
            except MoorageError as error:
                failed[remote] = error
    return failed


def _fetch_beside_worktrees(host: Host, workspace: Workspace, remote: str) -> dict[str, str]:
    """A fetch reads every worktree's HEAD, and dies on a half-written one.

    It takes its turn only after that has happened, so that a slow remote keeps no other call waiting.
    """
    try:
        return _fetch(common_dir(workspace), remote)
    except MoorageError as error:
        if "worktrees/" not in error.message:
            raise
    with exclusive(host, workspace.project_id):
        return _fetch(common_dir(workspace), remote)


def _fetch(common: Path, remote: str) -> dict[str, str]:
    """Returns the tracking refs whose branch has gone from the remote. They are not ours to prune."""
    prefix = f"refs/remotes/{remote}/"
    configured = git(common, "config", "--get-all", f"remote.{remote}.fetch", check=False).text.split()
    # A bare clone has no refspec, and a mirror's would overwrite local branches.
    refspecs = [each for each in configured if ":refs/remotes/" in each] or [f"+refs/heads/*:{prefix}*"]
    options = ("--quiet", "--no-prune", "--no-auto-gc", "--no-write-fetch-head", "--refmap=")
    git(common, "fetch", *options, "--", remote, *refspecs, *(e for e in configured if e.startswith("^")))
    listing = git(common, "ls-remote", "--heads", "--", remote).text
    there = {prefix + name for name in re.findall(r"\trefs/heads/(.+)", listing)}
    return {name: oid for name, oid in refs(common, prefix).items() if name not in there}

"""Questions to, and small changes of, the repository that all of a project's worktrees share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcp_server.base import locks
from mcp_server.base.errors import MoorageError
from mcp_server.base.git import git
from mcp_server.host.host import Host
from mcp_server.host.workspaces import Workspace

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


def short(ref: str) -> str:
    return ref.removeprefix("refs/heads/").removeprefix("refs/remotes/")


def fetch(host: Host, workspace: Workspace) -> dict[str, str]:
    """Update every remote. Returns the tracking refs whose branch has gone from it; they are not pruned."""
    common, gone = common_dir(workspace), {}
    with locks.hold(host.lock("fetch", workspace.project_id), seconds=120):
        for remote in git(common, "remote").text.split():
            prefix = f"refs/remotes/{remote}/"
            # A bare clone has no refspec, and would fetch into nothing.
            mapped = git(common, "config", f"remote.{remote}.fetch", check=False).ok
            refspec = () if mapped else (f"+refs/heads/*:{prefix}*",)
            git(common, "fetch", "--quiet", "--no-prune", "--no-auto-gc", "--", remote, *refspec)
            listing = git(common, "ls-remote", "--heads", "--", remote).text
            there = {prefix + name for name in re.findall(r"\trefs/heads/(.+)", listing)}
            gone.update({name: oid for name, oid in refs(common, prefix).items() if name not in there})
    return gone

"""The repository that a project's worktrees share: taking turns at it, and fetching."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base import locks
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import printable
from mcp_server.vcs import checkouts, fetching, refs
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces import store


@dataclass(frozen=True)
class GitWorkspace(Workspace):
    """A workspace that has git: a repository's primary, or one of its worktrees. `with_git` gives one."""

    git_dir: Path
    common_dir: Path

    def working_tree(self) -> WorkingTree:
        return WorkingTree(self.root, self.git_dir)


def with_git(workspace: Workspace) -> GitWorkspace:
    """Raises for a plain folder."""
    if workspace.git_dir is None or workspace.common_dir is None:
        raise _not_a_repository(workspace)
    return GitWorkspace(**vars(workspace))


def common_dir(workspace: Workspace) -> Path:
    """Raises for a plain folder. A removed worktree has this even where it has no git directory of its own."""
    if workspace.common_dir is None:
        raise _not_a_repository(workspace)
    return workspace.common_dir


def _not_a_repository(workspace: Workspace) -> MoorageError:
    return MoorageError(
        "INVALID_STATE",
        f"{workspace.root} is not a git repository, so it has no worktrees.",
        "Work in it as it is, or run `git init` and make a first commit.",
    )


@contextmanager
def exclusive(host: Host, project_id: str) -> Iterator[None]:
    """Git's worktree commands trip over one another's half-written files, so they take turns."""
    with locks.hold(host.lock("repository", project_id), seconds=600):
        yield


def recordable(name: str | None) -> str | None:
    """A ref's name may be any bytes, and records hold only text. Without its name, a commit is still enough."""
    if name and printable(name) == name:
        return name
    return None


def _folder_to_fetch_in(db: Database, workspace: Workspace) -> Path:
    """The primary's, if it is there, since git follows a remote's relative path from where it runs."""
    common = common_dir(workspace)
    primary = workspaces.primary(db, workspace.project_id)
    if checkouts.git_dir_of(primary.root) == common:
        return primary.root
    return common


def fetch(
    host: Host, workspace: Workspace, most_seconds: float = fetching.TRANSFER_SECONDS
) -> dict[str, MoorageError]:
    """Update every remote's tracking refs, and no local branch. Returns the remotes that failed.

    Each remote has `most_seconds`. Raises if another fetch does not end in time.
    """
    common = common_dir(workspace)
    failed = {}
    busy = MoorageError(
        "FOREGROUND_BUSY", "Another fetch is still under way.", "Try again once it has ended."
    )
    with locks.hold(host.lock("fetch", workspace.project_id), seconds=min(120, most_seconds), busy=busy):
        for remote in refs.remotes(common):
            try:
                withdrawn = _fetch_beside_worktrees(host, workspace, remote, most_seconds)
                store.set_withdrawn(host.db, workspace.project_id, remote, withdrawn)
            except MoorageError as error:
                failed[remote] = error
    return failed


def _fetch_beside_worktrees(
    host: Host, workspace: Workspace, remote: str, most_seconds: float
) -> dict[str, str]:
    """A fetch reads every worktree's HEAD, and dies on a half-written one.

    It takes its turn only after that has happened, so that a slow remote keeps no other call waiting.
    """
    folder = _folder_to_fetch_in(host.db, workspace)
    try:
        return fetching.fetch(folder, remote, most_seconds)
    except MoorageError as error:
        if "worktrees/" not in error.message:
            raise
    with exclusive(host, workspace.project_id):
        return fetching.fetch(folder, remote, most_seconds)

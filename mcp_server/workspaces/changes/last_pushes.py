"""Fetching what was last pushed to a branch that its forge has since deleted.

A reviewer may push, squash and delete between two fetches. The squash then matches no commit that is known here. But
a forge keeps each pull request's head under a ref of its own, and with that it does.
"""

import time
from contextlib import suppress
from pathlib import Path

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, fetching, refs
from mcp_server.vcs.run import setting
from mcp_server.workspaces import pull_request_records, repository, store
from mcp_server.workspaces.changes import own_commits, remote_copies, targets


def fetch(
    db: Database, here: Workspace, worktrees: list[Workspace], most_seconds: float = fetching.TRANSFER_SECONDS
) -> None:
    """Move each withdrawn remote copy on to its request's head. It stays withdrawn. All share `most_seconds`."""
    deadline = time.monotonic() + most_seconds
    branches = targets.branches_of(db, here)
    for worktree in worktrees:
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            return
        branch = repository.recordable(checkouts.branch_in_use(worktree.git_dir))
        request = pull_request_records.find(db, worktree.id, branch)
        if request is None:
            continue
        copy = remote_copies.find(here.root, branches, branch)
        if copy is None or not copy.is_withdrawn:
            continue
        with suppress(MoorageError):  # The forge may have dropped that ref too. Then git's evidence is all.
            remote = _remote_of(here.root, request.repository)
            if remote and own_commits.of(db, here.root, worktree, copy.tip, targets.of(db, worktree)).commits:
                fetching.move_forward(here.root, remote, request.seen.head_ref, copy.ref, seconds_left)
                tip = refs.commit_of(here.root, copy.ref) or copy.tip
                store.move_withdrawn(db, here.project_id, copy.ref, tip)


def _remote_of(root: Path, repository_path: str) -> str | None:
    for remote in refs.remotes(root):
        address = setting(root, f"remote.{remote}.url").lower().rstrip("/").removesuffix(".git")
        if address.replace(":", "/").endswith(f"/{repository_path.lower()}"):
            return remote
    return None

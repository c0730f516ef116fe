"""A worktree's target: the local branch that its work is measured against, and lands on."""

from dataclasses import dataclass
from pathlib import Path

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.records import availability
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, objects, refs
from mcp_server.vcs.refs import Branches
from mcp_server.vcs.run import Where
from mcp_server.workspaces import repository
from mcp_server.workspaces import store as worktree_store
from mcp_server.workspaces.landing import store


@dataclass(frozen=True)
class Target:
    name: str
    local: str | None
    """Where the local branch is. None if only a remote has it."""
    tip: str
    """What to build on: the remote's branch as last fetched, if the local one has only fallen behind that."""
    diverged_from: str | None = None
    """The remote-tracking ref, if each has commits that the other lacks."""

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"


def named(root: Path, name: str, known: Branches | None = None) -> Target:
    known = known or refs.branches(root)
    if f"refs/heads/{name}" not in known.tips and f"refs/remotes/{name}" in known.tips:
        upstream: str | None = f"refs/remotes/{name}"
        name = refs.local_name(f"refs/remotes/{name}")
    else:
        name = name.removeprefix("refs/heads/")
        upstream = known.upstream_of(name)
    local, remote = known.tips.get(f"refs/heads/{name}"), known.tips.get(upstream or "")
    if local is None:
        if remote is None:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"There is no branch {name[:200]!r}.",
                "Name an existing branch as the target.",
            )
        return Target(name, None, remote)
    ahead, behind = objects.count_apart(root, local, remote) if remote and remote != local else (0, 0)
    return Target(
        name,
        local,
        remote if remote and behind and not ahead else local,
        upstream if ahead and behind else None,
    )


def name_for(db: Database, workspace: Workspace, known: Branches) -> str:
    """The branch that it was cut from, while that exists; else the default branch; else the primary's."""
    base = worktree_store.worktree(db, workspace.id).base_ref
    if base and f"refs/heads/{refs.local_name(base)}" in known.tips:
        return refs.local_name(base)
    if name := (
        refs.short(base)
        if base and base in known.tips
        else known.default or checkouts.branch_in_use(workspace.common_dir)
    ):
        return name
    raise MoorageError("INVALID_STATE", "This repository has no default branch.", "Name a target.")


def of(db: Database, workspace: Workspace, asked: str | None = None) -> Target:
    repository.common_dir(workspace)
    availability.require(workspace)
    known = refs.branches(workspace.root)
    return named(workspace.root, asked or name_for(db, workspace, known), known)


def landed_head(db: Database, folder: Where, workspace: Workspace, head: str, tip: str) -> str | None:
    """The newest commit of the worktree that has landed. It and those before it are no longer its work."""
    landed = store.last_landed(
        db,
        folder,
        workspace.project_id,
        repository.recordable(checkouts.branch_in_use(workspace.git_dir)),
        head,
        tip,
    )
    return landed.head if landed else None

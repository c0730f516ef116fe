"""The records of projects and their workspaces."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from mcp_server.base import clock
from mcp_server.base.database import Database, Row, new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.vcs import checkouts
from mcp_server.vcs.checkouts import Checkout, Source

State = Literal["active", "removing", "removed", "forgotten"]


@dataclass(frozen=True)
class Workspace:
    id: str
    project_id: str
    environment_id: str
    root: Path
    source: Source
    git_dir: Path | None
    common_dir: Path | None
    identity: str
    mount: Path
    state: State
    creator_session_id: str | None
    created_at: str


@dataclass(frozen=True)
class Project:
    id: str
    name: str
    location: str | None
    identity: str | None
    primary_workspace_id: str | None
    created_at: str


_path = lru_cache(maxsize=4096)(Path)
"""Parsing its paths is most of the cost of reading a record."""


def _workspace(row: Row) -> Workspace:
    fields = dict(row)
    for name in ("root", "git_dir", "common_dir", "mount"):
        if fields[name]:
            fields[name] = _path(fields[name])
    return Workspace(**fields)


def find(db: Database, workspace_id: str) -> Workspace | None:
    row = db.one("SELECT * FROM workspaces WHERE id = ?", (workspace_id,))
    if row is None:
        return None
    return _workspace(row)


def get(db: Database, workspace_id: str) -> Workspace:
    workspace = find(db, workspace_id)
    if workspace:
        return workspace
    raise not_found(workspace_id)


def not_found(workspace_id: str) -> MoorageError:
    return MoorageError(
        "NOT_FOUND",
        f"This project has no workspace {workspace_id[:80]!r}.",
        advice("See {} for the ids.", NextStep("workspace.list")),
    )


def of_project(db: Database, project_id: str, *, removed: bool = True) -> list[Workspace]:
    """Oldest first. Without `removed`, only those that are active or being removed."""
    states = "" if removed else "AND state IN ('active', 'removing')"
    rows = db.all(f"SELECT * FROM workspaces WHERE project_id = ? {states} ORDER BY rowid", (project_id,))
    return [_workspace(row) for row in rows]


def removed_from(db: Database, project_id: str | None, after_number: int, count: int) -> list[Workspace]:
    """Oldest first; with no project, those of all. `after_number` is a `number_of`, or 0."""
    rows = db.all(
        "SELECT * FROM workspaces WHERE state = 'removed' AND project_id = coalesce(?, project_id)"
        " AND rowid > ? ORDER BY rowid LIMIT ?",
        (project_id, after_number, count),
    )
    return [_workspace(row) for row in rows]


def number_of(db: Database, workspace_id: str) -> int:
    """Workspaces are numbered in the order in which they were recorded."""
    return int(db.value("SELECT rowid FROM workspaces WHERE id = ?", (workspace_id,)))


def number_of_project(db: Database, project_id: str) -> int:
    return int(db.value("SELECT rowid FROM projects WHERE id = ?", (project_id,)))


def project(db: Database, project_id: str) -> Project:
    row = db.one("SELECT * FROM projects WHERE id = ?", (project_id,))
    if row is None:
        raise MoorageError("NOT_FOUND", f"There is no project {project_id[:80]!r}.", "Check the id.")
    return Project(**row)


def primary(db: Database, project_id: str) -> Workspace:
    workspace_id = project(db, project_id).primary_workspace_id
    if workspace_id is None:
        raise MoorageError(
            "TARGET_UNAVAILABLE", "This project has no folder.", "Bind a directory to it first."
        )
    return get(db, workspace_id)


def create_project(db: Database, name: str) -> str:
    project_id = new_id("prj")
    db.insert("projects", id=project_id, name=name, created_at=clock.now())
    return project_id


def rename_project(db: Database, project_id: str, name: str) -> None:
    db.update("projects", project_id, name=name)


def delete_project_if_placeless(db: Database, project_id: str) -> None:
    db.run("DELETE FROM projects WHERE id = ? AND location IS NULL", (project_id,))


def register(db: Database, checkout: Checkout, creator_session_id: str | None = None) -> Workspace:
    """The record of this checkout, made if it is new, in its repository's project."""
    main = checkouts.primary_of(checkout)
    checkouts.require_text(main.root)
    with db.transaction():
        owner = project_at(db, main)
        if owner:
            project_id = owner.id
        else:
            project_id = create_project(db, main.root.name)
        if checkout is main:
            return bind_project(db, project_id, main)
        if owner is None:
            bind_project(db, project_id, main)
        return _record(db, project_id, checkout, creator_session_id)


def project_at(db: Database, main: Checkout) -> Project | None:
    """The project that owns this primary checkout. A plain folder keeps its project when it gains git."""
    row = db.one(
        "SELECT * FROM projects WHERE (location, identity) IN (VALUES (?, ?), (?, ?))",
        (
            str(main.common_dir or main.root),
            checkouts.identity_of(main),
            str(main.root),
            checkouts.inode_identity(main.root),
        ),
    )
    if row is None:
        return None
    return Project(**row)


def bind_project(db: Database, project_id: str, main: Checkout) -> Workspace:
    """Make `main` the project's primary workspace. The caller has checked that no other project owns it."""
    with db.transaction():
        workspace = _record(db, project_id, main, None)
        location = str(main.common_dir or main.root)
        db.update(
            "projects",
            project_id,
            location=location,
            identity=workspace.identity,
            primary_workspace_id=workspace.id,
        )
        return workspace


def rerecord(db: Database, workspace_id: str, checkout: Checkout) -> Workspace:
    """Point a record at a checkout that is known to be the same workspace: moved, or restored."""
    with db.transaction():
        db.update("workspaces", workspace_id, state="active", **_facts(checkout))
    return get(db, workspace_id)


def set_state(db: Database, workspace_id: str, state: State) -> None:
    db.update("workspaces", workspace_id, state=state)


def _as_column(path: Path | None) -> str | None:
    return str(path) if path else None


def _facts(checkout: Checkout) -> dict[str, str | None]:
    return {
        "root": str(checkout.root),
        "source": checkout.source,
        "git_dir": _as_column(checkout.git_dir),
        "common_dir": _as_column(checkout.common_dir),
        "identity": checkouts.identity_of(checkout, mark=True),
        "mount": str(checkouts.mount_of(checkout.root)),
    }


def _record(db: Database, project_id: str, checkout: Checkout, creator_session_id: str | None) -> Workspace:
    facts = _facts(checkout)
    rows = db.all(
        "SELECT * FROM workspaces WHERE project_id = ? AND state IN ('active', 'removing')"
        " AND identity IN (?, ?) ORDER BY root = ? DESC",
        (project_id, facts["identity"], checkouts.inode_identity(checkout.root), facts["root"]),
    )
    for recorded in map(_workspace, rows):
        is_in_place = recorded.root == checkout.root and recorded.git_dir == checkout.git_dir
        is_up_to_date = is_in_place and recorded.identity == facts["identity"]
        if recorded.state == "removing" or is_up_to_date:
            if creator_session_id and not recorded.creator_session_id:
                db.update("workspaces", recorded.id, creator_session_id=creator_session_id)
            return get(db, recorded.id)
        # If the recorded folder is still there too, this one is a copy, and gets a record of its own.
        if recorded.root == checkout.root or not recorded.root.exists():
            return rerecord(db, recorded.id, checkout)
    workspace_id = new_id("ws")
    db.insert(
        "workspaces",
        id=workspace_id,
        project_id=project_id,
        environment_id="local",
        state="active",
        creator_session_id=creator_session_id,
        created_at=clock.now(),
        **facts,
    )
    return get(db, workspace_id)


def place_removed(db: Database, workspace_id: str, primary: Workspace, root: Path) -> None:
    """Make a removed worktree belong to this primary's project. One that has no record gets one."""
    facts = {
        "project_id": primary.project_id,
        "root": str(root),
        "common_dir": _as_column(primary.common_dir),
    }
    if find(db, workspace_id):
        db.update("workspaces", workspace_id, **facts)
        return
    db.insert(
        "workspaces",
        id=workspace_id,
        environment_id=primary.environment_id,
        source="git-worktree",
        identity="",
        mount=str(primary.mount),
        state="removed",
        created_at=clock.now(),
        **facts,
    )

"""The shapes that workspace operations return."""

from typing import Annotated, Literal

from mcp_server.base.errors import Code
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.host.records.availability import Availability
from mcp_server.host.wire import Model
from mcp_server.vcs.checkouts import Source

WorkspaceId = Annotated[str, Visible(Call.find_workspace)]


class WorkspaceView(Model):
    id: str
    project_id: str
    root: str
    source: Source
    branch: str | None = None
    operation: str | None = None
    """What git is in the middle of there, such as `rebasing`."""
    availability: Availability
    why: str | None = None
    """What keeps it from being available."""
    environment_id: str
    primary_workspace_id: str | None = None
    creator_session_id: str | None = None


class Switched(Model):
    workspace: WorkspaceView
    run_id: str
    continuation_of_run_id: str | None = None
    follow: str


class Base(Model):
    ref: str
    commit: str


class Created(Model):
    workspace: WorkspaceView
    base: Base
    copied: list[str] | None = None
    setup_activity_id: str | None = None
    notes: list[str] | None = None
    run_id: str | None = None
    continuation_of_run_id: str | None = None
    follow: str | None = None


class Blocker(Model):
    code: Code
    detail: str
    paths: list[str] | None = None


class Delivery(Model):
    state: Literal["none", "merged", "squashed", "pushed", "unmerged"]
    evidence: str
    checked: bool | None = None
    """False when `unmerged` only stands for not knowing."""


class Inspected(Model):
    can_cleanup: bool
    blockers: list[Blocker]
    delivery: Delivery
    check_version: str
    notes: list[str] | None = None


class Rescue(Model):
    id: str
    workspace_id: str
    root: str
    branch: str | None = None
    head: str | None = None
    ref: str | None = None
    """Only in a rescue made by release 0.1.0: the private ref that holds its HEAD."""
    path: str
    """The folder that holds its files."""
    files: int
    bytes: int
    created_at: str
    expires_at: str | None = None
    """When it is deleted, unless a person keeps it."""


class Cleaned(Model):
    removed: bool
    rescue: Rescue | None = None
    branch: str | None = None
    """The branch that stays."""
    notes: list[str] | None = None
    run_id: str | None = None
    continuation_of_run_id: str | None = None
    follow: str | None = None


class Restored(Model):
    workspace: WorkspaceView
    setup_activity_id: str | None = None
    notes: list[str] | None = None

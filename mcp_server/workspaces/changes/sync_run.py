"""One call of sync: what it is asked, what it answers, and what its steps share."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from mcp_server.base import disk
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep
from mcp_server.host.call import Call
from mcp_server.host.wire import Arguments, Model
from mcp_server.vcs import move_plans
from mcp_server.workspaces.checkpoints import triggers
from mcp_server.workspaces.checkpoints.store import Checkpoints
from mcp_server.workspaces.models import WorkspaceId
from mcp_server.workspaces.repository import GitWorkspace

PATHS_SHOWN = 200


class SyncArguments(Arguments):
    workspace_id: WorkspaceId
    target: str | None = Field(default=None, description="A branch. Default: the one it lands on.")
    strategy: Literal["rebase", "merge"] | None = Field(
        default=None, description="Default: chosen for the branch."
    )
    fetch: bool = Field(default=False, description="Update remotes first.")
    resolve: bool = Field(default=False, description="Leave conflict markers to edit.")
    abort: bool = Field(default=False, description="Undo an unfinished sync.")
    fetched: SkipJsonSchema[bool] = False
    """For one of many: as `fetch`, where `workspace.catchUp` has just fetched and moved the targets."""


class Synced(Model):
    state: Literal["current", "synced", "conflict"]
    target: str
    paths: list[str] | None = None
    note: str | None = None
    setup_activity_id: str | None = None
    checkpoint_id: str | None = None
    next: list[dict[str, Any]] | None = None
    """After a conflict, the calls to choose from."""


@dataclass
class Run:
    call: Call
    workspace: GitWorkspace
    wants_abort: bool
    """Cleared once the way back has been taken, since the stages after that are the usual ones."""
    checkpoint_id: str | None = None
    """The first that this call took."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the result."""

    @property
    def root(self) -> Path:
        return self.workspace.root

    @property
    def git_dir(self) -> Path:
        return self.workspace.git_dir

    @property
    def common_dir(self) -> Path:
        return self.workspace.common_dir

    def save(self, reason: str, overwriting: Collection[str] = ()) -> None:
        """Take a checkpoint. Refuse if it lacks one of the changed files that are about to be overwritten."""
        checkpoint = triggers.take_and_wait(self.call.host, self.workspace, reason)
        if checkpoint is None:
            return
        self.checkpoint_id = self.checkpoint_id or checkpoint.id
        if not overwriting:
            return
        left_out = set(Checkpoints(self.call.host, self.workspace).details(checkpoint.id).left_out)
        unsaved = [
            path
            for path in overwriting
            if disk.is_under(path, left_out) and disk.is_storable(self.root, path)
        ]
        refuse(unsaved, "No checkpoint holds these changed files")

    def refuse_hidden_edits(self, among: Collection[str]) -> None:
        refuse(
            move_plans.hidden_edits(self.root, self.git_dir, among),
            "These files have edits that assume-unchanged or skip-worktree hides, and are in the way",
            "Clear the flag with `git update-index --no-assume-unchanged` or `--no-skip-worktree`, then repeat.",
        )

    def sync_again(self, **arguments: bool | str) -> dict[str, Any]:
        """A step for a result's `next`."""
        return NextStep("workspace.sync", {"workspaceId": self.workspace.id, **arguments}).to_wire()

    def mention_saves(self, paths: list[str]) -> None:
        if paths:
            self.notes.append(f"These were saved while the files moved, and stay as saved: {some_of(paths)}.")


def some_of(paths: Collection[str]) -> str:
    return ", ".join(sorted(paths)[:10])


def refuse(paths: Collection[str], why: str, advice: str = "Move or commit them, then sync again.") -> None:
    """Raise, if there are any paths."""
    if paths:
        raise MoorageError(
            "UNRESOLVED_CHANGES",
            f"{why}: {some_of(paths)}. Nothing was changed.",
            advice,
            details={"paths": sorted(paths)[:PATHS_SHOWN]},
        )

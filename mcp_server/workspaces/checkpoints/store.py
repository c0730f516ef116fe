"""The checkpoints of one workspace, in its repository's store.

Each is a commit with no parent, at `refs/checkpoints/WORKSPACE/ID`. Its message is its summary, and its tree holds:

    files/         the checkout's files
    staged/        the contents that were staged, named by their object ids
    details.json   what git's trees cannot say: see `Details`
    omitted.json   the last two fields of `Details`. Release 0.2.0 did not write it, and does not read it
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

from mcp_server.base import locks
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.host.brief_results import Abbreviated
from mcp_server.host.host import Host
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Model
from mcp_server.vcs import objects
from mcp_server.vcs.snapshots.store import SnapshotStore
from mcp_server.vcs.status import Staged

UNSAVED_COMMITS = "(unpushed commits)"
"""Stands among the skipped paths, when those commits were too large to save."""


class Checkpoint(Model):
    id: str
    at: str
    reason: str
    head: Annotated[str | None, Abbreviated()] = None
    branch: str | None = None
    files: int
    changed: int = 0
    """How many files differ from the checkpoint before."""
    lost: int | None = None
    """How many files, uncommitted edits and commits of the checkpoint before are gone in this one."""
    skipped: list[str] | None = None
    """The first of what it does not hold."""


class Skipped(NamedTuple):
    """Something worth saving that a checkpoint does not hold."""

    path: str
    """A folder's ends in a slash."""
    in_git: bool | None
    """Whether it is a tracked file that was just as git's index had it. None if that was not recorded."""


class Details(NamedTuple):
    staged: list[Staged]
    ignored: list[str]
    """The ignored files, and the folders that are ignored whole."""
    left_out: list[str]
    """All that was there and is not held: what was skipped, caches, and services' data."""
    umask: int
    modes: dict[str, int]
    """Of the files whose permissions are not what `umask` gives."""
    operation: str | None
    """What git was in the middle of."""
    skipped: list[Skipped]
    data: list[str]
    """The services' data."""
    data_present: list[str]
    """Those of its paths at which there was something."""

    def as_files(self) -> dict[str, bytes]:
        fields = self._asdict()
        omitted = {name: fields.pop(name) for name in ("skipped", "data", "data_present")}
        return {"details.json": json.dumps(fields).encode(), "omitted.json": json.dumps(omitted).encode()}

    def mode_of(self, path: str, git_mode: str) -> int:
        widest = 0o777 if git_mode == "100755" else 0o666
        return self.modes.get(path, widest & ~self.umask)

    def staged_blobs(self) -> set[str]:
        """The ids of the staged files and links. A submodule's entry names a commit of another repository."""
        return {entry.oid for entry in self.staged if entry.mode.startswith(("10", "12"))}


def store_of(host: Host, project_id: str) -> SnapshotStore:
    return SnapshotStore(host.home / "checkpoints" / f"{project_id}.git")


@dataclass(frozen=True)
class Checkpoints:
    host: Host
    workspace: Workspace

    @property
    def store(self) -> SnapshotStore:
        return store_of(self.host, self.workspace.project_id)

    def ref(self, checkpoint_id: str) -> str:
        return f"refs/checkpoints/{self.workspace.id}/{checkpoint_id}"

    def files(self, checkpoint_id: str) -> str:
        """The name of the tree of its files."""
        return f"{self.ref(checkpoint_id)}:files"

    def listed(self, pattern: str = "") -> list[Checkpoint]:
        """Newest first."""
        if not self.store.exists:
            return []
        messages = self.store.messages(self.ref(pattern))
        return [Checkpoint.model_validate_json(message) for message in messages.values()]

    def get(self, checkpoint_id: str) -> Checkpoint:
        if re.fullmatch(r"cp-[0-9a-f]+", checkpoint_id):
            matching = self.listed(checkpoint_id)
            if matching:
                return matching[0]
        raise MoorageError(
            "NOT_FOUND",
            f"{self.workspace.root} has no checkpoint {checkpoint_id[:80]!r}.",
            advice("See {}.", NextStep("workspace.checkpoints")),
        )

    def details(self, checkpoint_id: str) -> Details:
        ref = self.ref(checkpoint_id)
        fields = json.loads(objects.content(self.store.folder, ref, "details.json") or b"")
        omitted = objects.content(self.store.folder, ref, "omitted.json")
        if omitted:
            fields |= json.loads(omitted)
        else:
            named = self.get(checkpoint_id).skipped or ()
            fields |= {"skipped": [(path, None) for path in named if path != UNSAVED_COMMITS]}
            fields |= {"data": [], "data_present": []}
        fields["staged"] = [Staged(*entry) for entry in fields["staged"]]
        fields["skipped"] = [Skipped(*entry) for entry in fields["skipped"]]
        return Details(**fields)

    def versions_of(self, path: str) -> list[Checkpoint]:
        """For each state that a file or folder has had, the newest checkpoint that holds it. For ".", all."""
        checkpoints = self.listed()
        if path == "." or not checkpoints:
            return checkpoints
        object_ids = self.store.object_ids(
            [f"{self.files(checkpoint.id)}/{path}" for checkpoint in checkpoints]
        )
        versions = []
        newer_id = None
        for checkpoint, object_id in zip(checkpoints, object_ids, strict=False):
            if object_id and object_id != newer_id:
                versions.append(checkpoint)
            newer_id = object_id
        return versions

    @property
    def lock(self) -> Path:
        return self.host.lock("checkpoint", self.workspace.id)

    @contextmanager
    def in_use(self, seconds: float = 600) -> Iterator[None]:
        """Keep other checkpoints of this workspace out, and the pruning of the store."""
        with (
            locks.hold(self.lock, seconds=seconds),
            locks.hold(
                self.host.lock("checkpoints", self.workspace.project_id), shared=True, seconds=seconds
            ),
        ):
            yield

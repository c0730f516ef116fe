"""Rescues: all that a worktree held, saved before it is removed.

Each is a folder in the state directory that describes itself, so it outlives the database:

    rescue.json   what it is; written last, so a folder without it is an interrupted save
    items.json    every path, with its mode, time and content id
    files/        the contents that git does not hold, under their own names
    git/          the worktree's own part of the repository: index, reflog, a rebase under way, submodules
"""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base import clock
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.host import checkouts
from mcp_server.host.host import Host
from mcp_server.host.workspaces import Workspace
from mcp_server.workspaces import disk, holdings, pinning, repository, snapshot
from mcp_server.workspaces.holdings import Holdings
from mcp_server.workspaces.models import Rescue
from mcp_server.workspaces.snapshot import Item
from mcp_server.workspaces.tree import Tree

FORMAT = 1
_NOT_SAVED = ("gitdir", "commondir", "locked", checkouts.MARK)
"""What ties an administrative folder to one place. A restored worktree gets its own."""


@dataclass(frozen=True)
class Saved:
    summary: Rescue
    folder: Path
    common_dir: Path
    submodules: dict[str, str]
    """By path, each checked-out submodule's git directory, relative to the worktree's."""

    def items(self, part: str) -> list[Item]:
        with _reading(self.folder):
            return [Item(*row) for row in json.loads((self.folder / "items.json").read_bytes())[part]]


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError):
        raise MoorageError(
            "INVALID_STATE",
            f"The records in {folder} are damaged.",
            f"Copy what you need from its files folder. Its commits are under {pinning.namespace(folder.name)}.",
        ) from None


def save(host: Host, rescue_id: str, workspace: Workspace, held: Holdings) -> None:
    try:
        _save(host.home / "rescues" / rescue_id, workspace, held)
    except OSError as problem:
        blocker = holdings.unresolved(f"It could not be saved: {problem}")
        raise MoorageError(
            blocker.code,
            f"Nothing was removed. {blocker.detail}",
            "Mend that, or move that file elsewhere yourself, then inspect again.",
            details={"blockers": [blocker.to_wire()]},
        ) from problem


def _save(folder: Path, workspace: Workspace, held: Holdings) -> None:
    git_dir, common = workspace.git_dir, repository.common_dir(workspace)
    past, survey = held.past, held.survey
    assert git_dir and past
    folder.mkdir(mode=0o700, parents=True)
    tree = Tree(survey.root if survey else git_dir, git_dir)
    own = disk.walk(git_dir, "", lambda path: path in _NOT_SAVED or path.endswith(".lock"))
    parts = {"git": snapshot.save(git_dir, own, folder / "git", {}), "files": []}
    state = [
        i.path for i in parts["git"] if i.kind == "file" and not re.match("modules/|(shared)?index", i.path)
    ]
    pinning.pin(common, folder.name, tree, past, [folder / "git" / path for path in state])
    if survey:
        before = dict(survey.contents())
        indexed = {
            entry.path: entry.oid for entry in tree.tracked() if entry.stage == "0" and entry.path in before
        }
        # An index can name an object that was never written.
        here = repository.describe(common, indexed.values())
        blobs = {path: oid for path, oid in indexed.items() if oid in here}
        parts["files"] = snapshot.save(survey.root, before.items(), folder / "files", blobs)
        if {p: disk.stamp(s) for p, s in survey.contents()} != {p: disk.stamp(s) for p, s in before.items()}:
            raise MoorageError(
                "STALE_CHECK",
                "Nothing was removed. The worktree changed while it was being saved.",
                "Inspect again.",
            )
    summary = Rescue(
        id=folder.name,
        workspace_id=workspace.id,
        root=str(workspace.root),
        branch=repository.recordable(past.branch),
        head=past.head,
        ref=f"{pinning.namespace(folder.name)}/{'head' if past.head else 'index'}",
        path=str(folder),
        files=sum(item.kind == "file" for item in parts["files"]),
        bytes=sum(item.size for part in parts.values() for item in part if item.kind == "file"),
        created_at=clock.now(),
    )
    submodules = {
        path: str(at.relative_to(git_dir)) for path, at in (survey.submodules if survey else {}).items()
    }
    record = {"format": FORMAT, **summary.to_wire(), "repository": str(common), "submodules": submodules}
    write_atomic(folder / "items.json", json.dumps(parts))
    write_atomic(folder / "rescue.json", json.dumps(record, indent=2))
    for written in (folder, folder.parent, folder.parent.parent):
        disk.sync(written)


def find(host: Host, rescue_id: str) -> Saved | None:
    folder = host.home / "rescues" / rescue_id
    if not (re.fullmatch(r"rsc-[0-9a-f]{1,32}", rescue_id) and (folder / "rescue.json").is_file()):
        return None
    with _reading(folder):
        record = json.loads((folder / "rescue.json").read_bytes())
        if record["format"] > FORMAT:
            raise MoorageError(
                "INVALID_STATE",
                f"{folder} was written by a newer Moorage, and was left untouched.",
                "Upgrade Moorage.",
            )
        summary = Rescue.model_validate({**record, "path": str(folder)})
        return Saved(summary, folder, Path(record["repository"]), record["submodules"])


def every(host: Host) -> tuple[list[Saved], list[str]]:
    """Newest first; and what is wrong with those that cannot be read."""
    found, problems = [], []
    for folder in host.home.glob("rescues/*"):
        try:
            found.append(find(host, folder.name))
        except MoorageError as error:
            problems.append(f"{error.message} {error.recovery}")
    return sorted(filter(None, found), key=lambda saved: saved.summary.created_at, reverse=True), problems


def delete(host: Host, rescue_id: str, common_dir: Path | None) -> None:
    folder = host.home / "rescues" / rescue_id
    (folder / "rescue.json").unlink(missing_ok=True)  # First, so that half a rescue is never offered.
    if common_dir and common_dir.is_dir():
        pinning.unpin(common_dir, rescue_id)
    if folder.exists():
        shutil.rmtree(folder)

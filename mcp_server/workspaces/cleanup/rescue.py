"""Rescues: all that a worktree held, saved before it is removed.

Each is a folder in the state directory that describes itself, so it outlives the database and the repository:

    rescue.json   what it is; written last, so a folder without it is an interrupted save
    items.json    every path, with its mode, time and content id; and the commits that a clone must have
    files/        the contents that git does not hold, under their own names
    git/          the worktree's own part of the repository: index, reflog, a rebase under way, submodules
    objects/      git packs of the commits and staged contents that the default branch lacks
    lfs/          the Git LFS contents that those point to

Format 1 has no `objects/` or `lfs/`: refs under `refs/moorage/rescues/<id>/` hold its objects in the repository,
until `upgrade.py` has packed them.

An *unasked* rescue was made only because the worktree held build output or services' data. It stays until a person
prunes it. Only an ephemeral worktree's rescue expires.
"""

import json
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mcp_server.base import clock, disk, locks
from mcp_server.base.atomic import sync_to_disk, write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, objects, reflog, refs
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces import discovery, notes, repository, store
from mcp_server.workspaces.cleanup import rescued_objects, verified_copy
from mcp_server.workspaces.cleanup.rescued_objects import Packed
from mcp_server.workspaces.cleanup.verified_copy import Item
from mcp_server.workspaces.loss.inventory import Inventory
from mcp_server.workspaces.loss.unsaved_files import UnsavedFiles
from mcp_server.workspaces.models import Note, Rescue
from mcp_server.workspaces.repository import GitWorkspace

Reason = Literal["preserve", "ephemeral", "unasked"]

FORMAT = 2
EPHEMERAL_DAYS = 7
"""How long the rescue of an ephemeral worktree stays."""
_NOT_SAVED = ("gitdir", "commondir", "locked", checkouts.MARK)
"""What ties an administrative folder to one place. A restored worktree gets its own."""
_ID = r"rsc-[0-9a-f]{1,32}"
_DELETED = ".deleted"
"""Ends the name of a rescue's folder from the moment that it is deleted until its last file has gone."""


@dataclass(frozen=True)
class StoredRescue:
    summary: Rescue
    folder: Path
    common_dir: Path
    submodules: dict[str, str]
    """By path, each checked-out submodule's git directory, relative to the worktree's."""
    is_unasked: bool
    folders: list[str]
    """Those of build output and services' data."""
    has_refs: bool
    """Whether the repository may still hold refs of it."""
    has_void_date: bool
    """Whether its record has an expiry date though its worktree was not ephemeral."""

    @property
    def ref_prefix(self) -> str:
        return f"refs/moorage/rescues/{self.summary.id}"

    @cached_property
    def _listing(self) -> dict[str, Any]:
        """What `items.json` holds, with defaults for the keys that format 1 lacks."""
        listing: dict[str, Any] = json.loads((self.folder / "items.json").read_bytes())
        return {
            "objects": [],
            "lfs": [],
            "requires": [],
            "shallow": [],
            "detached": False,
            "reflog": None,
            **listing,
        }

    def items(self, part: str) -> list[Item]:
        with _reading(self.folder):
            return [Item(*row) for row in self._listing[part]]

    @property
    def packed(self) -> Packed:
        packs = self.items("objects")
        lfs = self.items("lfs")
        return Packed(packs, lfs, self._listing["requires"], self._listing["shallow"])

    @property
    def checked_out_branch(self) -> str | None:
        """None if HEAD was detached, as it is during a rebase of the summary's branch."""
        if self._listing["detached"]:
            return None
        return self.summary.branch

    @property
    def moves(self) -> list[reflog.Move]:
        """HEAD's reflog. A rescue of format 1 has it only in the form that git keeps it in files."""
        stored = self._listing["reflog"]
        if stored is None:
            return reflog.read_file(self.folder / "git")
        return [reflog.Move(*move) for move in stored]


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError):
        raise MoorageError(
            "INVALID_STATE",
            f"The records in {folder} are damaged.",
            "Copy what you need from its files folder. Its commits are in the git packs in its objects folder.",
        ) from None


def save(host: Host, rescue_id: str, workspace: Workspace, held: Inventory, reason: Reason) -> None:
    """Save the worktree whole, or leave nothing."""
    folder = host.home / "rescues" / rescue_id
    try:
        _save(folder, repository.with_git(workspace), held, reason, notes.get(host.db, workspace.id))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # At once: it may be what filled the disk.
        raise


def _save(folder: Path, workspace: GitWorkspace, held: Inventory, reason: Reason, note: Note | None) -> None:
    git_dir = workspace.git_dir
    past = held.past
    assert past
    folder.mkdir(mode=0o700, parents=True)
    # A worktree whose folder has gone still has its index, which git can read from the git directory.
    root = held.unsaved.root if held.unsaved else git_dir
    tree = WorkingTree(root, git_dir)

    git_items = _save_git_dir(git_dir, folder / "git")
    state_files = [folder / "git" / item.path for item in git_items if _may_name_commits(item)]
    packed = rescued_objects.save(tree, workspace.common_dir, past, state_files, folder)
    file_items = []
    submodules = {}
    if held.unsaved:
        file_items = _save_files(held.unsaved, tree, workspace.common_dir, folder / "files")
        submodules = {
            path: str(inner.relative_to(git_dir)) for path, inner in held.unsaved.submodules.items()
        }
    parts = {"git": git_items, "files": file_items, "objects": packed.packs, "lfs": packed.lfs}

    summary = Rescue(
        id=folder.name,
        workspace_id=workspace.id,
        root=str(workspace.root),
        branch=repository.recordable(checkouts.branch_in_use(git_dir)),
        head=past.head,
        path=str(folder),
        files=sum(item.kind == "file" for item in file_items),
        bytes=bytes_in(parts),
        created_at=clock.now(),
        note=note,
    )
    if reason == "ephemeral":
        summary.expires_at = clock.iso(time.time() + EPHEMERAL_DAYS * 86_400)
    listing = {
        **parts,
        "detached": past.branch is None,
        "reflog": past.moves,
        "requires": packed.requires,
        "shallow": packed.shallow,
    }
    record = {
        "format": FORMAT,
        **summary.to_wire(),
        "repository": str(workspace.common_dir),
        "submodules": submodules,
        "unasked": reason == "unasked",
        "folders": sorted(held.output),
    }
    write_atomic(folder / "items.json", json.dumps(listing))
    write_atomic(folder / "rescue.json", json.dumps(record, indent=2))
    # The worktree is deleted next, so the folders that lead to the rescue must outlast a power cut too.
    for written in (folder, folder.parent, folder.parent.parent):
        sync_to_disk(written)


def _save_git_dir(git_dir: Path, copies: Path) -> list[Item]:
    def is_left_out(path: str) -> bool:
        return path in _NOT_SAVED or path.endswith(".lock")

    return verified_copy.save(git_dir, disk.walk(git_dir, "", is_left_out), copies, {})


def _may_name_commits(item: Item) -> bool:
    """Whether to search this item of the git directory for ids. An index is binary, and a submodule has its own."""
    return item.kind == "file" and not re.match("modules/|(shared)?index", item.path)


def _save_files(unsaved: UnsavedFiles, tree: WorkingTree, common_dir: Path, copies: Path) -> list[Item]:
    """Raises if a file changes meanwhile."""
    before = dict(unsaved.contents())
    indexed = {
        entry.path: entry.oid for entry in tree.tracked() if entry.stage == "0" and entry.path in before
    }
    # An index can name an object that was never written.
    in_repository = objects.describe(common_dir, indexed.values())
    blobs = {path: oid for path, oid in indexed.items() if oid in in_repository}
    items = verified_copy.save(unsaved.root, before.items(), copies, blobs)
    stamps_before = {path: disk.stamp(status) for path, status in before.items()}
    stamps_after = {path: disk.stamp(status) for path, status in unsaved.contents()}
    if stamps_after != stamps_before:
        raise MoorageError(
            "STALE_CHECK",
            "Nothing was removed. The worktree changed while it was being saved.",
            "Inspect again.",
        )
    return items


def bytes_in(parts: dict[str, list[Item]]) -> int:
    total = 0
    for items in parts.values():
        total += sum(item.size for item in items if item.kind == "file")
    return total


def find(host: Host, rescue_id: str | None) -> StoredRescue | None:
    # The id may be a caller's, and becomes part of a path.
    if rescue_id is None or not re.fullmatch(_ID, rescue_id):
        return None
    return _read(host, host.home / "rescues" / rescue_id)


def get(host: Host, rescue_id: str) -> StoredRescue:
    if saved := find(host, rescue_id):
        return saved
    raise MoorageError("NOT_FOUND", f"There is no rescue {rescue_id[:80]!r}.", "See `moorage rescues`.")


def _read(host: Host, folder: Path) -> StoredRescue | None:
    if not (folder / "rescue.json").is_file():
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
        has_void_date = bool(summary.expires_at) and not store.is_ephemeral(host.db, summary.workspace_id)
        if has_void_date:
            summary.expires_at = None
        if record["format"] > 1:  # Its objects are packed, whether or not its refs have gone yet.
            summary.ref = None
        return StoredRescue(
            summary,
            folder,
            Path(record["repository"]),
            record["submodules"],
            is_unasked=has_void_date or bool(record.get("unasked")),
            folders=record.get("folders", []),
            has_refs="ref" in record,
            has_void_date=has_void_date,
        )


class AllRescues(NamedTuple):
    readable: list[StoredRescue]
    """Newest first."""
    problems: list[str]
    """What is wrong with the folders that hold no readable rescue."""


def read_all(host: Host) -> AllRescues:
    readable = []
    problems = []
    being_saved = store.rescues_of_unfinished_cleanups(host.db)
    for folder in host.home.glob("rescues/rsc-*"):
        try:
            saved = find(host, folder.name)
        except MoorageError as error:
            problems.append(f"{error.message} {error.recovery}")
            continue
        if saved:
            readable.append(saved)
        elif folder.name not in being_saved and folder.exists():
            problems.append(
                f"{folder} is what remains of a rescue that was not wholly saved or deleted. "
                "Take what you need from it, and delete the folder."
            )
    readable.sort(key=lambda saved: saved.summary.created_at, reverse=True)
    return AllRescues(readable, problems)


def amend(saved: StoredRescue, **fields: object) -> None:
    """Change a rescue's record; None takes a field away. Hold its workspace's lock."""
    path = saved.folder / "rescue.json"
    amended = {**json.loads(path.read_bytes()), **fields}
    record = {name: value for name, value in amended.items() if value is not None}
    write_atomic(path, json.dumps(record, indent=2))


def keep(host: Host, rescue_id: str) -> Rescue:
    """Keep a rescue from expiring, and from being pruned. Hold its workspace's lock."""
    amend(get(host, rescue_id), expiresAt=None, unasked=None)
    return get(host, rescue_id).summary


def repository_of(host: Host, saved: StoredRescue) -> Path:
    workspace = workspaces.find(host.db, saved.summary.workspace_id)
    if workspace and workspace.common_dir:  # Its record knows if the repository has moved.
        return workspace.common_dir
    return saved.common_dir


def delete(host: Host, rescue_id: str) -> None:
    """Hold its workspace's lock. After the rename, `delete_expired` finishes what a kill interrupts."""
    folder = host.home / "rescues" / rescue_id
    if folder.exists():
        renamed = folder.rename(folder.with_name(rescue_id + _DELETED))
        _erase(host, renamed)


def _erase(host: Host, folder: Path) -> None:
    saved = _read(host, folder)
    if saved and saved.has_refs and repository_of(host, saved).is_dir():
        refs.delete_under(repository_of(host, saved), saved.ref_prefix)
    with suppress(FileNotFoundError):  # Another process is erasing it too.
        shutil.rmtree(folder)


def delete_expired(host: Host) -> None:
    """Delete the rescues that are past their date and not in use. What fails is tried again next time."""
    for folder in host.home.glob(f"rescues/rsc-*{_DELETED}"):
        with suppress(MoorageError, OSError):
            _erase(host, folder)
    for saved in filter(_has_expired, read_all(host).readable):
        workspace_id = saved.summary.workspace_id
        rescue_id = saved.summary.id
        with suppress(MoorageError, OSError), locks.hold(host.lock("workspace", workspace_id), seconds=0):
            # It is read again, since a person may have kept it meanwhile.
            if _has_expired(get(host, rescue_id)) and not _is_in_use(host, workspace_id):
                delete(host, rescue_id)


def _has_expired(saved: StoredRescue) -> bool:
    return saved.summary.expires_at is not None and saved.summary.expires_at <= clock.now()


def _is_in_use(host: Host, workspace_id: str) -> bool:
    """Whether an unfinished cleanup or restore of the workspace may still need its rescues."""
    workspace = workspaces.find(host.db, workspace_id)
    if workspace is None:
        return False
    return workspace.state == "removing" or discovery.unfinished_restore(workspace) is not None

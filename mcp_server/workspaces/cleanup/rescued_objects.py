"""The git objects in a rescue: all that a worktree names and that the repository's default branch lacks.

They are kept as ordinary pack files, with the Git LFS contents that they point to, so a rescue restores into
any clone that has the default branch. Saving them writes nothing to the repository, neither object nor ref.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from mcp_server.base import disk
from mcp_server.base.atomic import write_atomic
from mcp_server.vcs import objects
from mcp_server.vcs.objects import blobs as read_blobs
from mcp_server.vcs.objects import parents, write_pack
from mcp_server.vcs.refs import USUAL_DEFAULT_BRANCHES, remotes
from mcp_server.vcs.run import setting
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.vcs.worktree_history import PRIVATE_REFS, History, objects_beyond, refs_of
from mcp_server.workspaces.cleanup import verified_copy
from mcp_server.workspaces.cleanup.verified_copy import Item

_LFS_POINTER = re.compile(rb"^oid sha256:([0-9a-f]{64})\nsize \d+$", re.MULTILINE)
_LFS_POINTER_BYTES = range(100, 1024)


@dataclass(frozen=True)
class Packed:
    packs: list[Item] = field(default_factory=list)
    lfs: list[Item] = field(default_factory=list)
    requires: list[str] = field(default_factory=list)
    """The commits of the default branch that the packs build on."""
    shallow: list[str] = field(default_factory=list)
    """The packed commits whose parents are not packed, and may be absent from a repository."""


def default_branch(refs: dict[str, str], remote_names: list[str]) -> str | None:
    """The commit that any clone should hold: the remote's default branch, or with no remote the local one."""
    names = ("HEAD", *USUAL_DEFAULT_BRANCHES)
    remote = "origin" if "origin" in remote_names else next(iter(remote_names), None)
    place = f"refs/remotes/{remote}" if remote else "refs/heads"
    targets = (refs.get(f"{place}/{name}", "") for name in names)
    return next(filter(None, (refs.get(each) if "/" in each else each for each in targets)), None)


def save(tree: WorkingTree, common_dir: Path, past: History, state_files: list[Path], folder: Path) -> Packed:
    """Pack HEAD, the index, and every commit that the reflog or an operation in progress names, into `folder`."""
    return _save(tree, common_dir, sorted(_named(past, state_files)), past.head, past.refs, folder)


def save_tips(common_dir: Path, tips: list[str], head: str | None, folder: Path) -> Packed:
    """Pack what these objects lead to, for a worktree that has gone."""
    return _save(None, common_dir, tips, head, refs_of(WorkingTree(common_dir, common_dir)), folder)


def _save(
    tree: WorkingTree | None,
    common_dir: Path,
    named: list[str],
    head: str | None,
    refs: dict[str, str],
    folder: Path,
) -> Packed:
    tips = objects.describe(common_dir, named)
    remote_names = remotes(common_dir)
    base = default_branch(refs, remote_names)
    wanted, boundary = objects_beyond(tree, common_dir, list(tips), head, base)
    cut_off = _shallow_commits(common_dir)
    if boundary and head in wanted and not remote_names:
        # A branch that was never pushed may be amended at any time, so what the work rests on is saved too.
        wanted += objects.without_history(common_dir, boundary)
        cut_off += boundary
        boundary = sorted(objects.first_commits(common_dir, boundary).difference(boundary))
    found = objects.describe(common_dir, wanted)
    if unread := set(wanted).difference(found):
        raise OSError(f"git cannot read its object {min(unread)}")
    named_in_base = [oid for oid, (kind, _) in tips.items() if kind == "commit" and oid not in found]
    maybe_pointers = [o for o, (kind, size) in found.items() if kind == "blob" and size in _LFS_POINTER_BYTES]
    return Packed(
        packs=_pack(common_dir, found, folder / "objects"),
        lfs=_save_lfs(common_dir, maybe_pointers, folder / "lfs"),
        requires=sorted({*boundary, *named_in_base}),
        shallow=[oid for oid in dict.fromkeys(cut_off) if oid in found],
    )


def _named(past: History, state_files: list[Path]) -> set[str]:
    named = {oid for move in past.moves for oid in (move.old, move.new)}.union(past.strays)
    named.update(
        target
        for name, target in past.refs.items()
        if (name.startswith(PRIVATE_REFS) or "/" not in name) and "/" not in target
    )
    for path in state_files:
        named.update(
            oid.decode() for oid in re.findall(rb"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b", path.read_bytes())
        )
    return named | ({past.head} if past.head else set())


def _pack(common_dir: Path, object_ids: Collection[str], objects: Path) -> list[Item]:
    if not object_ids:
        return []
    write_pack(common_dir, object_ids, objects)
    # Git takes a pack for whole once its index is there, so the index is restored last.
    entries = sorted(disk.walk(objects, "pack"), key=lambda entry: entry[0].endswith(".idx"))
    return verified_copy.describe_in_place(objects, entries[1:])


def _lfs_store(common_dir: Path) -> Path:
    return common_dir / (setting(common_dir, "lfs.storage") or "lfs") / "objects"


def _save_lfs(common_dir: Path, blobs: list[str], copies: Path) -> list[Item]:
    """Contents that were never downloaded are on the LFS server, and are left there."""
    if not blobs or not (store := _lfs_store(common_dir)).is_dir():
        return []
    pointers = _LFS_POINTER.findall(b"\n".join(read_blobs(common_dir, blobs)))
    paths = {f"{oid[:2]}/{oid[2:4]}/{oid}" for oid in map(bytes.decode, pointers)}
    return verified_copy.save(
        store, (entry for path in paths for entry in disk.walk(store, path)), copies, {}
    )


def _shallow_commits(common_dir: Path) -> list[str]:
    return path.read_text().split() if (path := common_dir / "shallow").exists() else []


def lacking(common_dir: Path, commits: list[str]) -> list[str]:
    """Those of the commits that this repository does not hold."""
    return sorted(set(commits).difference(objects.describe(common_dir, commits)))


def restore(packed: Packed, folder: Path, common_dir: Path) -> list[str]:
    """Add a rescue's objects to a repository. It can be repeated. Returns what a person should know."""
    for items, copies, target in (
        (packed.lfs, folder / "lfs", _lfs_store(common_dir) if packed.lfs else common_dir),
        (packed.packs, folder / "objects", common_dir / "objects"),
    ):
        for item in items:
            (target / item.path).parent.mkdir(parents=True, exist_ok=True)
        # With their old times, `git gc` or `git lfs prune` could drop them before the worktree names them.
        verified_copy.unpack([item.dated_now() for item in items], copies, common_dir, target)
    known = _shallow_commits(common_dir)
    cut = [
        oid for oid in packed.shallow if oid not in known and lacking(common_dir, parents(common_dir, oid))
    ]
    if not cut:
        return []
    write_atomic(common_dir / "shallow", "".join(f"{oid}\n" for oid in (*known, *cut)))
    return [
        "This repository lacks its older commits, so its history stops short. "
        "If a remote has them, `git fetch --unshallow` completes it."
    ]

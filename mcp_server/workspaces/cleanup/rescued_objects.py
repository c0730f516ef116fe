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
from mcp_server.vcs.objects import parents, write_pack
from mcp_server.vcs.refs import USUAL_DEFAULT_BRANCHES, remotes
from mcp_server.vcs.run import setting
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.vcs.worktree_history import PRIVATE_REFS, History, objects_beyond, refs_of
from mcp_server.workspaces.cleanup import verified_copy
from mcp_server.workspaces.cleanup.verified_copy import Item

_OBJECT_ID = re.compile(rb"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b")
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


def _default_branch_tip(refs: dict[str, str], remote_names: list[str]) -> str | None:
    """The commit that any clone should hold: the remote's default branch, or with no remote the local one."""
    if "origin" in remote_names:
        prefix = "refs/remotes/origin"
    elif remote_names:
        prefix = f"refs/remotes/{remote_names[0]}"
    else:
        prefix = "refs/heads"
    for name in ("HEAD", *USUAL_DEFAULT_BRANCHES):
        target = refs.get(f"{prefix}/{name}", "")
        if "/" in target:  # A symbolic ref names another ref.
            target = refs.get(target, "")
        if target:
            return target
    return None


def save(tree: WorkingTree, common_dir: Path, past: History, state_files: list[Path], folder: Path) -> Packed:
    """Pack HEAD, the index, and every commit that the reflog or an operation in progress names, into `folder`."""
    return _save(tree, common_dir, sorted(_objects_named_by(past, state_files)), past.head, past.refs, folder)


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
    base = _default_branch_tip(refs, remote_names)
    wanted, boundary = objects_beyond(tree, common_dir, list(tips), head, base)
    cut_off = _shallow_commits(common_dir)
    if boundary and head in wanted and not remote_names:
        # A branch that was never pushed may be amended at any time, so what the work rests on is saved too.
        wanted += objects.without_history(common_dir, boundary)
        cut_off += boundary
        boundary = sorted(objects.first_commits(common_dir, boundary).difference(boundary))
    present = objects.describe(common_dir, wanted)
    if unreadable := set(wanted).difference(present):
        raise OSError(f"git cannot read its object {min(unreadable)}")
    named_in_base = [oid for oid, (kind, _) in tips.items() if kind == "commit" and oid not in present]
    maybe_pointers = [
        oid for oid, (kind, size) in present.items() if kind == "blob" and size in _LFS_POINTER_BYTES
    ]
    return Packed(
        packs=_pack(common_dir, present, folder / "objects"),
        lfs=_save_lfs(common_dir, maybe_pointers, folder / "lfs"),
        requires=sorted({*boundary, *named_in_base}),
        shallow=[oid for oid in dict.fromkeys(cut_off) if oid in present],
    )


def _objects_named_by(past: History, state_files: list[Path]) -> set[str]:
    named = set(past.strays)
    if past.head:
        named.add(past.head)
    for move in past.moves:
        named.update((move.old, move.new))
    for name, target in past.refs.items():
        is_the_worktrees_own = name.startswith(PRIVATE_REFS) or "/" not in name
        is_symbolic = "/" in target
        if is_the_worktrees_own and not is_symbolic:
            named.add(target)
    for path in state_files:
        named.update(oid.decode() for oid in _OBJECT_ID.findall(path.read_bytes()))
    return named


def _pack(common_dir: Path, object_ids: Collection[str], folder: Path) -> list[Item]:
    if not object_ids:
        return []
    write_pack(common_dir, object_ids, folder)
    # Git takes a pack for whole once its index is there, so the index is restored last.
    entries = sorted(disk.walk(folder, "pack"), key=lambda entry: entry[0].endswith(".idx"))
    return verified_copy.describe_in_place(folder, entries[1:])  # The first is `pack` itself.


def _lfs_store(common_dir: Path) -> Path:
    return common_dir / (setting(common_dir, "lfs.storage") or "lfs") / "objects"


def _save_lfs(common_dir: Path, blob_ids: list[str], copies: Path) -> list[Item]:
    """Contents that were never downloaded are on the LFS server, and are left there."""
    if not blob_ids:
        return []
    store = _lfs_store(common_dir)
    if not store.is_dir():
        return []
    lfs_ids = _LFS_POINTER.findall(b"\n".join(objects.blobs(common_dir, blob_ids)))
    paths = {f"{oid[:2]}/{oid[2:4]}/{oid}" for oid in map(bytes.decode, lfs_ids)}
    entries = (entry for path in paths for entry in disk.walk(store, path))
    return verified_copy.save(store, entries, copies, {})


def _shallow_commits(common_dir: Path) -> list[str]:
    path = common_dir / "shallow"
    if not path.exists():
        return []
    return path.read_text().split()


def lacking(common_dir: Path, commits: list[str]) -> list[str]:
    """Those of the commits that this repository does not hold."""
    return sorted(set(commits).difference(objects.describe(common_dir, commits)))


def restore(packed: Packed, folder: Path, common_dir: Path) -> list[str]:
    """Add a rescue's objects to a repository. It can be repeated. Returns what a person should know."""
    if packed.lfs:
        _unpack(packed.lfs, folder / "lfs", common_dir, _lfs_store(common_dir))
    _unpack(packed.packs, folder / "objects", common_dir, common_dir / "objects")
    shallow_already = _shallow_commits(common_dir)
    newly_shallow = [
        oid
        for oid in packed.shallow
        if oid not in shallow_already and lacking(common_dir, parents(common_dir, oid))
    ]
    if not newly_shallow:
        return []
    write_atomic(common_dir / "shallow", "".join(f"{oid}\n" for oid in (*shallow_already, *newly_shallow)))
    return [
        "This repository lacks its older commits, so its history stops short. "
        "If a remote has them, `git fetch --unshallow` completes it."
    ]


def _unpack(items: list[Item], copies: Path, common_dir: Path, target: Path) -> None:
    for item in items:
        (target / item.path).parent.mkdir(parents=True, exist_ok=True)
    # With their old times, `git gc` or `git lfs prune` could drop them before the worktree names them.
    verified_copy.unpack([item.dated_now() for item in items], copies, common_dir, target)

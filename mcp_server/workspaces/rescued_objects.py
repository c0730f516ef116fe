"""The git objects in a rescue: all that a worktree names and that the repository's default branch lacks.

They are kept as ordinary pack files, with the Git LFS contents that they point to, so a rescue restores into
any clone that has the default branch. Saving them writes nothing to the repository, neither object nor ref.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mcp_server.base.atomic import write_atomic
from mcp_server.base.git import git
from mcp_server.workspaces import delivery, disk, repository, snapshot
from mcp_server.workspaces.history import PRIVATE_REFS, History
from mcp_server.workspaces.snapshot import Item
from mcp_server.workspaces.tree import Tree

_LFS_POINTER = re.compile(rb"^oid sha256:([0-9a-f]{64})\nsize \d+$", re.MULTILINE)
_LFS_POINTER_BYTES = range(100, 1024)
_AS_STORED = {"GIT_NO_REPLACE_OBJECTS": "1"}


@dataclass(frozen=True)
class Packed:
    packs: list[Item] = field(default_factory=list)
    lfs: list[Item] = field(default_factory=list)
    requires: list[str] = field(default_factory=list)
    """The commits of the default branch that the packs build on."""
    shallow: list[str] = field(default_factory=list)
    """The packed commits whose parents the repository, being a shallow clone, never had."""


def default_branch(refs: dict[str, str], remotes: list[str]) -> str | None:
    """The commit that any clone should hold: the remote's default branch, or with no remote the local one."""
    names = ("HEAD", *delivery.USUAL_DEFAULTS)
    remote = "origin" if "origin" in remotes else next(iter(remotes), None)
    place = f"refs/remotes/{remote}" if remote else "refs/heads"
    targets = (refs.get(f"{place}/{name}", "") for name in names)
    return next(filter(None, (refs.get(each) if "/" in each else each for each in targets)), None)


def save(tree: Tree, common_dir: Path, past: History, state_files: list[Path], folder: Path) -> Packed:
    """Pack HEAD, the index, and every commit that the reflog or an operation in progress names, into `folder`."""
    tips = repository.describe(common_dir, sorted(_named(past, state_files)))
    base = default_branch(past.refs, git(common_dir, "remote").text.split())
    wanted, boundary = _beyond(tree, common_dir, list(tips), past.head, base)
    found = repository.describe(common_dir, wanted)
    if unread := set(wanted).difference(found):
        raise OSError(f"git cannot read its object {min(unread)}")
    named_in_base = [oid for oid, (kind, _) in tips.items() if kind == "commit" and oid not in found]
    maybe_pointers = [o for o, (kind, size) in found.items() if kind == "blob" and size in _LFS_POINTER_BYTES]
    return Packed(
        packs=_pack(common_dir, found, folder / "objects"),
        lfs=_save_lfs(common_dir, maybe_pointers, folder / "lfs"),
        requires=sorted({*boundary, *named_in_base}),
        shallow=[oid for oid in _shallow_commits(common_dir) if oid in found],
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


def _beyond(
    tree: Tree, common_dir: Path, tips: list[str], head: str | None, base: str | None
) -> tuple[list[str], list[str]]:
    """The objects under the tips and in the index that `base` lacks, and the commits of `base` that they rest on."""
    fork = git(common_dir, "merge-base", head, base, check=False).text if head and base else ""
    # Git leaves out only the files of commits that it stops at, and a merged HEAD gives it none to stop at.
    lines = [*tips, *([f"^{base}"] if base else []), *([f"^{fork}^{{tree}}"] if fork else [])]
    listed = tree.git(
        *("rev-list", "--single-worktree", "--objects", "--no-object-names", "--boundary"),
        *("--missing=allow-any", "--indexed-objects", "--stdin"),
        stdin="".join(f"{line}\n" for line in lines).encode(),
        env=_AS_STORED,
        timeout=repository.SLOW_SECONDS,
    ).text.split()
    boundary = [line[1:] for line in listed if line.startswith("-")]
    return [line for line in listed if not line.startswith("-")], [*boundary, *filter(None, [fork])]


def _pack(common_dir: Path, object_ids: Iterable[str], objects: Path) -> list[Item]:
    if not (listing := "".join(f"{oid}\n" for oid in object_ids).encode()):
        return []
    (objects / "pack").mkdir(parents=True)
    # Git drafts a pack in its own object folder. This makes that the rescue's, so a failure leaves nothing behind.
    borrowed = json.dumps(str(common_dir / "objects"), ensure_ascii=False)
    env = {"GIT_OBJECT_DIRECTORY": str(objects), "GIT_ALTERNATE_OBJECT_DIRECTORIES": borrowed, **_AS_STORED}
    slowly = repository.SLOW_SECONDS
    git(common_dir, "pack-objects", "-q", str(objects / "pack/pack"), stdin=listing, env=env, timeout=slowly)
    for pack in objects.glob("pack/*.pack"):
        git(common_dir, "index-pack", "--verify", str(pack), timeout=slowly)
    # Git takes a pack for whole once its index is there, so the index is restored last.
    entries = sorted(disk.walk(objects, "pack"), key=lambda entry: entry[0].endswith(".idx"))
    return snapshot.describe_in_place(objects, entries[1:])


def _lfs_store(common_dir: Path) -> Path:
    return common_dir / (git(common_dir, "config", "lfs.storage", check=False).text or "lfs") / "objects"


def _save_lfs(common_dir: Path, blobs: list[str], copies: Path) -> list[Item]:
    """Contents that were never downloaded are on the LFS server, and are left there."""
    if not blobs or not (store := _lfs_store(common_dir)).is_dir():
        return []
    asked = "".join(f"{oid}\n" for oid in blobs).encode()
    pointers = _LFS_POINTER.findall(git(common_dir, "cat-file", "--batch", stdin=asked).stdout)
    paths = {f"{oid[:2]}/{oid[2:4]}/{oid}" for oid in map(bytes.decode, pointers)}
    return snapshot.save(store, (entry for path in paths for entry in disk.walk(store, path)), copies, {})


def _shallow_commits(common_dir: Path) -> list[str]:
    return path.read_text().split() if (path := common_dir / "shallow").exists() else []


def lacking(common_dir: Path, commits: list[str]) -> list[str]:
    """Those of the commits that this repository does not hold."""
    return sorted(set(commits).difference(repository.describe(common_dir, commits)))


def restore(packed: Packed, folder: Path, common_dir: Path) -> list[str]:
    """Add a rescue's objects to a repository. It can be repeated. Returns what a person should know."""
    for items, copies, target in (
        (packed.lfs, folder / "lfs", _lfs_store(common_dir) if packed.lfs else common_dir),
        (packed.packs, folder / "objects", common_dir / "objects"),
    ):
        for item in items:
            (target / item.path).parent.mkdir(parents=True, exist_ok=True)
        # With their old times, `git gc` or `git lfs prune` could drop them before the worktree names them.
        snapshot.unpack([item.dated_now() for item in items], copies, common_dir, target)
    known = _shallow_commits(common_dir)
    cut = [
        oid for oid in packed.shallow if oid not in known and lacking(common_dir, _parents(common_dir, oid))
    ]
    if not cut:
        return []
    write_atomic(common_dir / "shallow", "".join(f"{oid}\n" for oid in (*known, *cut)))
    return [
        "It came from a shallow clone, so its history stops short. `git fetch --unshallow` completes that."
    ]


def _parents(common_dir: Path, commit: str) -> list[str]:
    header = git(common_dir, "cat-file", "commit", commit).text.partition("\n\n")[0]
    return re.findall(r"^parent (\w+)$", header, re.MULTILINE)


def delete_refs(common_dir: Path, rescue_id: str) -> None:
    """A rescue of format 1 has no packs. Refs in the repository hold its objects."""
    names = repository.refs(common_dir, f"refs/moorage/rescues/{rescue_id}")
    git(common_dir, "update-ref", "--stdin", stdin="".join(f"delete {name}\n" for name in names).encode())

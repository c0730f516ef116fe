"""Private refs that keep a rescue's commits and staged contents from git's garbage collection."""

import os
import re
import tempfile
from pathlib import Path

from mcp_server.base.git import git
from mcp_server.workspaces import repository
from mcp_server.workspaces.history import PRIVATE_REFS, History
from mcp_server.workspaces.tree import Tree

_DURABLY = ("-c", "core.fsync=all", "-c", "core.fsyncMethod=fsync")
_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Moorage"), ("EMAIL", "moorage@localhost"))
}


def namespace(rescue_id: str) -> str:
    return f"refs/moorage/rescues/{rescue_id}"


def pin(common_dir: Path, rescue_id: str, tree: Tree, past: History, state_files: list[Path]) -> None:
    """Pin HEAD, the index, and every commit that the worktree's reflog or an operation in progress names."""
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
    objects = [(oid, kind) for oid, (kind, _) in repository.describe(common_dir, sorted(named)).items()]
    commits = [oid for oid, kind in objects if kind == "commit"]
    pins = {f"other/{oid}": oid for oid, kind in objects if kind != "commit"}
    for start in range(0, len(commits), 500):
        tips = git(common_dir, "merge-base", "--independent", *commits[start : start + 500]).text.split()
        pins.update((f"other/{tip}", tip) for tip in tips if tip != past.head)
    if past.head:
        pins["head"] = past.head
    entries = list(tree.tracked())
    pins["index"] = _commit(
        common_dir, [f"{e.mode} {e.oid}\t{e.path}" for e in entries if e.stage == "0"], past
    )
    sides = {(entry.mode, entry.oid) for entry in entries if entry.stage != "0"}
    sides.update(
        (row.split()[0], row.split()[1]) for row in tree.git("ls-files", "-z", "--resolve-undo").fields
    )
    if sides:
        pins["conflicts"] = _commit(common_dir, [f"{mode} {oid}\t{oid}" for mode, oid in sides], past)
    commands = "".join(f"update {namespace(rescue_id)}/{name} {oid}\n" for name, oid in pins.items())
    git(common_dir, *_DURABLY, "update-ref", "--stdin", stdin=commands.encode())


def unpin(common_dir: Path, rescue_id: str) -> None:
    commands = "".join(f"delete {name}\n" for name in repository.refs(common_dir, namespace(rescue_id)))
    git(common_dir, "update-ref", "--stdin", stdin=commands.encode())


def _commit(common_dir: Path, entries: list[str], past: History) -> str:
    """A commit of objects that the repository already holds. No file is read, so no secret gets in."""
    with tempfile.TemporaryDirectory() as folder:
        env = {"GIT_INDEX_FILE": f"{folder}/index", **_AUTHOR}
        scratch = Tree(Path(folder), common_dir)
        plain = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", *_DURABLY)
        listing = b"".join(os.fsencode(entry) + b"\0" for entry in entries)
        scratch.git(*plain, "update-index", "-z", "--index-info", stdin=listing, env=env)
        written = scratch.git(*plain, "write-tree", "--missing-ok", env=env).text
    parent = ("-p", past.head) if past.head else ()
    words = ("commit-tree", "--no-gpg-sign", *parent, "-m", "Staged in a rescued worktree", written)
    return git(common_dir, *_DURABLY, *words, env=_AUTHOR).text

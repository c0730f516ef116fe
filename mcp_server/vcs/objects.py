"""Commits, trees and blobs. Nothing here touches a checkout or a ref."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from mcp_server.vcs.run import SLOW_SECONDS, as_lines, failure, git


def blobs(folder: Path, object_ids: list[str]) -> Iterator[bytes]:
    """The contents of these blobs, past every filter. Raises OSError at one that the repository lacks."""
    output, position = git(folder, "cat-file", "--batch", stdin=as_lines(object_ids)).stdout, 0
    for object_id in object_ids:
        start = output.index(b"\n", position) + 1
        _, kind, *size = output[position:start].split()
        if kind != b"blob":
            raise OSError(f"the repository no longer holds the object {object_id}")
        position = start + int(size[0]) + 1
        yield output[start : position - 1]


def parents(folder: Path, commit: str) -> list[str]:
    """As the commit itself names them, even in a shallow clone."""
    header = git(folder, "cat-file", "commit", commit).text.partition("\n\n")[0]
    return re.findall(r"^parent (\w+)$", header, re.MULTILINE)


def merge_base(folder: Path, one: str, other: str) -> str | None:
    return git(folder, "merge-base", "--end-of-options", one, other, check=False).text or None


def patch(folder: Path, before: str, after: str) -> bytes:
    return git(folder, "diff-tree", "-p", "--binary", before, after).stdout


def diffstat(folder: Path, before: str, after: str) -> str:
    return git(folder, "diff", "--stat=100", "--stat-count=60", before, after).text


def files_holding(folder: Path, tree: str, texts: list[bytes]) -> set[str]:
    """The tree's files that hold any of the texts. Those go through stdin, since they may be secrets."""
    arguments = ("grep", "-lzF", "--no-recurse-submodules", "-f", "-", tree, "--")
    found = git(folder, *arguments, stdin=b"\n".join(texts), check=False)
    if found.code > 1:
        raise failure(found, *arguments)
    return {name.removeprefix(f"{tree}:") for name in found.fields}


AS_STORED = {"GIT_NO_REPLACE_OBJECTS": "1"}


def write_pack(common_dir: Path, object_ids: Iterable[str], objects: Path) -> None:
    """Pack these objects into the object folder `objects`, and verify the pack."""
    (objects / "pack").mkdir(parents=True)
    # Git drafts a pack in its own object folder. This makes that the new one, so a failure leaves nothing behind.
    borrowed = json.dumps(str(common_dir / "objects"), ensure_ascii=False)
    env = {"GIT_OBJECT_DIRECTORY": str(objects), "GIT_ALTERNATE_OBJECT_DIRECTORIES": borrowed, **AS_STORED}
    listing = as_lines(object_ids)
    git(
        common_dir,
        "pack-objects",
        "-q",
        str(objects / "pack/pack"),
        stdin=listing,
        env=env,
        timeout=SLOW_SECONDS,
    )
    for pack in objects.glob("pack/*.pack"):
        git(common_dir, "index-pack", "--verify", str(pack), timeout=SLOW_SECONDS)


NOBODY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Moorage"), ("EMAIL", "moorage@moorage.invalid"))
}


def tree_of(folder: Path, commit_id: str) -> str:
    return git(folder, "rev-parse", f"{commit_id}^{{tree}}").text


def is_ancestor(folder: Path, older: str, newer: str) -> bool:
    return git(folder, "merge-base", "--is-ancestor", older, newer, check=False).ok


def empty_tree(folder: Path) -> str:
    return git(folder, "mktree", stdin=b"").text


def commit(
    folder: Path, tree: str, parents: Iterable[str], message: str, author: Mapping[str, str] = {}
) -> str:
    """In the user's name, if git knows it, and signed if the user signs. `author` holds GIT_AUTHOR_ variables."""
    signs = git(folder, "config", "--bool", "commit.gpgSign", check=False).text == "true"
    words = ["commit-tree", *["-S"] * signs, tree, *(word for parent in parents for word in ("-p", parent))]
    made = git(folder, *words, stdin=os.fsencode(message), env=author, check=False)
    if not made.ok and not git(folder, "var", "GIT_COMMITTER_IDENT", check=False).ok:
        made = git(folder, *words, stdin=os.fsencode(message), env={**NOBODY, **author}, check=False)
    if not made.ok:
        raise failure(made, *words)
    return made.text


def merge(folder: Path, ours: str, theirs: str) -> tuple[str, list[str]]:
    """The merged tree, with markers in the files that conflict, and those files. No worktree changes."""
    arguments = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
    merged = git(folder, *arguments, check=False)
    if merged.code > 1 or not merged.fields:
        raise failure(merged, *arguments)
    tree, *conflicts = merged.fields
    return tree, list(filter(None, conflicts))


def changes(folder: Path, before: str, after: str) -> dict[str, str]:
    """Each path that differs, with git's letter for how."""
    if before == after:
        return {}
    fields = git(folder, "diff-tree", "-r", "-z", "--name-status", "--no-renames", before, after).fields
    return dict(zip(fields[1::2], fields[::2], strict=True))


def content(folder: Path, tree: str, path: str) -> bytes | None:
    found = git(folder, "cat-file", "blob", f"{tree}:{path}", check=False)
    return found.stdout if found.ok else None


def paths(folder: Path, tree: str) -> list[str]:
    return git(folder, "ls-tree", "-r", "-z", "--name-only", tree).fields


def describe(common_dir: Path, object_ids: Iterable[str]) -> dict[str, tuple[str, int]]:
    """The type and size of those objects that are here. A partial clone is not made to fetch the rest."""
    if any(common_dir.glob("objects/pack/*.promisor")):
        object_ids = _downloaded(common_dir, set(object_ids))
    asked = as_lines(object_ids)
    answer = git(common_dir, "cat-file", "--batch-check", stdin=asked).text
    return {oid: (kind, int(size)) for oid, kind, size in re.findall(r"(\w+) (\w+) (\d+)", answer)}


def _downloaded(common_dir: Path, object_ids: set[str]) -> set[str]:
    """Before 2.45, git either fetches a promised object or dies. Only rev-list can pass one over."""
    words = "--objects --no-object-names --no-walk --filter=tree:0 --ignore-missing --missing=allow-any"
    found: set[str] = set()
    # It also leaves out an object that lies under another one that was asked for, so the rest is asked again.
    while asked := as_lines(object_ids - found):
        listed = git(common_dir, "rev-list", *words.split(), "--stdin", stdin=asked).text.split()
        if not (new := object_ids.intersection(listed) - found):
            break
        found |= new
    return found


def has_path(folder: Path, tree: str, path: str) -> bool:
    return git(folder, "cat-file", "-e", f"{tree}:{path}", check=False).ok

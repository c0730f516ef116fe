"""Commits, trees and blobs. Nothing here touches a checkout or a ref."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from mcp_server.vcs.run import SLOW_SECONDS, Where, as_lines, failure, git


def blobs(folder: Where, object_ids: list[str]) -> Iterator[bytes]:
    """The contents of these blobs, past every filter. Raises OSError at one that the repository lacks."""
    output, position = git(folder, "cat-file", "--batch", stdin=as_lines(object_ids)).stdout, 0
    for object_id in object_ids:
        start = output.index(b"\n", position) + 1
        _, kind, *size = output[position:start].split()
        if kind != b"blob":
            raise OSError(f"the repository no longer holds the object {object_id}")
        position = start + int(size[0]) + 1
        yield output[start : position - 1]


def parents(folder: Where, commit: str) -> list[str]:
    """As the commit itself names them, even in a shallow clone."""
    header = git(folder, "cat-file", "commit", commit).text.partition("\n\n")[0]
    return re.findall(r"^parent (\w+)$", header, re.MULTILINE)


def merge_base(folder: Where, one: str, other: str) -> str | None:
    return git(folder, "merge-base", "--end-of-options", one, other, check=False).text or None


def merge_bases(folder: Where, one: str, other: str) -> list[str]:
    return git(folder, "merge-base", "--all", "--end-of-options", one, other, check=False).text.split()


def patch(folder: Where, before: str, after: str) -> bytes:
    return git(folder, "diff-tree", "-p", "--binary", before, after).stdout


def diffstat(folder: Where, before: str, after: str) -> str:
    return git(folder, "diff", "--stat=100", "--stat-count=60", before, after).text


def files_holding(folder: Where, tree: str, texts: list[bytes]) -> set[str]:
    """The tree's files that hold any of the texts. Those go through stdin, since they may be secrets."""
    arguments = ("grep", "-lzF", "--no-recurse-submodules", "-f", "-", tree, "--")
    found = git(folder, *arguments, stdin=b"\n".join(texts), check=False)
    if found.code > 1:
        raise failure(found, *arguments)
    return {name.removeprefix(f"{tree}:") for name in found.fields}


AS_STORED = {"GIT_NO_REPLACE_OBJECTS": "1"}


def add_pack(common_dir: Path, object_ids: Iterable[str], objects: Path) -> str:
    """Pack these objects into the object folder `objects`, and return the pack's name."""
    # Git drafts a pack in its own object folder. This makes that the new one, so a failure leaves nothing behind.
    borrowed = json.dumps(str(common_dir / "objects"), ensure_ascii=False)
    env = {"GIT_OBJECT_DIRECTORY": str(objects), "GIT_ALTERNATE_OBJECT_DIRECTORIES": borrowed, **AS_STORED}
    return git(
        common_dir,
        "pack-objects",
        "-q",
        str(objects / "pack/pack"),
        stdin=as_lines(object_ids),
        env=env,
        timeout=SLOW_SECONDS,
    ).text


def write_pack(common_dir: Path, object_ids: Iterable[str], objects: Path) -> None:
    """Make an object folder that holds these objects, and verify it."""
    (objects / "pack").mkdir(parents=True)
    add_pack(common_dir, object_ids, objects)
    for pack in objects.glob("pack/*.pack"):
        git(common_dir, "index-pack", "--verify", str(pack), timeout=SLOW_SECONDS)


def copy(source: Path, destination: Path, object_ids: Collection[str]) -> None:
    """Give one repository those of another's objects that it lacks."""
    if lacking := set(object_ids).difference(describe(destination, object_ids)) if object_ids else ():
        pack = git(
            source, "pack-objects", "-q", "--stdout", stdin=as_lines(lacking), timeout=SLOW_SECONDS
        ).stdout
        git(destination, "unpack-objects", "-q", stdin=pack, timeout=SLOW_SECONDS)


NOBODY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Moorage"), ("EMAIL", "moorage@moorage.invalid"))
}


def tree_of(folder: Where, commit_id: str) -> str:
    """Also for a name that is a tree's already, such as `COMMIT:FOLDER`."""
    return git(folder, "rev-parse", commit_id if ":" in commit_id else f"{commit_id}^{{tree}}").text


def is_ancestor(folder: Where, older: str, newer: str) -> bool:
    return git(folder, "merge-base", "--is-ancestor", older, newer, check=False).ok


def empty_tree(folder: Where) -> str:
    return git(folder, "mktree", stdin=b"").text


def commit(
    folder: Where, tree: str, parents: Iterable[str], message: str, author: Mapping[str, str] = {}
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


def merge(folder: Where, ours: str, theirs: str) -> tuple[str, list[str]]:
    """The merged tree, with markers in the files that conflict, and those files. No worktree changes."""
    arguments = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
    merged = git(folder, *arguments, check=False)
    if merged.code > 1 or not merged.fields:
        raise failure(merged, *arguments)
    tree, *conflicts = merged.fields
    return tree, list(filter(None, conflicts))


def changes(folder: Where, before: str, after: str) -> dict[str, str]:
    """Each path that differs, with git's letter for how."""
    if before == after:
        return {}
    fields = git(folder, "diff-tree", "-r", "-z", "--name-status", "--no-renames", before, after).fields
    return dict(zip(fields[1::2], fields[::2], strict=True))


def content(folder: Where, tree: str, path: str) -> bytes | None:
    found = git(folder, "cat-file", "blob", f"{tree}:{path}", check=False)
    return found.stdout if found.ok else None


def paths(folder: Where, tree: str) -> list[str]:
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


def has_path(folder: Where, tree: str, path: str) -> bool:
    return git(folder, "cat-file", "-e", f"{tree}:{path}", check=False).ok


def trial_commit(folder: Where, tree: str, *parents: str) -> str:
    """A commit that only serves a computation. It is unsigned, and no ref will lead to it."""
    words = (word for parent in parents for word in ("-p", parent))
    return git(folder, "commit-tree", "--no-gpg-sign", tree, *words, "-m", "Trial", env=NOBODY).text


class Commit(NamedTuple):
    id: str
    tree: str
    parents: list[str]
    author_name: str
    author_email: str
    authored_at: str
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def author(self) -> dict[str, str]:
        """As `commit` takes it."""
        return {
            "GIT_AUTHOR_NAME": self.author_name,
            "GIT_AUTHOR_EMAIL": self.author_email,
            "GIT_AUTHOR_DATE": self.authored_at,
        }


def commits(folder: Where, tip: str, *besides: str) -> list[Commit]:
    """Those that `tip` leads to and none of `besides` does, oldest first."""
    shape = "--format=%H%x00%T%x00%P%x00%an%x00%ae%x00%aI%x00%B"
    options = ("-z", "--reverse", "--topo-order", "--no-notes", "--no-mailmap", "--encoding=UTF-8", shape)
    fields = git(folder, "log", *options, tip, "--not", *besides, "--").fields
    rows = (fields[start : start + 7] for start in range(0, len(fields), 7))
    return [Commit(row[0], row[1], row[2].split(), *row[3:]) for row in rows]


def count_apart(folder: Where, one: str, other: str) -> tuple[int, int]:
    """How many commits only `one` leads to, and how many only `other`."""
    left, right = git(folder, "rev-list", "--left-right", "--count", f"{one}...{other}", "--").text.split()
    return int(left), int(right)


def commit_ids(folder: Where, tips: Iterable[str], besides: Iterable[str]) -> set[str]:
    """The commits that any of `tips` leads to and none of `besides` does. One that git has pruned is passed over."""
    lines = as_lines([*tips, *(f"^{commit_id}" for commit_id in besides)])
    return set(git(folder, "rev-list", "--ignore-missing", "--stdin", stdin=lines).text.split())


def without_history(folder: Where, commits: Iterable[str]) -> list[str]:
    """These commits, with their trees and files."""
    words = ("rev-list", "--objects", "--no-object-names", "--no-walk", "--stdin")
    return git(folder, *words, stdin=as_lines(commits)).text.split()


def first_commits(folder: Where, tips: Iterable[str]) -> set[str]:
    """The commits with no parent that these lead to."""
    return set(git(folder, "rev-list", "--max-parents=0", "--stdin", stdin=as_lines(tips)).text.split())


def repeated_in(folder: Where, head: str, other: str) -> set[str]:
    """The commits under `head` for which `other` has a commit with the same patch id."""
    marked = git(folder, "rev-list", "--cherry-mark", "--right-only", f"{other}...{head}", "--").text.split()
    return {line[1:] for line in marked if line.startswith("=")}


def versions_of_file(folder: Where, path: str, most: int) -> Iterator[bytes]:
    """What a file has held on any branch, newest first."""
    words = ("rev-list", "--all", "--full-history", f"--max-count={most}", "--", path)
    for commit_id in git(folder, *words, check=False).text.split():
        if (version := content(folder, commit_id, path)) is not None:
            yield version


def paths_changed_by_commits(folder: Where, tip: str, besides: str) -> set[str]:
    """By any commit that `tip` leads to and `besides` does not, even if a later one changes it back."""
    words = ("log", "-z", "--format=", "--name-only", "--no-renames", "--no-notes", tip, f"^{besides}", "--")
    return set(filter(None, git(folder, *words).fields))

"""Commits, trees and blobs. Nothing here touches a checkout or a ref."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from mcp_server.vcs.run import SLOW_SECONDS, Where, as_lines, failure, git

BATCH_BYTES = 32 * 1024 * 1024


def blobs(folder: Where, object_ids: list[str]) -> Iterator[bytes]:
    """The contents of these blobs, past every filter. Raises OSError at one that the repository lacks."""
    output = git(folder, "cat-file", "--batch", stdin=as_lines(object_ids)).stdout
    position = 0
    # Git prints a line `ID KIND SIZE`, the content and a line feed. For an object that it lacks, only `ID missing`.
    for object_id in object_ids:
        start = output.index(b"\n", position) + 1
        _, kind, *size = output[position:start].split()
        if kind != b"blob":
            raise OSError(f"the repository no longer holds the object {object_id}")
        end = start + int(size[0])
        yield output[start:end]
        position = end + 1


def parents(folder: Where, commit: str) -> list[str]:
    """As the commit itself names them, even in a shallow clone."""
    header = git(folder, "cat-file", "commit", commit).text.partition("\n\n")[0]
    return re.findall(r"^parent (\w+)$", header, re.MULTILINE)


def merge_base(folder: Where, one: str, *others: str) -> str | None:
    """With several others, it is that of `one` and a merge of them all."""
    return git(folder, "merge-base", "--end-of-options", one, *others, check=False).text or None


def merge_bases(folder: Where, one: str, other: str) -> list[str]:
    return git(folder, "merge-base", "--all", "--end-of-options", one, other, check=False).text.split()


def patch(folder: Where, before: str, after: str) -> bytes:
    return git(folder, "diff-tree", "-p", "--binary", before, after).stdout


def diffstat(folder: Where, before: str, after: str) -> str:
    return git(folder, "diff", "--stat=100", "--stat-count=60", before, after).text


def files_holding(folder: Where, tree: str, texts: list[bytes]) -> set[str]:
    """The tree's files that hold any of the texts. Those go through stdin, since they may be secrets."""
    arguments = ("grep", "-lzF", "--no-recurse-submodules", "-f", "-", tree, "--")
    matches = git(folder, *arguments, stdin=b"\n".join(texts), check=False)
    if matches.code > 1:  # 1 only says that nothing matches.
        raise failure(matches, *arguments)
    return {name.removeprefix(f"{tree}:") for name in matches.fields}


AS_STORED = {"GIT_NO_REPLACE_OBJECTS": "1"}


def as_alternates(*folders: Path) -> str:
    """A value for GIT_ALTERNATE_OBJECT_DIRECTORIES. Each folder is quoted, since a colon would end it."""
    return ":".join(json.dumps(str(folder), ensure_ascii=False) for folder in folders)


def add_pack(common_dir: Path, object_ids: Iterable[str], objects: Path) -> str:
    """Pack these objects into the object folder `objects`, and return the pack's name."""
    # Git drafts a pack in its own object folder. This makes that the new one, so a failure leaves nothing behind.
    borrowed = as_alternates(common_dir / "objects")
    env = {"GIT_OBJECT_DIRECTORY": str(objects), "GIT_ALTERNATE_OBJECT_DIRECTORIES": borrowed, **AS_STORED}
    words = ("pack-objects", "-q", str(objects / "pack/pack"))
    return git(common_dir, *words, stdin=as_lines(object_ids), env=env, timeout=SLOW_SECONDS).text


def write_pack(common_dir: Path, object_ids: Iterable[str], objects: Path) -> None:
    """Make an object folder that holds these objects, and verify it."""
    (objects / "pack").mkdir(parents=True)
    add_pack(common_dir, object_ids, objects)
    for pack in objects.glob("pack/*.pack"):
        git(common_dir, "index-pack", "--verify", str(pack), timeout=SLOW_SECONDS)


def copy(source: Path, destination: Path, object_ids: Collection[str]) -> None:
    """Give one repository those of another's objects that it lacks."""
    if not object_ids:
        return
    lacking = set(object_ids).difference(describe(destination, object_ids))
    if lacking:
        transfer(source, destination, lacking)


def transfer(source: Where, destination: Where, object_ids: Iterable[str]) -> None:
    """Write these objects of one repository into another."""
    pack = git(source, "pack-objects", "-q", "--stdout", stdin=as_lines(object_ids), timeout=SLOW_SECONDS)
    git(destination, "unpack-objects", "-q", stdin=pack.stdout, timeout=SLOW_SECONDS)


NOBODY = {
    "GIT_AUTHOR_NAME": "Moorage",
    "GIT_AUTHOR_EMAIL": "moorage@moorage.invalid",
    "GIT_COMMITTER_NAME": "Moorage",
    "GIT_COMMITTER_EMAIL": "moorage@moorage.invalid",
}


def tree_of(folder: Where, commit_id: str) -> str:
    """Also for a name that is a tree's already, such as `COMMIT:FOLDER`."""
    if ":" in commit_id:  # After a colon, git would take `^{tree}` for a part of the path.
        return git(folder, "rev-parse", commit_id).text
    return git(folder, "rev-parse", f"{commit_id}^{{tree}}").text


def is_ancestor(folder: Where, older: str, newer: str) -> bool:
    return git(folder, "merge-base", "--is-ancestor", older, newer, check=False).ok


def came_in_by_a_merge(folder: Where, older: str, tip: str) -> bool:
    """For an ancestor of `tip`: whether it lies off that one's line of first parents."""
    if older == tip:
        return False
    line = git(folder, "rev-list", "--first-parent", "--parents", tip, f"^{older}", "--").text.splitlines()
    return bool(line) and line[-1].split()[1:2] != [older]


def empty_tree(folder: Where) -> str:
    return git(folder, "mktree", stdin=b"").text


def commit(
    folder: Where, tree: str, parents: Iterable[str], message: str, author: Mapping[str, str] = {}
) -> str:
    """In the user's name, if git knows it, and signed if the user signs. `author` holds GIT_AUTHOR_ variables."""
    words = ["commit-tree"]
    if git(folder, "config", "--bool", "commit.gpgSign", check=False).text == "true":
        words.append("-S")
    words += [tree, *parent_options(parents)]
    outcome = git(folder, *words, stdin=os.fsencode(message), env=author, check=False)
    if not outcome.ok and not _knows_the_user(folder):
        outcome = git(folder, *words, stdin=os.fsencode(message), env={**NOBODY, **author}, check=False)
    if not outcome.ok:
        raise failure(outcome, *words)
    return outcome.text


def _knows_the_user(folder: Where) -> bool:
    return git(folder, "var", "GIT_COMMITTER_IDENT", check=False).ok


def parent_options(parents: Iterable[str]) -> list[str]:
    """For `git commit-tree`."""
    options = []
    for parent in parents:
        options += ["-p", parent]
    return options


def merge(folder: Where, ours: str, theirs: str) -> tuple[str, list[str]]:
    """The merged tree, with markers in the files that conflict, and those files. No worktree changes."""
    arguments = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
    merged = git(folder, *arguments, check=False)
    if merged.code > 1 or not merged.fields:
        raise failure(merged, *arguments)
    tree, *conflicts = merged.fields
    return tree, [path for path in conflicts if path]


def changes(folder: Where, before: str, after: str) -> dict[str, str]:
    """Each path that differs, with git's letter for how."""
    if before == after:
        return {}
    fields = git(folder, "diff-tree", "-r", "-z", "--name-status", "--no-renames", before, after).fields
    return dict(zip(fields[1::2], fields[::2], strict=True))


def changed_lines(folder: Where, before: str, after: str) -> dict[str, int]:
    """For each path that differs, how many lines are added and removed. A binary file counts as one."""
    counts = {}
    for record in git(folder, "diff-tree", "-r", "-z", "--numstat", "--no-renames", before, after).fields:
        added, removed, path = record.split("\t", 2)
        counts[path] = 1
        if added != "-":
            counts[path] = int(added) + int(removed)
    return counts


def content(folder: Where, tree: str, path: str) -> bytes | None:
    blob = git(folder, "cat-file", "blob", f"{tree}:{path}", check=False)
    return blob.stdout if blob.ok else None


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
    unconfirmed = set(object_ids)
    # It also leaves out an object that lies under another one that was asked for, so the rest is asked again.
    while unconfirmed:
        listed = git(
            common_dir, "rev-list", *words.split(), "--stdin", stdin=as_lines(unconfirmed)
        ).text.split()
        if unconfirmed.isdisjoint(listed):
            break
        unconfirmed.difference_update(listed)
    return object_ids - unconfirmed


def has_path(folder: Where, tree: str, path: str) -> bool:
    return git(folder, "cat-file", "-e", f"{tree}:{path}", check=False).ok


def trial_commit(folder: Where, tree: str, *parents: str) -> str:
    """A commit that only serves a computation. It is unsigned, and no ref will lead to it."""
    words = ("commit-tree", "--no-gpg-sign", tree, *parent_options(parents), "-m", "Trial")
    return git(folder, *words, env=NOBODY).text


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
    field_count = len(Commit._fields)
    history = []
    for start in range(0, len(fields), field_count):
        commit_id, tree, parent_ids, *author_and_message = fields[start : start + field_count]
        history.append(Commit(commit_id, tree, parent_ids.split(), *author_and_message))
    return history


def count_apart(folder: Where, one: str, other: str) -> tuple[int, int]:
    """How many commits only `one` leads to, and how many only `other`."""
    left, right = git(folder, "rev-list", "--left-right", "--count", f"{one}...{other}", "--").text.split()
    return int(left), int(right)


def commit_ids(folder: Where, tips: Iterable[str], besides: Iterable[str]) -> set[str]:
    """The commits that any of `tips` leads to and none of `besides` does. One that git has pruned is passed over."""
    lines = as_lines([*tips, *(f"^{commit_id}" for commit_id in besides)])
    return set(git(folder, "rev-list", "--ignore-missing", "--stdin", stdin=lines).text.split())


def new_files(folder: Path, tip: str, besides: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Each version of a file that `tip` leads to and none of `besides` does, with a path that it has had."""
    lines = as_lines([tip, *(f"^{commit_id}" for commit_id in besides)])
    listing = git(folder, "rev-list", "--objects", "--stdin", stdin=lines, env=AS_STORED).text
    paths = dict(re.findall(r"(?m)^(\w+) (.+)$", listing))
    batches: list[list[str]] = [[]]
    batch_bytes = 0
    for object_id, (kind, size) in describe(folder, paths).items():
        if kind != "blob":
            continue
        if batch_bytes > BATCH_BYTES:
            batches.append([])
            batch_bytes = 0
        batches[-1].append(object_id)
        batch_bytes += size
    for batch in batches:
        yield from zip([paths[object_id] for object_id in batch], blobs(folder, batch), strict=True)


def without_history(folder: Where, commits: Iterable[str]) -> list[str]:
    """These commits, with their trees and files."""
    words = ("rev-list", "--objects", "--no-object-names", "--no-walk", "--stdin")
    return git(folder, *words, stdin=as_lines(commits)).text.split()


def first_commits(folder: Where, tips: Iterable[str]) -> set[str]:
    """The commits with no parent that these lead to."""
    return set(git(folder, "rev-list", "--max-parents=0", "--stdin", stdin=as_lines(tips)).text.split())


def was_rebased_into(folder: Where, commit_id: str, tip: str) -> bool:
    """Whether `tip` has the commit as a rebase leaves it after a conflict: with another patch, and all else alike."""

    def all_but_the_patch(commit: Commit) -> object:
        return commit.author, commit.message, len(commit.parents)

    def paths_of(commit: Commit) -> set[str]:
        return set(changes(folder, commit.parents[0], commit.id))

    original = commits(folder, commit_id, f"{commit_id}^@")[-1]
    for candidate in commits(folder, tip, commit_id):
        is_alike = original.parents and all_but_the_patch(candidate) == all_but_the_patch(original)
        if is_alike and paths_of(candidate) == paths_of(original):
            return True
    return False


def repeated_in(folder: Where, head: str, other: str) -> set[str]:
    """The commits under `head` for which `other` has a commit with the same patch id."""
    marked = git(folder, "rev-list", "--cherry-mark", "--right-only", f"{other}...{head}", "--").text.split()
    return {line[1:] for line in marked if line.startswith("=")}


def versions_of_file(folder: Where, path: str, most: int) -> Iterator[bytes]:
    """What a file has held on any branch, newest first."""
    words = ("rev-list", "--all", "--full-history", f"--max-count={most}", "--", path)
    for commit_id in git(folder, *words, check=False).text.split():
        version = content(folder, commit_id, path)
        if version is not None:
            yield version


def paths_changed_by_commits(folder: Where, tip: str, *besides: str) -> set[str]:
    """By any commit that `tip` leads to and none of `besides` does, even if a later one changes it back."""
    words = (
        "log",
        "-z",
        "--format=",
        "--name-only",
        "--no-renames",
        "--no-notes",
        tip,
        "--not",
        *besides,
        "--",
    )
    return {path for path in git(folder, *words).fields if path}

"""Asking what git would ignore under other `.gitignore` files, and having it ignore single paths for good."""

import os
import re
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from mcp_server.base import disk
from mcp_server.base.atomic import write_atomic
from mcp_server.vcs.run import as_lines
from mcp_server.vcs.working_tree import WorkingTree

FILE = ".gitignore"


def not_ignored(
    root: Path,
    git_dir: Path,
    paths: Collection[str],
    replaced: Mapping[str, bytes],
    *,
    if_excluded: bool = False,
) -> list[str]:
    """Those of the paths that git would not ignore, if the `.gitignore` files in `replaced` had those contents.

    A folder's name ends in a slash. With `if_excluded`, the answer is for after `exclude`, which a `!` rule outranks.
    """
    rule_files = {FILE}
    for path in paths:
        rule_files.update(f"{parent}/{FILE}" for parent in disk.parents(path.removesuffix("/")))
    with tempfile.TemporaryDirectory(prefix="moorage-ignore-") as folder:
        for name in rule_files:
            rules = replaced.get(name, _rules_at(root, name))
            if if_excluded and name == FILE:
                rules = as_lines(map(_rule_for, paths)) + rules
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(rules)
        for path in paths:
            if path.endswith("/"):
                Path(folder, path).mkdir(parents=True, exist_ok=True)
        ignored = WorkingTree(Path(folder), git_dir).ignores([path.removesuffix("/") for path in paths])
    return sorted(path for path in paths if path.removesuffix("/") not in ignored)


def _rules_at(root: Path, name: str) -> bytes:
    if not disk.is_storable(root, name) or (root / name).is_symlink():  # Git follows no link there.
        return b""
    return (root / name).read_bytes()


def _rule_for(path: str) -> str:
    """The rule that matches this one path. No rule can hold a line break, so a wildcard stands for that."""
    escaped = re.sub(r"([\\*?\[ ])", r"\\\1", path)
    return "/" + re.sub(r"[\r\n]", "?", escaped)


def exclude(common_dir: Path, paths: Collection[str], *, note: str = "") -> None:
    """Add these paths to the repository's own list of what to ignore, which is never committed.

    A `note` goes above each new rule, as a comment by which `take_back` knows it.
    """
    if not paths:
        return
    file = (common_dir / "info/exclude").resolve()
    lines = []
    if file.exists():
        lines = os.fsdecode(file.read_bytes()).removesuffix("\n").split("\n")
    for rule in map(_rule_for, paths):
        if rule not in lines:
            lines += [f"# {note}", rule] if note else [rule]
    write_atomic(file, as_lines(lines))


def take_back(common_dir: Path, path: str, note: str) -> None:
    """Remove the rule that `exclude` added with this note. A person's own rule for the path stays."""
    file = (common_dir / "info/exclude").resolve()
    added = as_lines([f"# {note}", _rule_for(path)])
    if file.exists() and added in file.read_bytes():
        write_atomic(file, file.read_bytes().replace(added, b""))

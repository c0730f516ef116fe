"""Finding the files of a report: in an activity's folder, and where they lie in a checkout."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mcp_server.base import generated, globs
from mcp_server.vcs import status

CLOCK_SLACK = 0.02
"""A file's time comes from a coarser clock than `time.time`."""

_REPORT_NAME = re.compile(r".*\.(?:xml|jsonl?)|go.*\.txt", re.IGNORECASE)
_JVM_MANIFESTS = ("pom.xml", "build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
_JVM_REPORT = re.compile(
    r"(?:^|/)(?:target/(?:surefire|failsafe)-reports|build/test-results/[^/]+)/TEST-[^/]*\.xml$"
)
_JVM_FIXTURE = re.compile(r"(?:^|/)(?:target/(?:test-classes|its?)|build/(?:resources|tmp))/")
"""Where a build copies its tests' samples, and runs sample projects."""


class NoReport(Exception):
    """Something was written, and is no report: it is old, partial or unreadable. The text is a clause that says so."""


@dataclass(frozen=True)
class Lying:
    """Where reports may lie in a checkout."""

    root: Path
    patterns: Sequence[str]
    """`[land] junit`."""
    since: float
    """When the check began, by `time.time`."""


def in_folder(folder: Path) -> list[Path]:
    paths = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    return sorted(path for path in paths if _REPORT_NAME.fullmatch(path.name))


def in_checkout(lying: Lying) -> list[Path]:
    """Those that the check wrote. Raises NoReport if one that is expected is missing or old."""
    tracked = status.tracked(lying.root).paths
    has_jvm = any(path.endswith(_JVM_MANIFESTS) for path in tracked)
    if not has_jvm and not lying.patterns:
        return []
    untracked = [path for path in _paths_in(lying) if path not in tracked]
    groups = _named_by_patterns(lying.patterns, untracked)
    if has_jvm:
        groups += _of_each_jvm_module(untracked)
    fresh: set[str] = set()
    for group in groups:
        # An old report beside new ones is that of a class that has been deleted.
        written = [
            path for path in group if (lying.root / path).lstat().st_mtime >= lying.since - CLOCK_SLACK
        ]
        if not written:
            raise NoReport(f"the report {min(group)} is older than the check")
        fresh.update(written)
    return [lying.root / path for path in sorted(fresh)]


def _paths_in(lying: Lying) -> Iterator[str]:
    named = {part for pattern in lying.patterns for part in pattern.split("/")}
    for parent, folders, names in os.walk(lying.root):
        is_a_venv = "pyvenv.cfg" in names
        if is_a_venv and os.path.basename(parent) not in named:
            folders.clear()
        folders[:] = [name for name in folders if name in named or not _holds_no_report(name)]
        prefix = os.path.join(parent, "").removeprefix(os.path.join(lying.root, ""))
        yield from (prefix + name for name in names)


def _holds_no_report(folder_name: str) -> bool:
    return folder_name in (".git", ".venv") or bool(generated.FOLDERS.match(folder_name))


def _named_by_patterns(patterns: Sequence[str], paths: list[str]) -> list[list[str]]:
    named = list(globs.compiled(patterns).match_files(paths))
    groups = []
    for pattern in patterns:
        if not pattern.strip() or pattern.startswith(("!", "#")):
            continue
        group = list(globs.compiled([pattern]).match_files(named))
        # A pattern may name a folder, which holds other files too.
        group = [path for path in group if _REPORT_NAME.fullmatch(os.path.basename(path))] or group
        if not group:
            raise NoReport(f"the check wrote no report that matches {pattern} (`junit` under [land])")
        groups.append(group)
    return groups


def _of_each_jvm_module(paths: list[str]) -> list[list[str]]:
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        if _JVM_REPORT.search(path) and not _JVM_FIXTURE.search(path):
            by_folder.setdefault(os.path.dirname(path), []).append(path)
    return list(by_folder.values())

"""A worktree's work: all that differs from where it left its target, and what that would conflict with."""

import os
from collections import defaultdict
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations

from mcp_server.base import disk
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import availability
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, combining, diffs, objects, refs, status
from mcp_server.vcs.diffs import FileChange
from mcp_server.vcs.run import Place
from mcp_server.vcs.snapshots import trial as trials
from mcp_server.workspaces import notes, repository
from mcp_server.workspaces.changes import sync, targets
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.landing import store
from mcp_server.workspaces.models import Conflicting, Work
from mcp_server.workspaces.services import running

PATHS_SHOWN = 20


@dataclass(frozen=True)
class Measured:
    """Its object ids are good only within the trial that measured it."""

    workspace: Workspace
    target: Target
    head: str
    tree: str
    """With the uncommitted work."""
    is_dirty: bool
    known_tip: str
    """The target's tip, or a stand-in for it: see `combining.knowing`."""
    base: str
    ahead: int
    behind: int


def measure(db: Database, trial: Place, workspace: Workspace, target: Target) -> Measured:
    place, seen = trial._replace(folder=workspace.root), status.read(workspace.root)
    assert workspace.git_dir
    if seen.head is None:
        raise MoorageError("INVALID_STATE", f"{workspace.root} has no commit yet.", "Make a first commit.")
    tree = trials.tree_of_work(place, workspace.git_dir, seen) if seen.is_dirty else f"{seen.head}^{{tree}}"
    landed = targets.landed_head(db, place, workspace, seen.head, target.tip)
    known = combining.knowing(place, target.tip, landed)
    ahead, behind = objects.count_apart(place, seen.head, known) if seen.head != known else (0, 0)
    base = seen.head if not ahead else known if not behind else objects.merge_base(place, seen.head, known)
    return Measured(
        workspace,
        target,
        seen.head,
        tree,
        seen.is_dirty,
        known,
        base or objects.empty_tree(place),
        ahead,
        behind - bool(landed),
    )


@dataclass(frozen=True)
class _Side:
    """One side of a trial merge."""

    place: Place
    head: str
    tree: str | None
    changes: list[FileChange]

    @cached_property
    def commit(self) -> str:
        return objects.trial_commit(self.place, self.tree, self.head) if self.tree else self.head

    @cached_property
    def paths(self) -> set[str]:
        return {path for each in self.changes for path in (each.path, each.old_path) if path}

    @cached_property
    def folders(self) -> set[str]:
        return {parent for path in self.paths for parent in disk.parents(path)}


def _conflicts(one: _Side, other: _Side) -> list[str]:
    """Only paths that both sides change count: the rest would be their bases' conflicts with each other."""
    shared = (one.paths & other.paths) | (one.paths & other.folders) | (other.paths & one.folders)
    if not shared:
        return []
    shared |= {each.path for each in (*one.changes, *other.changes) if each.old_path in shared}
    try:
        found = objects.merge(one.place, one.commit, other.commit)[1]
    except MoorageError:  # The two have no history in common.
        return sorted(shared)
    # Where a file meets a folder, git names the file with a suffix.
    return sorted({path if path in shared else path.rpartition("~")[0] for path in found} & shared)


def of_project(host: Host, known: list[Workspace], wanted: Container[str]) -> dict[str, Work]:
    """The work of the wanted worktrees. All are measured, since each may conflict with any other."""
    present = [
        each
        for each in known
        if each.source == "git-worktree" and availability.observe(each).availability == "available"
    ]
    if not any(each.id in wanted for each in present):
        return {}
    root, branches = present[0].root, refs.branches(present[0].root)
    target_named = cache(lambda name: targets.named(root, name, branches))
    with (
        trials.trial(root, repository.common_dir(present[0])) as place,
        ThreadPoolExecutor(os.cpu_count()) as pool,
    ):

        def look(workspace: Workspace) -> tuple[Measured, _Side] | None:
            try:
                seen = measure(
                    host.db, place, workspace, target_named(targets.name_for(host.db, workspace, branches))
                )
            except (MoorageError, OSError):  # It has no `work`, and workspace.diff says why.
                return None
            changes = diffs.files(place, seen.base, seen.tree) if seen.ahead or seen.is_dirty else []
            return seen, _Side(place, seen.head, seen.tree if seen.is_dirty else None, changes)

        measured = list(filter(None, pool.map(look, present)))
        target_side = cache(lambda base, tip: _Side(place, tip, None, diffs.entries(place, base, tip)))
        found: dict[str, list[Conflicting]] = defaultdict(list)
        for seen, side in measured:
            if (
                seen.workspace.id in wanted
                and seen.behind
                and side.changes
                and (paths := _conflicts(side, target_side(seen.base, seen.known_tip)))
            ):
                found[seen.workspace.id].append(_conflicting(seen.target.name, None, paths))
        pairs = [
            pair for pair in combinations(measured, 2) if any(seen.workspace.id in wanted for seen, _ in pair)
        ]
        for pair, paths in zip(
            pairs, pool.map(lambda pair: _conflicts(pair[0][1], pair[1][1]), pairs), strict=True
        ):
            for (own, _), (other, _) in (pair, pair[::-1]) if paths else ():
                branch = checkouts.branch_in_use(other.workspace.git_dir) or "HEAD"
                if branch != own.target.name:
                    found[own.workspace.id].append(_conflicting(branch, other.workspace.id, paths))
        return {
            seen.workspace.id: _describe(host, seen, side, found[seen.workspace.id])
            for seen, side in measured
            if seen.workspace.id in wanted
        }


def _describe(host: Host, seen: Measured, side: _Side, conflicts: list[Conflicting]) -> Work:
    workspace = seen.workspace
    landings = store.latest(host.db, "workspace_id", workspace.id)
    checked = next((each for each in landings if each.verdict), None)
    doing = checkouts.operation_in(workspace.git_dir)
    note = notes.get(host.db, workspace.id)
    return Work(
        target=seen.target.name,
        ahead=seen.ahead,
        behind=seen.behind,
        files=len(side.changes),
        added=sum(each.added for each in side.changes),
        removed=sum(each.removed for each in side.changes),
        dirty=seen.is_dirty,
        operation=doing.name if doing else "syncing" if sync.is_unfinished(workspace) else None,
        conflicts_with=conflicts,
        check=None
        if not checked
        else checked.verdict
        if checked.tree == objects.tree_of(side.place, seen.tree)
        else "stale",
        landing=store.observe(host, landings[0]) if landings else None,
        urls=list(running.urls(host, workspace.id).values()),
        note=note,
    )


def _conflicting(branch: str, workspace_id: str | None, paths: list[str]) -> Conflicting:
    shown, more = paths[:PATHS_SHOWN], len(paths[PATHS_SHOWN:])
    return Conflicting(branch=branch, workspace_id=workspace_id, paths=shown, more_paths=more or None)

"""A worktree's work: all that differs from where it left its target, and what that would conflict with."""

import os
from collections import Counter, defaultdict
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Literal

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import availability, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, diffs, hunks, objects, status
from mcp_server.vcs.run import Place
from mcp_server.vcs.snapshots import selection
from mcp_server.vcs.snapshots import trial as trials
from mcp_server.workspaces import landing_records, notes, pull_request_records, repository, sync_record
from mcp_server.workspaces.changes import conflicts, own_commits, remote_copies, targets
from mcp_server.workspaces.changes.conflicts import Side
from mcp_server.workspaces.changes.own_commits import OwnCommits
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.checkpoints import triggers
from mcp_server.workspaces.landing_records import Landing
from mcp_server.workspaces.models import Conflicting, Work
from mcp_server.workspaces.repository import GitWorkspace
from mcp_server.workspaces.services import running

PATHS_SHOWN = 20

Statuses = dict[str, status.Status]
"""By a worktree's id, git's status as one listing read it. Measuring fills it, for that listing's checkpoints."""


@dataclass(frozen=True)
class Measured:
    """Its object ids are good only within the trial that measured it."""

    workspace: GitWorkspace
    target: Target
    own: OwnCommits
    is_dirty: bool
    tree: str
    """Its files, with the uncommitted work."""
    behind: int
    before: str
    after: str
    """Its work is the difference between these two."""


def measure(
    db: Database, trial: Place, workspace: GitWorkspace, target: Target, seen: status.Status | None = None
) -> Measured:
    """`seen` is what `selection.uncommitted` has just said of it."""
    place = trial._replace(folder=workspace.root)
    seen = seen or selection.uncommitted(workspace.root, workspace.git_dir)
    if seen.head is None:
        raise MoorageError("INVALID_STATE", f"{workspace.root} has no commit yet.", "Make a first commit.")
    tree = f"{seen.head}^{{tree}}"
    if seen.is_dirty:
        tree = trials.tree_of_work(place, workspace.git_dir, seen)
    own = own_commits.of(db, place, workspace, seen.head, target)
    behind = 0
    if seen.head != target.tip:
        _, behind = objects.count_apart(place, seen.head, target.tip)
    before, after = _ends_of_work(place, own, tree, behind)
    return Measured(workspace, target, own, seen.is_dirty, tree, behind, before, after)


def _ends_of_work(place: Place, own: OwnCommits, tree: str, behind: int) -> tuple[str, str]:
    if not own.commits:
        return own.head, tree
    if not behind and not own.fork_points:
        return own.tip, tree
    bases = objects.merge_bases(place, own.head, own.known_tip)
    if not bases:
        return objects.empty_tree(place), tree
    if len(bases) > 1:  # It left the target at several commits, so only a merge shows what it would bring.
        merged, conflicted = objects.merge(place, own.known_tip, objects.trial_commit(place, tree, own.head))
        if not conflicted:
            return own.tip, merged
    return bases[0], tree


@dataclass(frozen=True)
class _Worktree:
    measured: Measured
    side: Side

    @property
    def id(self) -> str:
        return self.measured.workspace.id


def of_project(host: Host, of_the_project: list[Workspace], wanted: Container[str]) -> dict[str, Work]:
    """The work of the wanted worktrees. All are measured, since each may conflict with any other."""
    available = [
        workspace
        for workspace in of_the_project
        if availability.observe(workspace).availability == "available"
    ]
    present = [workspace for workspace in available if workspace.source == "git-worktree"]
    statuses: Statuses = {}
    try:
        return _of_remaining(host, present, wanted, statuses)
    finally:
        to_save = [workspace for workspace in available if workspace.id in wanted]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for workspace in to_save:
                pool.submit(_save, host, workspace, statuses.get(workspace.id))


def _save(host: Host, workspace: Workspace, seen: status.Status | None) -> None:
    if _still_there(host, [workspace]):
        triggers.looked_at(host, workspace, "when its work was listed", seen)


def _of_remaining(
    host: Host, present: list[Workspace], wanted: Container[str], statuses: Statuses
) -> dict[str, Work]:
    # Git runs in the worktrees' folders, so the removal of one can spoil what is found of the others.
    while True:
        try:
            works = _of_worktrees(host, present, wanted, statuses)
        except (MoorageError, OSError):
            if _still_there(host, present) == present:
                raise
        else:
            if works.keys() >= {workspace.id for workspace in present if workspace.id in wanted}:
                return works
            if _still_there(host, present) == present:
                return works
        present = _still_there(host, present)


def _still_there(host: Host, worktrees: list[Workspace]) -> list[Workspace]:
    return [
        worktree
        for worktree in worktrees
        if availability.observe(workspaces.get(host.db, worktree.id)).availability == "available"
    ]


def _of_worktrees(
    host: Host, present: list[Workspace], wanted: Container[str], statuses: Statuses
) -> dict[str, Work]:
    if not any(workspace.id in wanted for workspace in present):
        return {}
    with trials.trial(present[0].root, repository.common_dir(present[0])) as place:
        worktrees = _measure_all(host, place, present, statuses)
        with_target = _conflicts_with_targets(place, [tree for tree in worktrees if tree.id in wanted])
        with_others = _conflicts_with_one_another(place, worktrees, wanted)
        return {
            tree.id: _describe(host, tree, [*with_target[tree.id], *with_others[tree.id]])
            for tree in worktrees
            if tree.id in wanted
        }


def _uncommitted(workspace: GitWorkspace, statuses: Statuses) -> status.Status:
    tracked = status.tracked(workspace.root)
    if tracked.flagged:  # A checkpoint compares git's own status, which leaves out the edits of these files.
        return selection.uncommitted(workspace.root, workspace.git_dir, tracked=tracked)
    seen = status.read(workspace.root, ignored=True)
    statuses[workspace.id] = seen
    return seen._replace(ignored=[])


def _measure_all(host: Host, place: Place, present: list[Workspace], statuses: Statuses) -> list[_Worktree]:
    branches = targets.branches_of(host.db, present[0])

    @cache
    def target_named(name: str) -> Target:
        return targets.named(place.folder, name, branches)

    def look(workspace: Workspace) -> _Worktree | None:
        try:
            target = target_named(targets.name_for(host.db, workspace, branches))
            checkout = repository.with_git(workspace)
            measured = measure(host.db, place, checkout, target, _uncommitted(checkout, statuses))
        except (MoorageError, OSError):  # It has no `work`, and workspace.diff says why.
            return None
        return _Worktree(measured, _side_of(place, measured))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [worktree for worktree in pool.map(look, present) if worktree]


def _side_of(place: Place, measured: Measured) -> Side:
    own = measured.own
    changes = []
    if own.commits or measured.is_dirty:
        for_reading = trials.for_diffs(place, measured.workspace.common_dir)
        changes = diffs.files(for_reading, measured.before, measured.after)
    if measured.after != measured.tree:
        return Side(place, own.tip, measured.after, changes, head=own.tip)
    target_tip = None
    if changes and (measured.behind or own.fork_points):
        target_tip = own.known_tip
    return Side(place, measured.before, measured.after, changes, own.head, target_tip)


def _conflicts_with_targets(place: Place, worktrees: list[_Worktree]) -> dict[str, list[Conflicting]]:
    @cache
    def side_of_target(base: str, tip: str) -> Side:
        return Side(place, base, f"{tip}^{{tree}}", diffs.entries(place, base, tip), head=tip)

    by_worktree: dict[str, list[Conflicting]] = defaultdict(list)
    for tree in worktrees:
        if tree.side.target_tip is None:
            continue
        paths = conflicts.between(tree.side, side_of_target(tree.side.base, tree.side.target_tip))
        if paths:
            by_worktree[tree.id].append(_conflicting(tree.measured.target.name, None, paths))
    return by_worktree


def _conflicts_with_one_another(
    place: Place, worktrees: list[_Worktree], wanted: Container[str]
) -> dict[str, list[Conflicting]]:
    by_worktree: dict[str, list[Conflicting]] = defaultdict(list)
    editors = Counter(path for tree in worktrees for path in tree.side.paths)
    contested = [path for path, count in editors.items() if count > 1]
    with_a_driver: Container[str] = set()
    if contested:
        with_a_driver = hunks.with_a_merge_driver(place, contested)
    branches = {tree.id: checkouts.branch_in_use(tree.measured.workspace.git_dir) for tree in worktrees}
    for one, other in combinations(worktrees, 2):
        if one.id not in wanted and other.id not in wanted:
            continue
        paths = conflicts.between(one.side, other.side, with_a_driver)
        if not paths:
            continue
        for own, neighbour in ((one, other), (other, one)):
            branch = branches[neighbour.id] or "HEAD"
            if branch != own.measured.target.name:  # A conflict with its target is listed already.
                by_worktree[own.id].append(_conflicting(branch, neighbour.id, paths))
    return by_worktree


def _describe(host: Host, tree: _Worktree, conflicting: list[Conflicting]) -> Work:
    measured = tree.measured
    workspace = measured.workspace
    landings = landing_records.latest(host.db, "workspace_id", workspace.id)
    operation = _operation_in(workspace)
    check = _last_check(tree, landings)
    last_landing = None
    if landings and not _was_taken_back(landings[0], measured) and not _is_outdated(landings[0], measured):
        last_landing = landing_records.observe(host, landings[0])
    return Work(
        target=measured.target.name,
        head=measured.own.head,
        ahead=len(measured.own.commits),
        behind=measured.behind,
        files=len(tree.side.changes),
        added=sum(change.added for change in tree.side.changes),
        removed=sum(change.removed for change in tree.side.changes),
        dirty=measured.is_dirty,
        delivered=own_commits.is_delivered(host.db, workspace, measured.own, measured.target) or None,
        pushed=_is_pushed(measured),
        operation=operation,
        conflicts_with=conflicting,
        check=check,
        landing=last_landing,
        pull_request=pull_request_records.last_seen(host.db, workspace),
        urls=list(running.urls(host, workspace.id).values()),
        note=notes.get(host.db, workspace.id),
    )


def _is_pushed(measured: Measured) -> bool | None:
    """Whether its remote copy, as last fetched, has all its commits. None if there is no copy."""
    root = measured.workspace.root
    branch = checkouts.branch_in_use(measured.workspace.git_dir)
    copy = remote_copies.find_live(root, measured.target.branches, branch)
    if copy is None:
        return None
    return copy.tip == measured.own.head or objects.is_ancestor(root, measured.own.head, copy.tip)


def _was_taken_back(landing: Landing, measured: Measured) -> bool:
    if landing.state != "landed" or landing.target != measured.target.name:
        return False
    return any(commit.id == landing.head for commit in measured.own.commits)


def _operation_in(workspace: Workspace) -> str | None:
    operation = checkouts.operation_in(workspace.git_dir)
    if operation:
        return operation.name
    if sync_record.exists(workspace):
        return "syncing"
    return None


def _is_outdated(landing: Landing, measured: Measured) -> bool:
    """Whether it was refused for a commit that the branch has left, as it does when the advice is followed."""
    return landing.state in ("blocked", "conflict") and landing.head != measured.own.head


def _last_check(tree: _Worktree, landings: list[Landing]) -> Literal["passed", "failed", "stale"] | None:
    checked = next((landing for landing in landings if landing.verdict), None)
    if checked is None:
        return None
    if checked.tree != objects.tree_of(tree.side.place, tree.measured.tree):
        return "stale"
    return checked.verdict


def _conflicting(branch: str, workspace_id: str | None, paths: list[str]) -> Conflicting:
    return Conflicting(
        branch=branch,
        workspace_id=workspace_id,
        paths=paths[:PATHS_SHOWN],
        more_paths=len(paths[PATHS_SHOWN:]) or None,
    )

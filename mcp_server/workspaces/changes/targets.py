"""A worktree's target: the local branch that its work is measured against, and lands on.

It is the branch that the worktree was cut from, its *parent*. Once a parent has been delivered to its own target,
its children take that target.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.records import availability, workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, objects, refs
from mcp_server.vcs.refs import Branches, PastTip
from mcp_server.workspaces import deliveries, fork_points, landing_records, repository, store
from mcp_server.workspaces.changes import remote_copies
from mcp_server.workspaces.fork_points import DELIVERED, ForkPoint
from mcp_server.workspaces.landing_records import Landing
from mcp_server.workspaces.store import WorktreeRecord

MOST_PAST_TIPS = 1000
LASTING_NAME = re.compile(
    r"main|master|trunk|dev|develop|development|next|beta|qa|staging|stable|prod|production"
    r"|releases?(?:/.+|[-_.]?v?\d.*)?|v?\d+(?:\.(?:\d+|x))+|v\d+|.+-stable|(?:stable|maint|support)/.+"
)
"""Branches that go on after they have been merged, and so stay their children's target."""


@dataclass(frozen=True)
class Target:
    root: Path
    """Any checkout of its repository."""
    branches: Branches
    """As they were when it was looked up."""
    name: str
    local: str | None
    """Where the local branch is. None if only a remote has it."""
    tip: str
    """What to build on: the remote's branch as last fetched, if the local one has only fallen behind that."""
    diverged_from: str | None = None
    """The remote-tracking ref, if each has commits that the other lacks."""
    is_asked_for: bool = False
    """Whether it was named, and so may be another than the worktree's usual one."""

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"

    @cached_property
    def abandoned_tips(self) -> list[PastTip]:
        """Where the branch or its remote's copy has been, and has been reset or rewritten away from."""
        past: list[PastTip] = []
        still_held = []
        for ref in (self.ref, self.branches.upstream_of(self.name)):
            if ref and ref in self.branches.tips:
                past += refs.past_tips(self.root, ref, MOST_PAST_TIPS)
                still_held.append(self.branches.tips[ref])
        left = {tip.commit for tip in past}.difference(still_held)
        if not left:
            return []
        dropped = objects.commit_ids(self.root, left, still_held)
        return [tip for tip in past if tip.commit in dropped]


def branches_of(db: Database, workspace: Workspace) -> Branches:
    """Without the remote-tracking refs whose branch the last fetch found deleted."""
    return refs.branches(workspace.root).without(store.withdrawn(db, workspace.project_id))


def named(root: Path, name: str, branches: Branches | None = None) -> Target:
    branches = branches or refs.branches(root)
    meant = branches.ref_named(name) or ""
    if meant.startswith("refs/remotes/"):
        name = refs.local_name(meant)
        upstream: str | None = meant
    else:
        name = (meant or name).removeprefix("refs/heads/")
        upstream = branches.upstream_of(name)
    local = branches.tips.get(f"refs/heads/{name}")
    remote = branches.tips.get(upstream or "")
    if local is None:
        if remote is None:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"There is no branch {name[:200]!r}.",
                "Name an existing branch as the target.",
            )
        return Target(root, branches, name, None, remote)
    if remote is None or remote == local:
        return Target(root, branches, name, local, local)
    ahead, behind = objects.count_apart(root, local, remote)
    if ahead and behind:
        return Target(root, branches, name, local, local, diverged_from=upstream)
    if behind:
        return Target(root, branches, name, local, remote)
    return Target(root, branches, name, local, local)


def of(db: Database, workspace: Workspace, asked: str | None = None) -> Target:
    repository.common_dir(workspace)
    availability.require(workspace)
    branches = branches_of(db, workspace)
    if asked:
        if branches.ref_named(asked) is None:  # One that is named counts, even if its remote has deleted it.
            branches = refs.branches(workspace.root)
        return replace(named(workspace.root, asked, branches), is_asked_for=True)
    return named(workspace.root, name_for(db, workspace, branches), branches)


def name_for(db: Database, workspace: Workspace, branches: Branches) -> str:
    """The name of the worktree's target. It is recorded when it passes from a parent to that one's target."""
    branches = branches.without(store.withdrawn(db, workspace.project_id))
    record = store.worktree(db, workspace.id)
    family = _Family(db, workspace, branches)
    parent = _parent_given_with_git(workspace, record, branches)
    if parent:
        return family.where_it_was_delivered(parent, record) or parent
    if record.base_ref is None:
        return family.default_branch()
    base_ref = record.base_ref
    passed: set[str] = set()
    while refs.local_name(base_ref) not in passed:
        parent = refs.local_name(base_ref)
        passed.add(parent)
        if new_name := family.new_name_of(parent):
            base_ref = f"refs/heads/{new_name}"
            _record_target(db, record, base_ref, family.renamed_points(parent, record, new_name))
        elif heir := family.where_it_was_delivered(parent, record):
            base_ref = f"refs/heads/{heir}"
            _record_target(db, record, base_ref, family.delivered_points(parent, record, heir))
        elif branches.has(parent):
            return parent
        elif base_ref in branches.tips:  # Only a remote other than origin has it.
            return refs.short(base_ref)
        else:  # It was deleted unmerged. That is not recorded, since the branch may come back.
            base_ref = f"refs/heads/{family.target_of(parent)}"
    return family.default_branch()


def _parent_given_with_git(workspace: Workspace, record: WorktreeRecord, branches: Branches) -> str | None:
    """The parent of a branch that Moorage has no record of, unless it goes on from the worktree's own branch."""
    branch = checkouts.branch_in_use(workspace.git_dir)
    if branch is None or (record.base_ref and record.branch in (None, branch)):
        return None
    parent = parent_by_gits_log(workspace.root, branch, branches)
    if parent == record.branch:
        return None
    return parent


def parent_by_gits_log(root: Path, branch: str, branches: Branches) -> str | None:
    """The branch that one was cut from with git: the one that was named, or a lasting one that it was cut on."""
    if branch == branches.default:
        return None
    creation = refs.creation_of(root, f"refs/heads/{branch}")
    if creation is None:
        return None
    start_ref = branches.ref_named(creation.start)
    if start_ref and creation.start != "HEAD":
        name = refs.local_name(start_ref)
        if name == branch or not branches.has(name):
            return None
        return name
    if _only_the_default_can_be_the_parent(branch, creation.commit, branches):
        return None
    holders = refs.containing(root, creation.commit, "refs/heads", "refs/remotes")
    names = {refs.local_name(ref) for ref in holders} - {branch}
    lasting = [name for name in sorted(names) if LASTING_NAME.fullmatch(name) and branches.has(name)]
    if branches.default in names and set(lasting) <= {branches.default}:
        return None
    # Others may have merged the commit since. The one that it was cut on has stood at that very commit.
    for name in filter(None, [branches.default, *lasting]):
        if creation.commit in refs.past_commits(root, f"refs/heads/{name}"):
            return name
    if branches.default in names:
        return None
    return next(iter(lasting), None)


def _only_the_default_can_be_the_parent(branch: str, cut_at: str, branches: Branches) -> bool:
    """Whether the default branch is still at the commit that `branch` was cut at, and no other has a lasting name."""
    if branches.default is None or branches.tips.get(f"refs/heads/{branches.default}") != cut_at:
        return False
    others = {refs.local_name(ref) for ref in branches.tips} - {branch, branches.default}
    return not any(LASTING_NAME.fullmatch(name) for name in others)


def _record_target(db: Database, record: WorktreeRecord, base_ref: str, points: list[ForkPoint]) -> None:
    """The fork points get a new source, so that they still count once the parent's name has gone."""
    # On a full disk, the next look finds it again.
    with suppress(sqlite3.OperationalError), db.transaction():
        fork_points.add(db, record.id, points)
        store.record(db, record.id, base_ref=base_ref)


def is_shared(db: Database, project_id: str, branches: Branches, branch: str) -> bool:
    """Whether everybody builds on it: the default branch, or one with a lasting name that Moorage did not make."""
    if branch == branches.default:
        return True
    if not LASTING_NAME.fullmatch(branch):
        return False
    record = store.last_worktree_on(db, project_id, branch)
    return not (record and record.base_commit)


def is_delivered(db: Database, child: Workspace, branches: Branches, ancestor: str) -> bool:
    """Whether a branch that the worktree descends from has been landed or merged."""
    record = store.worktree(db, child.id)
    return _Family(db, child, branches).where_it_was_delivered(ancestor, record) is not None


def settle_children(db: Database, project_id: str, parent: str) -> None:
    """Let a delivered branch's children take its target, before it moves and no longer shows that it was delivered."""
    for child in _children_of(db, project_id, parent):
        name_for(db, child, refs.branches(child.root))


def _children_of(db: Database, project_id: str, parent: str) -> list[Workspace]:
    children = [
        workspaces.get(db, child_id) for child_id in store.cut_from(db, project_id, f"refs/heads/{parent}")
    ]
    return [child for child in children if availability.observe(child).availability == "available"]


def release_name(db: Database, project_id: str, branch: str) -> None:
    """Before a new branch takes the name of a deleted one, give that one's children their lasting target."""
    for child in _children_of(db, project_id, branch):
        name = name_for(db, child, refs.branches(child.root))
        if name != branch:
            with db.transaction():
                fork_points.drop(db, child.id, branch)
                fork_points.drop(db, child.id, fork_points.delivered_to(branch))
                store.record(db, child.id, base_ref=f"refs/heads/{name}")


@dataclass(frozen=True)
class _Family:
    """What has become of the branches that one worktree, the child, descends from."""

    db: Database
    child: Workspace
    branches: Branches
    _heirs: dict[str, str | None] = field(default_factory=dict)
    """What `where_it_was_delivered` has found."""
    _merged_tips: dict[str, str] = field(default_factory=dict)

    def default_branch(self) -> str:
        name = self.branches.default or checkouts.branch_in_use(self.child.common_dir)
        if name:
            return name
        raise MoorageError("INVALID_STATE", "This repository has no default branch.", "Name a target.")

    def target_of(self, branch: str) -> str:
        record = store.last_worktree_on(self.db, self.child.project_id, branch)
        if record and record.base_ref:
            return refs.local_name(record.base_ref)
        return self.default_branch()

    def renamed_points(self, parent: str, child_record: WorktreeRecord, new_name: str) -> list[ForkPoint]:
        points = [ForkPoint(new_name, commit) for commit in self._fork_points_on(parent, child_record)]
        source = fork_points.delivered_to(new_name)
        return points + [ForkPoint(source, commit) for commit in self._delivered_to(parent, child_record)]

    def delivered_points(self, parent: str, child_record: WorktreeRecord, heir: str) -> list[ForkPoint]:
        source = fork_points.delivered_to(heir)
        if heir == self.branches.default:
            source = DELIVERED
        commits = [
            *self._delivered_to(parent, child_record),
            *self._fork_points_on(parent, child_record),
            *self._merged_tip_of(parent),
        ]
        return [ForkPoint(source, commit) for commit in commits]

    def _delivered_to(self, parent: str, child_record: WorktreeRecord) -> list[str]:
        points = fork_points.of(self.db, self.child.root, child_record)
        return [point.commit for point in points if point.source == fork_points.delivered_to(parent)]

    def _fork_points_on(self, parent: str, child_record: WorktreeRecord) -> list[str]:
        """The recorded ones, and the parent's past tips that the child has taken in with git."""
        root = self.child.root
        points = fork_points.of(self.db, root, child_record)
        past_tips = {tip.commit for tip in refs.past_tips(root, f"refs/heads/{parent}", MOST_PAST_TIPS)}
        taken_in = past_tips - objects.commit_ids(root, past_tips, ["HEAD"])
        recorded = [point.commit for point in points if point.source == parent]
        return [*recorded, *sorted(taken_in)]

    def _merged_tip_of(self, parent: str) -> list[str]:
        """The commit that git or a forge has delivered of the parent, if one did. It may hold the child's work."""
        tip = self._merged_tips.get(parent)
        if tip is None or tip == refs.commit_of(self.child.root, "HEAD"):
            return []
        return [tip]

    def new_name_of(self, parent: str) -> str | None:
        if f"refs/heads/{parent}" in self.branches.tips:
            return None
        return refs.new_name_of(self.child.root, parent)

    def where_it_was_delivered(self, parent: str, child_record: WorktreeRecord) -> str | None:
        """The branch that the parent has been landed on or merged into, if that was the end of it."""
        if parent not in self._heirs:
            self._heirs[parent] = None  # So that a ring of targets ends.
            self._heirs[parent] = self._find_heir(parent, child_record)
        return self._heirs[parent]

    def _find_heir(self, parent: str, child_record: WorktreeRecord) -> str | None:
        if parent == self.branches.default:
            return None
        is_gone = not self.branches.has(parent)
        if LASTING_NAME.fullmatch(parent) and not is_gone:
            return None
        record = store.last_worktree_on(self.db, self.child.project_id, parent)
        was_made_by_moorage = bool(record and record.base_commit)
        landed_on = self._where_it_landed(parent, was_made_by_moorage)
        if landed_on:
            return landed_on
        if was_made_by_moorage or is_gone or remote_copies.is_withdrawn(self.branches, parent):
            return self._where_it_was_merged(parent, record, child_record)
        # Any other may be a branch that goes on after a merge. A forge's squash or rebase is the end of one.
        if self.branches.upstream_of(parent):
            return self._where_it_was_merged(parent, record, child_record, only_as_a_copy=True)
        return None

    def _where_it_landed(self, parent: str, was_made_by_moorage: bool) -> str | None:
        landing = self._landing_that_delivered(parent)
        if landing is None:
            return None
        target_tip = self.branches.tips.get(f"refs/heads/{landing.target}")
        if target_tip and not landing_records.is_held_by(self.child.root, landing, target_tip):
            return None  # The landing has been taken back.
        parent_tip = self.branches.tips.get(f"refs/heads/{parent}")
        was_in_a_worktree = workspaces.get(self.db, landing.workspace_id).source == "git-worktree"
        if landing.created_at >= self.child.created_at and (was_in_a_worktree or parent_tip is None):
            return landing.target
        if was_made_by_moorage and parent_tip == landing.head:
            return landing.target
        return None

    def _landing_that_delivered(self, parent: str) -> Landing | None:
        """Its last landing on its own target, or on one that was its target then. A backport is neither."""
        targets = {self.target_of(parent), self.branches.default}
        record = store.last_worktree_on(self.db, self.child.project_id, parent)
        if record:
            targets.update(point.source for point in fork_points.of(self.db, self.child.root, record))
        landings = landing_records.landed_from(self.db, self.child.project_id, parent)
        return next((landing for landing in landings if landing.target in targets), None)

    def _where_it_was_merged(
        self,
        parent: str,
        record: WorktreeRecord | None,
        child_record: WorktreeRecord,
        *,
        only_as_a_copy: bool = False,
    ) -> str | None:
        """For a parent that was merged, rebased or squashed with git, or by a forge."""
        root = self.child.root
        last_tip = self._last_tip(parent, child_record)
        points = fork_points.of(self.db, root, record) if record else []
        if last_tip is None or last_tip in {point.commit for point in points}:
            return None  # It has no commit of its own yet.
        # The commits of a branch that was deleted unmerged are the parent's own, so they must be there too.
        lasting = {point.holder for point in points if self.branches.has(point.holder)}
        for name, tip in self._targets_in_turn(parent, child_record):
            lasting.add(name)
            if objects.is_ancestor(root, last_tip, tip):
                is_delivered = not only_as_a_copy and deliveries.is_merged_work(root, parent, last_tip, tip)
            else:
                lower_ends = deliveries.lower_ends(points, lasting)
                is_withdrawn = remote_copies.is_withdrawn(self.branches, parent)
                is_delivered = bool(
                    deliveries.copy_in(root, last_tip, tip, lower_ends, is_withdrawn=is_withdrawn)
                )
            if is_delivered:
                self._merged_tips[parent] = last_tip
                return name
        return None

    def _targets_in_turn(self, parent: str, child_record: WorktreeRecord) -> Iterator[tuple[str, str]]:
        """The parent's target with its tip, and while that one has ended, the next. A forge goes on the same way."""
        passed = {parent}
        name = self.target_of(parent)
        while name not in passed:
            passed.add(name)
            heir = self.where_it_was_delivered(name, child_record)
            is_there = self.branches.has(name)
            if (is_there or heir) and (tip := self._last_tip(name, child_record)):
                yield name, tip
            if is_there and not heir:
                return
            name = heir or self.target_of(name)

    def _last_tip(self, branch: str, child_record: WorktreeRecord) -> str | None:
        root = self.child.root
        as_last_seen = self.branches._replace(tips={**self.branches.tips, **self.branches.withdrawn})
        if as_last_seen.has(branch):
            return named(root, branch, as_last_seen).tip
        record = store.last_worktree_on(self.db, self.child.project_id, branch)
        if record and record.head:
            return record.head
        points = fork_points.of(self.db, root, child_record)
        taken = [point.commit for point in points if point.source == branch]
        return next(reversed(taken), None)

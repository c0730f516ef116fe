"""Which commits are a branch's own: the one answer that diff, sync, landing and cleanup use.

A commit that a branch has and its target lacks is the branch's own, unless it has landed under another id, here
or on a forge, or the branch has taken it in from another branch (see `origins`). The newest commits that are not its
own are its *fork points*, so a rebase of the own commits is `git rebase --onto TARGET FORK_POINT`. As in git, patch
ids then pass over a commit that the target has a copy of: see `vcs/combining.py`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mcp_server.base.database import Database
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, combining, merged_away, objects, refs
from mcp_server.vcs.combining import Conflict
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.run import Where
from mcp_server.workspaces import deliveries, fork_points, landing_records, store
from mcp_server.workspaces.changes import remote_copies, targets
from mcp_server.workspaces.changes.origins import Origins
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.fork_points import ForkPoint


class LandedRange(NamedTuple):
    """The commits that one landing took: those under `head`, and not under its fork points."""

    head: str
    fork_points: Sequence[str]


@dataclass(frozen=True)
class OwnCommits:
    folder: Where
    head: str
    tip: str
    """The target's."""
    commits: list[Commit]
    """Oldest first."""
    fork_points: tuple[str, ...] = ()
    """The newest commits under `head` that are neither its own nor the target's."""
    left_out: Sequence[Commit] = ()
    """The commits under the fork points that have not landed: a parent's, or those that the target has dropped."""
    rewritten: tuple[str, ...] = ()
    """The newest commits under `tip` that the branch once had, and has amended or dropped."""

    @property
    def known_head(self) -> str:
        """What to merge in place of the head, so that git brings back nothing that the branch has rewritten."""
        return combining.knowing(self.folder, self.head, self.rewritten)

    @cached_property
    def known_tip(self) -> str:
        """What to merge with in place of the tip, so that git sees only the branch's own changes."""
        in_its_files = merged_away.remaining(self.folder, self.fork_points, self.commits)
        return combining.knowing(self.folder, self.tip, in_its_files)

    @property
    def upstream(self) -> str:
        """What to give a rebase as the upstream, so that it sees only the own commits."""
        return combining.knowing(self.folder, self.tip, self.fork_points)

    @property
    def is_current(self) -> bool:
        """Whether the branch's files are the target's with its own changes, and no others."""
        if not objects.is_ancestor(self.folder, self.tip, self.head):
            return False
        if not self.fork_points:
            return True
        try:
            return self.merged_tree() == objects.tree_of(self.folder, self.head)
        except Conflict:
            return False

    def merged_tree(self) -> str:
        """The target's files with the branch's own changes. Raises Conflict."""
        return combining.merged_tree(self.folder, self.known_head, self.known_tip)

    def synced_by_merge(self, message: str) -> str:
        """The commit that merges the target into the branch. Raises Conflict."""
        return objects.commit(self.folder, self.merged_tree(), (self.head, self.tip), message)


def of(
    db: Database,
    folder: Where,
    workspace: Workspace,
    head: str,
    target: Target,
    *,
    besides: Sequence[str] = (),
    landing_with_it: Sequence[LandedRange] = (),
) -> OwnCommits:
    """The own commits under `head`, in this workspace. `besides` are further fork points."""
    ahead = []
    if head != target.tip:
        ahead = objects.commits(folder, head, target.tip)
    if not ahead:
        return OwnCommits(folder, head, target.tip, [])
    origins = Origins(db, folder, workspace, target, ahead)
    foreign = origins.taken_in() | origins.under(besides)
    landed = origins.under(origins.delivered) & foreign
    for landed_range in [*_landed_ranges(db, folder, workspace, target, ahead), *landing_with_it]:
        passed_over = origins.under(landed_range.fork_points)
        # If that landing passed over commits that are own here, its head cannot be a fork point without hiding those.
        if passed_over <= foreign:
            with_its_ancestors = origins.under([landed_range.head])
            foreign |= with_its_ancestors
            landed |= with_its_ancestors - passed_over
    copied = origins.delivered_as_copies(foreign)
    foreign |= copied
    landed |= copied
    if not foreign <= landed:  # A parent that was rebased still has its commits, under other ids.
        landed |= objects.repeated_in(folder, head, target.tip)
    return _split(folder, head, target.tip, ahead, foreign, landed)


def _split(
    folder: Where, head: str, tip: str, ahead: list[Commit], foreign: Collection[str], landed: Collection[str]
) -> OwnCommits:
    not_own = [commit for commit in ahead if commit.id in foreign]
    return OwnCommits(
        folder,
        head,
        tip,
        commits=[commit for commit in ahead if commit.id not in foreign],
        fork_points=newest_of(not_own),
        left_out=[commit for commit in not_own if commit.id not in landed],
    )


def newest_of(commits: Sequence[Commit]) -> tuple[str, ...]:
    """Those that no other of them has as a parent."""
    under_another = {parent for commit in commits for parent in commit.parents}
    return tuple(commit.id for commit in commits if commit.id not in under_another)


def is_delivered(db: Database, workspace: Workspace, own: OwnCommits, target: Target) -> bool:
    """Whether the branch has made commits, and the target has them all, with any that others have pushed to it."""
    branch = checkouts.branch_in_use(workspace.git_dir)
    if own.commits or branch is None or branch == target.name or targets.LASTING_NAME.fullmatch(branch):
        return False
    root = workspace.root
    record = store.worktree(db, workspace.id)
    taken_in = [point.commit for point in fork_points.of(db, root, record)]
    if own.head in (*taken_in, *(commit.id for commit in own.left_out)):
        return False
    if not own.fork_points and not deliveries.is_merged_work(root, branch, own.head, own.tip):
        return False
    copy = remote_copies.find_live(root, target.branches, branch)
    if copy is None or not remote_copies.unseen_commits(root, branch, copy.tip):
        return True
    return not of(db, own.folder, workspace, copy.tip, target).commits


def _landed_ranges(
    db: Database, folder: Where, workspace: Workspace, target: Target, ahead: list[Commit]
) -> list[LandedRange]:
    """What has landed of these commits, from whichever worktree, and is still on the target. Oldest first."""
    landings = landing_records.landed_among(db, workspace.project_id, [commit.id for commit in ahead])
    return [
        LandedRange(landing.head, landing_records.lower_ends(db, landing))
        for landing in landings
        if landing_records.is_held_by(folder, landing, target.tip)
    ]


def for_a_merge(db: Database, workspace: Workspace, own: OwnCommits, target: Target) -> OwnCommits:
    """The same branch as a sync by merge must see it: with the left-out commits that their own branch still has.

    A merge can leave a commit out only by reverting it. Once that branch had landed, the revert would be this one's
    own work, and would take the commit off the target. So its changes stay, and only a landing leaves them out.
    """
    if not own.left_out:
        return own
    ahead = objects.commits(own.folder, own.head, own.tip)
    on_other_branches = Origins(db, own.folder, workspace, target, ahead).on_other_branches()
    if on_other_branches.isdisjoint(commit.id for commit in own.left_out):
        return own
    return OwnCommits(own.folder, own.head, own.tip, ahead)


def record_sync(db: Database, workspace: Workspace, target_name: str, tip: str) -> None:
    """Note that the worktree's branch has taken in this commit of its target, and stands on that target now."""
    if workspace.source != "git-worktree":
        return
    record = store.worktree(db, workspace.id)
    points = [*fork_points.of(db, workspace.root, record), ForkPoint(target_name, tip)]
    has_no_commits = refs.commit_of(workspace.root, "HEAD") == tip
    is_on_its_branch = record.branch in (None, checkouts.branch_in_use(workspace.git_dir))
    has_new_target = record.base_ref is None or refs.local_name(record.base_ref) != target_name
    with db.transaction():
        fork_points.add(db, workspace.id, points)
        if has_new_target and is_on_its_branch:
            store.record(db, workspace.id, base_ref=f"refs/heads/{target_name}")
        if record.base_commit and has_no_commits:
            store.record(db, workspace.id, base_commit=tip)

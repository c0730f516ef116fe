"""Which commits are a branch's own: the one answer that diff, sync, landing and cleanup use.

A commit that a branch has and its target lacks is the branch's own, unless it lies under a *fork point*:

- a commit that the branch was cut from, or took in by a sync. These are recorded;
- a commit that has landed on the target, under whatever id;
- a commit that the target has been at since the worktree was made, and has dropped. Git's log of the target tells.

So a rebase of the own commits is `git rebase --onto TARGET FORK_POINT`. As in git, patch ids then pass over a
commit that the target has a copy of: see `vcs/combining.py`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mcp_server.base.database import Database
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import combining, objects, reflog, refs
from mcp_server.vcs.combining import Conflict
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.run import Where
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces import fork_points, store
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.fork_points import ForkPoint
from mcp_server.workspaces.landing import store as landing_records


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

    @cached_property
    def known_tip(self) -> str:
        """What to give git as the upstream, so that it sees only the own commits."""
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
        return combining.merged_tree(self.folder, self.head, self.known_tip)

    def synced_by_merge(self, message: str) -> str:
        """The commit that merges the target into the branch. Raises Conflict."""
        return objects.commit(self.folder, self.merged_tree(), (self.head, self.tip), message)


def of(
    db: Database, folder: Where, workspace: Workspace, head: str, target: Target, besides: Sequence[str] = ()
) -> OwnCommits:
    """The own commits under `head`, in this workspace. `besides` are further fork points."""
    ahead = objects.commits(folder, head, target.tip) if head != target.tip else []
    if not ahead:
        return OwnCommits(folder, head, target.tip, [])
    landed = _landed_heads(db, folder, workspace, target, ahead)
    taken_in = [*_Origins(db, folder, workspace, target).taken_in(ahead), *besides]
    if not landed and not taken_in:
        return OwnCommits(folder, head, target.tip, ahead)
    unlanded_ids = objects.commit_ids(folder, [head], [target.tip, *landed])
    own_ids = objects.commit_ids(folder, [head], [target.tip, *landed, *taken_in])
    foreign = [commit for commit in ahead if commit.id not in own_ids]
    under_foreign = {parent for commit in foreign for parent in commit.parents}
    return OwnCommits(
        folder,
        head,
        target.tip,
        commits=[commit for commit in ahead if commit.id in own_ids],
        fork_points=tuple(commit.id for commit in foreign if commit.id not in under_foreign),
        left_out=[commit for commit in foreign if commit.id in unlanded_ids],
    )


def record_sync(db: Database, workspace: Workspace, target_name: str, tip: str) -> None:
    """Note that the worktree's branch has taken in this commit of its target, and stands on that target now."""
    if workspace.source != "git-worktree":
        return
    record = store.worktree(db, workspace.id)
    points = [*fork_points.of(db, workspace.root, record), ForkPoint(target_name, tip)]
    has_no_commits = refs.commit_of(workspace.root, "HEAD") == tip
    with db.transaction():
        fork_points.add(db, workspace.id, points)
        if record.base_ref is None or refs.local_name(record.base_ref) != target_name:
            store.record(db, workspace.id, base_ref=f"refs/heads/{target_name}")
        if record.base_commit and has_no_commits:
            store.record(db, workspace.id, base_commit=tip)


def _landed_heads(
    db: Database, folder: Where, workspace: Workspace, target: Target, ahead: list[Commit]
) -> list[str]:
    """The commits that have landed, from whichever worktree, and whose landing the target still holds."""
    landings = landing_records.landed_among(db, workspace.project_id, [commit.id for commit in ahead])
    landed_as = {landing.commit_id for landing in landings if landing.commit_id}
    if not landed_as:
        return []
    held = {commit_id for commit_id in landed_as if objects.is_ancestor(folder, commit_id, target.tip)}
    return [landing.head for landing in landings if landing.commit_id in held]


@dataclass(frozen=True)
class _Origins:
    """What one worktree's branch has taken in from other branches."""

    db: Database
    folder: Where
    workspace: Workspace
    target: Target

    def taken_in(self, ahead: list[Commit]) -> list[str]:
        """The commits that it took from another branch, and that the target lacks."""
        # Where the branch meets the target is on the target. That is the usual fork point, and needs no further look.
        on_target = {parent for commit in ahead for parent in commit.parents} - {
            commit.id for commit in ahead
        }
        candidates = dict.fromkeys([*self._recorded_and_still_foreign(), *self._dropped_by_target()])
        elsewhere = objects.commit_ids(self.folder, candidates.keys() - on_target, [self.target.tip])
        return [
            commit_id
            for commit_id in candidates
            if commit_id in elsewhere and not self._holds_work(commit_id)
        ]

    @cached_property
    def _record(self) -> store.WorktreeRecord:
        return store.worktree(self.db, self.workspace.id)

    @cached_property
    def _recorded(self) -> list[ForkPoint]:
        return fork_points.of(self.db, self.target.root, self._record)

    def _recorded_and_still_foreign(self) -> Iterable[str]:
        """The commits of a parent that was deleted unmerged exist nowhere else, so they become the child's own."""
        branches = self.target.branches
        names = {refs.local_name(ref) for ref in branches.tips}
        return [point.commit for point in self._recorded if point.source in names or not point.source]

    def _dropped_by_target(self) -> Iterable[str]:
        """What the target dropped before the worktree was made may have been moved to this branch on purpose."""
        if self.workspace.source != "git-worktree" or not self.target.abandoned_tips:
            return []
        made_at = int(Path(f"{self.workspace.git_dir}/commondir").stat().st_mtime)
        return [tip.commit for tip in self.target.abandoned_tips if tip.until >= made_at]

    def _holds_work(self, commit_id: str) -> bool:
        """Whether the commit leads to this worktree's own work, as a landing that was taken back does."""
        return not self._work.isdisjoint(objects.commit_ids(self.folder, [commit_id], [self.target.tip]))

    @cached_property
    def _work(self) -> set[str]:
        """The commits that were made in this worktree, that it began with as its own, or that it landed as."""
        recorded = {point.commit for point in self._recorded}
        work: set[str] = set()
        git_dir = self.workspace.git_dir
        if git_dir and self.workspace.source == "git-worktree" and git_dir.is_dir():
            moves = reflog.read(WorkingTree(git_dir, git_dir))
            work |= reflog.made(moves) - recorded
            if moves and self._record.branch:
                work |= objects.commit_ids(self.folder, [moves[0].new], [self.target.tip, *recorded])
        landings = landing_records.latest(self.db, "workspace_id", self.workspace.id)
        work |= {
            landing.commit_id
            for landing in landings
            if landing.commit_id and landing.commit_id != landing.onto and landing.target == self.target.name
        }
        return work

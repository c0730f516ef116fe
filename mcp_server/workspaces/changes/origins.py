"""Where the commits came from that a branch has and its target lacks.

A branch has taken a commit in from elsewhere if the commit lies under:

- a recorded fork point, which the branch was cut from or synced with;
- the branch that is its usual target, when another target is named;
- a commit that the target has been at since the worktree was made, and has dropped. Git's log of the target tells.

The worktree's own work never counts so, wherever it has been since. A landing that is taken back thus leaves its
commits the branch's own. It ends being its own only by a landing, or once the target has a copy of it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from mcp_server.base.database import Database
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs import checkouts, objects, reflog, refs
from mcp_server.vcs.objects import Commit
from mcp_server.vcs.run import Where
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces import deliveries, fork_points, landing_records, store
from mcp_server.workspaces.changes import remote_copies, targets
from mcp_server.workspaces.changes.remote_copies import RemoteCopy
from mcp_server.workspaces.changes.targets import Target
from mcp_server.workspaces.fork_points import DELIVERED, ForkPoint
from mcp_server.workspaces.landing_records import Landing

MOST_TIPS_COMPARED = 10


@dataclass(frozen=True)
class Origins:
    db: Database
    folder: Where
    workspace: Workspace
    target: Target
    ahead: list[Commit]
    """The commits in question, parents first. The last is the branch's head."""

    def taken_in(self) -> set[str]:
        sources = [*self._recorded_and_still_foreign(), *self._usual_target(), *self._dropped_by_target()]
        reached = self.under(sources)
        if not reached:
            return set()
        return reached - self._work_and_what_builds_on_it()

    def on_other_branches(self) -> set[str]:
        """Those that a branch which it was cut from, other than the target, still has and has not delivered."""
        names = {point.source for point in self._recorded} - {self.target.name, self._branch}
        branches = self.target.branches
        tips = [
            targets.named(self.target.root, name, branches).tip
            for name in names
            if branches.has(name) and not targets.is_delivered(self.db, self.workspace, branches, name)
        ]
        by_id = [point.commit for point in self._recorded if not point.source]
        return self.under([*tips, *by_id, *self._usual_target()])

    @property
    def delivered(self) -> list[str]:
        """The fork points on parents that have since been landed or merged."""
        points = [point for point in self._recorded if point.source.startswith(DELIVERED)]
        return [point.commit for point in points if self._is_anothers(point)]

    def delivered_as_copies(self, foreign: set[str]) -> set[str]:
        """Those, beyond `foreign`, that git or a forge has squashed or rebased into the target."""
        own = [commit for commit in self.ahead if commit.id not in foreign]
        if not own or self._branch == self.target.name:
            return set()
        holders = self._holders(own[-1])
        if not holders:
            return set()
        root = self.target.root
        lower_ends = sorted({parent for commit in own for parent in commit.parents} & foreign)
        is_withdrawn = remote_copies.is_withdrawn(self.target.branches, self._branch)
        for candidate, holder in product(self._tips_that_may_be_delivered(own), holders):
            if holder != self.target.tip and objects.is_ancestor(root, candidate, holder):
                return self.under([candidate]) - foreign
            match = deliveries.copy_in(root, candidate, holder, lower_ends, is_withdrawn=is_withdrawn)
            # A larger commit that happens to make the same edit is no squash of a branch that nobody else has seen.
            if match and (not match.has_more or self._remote_copy or is_withdrawn):
                return self.under([candidate]) - foreign
        return set()

    def _holders(self, newest: Commit) -> list[str]:
        """The commits that may hold the branch's work: the target's, and a delivered parent's that it went into."""
        root = self.target.root
        tip = self.target.tip
        holders = []
        if len(newest.parents) > 1 or self._has_target_touched_its_files():
            holders.append(tip)
        for parents_tip in self.delivered[-1:]:
            if parents_tip in self._ids or parents_tip in self._meeting_points:
                continue
            if objects.is_ancestor(root, parents_tip, tip) or deliveries.copy_in(root, parents_tip, tip):
                holders.append(parents_tip)
        return holders

    def _has_target_touched_its_files(self) -> bool:
        """A cheap test, which spares most branches the search for a squash."""
        tip = self.target.tip
        if tip in self._meeting_points:
            return False
        head = self.ahead[-1].id
        theirs = objects.paths_changed_by_commits(self.folder, tip, head)
        return bool(theirs) and not theirs.isdisjoint(
            objects.paths_changed_by_commits(self.folder, head, tip)
        )

    def _tips_that_may_be_delivered(self, own: list[Commit]) -> list[str]:
        """Newest first. A forge merges what was pushed, and the branch may have gone on since."""
        newest_first = [commit.id for commit in reversed(own)]
        if remote_copies.was_pruned(self.target.branches, self._branch):
            return newest_first[:MOST_TIPS_COMPARED]
        copy = self._remote_copy
        if copy is None:
            return newest_first[:1]
        pushed = {copy.tip, *remote_copies.past_tips(self.target.root, copy.ref)}
        tips = [commit for commit in newest_first[1:] if commit in pushed]
        if copy.tip not in self._ids and not self.under([copy.tip]).isdisjoint(newest_first):
            tips.insert(0, copy.tip)  # Somebody else has pushed to it.
        return [newest_first[0], *tips][:MOST_TIPS_COMPARED]

    @cached_property
    def _remote_copy(self) -> RemoteCopy | None:
        return remote_copies.find(self.target.root, self.target.branches, self._branch)

    def under(self, tips: Iterable[str]) -> set[str]:
        """Those of the commits in question that any of these leads to."""
        # Where the branch meets the target is the usual fork point, and leads to none.
        elsewhere = set(tips) - self._meeting_points
        if not elsewhere:
            return set()
        return self._ids - objects.commit_ids(self.folder, [self.ahead[-1].id], [self.target.tip, *elsewhere])

    @cached_property
    def _ids(self) -> set[str]:
        return {commit.id for commit in self.ahead}

    @cached_property
    def _meeting_points(self) -> set[str]:
        return {parent for commit in self.ahead for parent in commit.parents} - self._ids

    @cached_property
    def _record(self) -> store.WorktreeRecord:
        return store.worktree(self.db, self.workspace.id)

    @cached_property
    def _recorded(self) -> list[ForkPoint]:
        return fork_points.of(self.db, self.target.root, self._record)

    def _recorded_and_still_foreign(self) -> list[str]:
        points = [point for point in self._recorded if point.commit not in self._meeting_points]
        if not points:
            return []
        off_target = objects.commit_ids(self.folder, [point.commit for point in points], [self.target.tip])
        return [point.commit for point in points if point.commit in off_target and self._is_anothers(point)]

    def _is_anothers(self, point: ForkPoint) -> bool:
        """The commits of a branch that was deleted unmerged exist nowhere else, so they become this one's own."""
        root = self.target.root
        if point.source == DELIVERED:
            return point.commit not in self._undone
        if point.source.startswith(DELIVERED):
            return self._lives_on(point.holder)
        if not point.source:
            holders = refs.containing(root, point.commit, "refs/heads", "refs/remotes", "refs/tags")
            return any(refs.local_name(ref) != self._branch for ref in holders)
        sources = [ref for ref in self.target.branches.tips if refs.local_name(ref) == point.source]
        if not sources:
            return self._lives_on(point.source)
        return any(not refs.has_never_held(root, ref, point.commit) for ref in sources)

    @cached_property
    def _default(self) -> Target | None:
        branches = self.target.branches
        if self.target.name == branches.default:
            return self.target
        if branches.default and branches.has(branches.default):
            return targets.named(self.target.root, branches.default, branches)
        return None

    @cached_property
    def _undone(self) -> set[str]:
        """The fork points that were delivered to the default branch, which has been reset to undo that."""
        default = self._default
        if default is None or not default.abandoned_tips:
            return set()
        points = [point.commit for point in self._recorded if point.source == DELIVERED]
        held = [commit for commit in points if self._is_in(commit, default.tip, points)]
        missing = objects.commit_ids(self.folder, points, [default.tip, *held]).intersection(points)
        for commit, past in product(missing, default.abandoned_tips[:MOST_TIPS_COMPARED]):
            if self._is_in(commit, past.commit, points):
                return missing
        parents = {point.source for point in self._recorded if point.commit in missing}
        for parent in parents:
            landings = landing_records.landed_from(self.db, self.workspace.project_id, parent)
            if landings and self._was_undone(landings[0]):
                return missing
        return set()

    def _is_in(self, commit: str, tip: str, points: list[str]) -> bool:
        """Whether `tip` has a delivered fork point, or a copy of what it adds to the others."""
        root = self.target.root
        if objects.is_ancestor(root, commit, tip):
            return True
        lower_ends = [point for point in points if point != commit]
        return deliveries.copy_in(root, commit, tip, lower_ends) is not None

    def _was_undone(self, landing: Landing) -> bool:
        default = self._default
        if default is None or landing.target != default.name or not default.abandoned_tips:
            return False
        return not landing_records.is_held_by(self.folder, landing, default.tip)

    def _lives_on(self, branch: str, passed: tuple[str, ...] = ()) -> bool:
        """Whether the branch exists, or has landed on one that lives on."""
        if self.target.branches.has(branch):
            return True
        if branch in passed:
            return False
        landings = landing_records.landed_from(self.db, self.workspace.project_id, branch)
        heirs = {landing.target for landing in landings if not self._was_undone(landing)}
        heirs.add(refs.new_name_of(self.target.root, branch) or branch)
        return any(self._lives_on(heir, (*passed, branch)) for heir in heirs)

    @cached_property
    def _branch(self) -> str | None:
        return checkouts.branch_in_use(self.workspace.git_dir)

    def _usual_target(self) -> list[str]:
        if not self.target.is_asked_for:
            return []
        branches = self.target.branches
        name = targets.name_for(self.db, self.workspace, branches)
        if name in (self.target.name, self._branch):
            return []
        return [tip for ref, tip in branches.tips.items() if refs.local_name(ref) == name]

    def _dropped_by_target(self) -> list[str]:
        """What the target dropped before the worktree was made may have been moved to this branch on purpose."""
        if self._git_dir is None or not self.target.abandoned_tips:
            return []
        made_at = int((self._git_dir / "commondir").stat().st_mtime)
        return [tip.commit for tip in self.target.abandoned_tips if tip.until >= made_at]

    @cached_property
    def _git_dir(self) -> Path | None:
        """None for the primary, and for a worktree that has been removed while its landing waited."""
        git_dir = self.workspace.git_dir
        if self.workspace.source == "git-worktree" and git_dir and git_dir.is_dir():
            return git_dir
        return None

    def _work_and_what_builds_on_it(self) -> set[str]:
        work = self._made_here() | self._landed_from_here()
        for commit in self.ahead:
            if not work.isdisjoint(commit.parents):
                work.add(commit.id)
        return work

    def _made_here(self) -> set[str]:
        """By git's log of the worktree: the commits that were made there, and those that it began with as its own."""
        if self._git_dir is None:
            return set()
        moves = reflog.read(WorkingTree(self._git_dir, self._git_dir))
        recorded = [point.commit for point in self._recorded]
        made = (reflog.made(moves) & self._ids).difference(recorded)
        # Of the commits that a sync has rebased, the log names only the last.
        plain = {commit.id for commit in self.ahead if len(commit.parents) == 1}
        rebased = [
            move.new for move in moves if move.message.startswith("moorage: sync") and move.new in plain
        ]
        began_with = [move.new for move in moves[:1] if self._record.branch]
        return made | (self.under([*rebased, *began_with]) - self.under(recorded))

    def _landed_from_here(self) -> set[str]:
        """The commits that this worktree's landings took, and those that they became on this target."""
        work: set[str] = set()
        for landing in landing_records.latest(self.db, "workspace_id", self.workspace.id):
            if landing.state != "landed" or landing.commit_id is None or landing.onto is None:
                continue
            tips = {landing.head} & self._ids
            if landing.target == self.target.name:
                tips |= {landing.commit_id} & self._ids
            if tips:
                before = landing_records.lower_ends(self.db, landing)
                work |= self.under(tips) - self.under(before)
        return work

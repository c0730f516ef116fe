"""The steps of a sequence. Whatever their order, these hold:

- a tree that Moorage moves a target to passes the check in a fresh clone (`landing.py`);
- the target gains only the branch's own changes (`landing.py`);
- where `git rebase --onto TARGET FORK_POINT` succeeds, so does Moorage, with the same tree (also `syncing.py`);
- what Moorage overwrites or removes can still be had (`scene.py`).
"""

from functools import partial
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.promises import landing, losses, other_writer, plain_git, project
from tests.promises.scene import Branch, Scene
from tests.promises.situations import SITUATIONS, SUBMODULE
from tests.promises.syncing import Sync
from tests.support.repos import git

# Some are listed again to make them likelier: these get in each other's way, and leave the check passing.
_COMMON = ["add a file", "edit the top of a", "edit the top of a", "edit the end of a", "edit b"] * 2
_ON_MAIN = [
    *_COMMON,
    "delete b",
    "edit the guide",
    "edit the schema",
    "edit the local file",
    "raise the left flag",
]
_ON_A_BRANCH = [
    *_COMMON,
    "break the schema",
    *(change for change in project.CHANGES if change != "edit the local file"),
]

changes = st.sampled_from(_ON_A_BRANCH)
acts = st.tuples(st.sampled_from(["commit to main", *other_writer.ACTS]), st.sampled_from(_ON_MAIN))
"""What the other writer does, and with which change."""
perhaps_an_act = st.none() | acts
contested_changes = st.sampled_from(["edit the top of a", "edit b"])
sync_strategies = st.sampled_from([None, None, "merge"])
landing_strategies = st.sampled_from(["rebase", "squash", "merge"])
numbers = st.integers(0, 3)
"""Picks a worktree or a checkpoint, counting back from the newest."""


class DailyWork(RuleBasedStateMachine):
    """Hypothesis switches some rules off in each sequence. Syncs and landings have three, so few lack both."""

    def __init__(self, folder, templates, tally):
        super().__init__()
        self.open_scene = partial(Scene, folder, templates)
        self.tally = tally
        self.scene = None
        self.made = 0
        self.has_synced_or_landed = False

    @initialize(
        situations=st.lists(st.sampled_from(SITUATIONS), max_size=3, unique=True),
        first=acts,
        change=changes,
        child=st.none() | changes,
    )
    def begin(self, situations, first, change, child):
        self.scene = self.open_scene(situations)
        self.tally["sequences"] += 1
        self._act(first)
        self.new(change)
        if child:
            self.stack(0, child)

    def teardown(self):
        self.tally["sequences with a sync or a landing"] += self.has_synced_or_landed
        if self.scene:
            self.scene.close()

    @rule(change=changes)
    def new(self, change):
        self._create("main", change)
        self.tally["new"] += 1

    @rule(number=numbers, change=changes)
    def stack(self, number, change):
        parent = self._pick(number)
        if git(parent.root, "rev-parse", "HEAD") == parent.fork_point:
            self._commit(
                parent, "add a file"
            )  # On a parent with no work, the target would be open to debate.
        self._create(parent.name, change)
        self.tally["stack"] += 1

    @rule(number=numbers, change=changes, staged=st.booleans())
    def edit(self, number, change, staged):
        branch = self._pick(number)
        self.scene.change(branch.root, change)
        if staged:
            git(branch.root, "add", "-A", "--sparse", "--", ".", f":!{SUBMODULE}")
        self.tally["edit"] += 1

    @rule(number=numbers, change=changes)
    def commit(self, number, change):
        self._commit(self._pick(number), change)
        self.tally["commit"] += 1

    @rule(number=numbers, change=changes, how=st.sampled_from(["amend", "rebase"]))
    def rewrite(self, number, change, how):
        """With plain git, and by preference a branch that has children."""
        targets = {branch.target for branch in self.scene.branches}
        parents = [branch for branch in self.scene.branches if branch.name in targets]
        branch = self._pick(number, parents)
        if how == "amend" and git(branch.root, "rev-parse", "HEAD") != branch.fork_point:
            self._commit(branch, change, "--amend")
        else:
            self._commit(branch, change)
            self._rebase_by_hand(branch)
        self.tally[f"rewrite: {how}"] += 1

    @rule(act=acts)
    def another_writer(self, act):
        self._act(act)

    @rule(number=numbers, first=perhaps_an_act, strategy=sync_strategies)
    def sync(self, number, first, strategy):
        self._count_sync(self._prepare_sync(number, first, strategy).plain())

    @rule(
        number=numbers,
        rival=contested_changes,
        committed=st.sampled_from([True, True, False]),
        strategy=sync_strategies,
        meanwhile=perhaps_an_act,
        abort=st.booleans(),
    )
    def sync_a_conflict(self, number, rival, committed, strategy, meanwhile, abort):
        """The branch and main first make the same kind of change."""
        root = self._pick(number).root
        self.scene.change(root, rival)
        if committed:
            self.scene.commit(root, "A contested change")
        sync = self._prepare_sync(number, ("commit to main", rival), strategy)
        self._count_sync(sync.resolving(partial(self._act, meanwhile), abort=abort))

    @rule(number=numbers, act=acts, strategy=sync_strategies)
    def sync_after_another_writer(self, number, act, strategy):
        self._count_sync(self._prepare_sync(number, act, strategy).resolving(lambda: None, abort=False))

    @rule(number=numbers)
    def land(self, number):
        self._land(self._pick(number), None)

    @rule(number=numbers, strategy=landing_strategies, cleanup=st.booleans())
    def land_by(self, number, strategy, cleanup):
        branch = self._pick(number)
        state = self._land(branch, strategy)
        if state == "landed" and cleanup:
            self._clean_up(branch, preserve=False)

    @rule(number=numbers, strategy=landing_strategies, meanwhile=acts)
    def land_beside_another_writer(self, number, strategy, meanwhile):
        self._land(self._pick(number), strategy, partial(self._act, meanwhile))

    @rule(number=numbers, age=numbers, change=changes, of_a_wreck=st.booleans())
    def undo(self, number, age, change, of_a_wreck):
        branch = self._pick(number)
        self._remember(branch)
        if of_a_wreck:
            self.scene.change(branch.root, change)
            self._wreck_and_undo(branch)
        else:
            self._go_back(branch, age, change)

    @rule(number=numbers, preserve=st.sampled_from([True, True, False]))
    def cleanup(self, number, preserve):
        self._clean_up(self._pick(number), preserve)

    def _go_back(self, branch, age, change):
        """Go back to a checkpoint, from a state that no checkpoint has yet."""
        scene = self.scene
        saved = scene.call("workspace.checkpoints", workspaceId=branch.workspace_id)["checkpoints"]
        reachable = [checkpoint for checkpoint in saved if checkpoint["head"] in branch.earlier_fork_points]
        checkpoint = reachable[age % len(reachable)]
        scene.change(branch.root, change)
        contents = scene.contents()
        staged = scene.staged_contents(branch)
        scene.call(
            "workspace.undo", workspaceId=branch.workspace_id, checkpointId=checkpoint["id"], moveBranch=True
        )
        scene.require_nothing_lost(contents, staged)
        assert git(branch.root, "rev-parse", "HEAD") == checkpoint["head"], "the undo did not move the branch"
        branch.fork_point = branch.earlier_fork_points[checkpoint["head"]]
        scene.update_submodule(branch.root)
        self.tally["undo"] += 1

    def _wreck_and_undo(self, branch):
        there = {"workspaceId": branch.workspace_id}
        files = losses.files_in(branch.root)
        checkpoint = self.scene.call("workspace.checkpoint", **there)["checkpoint"]
        git(branch.root, "reset", "-q", "--hard")
        git(branch.root, "clean", "-qfdx")
        undone = self.scene.call("workspace.undo", **there, checkpointId=checkpoint["id"])
        differing = {path for path, _ in losses.files_in(branch.root).items() ^ files.items()}
        if differing and git(branch.root, "config", "core.sparseCheckout", check=False) == "true":
            # There an undo removes no committed file, and names it. What the reset took out of the cone stays out.
            differing -= set(undone["kept"]).difference(files)
            differing -= losses.left_out_by_git(branch.root, files)
        assert not differing, f"the undo did not bring the files back: {sorted(differing)}"
        self.tally["undo: of a wreck"] += 1

    def _pick(self, number, preferred=()):
        if not self.scene.branches:
            self.new("add a file")
        branches = preferred or self.scene.branches
        return branches[-1 - number % len(branches)]

    def _act(self, act):
        if act:
            name, change = act
            other_writer.ACTS[name](self.scene, change)
            self.tally[f"other writer: {name}"] += 1

    def _prepare_sync(self, number, first, strategy):
        self._act(first)
        branch = self._pick(number)
        self._remember(branch)
        return Sync(self.scene, branch, strategy)

    def _count_sync(self, outcome):
        self.has_synced_or_landed = True
        self.tally[f"sync: {outcome}"] += 1

    def _land(self, branch, strategy, meanwhile=None):
        self.scene.commit(branch.root, "The rest of the work")
        if git(branch.root, "rev-parse", "HEAD") == branch.fork_point:
            self._commit(branch, "add a file")
        state = landing.land(self.scene, branch, strategy, meanwhile)
        self.has_synced_or_landed = True
        self.tally[f"land: {state}"] += 1
        return state

    def _create(self, target, change):
        scene = self.scene
        self.made += 1
        name = f"topic-{self.made}"
        options = {}
        if "sparse worktrees" in scene.situations:
            options["sparsePaths"] = ["src"]
        made = scene.call("workspace.createWorktree", branch=name, baseRef=target, **options)["workspace"]
        tips = scene.tips()
        starts = (tips[target], tips.get(f"origin/{target}"))
        assert tips[name] in starts, f"a new branch does not start from the branch {target}"
        branch = Branch(name, made["id"], Path(made["root"]), target, fork_point=tips[name])
        scene.branches.append(branch)
        if "assume-unchanged" in scene.situations:
            git(branch.root, "update-index", "--assume-unchanged", project.LOCAL_FILE)
            project.set_line(branch.root / project.LOCAL_FILE, 7, scene.new_mark())
        self._commit(branch, change)

    def _commit(self, branch, change, *options):
        self.scene.change(branch.root, change)
        self.scene.commit(branch.root, f"On {branch.name}", *options)

    def _remember(self, branch):
        branch.earlier_fork_points[git(branch.root, "rev-parse", "HEAD")] = branch.fork_point

    def _rebase_by_hand(self, branch):
        if self.scene.holds_a_merge(branch):
            return
        tip = self.scene.tip_to_build_on(branch.target, self.scene.tips())
        if plain_git.succeeds(branch.root, "rebase", "--no-update-refs", "--onto", tip, branch.fork_point):
            branch.fork_point = tip
            self.scene.update_submodule(branch.root)
        else:
            plain_git.succeeds(branch.root, "rebase", "--abort")

    def _clean_up(self, branch, preserve):
        scene = self.scene
        there = {"workspaceId": branch.workspace_id}
        contents = scene.contents()
        staged = scene.staged_contents(branch)
        version = scene.call("workspace.inspectCleanup", **there)["checkVersion"]
        result = scene.attempt(
            "workspace.cleanup", **there, checkVersion=version, intent="remove-worktree", preserve=preserve
        )
        is_removed = bool(result.get("removed"))
        assert is_removed != branch.root.exists(), f"a cleanup says what is not so: {result}"
        assert is_removed or not preserve, f"a cleanup that preserves was refused: {result}"
        outcome = "refused"
        if is_removed:
            outcome = "removed"
            scene.branches.remove(branch)
            if git(scene.repo, "rev-parse", f"refs/heads/{branch.name}") == branch.fork_point:
                self._delete_if_childless(branch)
        scene.require_nothing_lost(contents, staged)
        self.tally[f"cleanup: {outcome}"] += 1

    def _delete_if_childless(self, branch):
        if all(other.target != branch.name for other in self.scene.branches):
            self.scene.attempt("workspace.deleteBranch", workspaceId=branch.workspace_id)

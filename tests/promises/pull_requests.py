"""Sequences of a team that merges stacks by pull request. After each `sync --all --fetch`, these hold:

- a branch has its target, its own changes and its reviewers', and no others: the tree that plain git gives;
- it conflicts only where plain git does, given the true fork point;
- a branch that was pushed, and not rewritten by hand, can be pushed with no force;
- just those that the forge has merged are called delivered, and the command that is given removes them;
- main is where its remote is, and no file's content is lost.
"""

import json
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.promises import plain_git, project
from tests.promises.scene import Branch, Scene
from tests.support.clients import moorage
from tests.support.forges import WAYS_TO_MERGE, PlainForge
from tests.support.repos import git

# Each writes a new mark, so no two branches ever make the same change.
changes = st.sampled_from(
    ["edit the top of a", "edit the top of a", "edit the end of a", "edit b", "add a file"]
)
numbers = st.integers(0, 3)
situations = st.lists(st.sampled_from(["rebase settings", "hooks", "a sparse primary"]), max_size=1)


@dataclass
class Request(Branch):
    known_remote: str | None = None
    """The last commit of its remote branch that it has pushed or taken in."""
    is_rewritten: bool = False
    """By hand, since that commit."""
    has_reviewers_edit: bool = False
    """Of an existing file, and not yet fetched."""
    is_delivered: bool = False


class ByPullRequest(RuleBasedStateMachine):
    def __init__(self, folder, templates, tally):
        super().__init__()
        self.open_scene = partial(Scene, folder, templates)
        self.tally = tally
        self.scene = None
        self.made = 0

    @initialize(situations=situations, first=changes, second=changes, third=changes, pushed=st.booleans())
    def begin(self, situations, first, second, third, pushed):
        self.scene = self.open_scene(situations)
        self.forge = PlainForge(self.scene.folder, self.scene.repo)
        self.tally["sequences"] += 1
        self._commit(self._create("main", first), second)
        self.stack(0, third, pushed)

    def teardown(self):
        if self.scene:
            self.scene.close()

    @rule(change=changes)
    def new(self, change):
        self._create("main", change)

    @rule(number=numbers, change=changes, pushed=st.booleans())
    def stack(self, number, change, pushed):
        child = self._create(self._pick(number).name, change)
        if pushed:
            self._push(child)

    @rule(number=numbers, change=changes, pushed=st.booleans())
    def commit(self, number, change, pushed):
        branch = self._pick(number)
        self._commit(branch, change)
        if pushed:
            self._push(branch)

    @rule(number=numbers, change=changes, pushed=st.booleans(), then_morning=st.booleans())
    def amend(self, number, change, pushed, then_morning):
        branch = self._pick(number)
        if plain_git.succeeds(branch.root, "rev-parse", "-q", "--verify", "HEAD^2"):
            self._commit(branch, change)
        self._commit(branch, change, "--amend")
        if branch.known_remote and not self._leads_to(self._head(branch), branch.known_remote):
            branch.is_rewritten = True
        self.tally["amend"] += 1
        if pushed:
            self._push(branch)
        if then_morning:
            self.morning(resolve=True)

    @rule(number=numbers, change=changes, then_morning=st.booleans())
    def review(self, number, change, then_morning):
        branch = self._pick(number)
        if branch.known_remote is None:
            self._push(branch)
        self._commit_on_the_forge(branch.name, change)
        branch.has_reviewers_edit |= change != "add a file"
        self.tally["a reviewer's push"] += 1
        if then_morning:
            self.morning(resolve=True)

    @rule(change=changes)
    def colleague(self, change):
        self._commit_on_the_forge("main", change)

    @rule(number=numbers, how=st.sampled_from(WAYS_TO_MERGE), delete=st.booleans())
    def merge(self, number, how, delete):
        """The lowest of a stack, if it is pushed whole and the forge finds no conflict."""
        branch = self._pick(number)
        while branch.target != "main":
            branch = self._named(branch.target)
        if not plain_git.succeeds(self.forge.bare, "merge-base", "--is-ancestor", branch.fork_point, "main"):
            return  # Its request would still show its parent's commits.
        self._push(branch)
        if not plain_git.succeeds(
            self.forge.bare, "merge-base", "--is-ancestor", self._head(branch), branch.name
        ):
            return
        try:
            # Git alone cannot know a squash that holds edits which it has never fetched and never can.
            self.forge.merge(branch.name, how, delete=delete and not branch.has_reviewers_edit)
        except AssertionError:
            plain_git.succeeds(self.forge.clone, "rebase", "--abort")
            git(self.forge.clone, "reset", "-q", "--hard")
            self.tally["the forge finds a conflict"] += 1
            return
        branch.is_delivered = True
        for other in self.scene.branches:
            if other.target == branch.name:
                other.target = "main"
        self.tally[f"the forge: {how}"] += 1

    @rule(number=numbers, how=st.sampled_from(WAYS_TO_MERGE), delete=st.booleans(), clean_up=st.booleans())
    def merge_overnight(self, number, how, delete, clean_up):
        self.merge(number, how, delete)
        self.morning(resolve=True, clean_up=clean_up)

    @rule(resolve=st.booleans(), clean_up=st.booleans())
    def morning(self, resolve, clean_up=False):
        scene = self.scene
        heads = scene.tips()
        contents = scene.contents()
        printed = self._command("sync", "--all", "--fetch", "--json")
        outcomes = {outcome["workspaceId"]: outcome for outcome in json.loads(printed)["worktrees"]}
        scene.require_nothing_lost(contents)
        assert scene.tips()["main"] == self.forge.tip("main"), "main was not brought up to its remote"
        assert not plain_git.uncommitted_paths(scene.repo), "main's files did not move with it"
        for branch in scene.branches:
            outcome = outcomes[branch.workspace_id]
            self.tally[f"morning: {outcome['state']}"] += 1
            assert (outcome["state"] == "delivered") == branch.is_delivered, f"{branch.name}: {outcome}"
            assert outcome.get("canCleanup", False) == branch.is_delivered, f"{branch.name}: {outcome}"
            if not branch.is_delivered:
                self._judge(branch, heads[branch.name], outcome)
        for branch in list(scene.branches):
            outcome = outcomes[branch.workspace_id]
            if branch.is_delivered and clean_up:
                self._command(*outcome["command"].split()[1:])
                assert not branch.root.exists(), "the command that was given did not remove it"
                scene.branches.remove(branch)
            elif outcome["state"] == "conflict" and resolve:
                self._resolve(branch)

    def _judge(self, branch, old_head, outcome):
        repo = self.scene.repo
        assert outcome["state"] in ("synced", "current", "conflict"), f"{branch.name}: {outcome}"
        branch.has_reviewers_edit = False
        head = self._head(branch)
        with_review = self._judge_review(branch, old_head, outcome)
        if with_review is None:
            return
        assert outcome["target"] == branch.target, f"{branch.name} has the wrong target: {outcome}"
        tip = self.scene.tip_to_build_on(branch.target, self.scene.tips())
        rebased = partial(plain_git.Rebased, repo, tip, branch.fork_point)
        trees = [rebased(with_review, as_one_commit=True).tree]
        may_be_rebased = branch.known_remote is None or branch.is_rewritten
        if may_be_rebased and not git(repo, "rev-list", "--merges", f"{branch.fork_point}..{old_head}"):
            trees.append(rebased(old_head, as_one_commit=False).tree)
        if outcome["state"] == "conflict":
            assert None in trees, f"{branch.name} has a false conflict: {outcome}"
            return
        assert plain_git.tree_of(repo, head) in trees, f"{branch.name} has another tree than plain git's"
        assert self._leads_to(head, tip), f"{branch.name} lacks its target"
        if branch.known_remote and not branch.is_rewritten:
            assert self._leads_to(head, branch.known_remote), f"{branch.name} would need a forced push"
        branch.fork_point = tip

    def _judge_review(self, branch, old_head, outcome):
        """A commit with the files that the branch should have before its target. None after a true conflict."""
        repo = self.scene.repo
        remote = self.forge.tip(branch.name)
        if not remote or remote == branch.known_remote:
            return old_head
        tree = plain_git.Rebased(repo, old_head, branch.known_remote, remote, as_one_commit=True).tree
        if outcome["target"] == f"origin/{branch.name}":
            one_by_one = plain_git.Rebased(
                repo, remote, branch.known_remote, old_head, as_one_commit=False
            ).tree
            assert not (tree and one_by_one), f"{branch.name} has a false conflict with its reviewer"
            assert self._head(branch) == old_head, "it moved, although it conflicts"
            return None
        assert tree, f"{branch.name} took in a push that conflicts in plain git"
        assert self._leads_to(self._head(branch), remote), f"{branch.name} lacks what its reviewer pushed"
        branch.known_remote = remote
        branch.is_rewritten = False
        return git(repo, "commit-tree", "-m", "With the review", "-p", old_head, tree)

    def _resolve(self, branch):
        there = {"workspaceId": branch.workspace_id, "resolve": True}
        for _ in range(50):
            result = self.scene.call("workspace.sync", **there, fetch=True)
            if result["state"] == "conflict":
                plain_git.resolve_conflicts(branch.root)
            elif result["target"] == branch.target:
                break
        assert result["state"] != "conflict", f"a resolved sync does not end: {result}"
        branch.fork_point = self.scene.tip_to_build_on(branch.target, self.scene.tips())
        remote = self.forge.tip(branch.name)
        if remote and remote != branch.known_remote:
            branch.known_remote = remote
            branch.is_rewritten = False
        self.tally["resolved"] += 1

    def _command(self, *words):
        with mock.patch.dict(os.environ, MOORAGE_HOME=str(self.scene.home)):
            return moorage(*words, cwd=self.scene.repo, code=None).stdout

    def _pick(self, number):
        """One that the forge has not merged."""
        undelivered = [branch for branch in self.scene.branches if not branch.is_delivered]
        if not undelivered:
            return self._create("main", "add a file")
        return undelivered[-1 - number % len(undelivered)]

    def _named(self, name):
        return next(branch for branch in self.scene.branches if branch.name == name)

    def _head(self, branch):
        return git(branch.root, "rev-parse", "HEAD")

    def _leads_to(self, newer, older):
        return plain_git.succeeds(self.scene.repo, "merge-base", "--is-ancestor", older, newer)

    def _create(self, target, change):
        self.made += 1
        name = f"topic-{self.made}"
        made = self.scene.call("workspace.createWorktree", branch=name, baseRef=target)["workspace"]
        tips = self.scene.tips()
        assert tips[name] == self.scene.tip_to_build_on(target, tips), "it starts from a stale commit"
        branch = Request(name, made["id"], Path(made["root"]), target, fork_point=tips[name])
        self.scene.branches.append(branch)
        self._commit(branch, change)
        return branch

    def _commit(self, branch, change, *options):
        self.scene.change(branch.root, change)
        self.scene.commit(branch.root, f"On {branch.name}", *options)

    def _commit_on_the_forge(self, name, change):
        self.forge.check_out(name)
        project.CHANGES[change](self.forge.clone, self.scene.new_mark())
        self.forge.commit(name, {})

    def _push(self, branch):
        """With its parents. Only what was rewritten by hand is forced, and never over a reviewer's commit."""
        if branch.target != "main":
            self._push(self._named(branch.target))
        if self.forge.tip(branch.name) not in ("", branch.known_remote):
            return
        force = ["--force"] if branch.is_rewritten else []
        git(branch.root, "push", "-q", *force, "origin", f"HEAD:refs/heads/{branch.name}")
        branch.known_remote = self._head(branch)
        branch.is_rewritten = False

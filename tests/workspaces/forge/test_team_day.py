"""What a team meets around its requests: a shared base, a changed target, and a request that has been merged."""

import re
import shlex

import pytest

from tests.support.clients import moorage
from tests.support.repos import commit, git
from tests.workspaces.forge.both import on_both_forges
from tests.workspaces.worktrees import Worktree


@pytest.fixture
def colleagues(forge, elsewhere):
    """An open request from a branch of the team's repository."""
    clone = elsewhere()
    git(clone, "switch", "-qc", "fix")
    commit(clone, {"fix": "1\n"}, "Fix")
    git(clone, "push", "-q", "origin", "fix")
    return forge.open("acme/shop", "acme/shop", "fix", "main")


@pytest.fixture
def sent_child(forge, branch, child, land):
    branch("api")
    tree = child("ui", "api")
    land(tree, pr=True, stack=True)
    return tree


def test_a_base_that_only_origin_has(forge, repo, agent, land):
    git(forge.bare("acme/shop"), "branch", "develop", "main")
    tree = Worktree.create(agent, "api", baseRef="develop", fetch=True)
    commit(tree.root, {"api": "1\n"})
    land(tree, pr=True)
    assert [pull.base for pull in forge.pulls] == ["develop"]


def test_a_retargeted_child_is_said_to_hold_its_parents_commits(sent_child, person):
    synced = person.call("workspace.sync", workspaceId=sent_child.id, target="main")
    assert "still holds commits of another branch" in synced["note"]


def test_the_advice_gets_a_retargeted_child_a_request_of_its_own_commits(forge, repo, sent_child, land):
    moorage("sync", "--target", "main", cwd=sent_child.root)
    blocked = land(sent_child, pr=True)
    for command in re.findall(r"`(.*?)`", blocked["reason"]):
        program, *words = shlex.split(command)
        if program == "git":
            git(repo, *words)
        else:
            moorage(*words, cwd=repo)
    land(sent_child, pr=True)
    assert forge.pulls[1].base == "main"
    assert forge.shown_by(forge.pulls[1]) == ["ui"]


@pytest.mark.parametrize("forge", ["GitLab"], indirect=True)
def test_a_number_as_gitlab_writes_it(colleagues, agent):
    assert git(Worktree.create(agent, "!1").root, "rev-parse", "HEAD") == colleagues.head


def test_asking_again_for_a_request_advises_no_other_name(colleagues, agent):
    Worktree.create(agent, "#1")
    assert "another branch name" not in agent.refused("workspace.createWorktree", branch="#1").recovery


@on_both_forges
def test_cleanup_finds_the_worktree_of_a_merged_request(forge, repo, colleagues, agent):
    forge.squash(colleagues)
    tree = Worktree.create(agent, "#1")
    moorage("cleanup", "--merged", cwd=repo)
    assert not tree.root.exists()


def test_cleanup_leaves_the_worktree_of_an_open_request(repo, colleagues, agent):
    tree = Worktree.create(agent, "#1")
    moorage("cleanup", "--merged", cwd=repo)
    assert tree.root.exists()


def test_a_merged_branch_is_said_to_be_delivered(forge, repo, branch, land, person):
    tree = branch("login")
    land(tree, pr=True)
    forge.squash(forge.pulls[0])
    git(repo, "fetch", "-q", "origin")
    assert "is delivered to main" in person.refused("workspace.land", workspaceId=tree.id, pr=True).message


def test_a_stack_says_once_that_its_target_was_behind(repo, branch, child, elsewhere):
    branch("api")
    tree = child("ui", "api")
    clone = elsewhere()
    commit(clone, {"other": "1\n"})
    git(clone, "push", "-q", "origin", "main")
    git(repo, "fetch", "-q", "origin")
    said = moorage("land", "--stack", cwd=tree.root)
    assert (said.stdout + said.stderr).count("main was behind its remote branch") == 1


@pytest.fixture
def overtaken(forge, repo, colleagues, agent, tmp_path):
    """The colleague's branch, taken by its name. It is then pushed to, squashed and deleted, all unseen."""
    tree = Worktree.create(agent, "fix", fetch=True)
    commit(tmp_path / "elsewhere", {"fix": "2\n"}, "Review")
    git(tmp_path / "elsewhere", "push", "-q", "origin", "fix")
    forge.squash(colleagues)
    return tree


@on_both_forges
def test_a_request_that_was_merged_unseen_is_found(repo, overtaken):
    moorage("status", "--fetch", cwd=repo)
    moorage("cleanup", "--merged", cwd=repo)
    assert not overtaken.root.exists()


def test_a_merged_request_of_a_namesake_is_not_shown(forge, repo, colleagues, branch):
    forge.squash(colleagues)
    branch("fix")
    assert "pull request" not in moorage("status", "--fetch", cwd=repo).stdout


def test_cleanup_finds_a_colleagues_branch_that_was_squashed(forge, repo, colleagues, agent):
    tree = Worktree.create(agent, "fix", fetch=True)
    forge.squash(colleagues)
    moorage("cleanup", "--merged", "--fetch", cwd=repo)
    assert not tree.root.exists()


def test_a_colleagues_branch_that_was_deleted_unmerged_is_kept(forge, repo, colleagues, agent):
    Worktree.create(agent, "fix", fetch=True)
    git(forge.bare("acme/shop"), "branch", "-D", "fix")
    git(repo, "fetch", "-q", "--prune", "origin")
    moorage("cleanup", "fix", "--delete-branch", cwd=repo, code=1)
    assert git(repo, "rev-parse", "fix") == colleagues.head

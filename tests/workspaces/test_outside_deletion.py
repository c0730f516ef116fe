import errno
import os
import shutil
import threading

import pytest

from mcp_server.host.records import availability
from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import Worktree


@pytest.fixture
def tree(agent):
    return Worktree.create(agent, "work", continueHere=True)


@pytest.mark.parametrize("by_git", [False, True])
def test_the_session_falls_back_and_the_command_is_refused(tree, agent, person, repo, by_git):
    request = tree.refused(discard=True).details["requestId"]
    git(repo, "worktree", "remove", tree.root) if by_git else shutil.rmtree(tree.root)
    for _ in range(2):
        error = agent.refused("activity.start", command="touch ran")
        assert (error.code, error.binding["root"]) == ("STALE_BINDING", str(repo))
    assert person.refused("approval.answer", requestId=request, approve=True).code == "STALE_BINDING"
    assert agent.call("activity.list")["activities"] == []
    assert tree.listed()["availability"] == "missing"
    agent.call("session.status")
    assert agent.call("activity.start", command="pwd", waitSeconds=30)["tail"].strip() == str(repo)

    assert "folder is gone" in tree.clean()["notes"][0]
    assert tree.listed()["availability"] == "removed"
    assert str(tree.root) not in git(repo, "worktree", "list")


def test_what_git_still_holds_of_a_deleted_worktree_can_be_rescued(tree, agent):
    tree.sh("git checkout -q --detach")
    head = commit(tree.root, {"a": "1"})
    tree.sh("echo 2 > b; git add b")
    shutil.rmtree(tree.root)
    assert tree.inspect()["blockers"][0]["paths"] == ["b"]
    tree.clean(preserve=True)
    tree.restore()
    assert tree.sh("git rev-parse HEAD; git status -s; cat b") == f"{head}\nA  b\n2"


def stays_paused(tree, code="TARGET_UNAVAILABLE"):
    error = tree.caller.refused("activity.start", command="true")
    assert (error.code, error.binding["workspaceId"]) == (code, tree.id)
    assert tree.caller.call("session.status")["paused"]


def test_locked_and_absent_is_unavailable_until_a_person_forgets_it(tree, agent, person, repo):
    assert person.refused("workspace.forget", workspaceId=tree.id).code == "INVALID_STATE"
    git(repo, "worktree", "lock", tree.root)
    shutil.rmtree(tree.root)
    stays_paused(tree)
    assert tree.listed()["availability"] == "unavailable"
    assert tree.refused().code == "TARGET_UNAVAILABLE"
    assert agent.refused("workspace.forget", workspaceId=tree.id).code == "PERMISSION_DENIED"
    person.call("workspace.forget", workspaceId=tree.id)
    assert agent.call("session.status")["binding"]["root"] == str(repo)
    assert len(agent.call("workspace.list")["workspaces"]) == 1
    assert str(tree.root) in git(repo, "worktree", "list")


@pytest.mark.parametrize("trouble", ["forbidden", "slow", "unmounted"])
def test_out_of_reach_is_not_deleted(tree, host, monkeypatch, trouble, tmp_path):
    stat, answered = os.stat, threading.Event()

    def troubled(path, **options):
        if path == tree.root and trouble == "forbidden":
            raise PermissionError(errno.EACCES, "Permission denied")
        if path == tree.root and trouble == "slow":
            answered.wait(60)
        return stat(path, **options)

    if trouble == "unmounted":
        host.db.update("workspaces", tree.id, mount=str(tmp_path))
        shutil.rmtree(tree.root)
    monkeypatch.setattr(os, "stat", troubled)
    monkeypatch.setattr(availability, "PATIENCE_SECONDS", 0.5)
    try:
        stays_paused(tree)
    finally:
        answered.set()


def test_with_no_valid_primary_the_session_pauses(tree, agent, repo):
    shutil.rmtree(tree.root)
    repo.rename(repo.with_name("away"))
    stays_paused(tree)
    assert agent.refused("workspace.returnToPrimary").code == "TARGET_UNAVAILABLE"


@pytest.mark.parametrize("by", ["repository", "worktree"])
def test_a_replaced_folder_is_never_adopted(tree, agent, repo, by):
    git(repo, "worktree", "remove", tree.root)
    make_repo(tree.root) if by == "repository" else git(repo, "worktree", "add", tree.root, "work")
    assert tree.listed()["availability"] == "unavailable"
    stays_paused(tree, "WORKSPACE_IDENTITY_CHANGED")
    assert tree.refused().code == "WORKSPACE_IDENTITY_CHANGED"
    assert agent.call("workspace.returnToPrimary")["binding"]["root"] == str(repo)


def test_a_worktree_moved_with_git_keeps_its_id(tree, repo, tmp_path):
    git(repo, "worktree", "move", tree.root, tmp_path / "moved")
    assert (tree.listed()["root"], tree.listed()["availability"]) == (str(tmp_path / "moved"), "available")


def test_an_inspection_finds_what_plain_git_has_just_moved_or_nested(tree, agent, repo, tmp_path):
    git(repo, "worktree", "move", tree.root, tmp_path / "moved")
    assert agent.call("workspace.inspectCleanup", workspaceId=tree.id)["canCleanup"]
    git(repo, "worktree", "add", tmp_path / "moved/inner")
    blockers = agent.call("workspace.inspectCleanup", workspaceId=tree.id)["blockers"]
    assert [each["paths"] for each in blockers if each["code"] == "OTHER_REFERENCES"] == [
        [f"{tmp_path}/moved/inner"]
    ]


def test_with_the_fallback_off_a_session_pauses_until_it_switches(agent, tree, configure, repo):
    configure("fall_back_to_primary = false")
    agent.call("workspace.switch", targetWorkspaceId=tree.id)
    shutil.rmtree(tree.root)
    agent.refused("activity.start", command="touch here")
    assert agent.call("session.status")["paused"]
    assert not (repo / "here").exists()
    assert agent.call("workspace.returnToPrimary")["binding"]["root"] == str(repo)

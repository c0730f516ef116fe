"""The conditions of cleanup that are not about files, and what happens while it runs."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mcp_server.host.grants import Grant
from mcp_server.host.records import sessions, workspaces
from tests.support.clients import Direct, eventually
from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import Worktree, picture


def codes(blockers):
    return [blocker["code"] for blocker in blockers]


def test_the_caller_returns_to_the_primary_and_history_stays(client, repo):
    tree = Worktree.create(client, "work", continueHere=True)
    ran = client.call("activity.start", command="echo hello", waitSeconds=30)["activity"]
    request = tree.request(operationId="once")
    result = client.call("workspace.cleanup", **request)
    assert result["binding"]["root"] == str(repo)
    assert result["continuationOfRunId"] == ran["runId"]
    assert client.call("workspace.cleanup", **request) == result
    assert client.call("activity.readLogs", activityId=ran["id"])["text"] == "hello\n"
    assert (tree.listed()["availability"], tree.listed()["branch"]) == ("removed", "work")
    assert client.call("activity.start", command="pwd", waitSeconds=30)["tail"].strip() == str(repo)
    assert tree.refused().code == "TARGET_UNAVAILABLE"


def test_a_refusal_lists_every_blocker_in_order_and_moves_nobody(tree, agent, host):
    version = tree.inspect()["checkVersion"]
    agent.call("workspace.switch", targetWorkspaceId=tree.id)
    Direct(host, host.client(tree.root, key="other")).call("session.status")
    agent.call("activity.start", command="sleep 60")
    (tree.root / "new").touch()
    error = tree.refused(checkVersion=version)
    order = ["STALE_CHECK", "ACTIVITIES_RUNNING", "OTHER_REFERENCES", "UNRESOLVED_CHANGES"]
    assert (error.code, codes(error.details["blockers"])) == ("STALE_CHECK", order)
    assert error.binding["workspaceId"] == tree.id
    assert not error.side_effects
    assert codes(tree.refused(preserve=True, releaseSessions=True).details["blockers"]) == order[1:3]


def test_an_activity_whose_keeper_was_killed(tree, agent):
    activity = agent.call("activity.start", command="exec sleep 60", workspaceId=tree.id)["activity"]
    os.kill(psutil.Process(activity["pid"]).ppid(), signal.SIGKILL)
    eventually(lambda: codes(tree.inspect()["blockers"]) == ["TRACKING_UNKNOWN"])
    assert tree.refused(preserve=True).code == "TRACKING_UNKNOWN"
    agent.call("activity.stop", activityId=activity["id"], waitSeconds=30)
    tree.clean()


def test_an_activity_that_ended_as_on_a_mac_leaves_no_note(configure, request):
    configure('[activities]\ntracking = "process-group"\n')
    tree = request.getfixturevalue("tree")
    agent = request.getfixturevalue("agent")
    ran = agent.call("activity.start", command="true", workspaceId=tree.id, waitSeconds=30)["activity"]
    assert ran["trackingCoverage"] == "process-group"
    assert "notes" not in tree.clean()


def test_detached_sessions_are_released_on_request(tree, host, repo):
    other = Direct(host, host.client(tree.root, key="other"))
    other.call("session.status")
    assert tree.refused(releaseSessions=True).code == "OTHER_REFERENCES"
    host.detach(other.caller)
    assert tree.refused().code == "OTHER_REFERENCES"
    tree.clean(releaseSessions=True)
    refusal = other.refused("activity.start", command="true")
    assert (refusal.code, refusal.binding["root"]) == ("STALE_BINDING", str(repo))


def test_a_finished_agents_session_does_not_block(tree, host):
    session = host.open_session(workspaces.get(host.db, tree.id), "agent", Grant("low"))
    tree.clean()
    assert sessions.get(host.db, session.id).workspace_id != tree.id


@pytest.mark.parametrize("inside", [True, False])
def test_a_person_cleans_up_from_inside_or_with_no_session(tree, host, inside):
    Worktree(Direct(host, host.person(tree.root if inside else None)), tree.id, tree.root).clean()


def test_discard_needs_a_person(tree, person):
    (tree.root / "new").touch()
    request = tree.refused(discard=True)
    assert request.code == "APPROVAL_REQUIRED"
    assert tree.root.exists()
    person.call("approval.answer", requestId=request.details["requestId"], approve=True)
    assert "rescue" not in tree.clean(discard=True)


def test_bad_arguments(tree, agent, host, tmp_path):
    assert (
        tree.refused(intent="yes").code
        == tree.refused(preserve=True, discard=True).code
        == "INVALID_ARGUMENT"
    )
    stranger = Direct(host, host.client(make_repo(tmp_path / "other")))
    assert stranger.refused("workspace.cleanup", **tree.request()).code == "NOT_FOUND"
    assert (
        tree.refused(checkVersion=Worktree.create(agent, "twin").inspect()["checkVersion"]).code
        == "STALE_CHECK"
    )


def test_the_primary_and_plain_folders_are_never_removed(host, repo, tmp_path):
    (tmp_path / "plain").mkdir()
    for root in (repo, tmp_path / "plain"):
        assert (
            Worktree.at(Direct(host, host.person(root)), root).refused(discard=True).code
            == "INVALID_ARGUMENT"
        )
        assert root.exists()


def test_a_replaced_folder_is_untouched_whatever_the_options(tree, person):
    version = tree.inspect()["checkVersion"]
    shutil.rmtree(tree.root)
    make_repo(tree.root)
    error = Worktree(person, tree.id, tree.root).refused(
        checkVersion=version, discard=True, releaseSessions=True
    )
    assert error.code == "WORKSPACE_IDENTITY_CHANGED"
    assert (tree.root / "README.md").exists()


def test_a_lock_or_an_inner_worktree_blocks_even_discard(tree, person, repo):
    theirs = Worktree(person, tree.id, tree.root)
    git(repo, "worktree", "lock", "--reason", "on loan", tree.root)
    assert "on loan" in theirs.refused(discard=True).message
    git(repo, "worktree", "unlock", tree.root)
    git(repo, "worktree", "add", tree.root / "node_modules/inner")
    assert theirs.refused(discard=True).code == "OTHER_REFERENCES"


def test_only_that_worktree_is_dropped_from_git(tree, repo, tmp_path):
    git(repo, "worktree", "add", tmp_path / "unplugged")
    shutil.rmtree(tmp_path / "unplugged")
    tree.clean()
    assert "unplugged" in git(repo, "worktree", "list")


def test_the_version_follows_content_but_not_caches(tree):
    tree.sh("echo 1 > new")
    version = tree.inspect()["checkVersion"]
    tree.sh("mkdir node_modules; touch node_modules/x; git status")
    assert tree.inspect()["checkVersion"] == version
    tree.sh("cp -p new ../was; echo 2 > new; touch -r ../was new")
    assert tree.refused(checkVersion=version, preserve=True).code == "STALE_CHECK"


@pytest.mark.parametrize("stage", ["moving", "moved", "saved"])
def test_a_file_written_by_a_shell_inside_it_during_cleanup(tree, at_stage, stage, home, repo):
    inside = os.open(tree.root, os.O_RDONLY)
    at_stage(stage, lambda: os.close(os.open("late", os.O_CREAT, dir_fd=inside)))
    assert tree.refused(preserve=stage == "saved").code == "STALE_CHECK"
    os.close(inside)
    assert (tree.root / "late").exists()
    assert tree.listed()["availability"] == "available"
    assert str(tree.root) in git(repo, "worktree", "list")
    assert not list(home.glob("rescues/*"))
    assert not git(repo, "for-each-ref", "refs/moorage")


def test_files_written_by_an_editor_to_the_old_path_during_cleanup(tree, at_stage):
    def save():
        (tree.root / "src").mkdir(parents=True)
        (tree.root / "src/late.py").write_text("new")
        (tree.root / "README.md").write_text("other")

    at_stage("moved", save)
    error = tree.refused()
    assert error.code == "STALE_CHECK"
    assert (tree.root / "src/late.py").read_text() == "new"
    assert (tree.root / "src/app.py").exists()
    (clash,) = tree.root.parent.glob("work.written-during-cleanup-*")
    assert list(picture(clash)) == ["README.md"]
    assert str(clash) in error.side_effects[0]


def test_nothing_starts_or_binds_there_during_cleanup(tree, host, repo, at_stage):
    other, attempts = Direct(host, host.client(repo, key="other")), []
    with ThreadPoolExecutor() as pool:

        def intrude():
            attempts.append(pool.submit(other.refused, "activity.start", command="true", workspaceId=tree.id))
            attempts.append(pool.submit(other.refused, "workspace.switch", targetWorkspaceId=tree.id))

        at_stage("moving", intrude)
        tree.clean()
    assert [attempt.result().code for attempt in attempts] == ["TARGET_UNAVAILABLE"] * 2


def test_a_removal_that_a_late_lock_stops_is_reported_and_can_be_undone(tree, at_stage, repo):
    before = picture(tree.root)
    at_stage("removing", lambda: (repo / ".git/worktrees/work/locked").write_text("Mine"))
    error = tree.refused()
    assert error.code == "RECONCILE_REQUIRED"
    assert all(map(os.path.exists, error.details["remains"]))
    assert tree.listed()["availability"] == "unavailable"
    tree.restore()
    assert picture(tree.root) == before
    assert tree.listed()["availability"] == "available"


def test_a_relative_link_is_still_one_after_a_refusal(tree, repo):
    link = repo / ".git/worktrees/work/gitdir"
    link.write_text(relative := os.path.relpath(tree.root / ".git", link.parent) + "\n")
    tree.sh("echo notes > src/.git")
    assert tree.refused().code == "UNRESOLVED_CHANGES"
    assert link.read_text() == relative


def test_a_patch_stands_for_unmerged_commits_only_if_it_reproduces_them_and_outlives_the_worktree(
    tree, tmp_path
):
    commit(tree.root, {"first": "1\n"})
    tree.sh(f"git format-patch --stdout main > {tmp_path}/stale.patch")
    commit(tree.root, {"second": "2\n"})
    tree.sh(
        f"git format-patch --stdout main | tee {tmp_path}/whole.patch > $(git rev-parse --git-dir)/own.patch"
    )
    assert "does not reproduce" in tree.refused(patch=str(tmp_path / "stale.patch")).message
    inside = tree.sh("git rev-parse --absolute-git-dir") + "/own.patch"
    assert "would be removed" in tree.refused(patch=inside).message
    tree.clean(patch=str(tmp_path / "whole.patch"))

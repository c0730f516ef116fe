"""The real server is killed at each stage of the journal, and another one carries on."""

import os
import shutil
from pathlib import Path

import pytest
from mcp import MCPError

from mcp_server.host.records import runs
from mcp_server.workspaces.cleanup import move_aside
from tests.support.clients import moorage
from tests.support.dying import dying
from tests.support.repos import git
from tests.workspaces.worktrees import Worktree, gits_view, picture, sh


@pytest.fixture
def kill(connect):
    def at(stage, operation, /, **arguments):
        with pytest.raises(MCPError):
            connect(session="agent", stdio=True, program=dying(stage)).call(operation, **arguments)

    return at


@pytest.fixture
def dirty(tree, agent):
    agent.call("workspace.switch", targetWorkspaceId=tree.id)
    tree.sh("echo 1 > new; echo KEY=1 > .env")
    return tree


def unfinished(person):
    return person.call("operation.list")["operations"]


@pytest.mark.parametrize(
    "stage",
    ["creating", "creating+", "created", "created+", "setting-up+", "furnished", "switched", "switched+"],
)
def test_create(stage, kill, agent, person, host, repo):
    (repo / ".moorage.toml").write_text('copy = [".env"]\nsetup = "true"\n')
    (repo / ".env").write_text("KEY=1\n")
    person.call("workspace.trust")
    request = {"branch": "work", "continueHere": True, "operationId": "once"}
    kill(stage, "workspace.createWorktree", **request)
    status = agent.call("session.status")
    assert status["binding"]["revision"] == (2 if stage == "switched+" else 1)
    assert len(unfinished(person)) == (stage != "creating")  # Before its first stage it has changed nothing.

    made = agent.call("workspace.createWorktree", **request)
    assert made["binding"] == {
        "workspaceId": made["workspace"]["id"],
        "revision": 2,
        "root": made["workspace"]["root"],
    }
    assert made["copied"] == [".env"]
    assert made["workspace"]["creatorSessionId"] == status["sessionId"]
    assert len(git(repo, "worktree", "list").splitlines()) == 2
    assert [each["id"] for each in agent.call("activity.list")["activities"]] == [made["setupActivityId"]]
    assert not unfinished(person)


def test_a_half_made_worktree_is_reported_and_kept_until_a_person_settles_it(kill, agent, person):
    request = {"branch": "work", "operationId": "once"}
    kill("creating+", "workspace.createWorktree", **request)
    path = Path(unfinished(person)[0]["noted"]["plan"]["path"])
    path.mkdir(parents=True)
    (path / "something").touch()
    assert agent.refused("workspace.createWorktree", **request).code == "RECONCILE_REQUIRED"
    person.call("operation.settle", id="once")
    assert not unfinished(person)
    assert (path / "something").exists()


@pytest.mark.parametrize("stage", ["switched", "switched+"])
def test_switch(stage, kill, tree, agent, host):
    request = {"targetWorkspaceId": tree.id, "operationId": "once"}
    kill(stage, "workspace.switch", **request)
    status = agent.call("session.status")
    assert (status["binding"]["workspaceId"] == tree.id) == (stage == "switched+")
    switched = agent.call("workspace.switch", **request)
    assert switched["binding"]["revision"] == 2
    assert [run.id for run in runs.of_session(host.db, status["sessionId"])][1:] == [switched["runId"]]


@pytest.mark.parametrize(
    "stage", ["moving", "moving+", "moved+", "saved+", "removing+", "removed", "removed+"]
)
def test_cleanup(stage, kill, dirty, agent, person, repo):
    before, request = picture(dirty.root), dirty.request(preserve=True, operationId="once")
    kill(stage, "workspace.cleanup", **request)
    assert (dirty.listed()["availability"] == "removed") == (stage == "removed+")

    result = agent.call("workspace.cleanup", **request)
    assert result["removed"]
    assert (result["binding"]["root"], result["binding"]["revision"]) == (str(repo), 3)
    assert person.call("rescue.list")["rescues"] == [result["rescue"]]
    assert not os.listdir(dirty.root.parent)
    assert not unfinished(person)
    dirty.restore()
    assert picture(dirty.root) == before


def test_a_worktree_left_aside_is_put_back_by_the_next_look(kill, dirty, agent, person):
    before = picture(dirty.root)
    kill("moved+", "workspace.cleanup", **dirty.request(preserve=True))
    status = agent.call("session.status")
    assert status["paused"]
    assert status["binding"]["workspaceId"] == dirty.id
    assert dirty.inspect()["blockers"][0]["code"] == "UNRESOLVED_CHANGES"
    assert picture(dirty.root) == before
    assert not agent.call("session.status")["paused"]
    assert not unfinished(person)


def test_a_file_saved_to_the_old_path_after_a_kill_is_named_while_it_lies_apart(kill, tree):
    kill("moved+", "workspace.cleanup", **tree.request())
    tree.root.mkdir()
    (tree.root / "README.md").write_text("saved late")
    notes = tree.inspect().get("notes", [])
    (clash,) = tree.root.parent.glob("work.written-during-cleanup-*")
    assert (clash / "README.md").read_text() == "saved late"
    assert str(clash) in " ".join(notes)
    assert str(clash) in " ".join(tree.clean()["notes"])


@pytest.mark.parametrize("git_was_told", [False, True])
def test_a_kill_while_a_removal_is_undone_leaves_a_whole_worktree(
    git_was_told, kill, dirty, person, monkeypatch
):
    def die(*arguments, tell_git=move_aside._tell_git):
        if git_was_told:
            tell_git(*arguments)
        raise SystemExit  # Nothing catches it, so nothing is tidied.

    blockers = dirty.inspect()["blockers"]
    before = picture(dirty.root), gits_view(dirty.root)
    kill("removing+", "workspace.cleanup", **dirty.request(preserve=True))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(move_aside, "_tell_git", die)
        dirty.restore()
    assert dirty.inspect()["blockers"] == blockers
    assert (picture(dirty.root), gits_view(dirty.root)) == before
    assert len(person.call("rescue.list")["rescues"]) == 1


def test_an_interrupted_removal_does_not_destroy_what_was_written_since(kill, tree, monkeypatch):
    monkeypatch.setattr("mcp_server.workspaces.cleanup.remove.PATIENCE_SECONDS", 0)
    kill("removing+", "workspace.cleanup", **tree.request())
    (blocker,) = tree.inspect()["blockers"]
    Path(blocker["paths"][0], "found-it").touch()
    assert tree.refused().code == "RECONCILE_REQUIRED"
    tree.restore()
    assert (tree.root / "found-it").exists()


@pytest.mark.parametrize("stage", ["restored", "restored+"])
def test_restore(stage, kill, dirty, agent):
    before = picture(dirty.root)
    dirty.clean(preserve=True)
    kill(stage, "workspace.restore", workspaceId=dirty.id)
    assert len(agent.call("workspace.list")["workspaces"]) == 2
    dirty.restore()
    assert picture(dirty.root) == before
    Worktree.at(agent, dirty.root).clean(preserve=True)


@pytest.mark.parametrize("preserve", [True, False])
def test_a_removal_that_stopped_half_way_is_undone_in_full(tree, monkeypatch, preserve):
    def delete_some(folder, seconds):
        sh(folder, "rm -rf .git src .env")
        raise OSError("rm: cannot remove 'README.md': Operation not permitted")

    tree.sh("echo KEY=1 > .env; echo more >> src/app.py" if preserve else "true")
    before = picture(tree.root), gits_view(tree.root)
    monkeypatch.setattr("mcp_server.base.disk.delete", delete_some)
    assert tree.refused(preserve=preserve).code == "RECONCILE_REQUIRED"
    assert tree.inspect()["delivery"]["checked"] is False
    tree.restore()
    assert (picture(tree.root), gits_view(tree.root)) == before


def test_ctrl_c_puts_the_worktree_back(dirty, at_stage):
    def interrupt():
        raise KeyboardInterrupt

    before = picture(dirty.root)
    at_stage("saved", interrupt)
    with pytest.raises(KeyboardInterrupt):
        dirty.clean(preserve=True)
    assert picture(dirty.root) == before
    assert dirty.listed()["availability"] == "available"


def test_a_branch_held_by_a_half_made_or_deleted_worktree_has_a_way_out(agent, repo, tmp_path):
    git(repo, "worktree", "add", "--no-checkout", "--lock", tmp_path / "half")
    sh(repo, agent.refused("workspace.createWorktree", branch="half").recovery.split("`")[1])
    tree = Worktree.create(agent, "half")
    shutil.rmtree(tree.root)
    assert "clean up" in agent.refused("workspace.createWorktree", branch="half").recovery
    tree.clean()
    Worktree.create(agent, "half")


@pytest.mark.parametrize("by", ["agent", "command"])
def test_a_restore_that_was_killed_before_it_unlocked_is_repeated_by_name(kill, agent, repo, by):
    tree = Worktree.create(agent, "named")
    tree.clean()
    kill("restored+", "workspace.restore", workspaceId="named")
    if by == "command":
        moorage("restore", "named", cwd=repo)
    else:
        agent.call("workspace.restore", workspaceId="named")
    assert "locked" not in git(repo, "worktree", "list", "--porcelain")

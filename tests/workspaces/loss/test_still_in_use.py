"""Other programs and other users in a worktree, and a repository that is moved under it."""

import os
import shutil
import subprocess

import pytest

from tests.support.clients import MOORAGE, Direct
from tests.support.repos import git
from tests.workspaces.worktrees import Worktree, picture


@pytest.fixture
def outsider():
    """Start a program that Moorage knows nothing of."""
    started = []

    def start(cwd, stdout=subprocess.DEVNULL):
        started.append(subprocess.Popen(["sleep", "120"], cwd=cwd, stdin=subprocess.DEVNULL, stdout=stdout))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("how", ["works in a subfolder", "writes a file"])
def test_an_outside_process_blocks_and_is_left_alone(tree, repo, outsider, how):
    with open(tree.root / "README.md", "a") as file:
        process = outsider(repo, file) if how == "writes a file" else outsider(tree.root / "src")
    (blocker,) = tree.inspect()["blockers"]
    assert blocker["code"] == "OTHER_REFERENCES"
    assert f"sleep (pid {process.pid}" in blocker["detail"]
    assert tree.refused(preserve=True).code == "OTHER_REFERENCES"
    assert process.poll() is None
    assert not tree.caller.call("activity.list")["activities"]
    process.kill()
    process.wait()
    tree.clean()


def test_a_process_that_enters_during_the_cleanup_stops_it(tree, outsider, at_stage):
    before = picture(tree.root)
    at_stage("moved", lambda: outsider(next(tree.root.parent.glob(".removing-*"))))
    assert tree.refused().code == "OTHER_REFERENCES"
    assert picture(tree.root) == before


def test_the_callers_own_shell_and_pipeline_do_not_block(tree):
    script = '"$@" cleanup work --json | cat; true'
    done = subprocess.run(["sh", "-c", script, "sh", *MOORAGE], cwd=tree.root, capture_output=True, text=True)
    assert not tree.root.exists(), done.stdout + done.stderr


@pytest.mark.parametrize("repaired", ["before a session opens", "after"])
def test_a_moved_repository_keeps_its_project_and_its_busy_worktree(tree, agent, host, repo, repaired):
    project_id = tree.listed()["projectId"]
    # It leaves the folder, so only its record shows that it uses the worktree.
    agent.call("activity.start", command="cd /; exec sleep 120", workspaceId=tree.id)
    moved = repo.rename(repo.with_name("moved"))
    there = Worktree(Direct(host, host.person(moved)), tree.id, tree.root)
    if repaired == "after":
        assert there.refused(preserve=True).code == "TARGET_UNAVAILABLE"
    git(moved, "worktree", "repair")
    listed = there.caller.call("workspace.list")["workspaces"]
    assert [(each["projectId"], each["root"], each["availability"]) for each in listed] == [
        (project_id, str(root), "available") for root in (moved, tree.root)
    ]
    assert there.refused(preserve=True).code == "ACTIVITIES_RUNNING"
    assert agent.call("session.status")["binding"]["root"] == str(moved)


def test_a_copy_of_a_repository_is_another_project(tree, host, repo, tmp_path):
    copy = Direct(host, host.person(shutil.copytree(repo, tmp_path / "copy")))
    (primary,) = copy.call("workspace.list")["workspaces"]
    assert primary["projectId"] != tree.listed()["projectId"]
    assert tree.listed()["availability"] == "available"


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root, to give files away")
@pytest.mark.linux_only("it drops capabilities, and the simulated disk enforces no permissions")
def test_another_users_files_block_before_anything_is_deleted(tree, repo):
    tree.sh(
        "mkdir -p node_modules/theirs; touch node_modules/{mine,theirs/x}; chown -R 4321 node_modules/theirs"
    )
    before = picture(tree.root, skip=())
    unprivileged = ["setpriv", "--bounding-set=-all", *MOORAGE, "cleanup", "work", "--preserve", "--json"]
    done = subprocess.run(unprivileged, cwd=repo, capture_output=True, text=True)
    assert done.returncode, done.stderr
    assert "node_modules/theirs" in done.stdout, done.stderr
    assert "chown" in done.stdout, done.stderr
    assert picture(tree.root, skip=()) == before
    tree.sh("chown -R 0 node_modules; chmod -R a-w node_modules")  # Read-only folders are no obstacle.
    subprocess.run(unprivileged, cwd=repo, capture_output=True, check=True)
    assert not os.listdir(tree.root.parent)

"""What an undo, an abort and an `up` say and do about the things that they cannot bring back or did not run."""

import pytest

from tests.support.clients import moorage
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree


def call(tree, operation, **arguments):
    return tree.caller.call(operation, workspaceId=tree.id, **arguments)


def wreck_and_undo(tree):
    saved = call(tree, "workspace.checkpoint")["checkpoint"]
    tree.sh("git clean -qfdx")
    return call(tree, "workspace.undo", checkpointId=saved["id"])


def test_an_undo_names_a_services_data_that_is_gone(agent, settings):
    settings('[services.db]\ncommand = "true"\ndata = ["app.db", "never-made"]\n')
    tree = Worktree.create(agent, "work")
    call(tree, "workspace.checkpoint")
    tree.sh("echo rows > app.db")
    assert wreck_and_undo(tree)["missing"] == ["app.db"]


@pytest.mark.parametrize("packages", ["node_modules/x", "scratch/env/pyvenv.cfg"])
def test_an_undo_installs_the_packages_again(agent, settings, packages):
    settings(f'setup = "mkdir -p $(dirname {packages}); touch {packages}"\n')
    tree = Worktree.create(agent, "work")
    call(tree, "activity.start", command="true", waitSeconds=30)
    agent.call("activity.wait", activityId=wreck_and_undo(tree)["setupActivityId"])
    assert (tree.root / packages).exists()


@pytest.fixture
def at_a_second_conflict(repo, tree):
    """A sync in which an edit to another file went into the first resolution."""
    commit(tree.root, {"README.md": "one\n"})
    commit(tree.root, {"README.md": "two\n"})
    commit(repo, {"README.md": "theirs\n"})
    call(tree, "workspace.sync", resolve=True)
    tree.sh("echo both > README.md; echo 'an hour of work' >> src/app.py")
    return call(tree, "workspace.sync")


def test_a_sync_names_the_edits_that_it_commits_with_a_resolution(at_a_second_conflict):
    assert "committed with the resolution: src/app.py." in at_a_second_conflict["note"]


def test_an_abort_keeps_an_edit_that_went_into_an_earlier_resolution(at_a_second_conflict, tree):
    call(tree, "workspace.sync", abort=True)
    assert "an hour of work" in (tree.root / "src/app.py").read_text()


def test_an_aborted_syncs_commits_block_no_cleanup(at_a_second_conflict, tree):
    call(tree, "workspace.sync", abort=True)
    assert not any("No branch holds" in blocker["detail"] for blocker in tree.inspect()["blockers"])


def test_an_undo_does_not_go_back_into_a_rebase_that_has_ended(at_a_second_conflict, tree):
    midway = call(tree, "workspace.sync", abort=True)["checkpointId"]
    refusal = tree.caller.refused("workspace.undo", workspaceId=tree.id, checkpointId=midway, moveBranch=True)
    assert "middle of a rebase" in refusal.message


def test_a_sync_is_no_loss(repo, tree):
    commit(tree.root, {"ours": "o\n"})
    commit(repo, {"theirs": "t\n"})
    call(tree, "workspace.sync")
    assert "lost" not in call(tree, "workspace.checkpoints")["checkpoints"][0]


def test_up_tells_a_job_that_it_ran_from_one_that_ran_earlier(agent, settings):
    settings(
        '[services.job]\ncommand = "true"\nonce = true\n[services.w]\ncommand = "sleep 600"\nport = false\n'
    )
    tree = Worktree.create(agent, "work")
    jobs = [call(tree, "activity.up")["services"][0] for _ in range(2)]
    assert [job.get("ranEarlier") for job in jobs] == [None, True]


def test_a_file_that_is_to_be_copied_and_is_not_ignored_is_named(agent, repo, settings):
    settings('copy = ["local.cfg"]\n')
    (repo / "local.cfg").write_text("x\n")
    (note,) = agent.call("workspace.createWorktree", branch="work")["notes"]
    assert note.startswith("local.cfg was not copied")


def test_wrecks_in_a_row_are_each_undone(tree):
    tree.sh("echo notes > NOTES.txt; echo work >> README.md")
    before = tree.sh("git status --short")
    moorage("diff", cwd=tree.root)
    for wreck in ("git clean -fdq", "git reset -q --hard", "rm -rf src"):
        tree.sh(wreck)
        moorage("undo", "--yes", cwd=tree.root)
    assert tree.sh("git status --short") == before


def test_a_wreck_straight_after_a_sync_is_undone(repo, tree):
    commit(repo, {"theirs": "t\n"})
    tree.sh("echo notes > NOTES.txt")
    call(tree, "workspace.sync")
    tree.sh("git clean -fdq")
    moorage("undo", "--yes", cwd=tree.root)
    assert (tree.root / "NOTES.txt").exists()


def test_a_diff_says_that_a_sync_has_set_work_aside(repo, tree):
    commit(tree.root, {"README.md": "mine\n"})
    commit(repo, {"README.md": "theirs\n"})
    tree.sh("echo work >> src/app.py")
    call(tree, "workspace.sync", resolve=True)
    tree.sh("git rebase --abort")
    assert "set aside" in call(tree, "workspace.diff")["note"]


def test_a_restore_does_not_set_up_over_data_that_the_cleanup_spared(agent, settings, tmp_path):
    data = tmp_path / "database"
    settings(f'setup = "echo seed > {data}"\nteardown = "rm {data}"\n')
    tree = Worktree.create(agent, "work")
    call(tree, "activity.start", command=f"echo rows > {data}; touch draft", waitSeconds=30)
    tree.clean(preserve=True)
    tree.restore()
    call(tree, "activity.start", command="true", waitSeconds=30)
    assert data.read_text() == "rows\n"


def test_the_advised_undo_of_a_reset_to_an_earlier_commit_works(tree):
    head = commit(tree.root, {"work": "w\n"})
    moorage("diff", cwd=tree.root)
    tree.sh("git reset -q --hard HEAD~")
    advised = moorage("undo", cwd=tree.root, code=1).stderr.split("`")[1]
    moorage(*advised.split()[1:], cwd=tree.root)
    assert tree.sh("git rev-parse HEAD") == head

"""Sync and landing where stacks, release branches, remotes and plain git meet."""

import pytest

from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import Worktree, sh


def files_on(repo, branch="main"):
    return set(git(repo, "ls-tree", "-r", "--name-only", f"refs/heads/{branch}").split())


def sync(tree, **options):
    return tree.caller.call("workspace.sync", workspaceId=tree.id, **options)


@pytest.fixture
def origin(repo, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "-b", "main", "origin.git")
    git(repo, "remote", "add", "origin", tmp_path / "origin.git")
    git(repo, "push", "-qu", "origin", "main")
    return tmp_path / "origin.git"


def test_a_pushed_child_that_was_synced_with_main_does_not_revert_its_landed_parent(
    repo, origin, branch, child, land
):
    parent = branch("a")
    stacked = child("b", "a")
    git(stacked.root, "push", "-q", "origin", "b")
    sync(stacked, target="main")
    land(parent)
    assert land(stacked)["state"] == "landed"
    assert {"a", "b"} <= files_on(repo)


def test_a_pushed_fix_that_was_synced_with_a_release_does_not_revert_main(repo, origin, branch, land):
    git(repo, "branch", "release")
    commit(repo, {"feature": "f\n"})
    fix = branch("fix")
    git(fix.root, "push", "-q", "origin", "fix")
    sync(fix, target="release")
    assert land(fix, target="main")["state"] == "landed"
    assert {"feature", "fix"} <= files_on(repo)


def test_a_parent_lands_whole_after_its_child_has_landed_on_main_and_on_it(repo, branch, child, land):
    parent = branch("a")
    urgent = child("b", "a")
    land(urgent, target="main")
    land(urgent, target="a")
    commit(parent.root, {"later": "l\n"})
    assert land(parent)["state"] == "landed"
    assert {"a", "b", "later"} <= files_on(repo)


def test_a_sync_keeps_a_parents_commits_after_its_child_has_landed_on_main(branch, child, land):
    parent = branch("a")
    land(child("b", "a"), target="main")
    parent.sh("git merge -q b")
    sync(parent)
    assert (parent.root / "a").exists()


def test_a_lasting_branch_stays_the_target_when_it_lands_from_a_worktree(agent, repo, child, land):
    sh(repo, "git switch -qc develop; echo d > d; git add d; git commit -qm d; git switch -q main")
    develop = Worktree.create(agent, "develop")
    feature = child("feature", "develop")
    land(develop)
    assert land(feature)["target"] == "develop"


def test_a_parent_with_no_commit_stays_the_target_when_git_brings_it_up_to_date(agent, repo, child, land):
    epic = Worktree.create(agent, "epic")
    part = child("part", "epic")
    commit(repo, {"theirs": "t\n"})
    epic.sh("git rebase -q main")
    assert land(part)["target"] == "epic"


def test_a_commit_that_the_parent_dropped_before_it_landed_does_not_land_with_the_child(
    repo, branch, child, land
):
    parent = branch("a")
    stacked = child("b", "a")
    commit(parent.root, {"mistake": "m\n"})
    stacked.sh("git rebase -q a")
    parent.sh("git reset -q --hard HEAD~")
    land(parent)
    assert land(stacked)["state"] == "landed"
    assert "mistake" not in files_on(repo)


def test_a_landed_commit_is_not_replayed_after_main_was_pulled_with_rebase(
    repo, origin, tmp_path, branch, land
):
    git(tmp_path, "clone", "-q", origin, "colleague")
    commit(tmp_path / "colleague", {"theirs": "t\n"})
    git(tmp_path / "colleague", "push", "-q")
    tree = branch("a")
    land(tree)
    sh(repo, "git pull -q --rebase; git rm -q a; git commit -qm 'Remove a'")
    commit(tree.root, {"later": "l\n"})
    assert land(tree)["state"] == "landed"
    assert "a" not in files_on(repo)


def test_a_landing_says_that_it_brought_main_up_to_its_remote(repo, origin, branch, land):
    tree = branch("a")
    commit(repo, {"mistake": "m\n"})
    sh(repo, "git push -q; git reset -q --hard HEAD~")
    assert "behind its remote" in land(tree)["note"]


def test_a_sync_keeps_the_commits_of_a_deleted_branch_that_it_was_cut_from_by_id(repo, child):
    sh(repo, "git switch -qc attempt")
    good = commit(repo, {"good": "g\n"})
    commit(repo, {"bad": "b\n"})
    sh(repo, "git switch -q main")
    retry = child("retry", good)
    git(repo, "branch", "-D", "attempt")
    sync(retry)
    assert (retry.root / "good").exists()


def test_an_abort_keeps_an_untracked_file_that_was_staged_with_the_resolution(repo, tree):
    commit(tree.root, {"README.md": "ours\n"})
    commit(repo, {"README.md": "theirs\n"})
    tree.sh("echo 'a day of work' > notes.txt")
    sync(tree, resolve=True)
    tree.sh("echo both > README.md; git add -A")
    sync(tree, abort=True)
    assert (tree.root / "notes.txt").exists()


def test_a_resolved_sync_ends_though_main_brings_a_file_that_shows_markers(repo, tree):
    commit(tree.root, {"README.md": "ours\n"})
    example = "A conflict looks so:\n<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> main\n"
    commit(repo, {"README.md": "theirs\n", "docs/conflicts.md": example})
    sync(tree, resolve=True, strategy="merge")
    tree.sh("echo both > README.md; git add README.md")
    assert sync(tree)["state"] == "synced"


def test_a_filter_in_the_project_runs_when_a_sync_changes_the_attributes(agent, repo):
    commit(repo, {"tools/filter.sh": "tr a-z n-za-m\n", ".gitattributes": "*.enc filter=turn\n"})
    git(repo, "config", "filter.turn.clean", "sh tools/filter.sh")
    git(repo, "config", "filter.turn.smudge", "sh tools/filter.sh")
    tree = Worktree.create(agent, "work")
    commit(repo, {"a.enc": "plain\n", ".gitattributes": "*.enc filter=turn\n*.png binary\n"})
    sync(tree)
    assert (tree.root / "a.enc").read_text() == "plain\n"


def test_a_resolve_puts_no_known_secret_among_the_repositorys_objects(repo, tree):
    secret = "sk-made-up-0123456789abcdefghij"
    commit(tree.root, {"README.md": "ours\n"})
    commit(repo, {"README.md": "theirs\n"})
    for root in (repo, tree.root):
        (root / ".env").write_text(f"API_TOKEN={secret}\n")
    tree.sh(f"echo 'TOKEN = \"{secret}\"' >> src/app.py")
    assert tree.caller.refused("workspace.sync", workspaceId=tree.id, resolve=True).details["paths"] == [
        "src/app.py"
    ]
    assert secret not in sh(repo, "git cat-file --batch-all-objects --batch")


def test_a_child_keeps_its_target_when_its_parent_is_also_landed_on_a_release(repo, branch, child, land):
    git(repo, "branch", "release")
    commit(repo, {"feature": "f\n"})
    parent = branch("a")
    stacked = child("b", "a")
    land(parent)
    land(parent, target="release")
    assert land(stacked)["target"] == "main"


def test_a_sync_keeps_the_commits_of_a_parent_whose_name_was_used_again_with_git(repo, child):
    sh(repo, "git switch -qc wip; echo a > a; git add a; git commit -qm a; git switch -q main")
    stacked = child("b", "wip")
    sh(repo, "git branch -D wip; git branch wip")
    sync(stacked)
    assert (stacked.root / "a").exists()


def test_a_parent_lands_whole_when_it_is_queued_behind_its_child(repo, checked_by, gate, branch, child, land):
    checked_by(gate.command)
    parent = branch("a")
    urgent = child("b", "a")
    land(branch("first"), waitSeconds=0)
    gate.await_check()
    land(urgent, target="main", waitSeconds=0)
    land(parent, waitSeconds=0)
    gate.opened.touch()
    assert land(parent)["state"] == "landed"
    assert "a" in files_on(repo)


def test_a_fix_that_git_rebased_on_main_brings_nothing_else_to_a_release(repo, branch, land):
    git(repo, "branch", "release")
    fix = branch("fix")
    commit(repo, {"feature": "f\n"})
    fix.sh("git rebase -q main")
    assert land(fix, target="release")["state"] == "landed"
    assert "feature" not in files_on(repo, "release")


def test_a_colleagues_fix_brings_nothing_else_to_a_release(agent, repo, origin, land):
    git(repo, "branch", "release")
    commit(repo, {"feature": "f\n"})
    git(repo, "switch", "-qc", "fix")
    commit(repo, {"fix": "f\n"})
    sh(repo, "git push -q origin main fix; git switch -q main; git branch -D fix")
    assert land(Worktree.create(agent, "fix"), target="release")["state"] == "landed"
    assert "feature" not in files_on(repo, "release")


def test_a_branch_cut_from_main_in_a_releases_worktree_brings_no_feature_to_the_release(repo, child, land):
    git(repo, "branch", "release")
    commit(repo, {"feature": "f\n"})
    tree = child("fix", "release")
    land(tree)
    tree.sh("git switch -qc next main")
    commit(tree.root, {"next": "n\n"})
    land(tree)
    assert "feature" not in files_on(repo, "release")


def test_a_branch_that_breaks_a_submodules_address_fails_as_in_a_fresh_clone(
    repo, tmp_path, checked_by, branch, land
):
    library = make_repo(tmp_path / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "library")
    git(repo, "commit", "-qm", "Add the library")
    misspelt = (repo / ".gitmodules").read_text().replace(str(library), f"{library}-misspelt")
    tree = branch(
        "a", {".gitmodules": misspelt}
    )  # Before there is a set-up, which would race with the landing.
    checked_by(
        "test -e library/README.md", 'setup = "git -c protocol.file.allow=always submodule update --init"'
    )
    assert land(tree)["state"] == "failed"


def test_an_edit_that_a_hard_reset_to_a_newer_commit_destroyed_counts_as_lost(repo, tree):
    commit(repo, {"README.md": "theirs\n"})
    tree.sh("echo 'a day of work' >> README.md")
    tree.caller.call("workspace.checkpoints", workspaceId=tree.id)
    tree.sh("git reset -q --hard main")
    newest = tree.caller.call("workspace.checkpoints", workspaceId=tree.id)["checkpoints"][0]
    assert newest.get("lost") == 1


@pytest.mark.parametrize("strategy", ["merge", "rebase"])
def test_a_resolution_in_a_sparse_worktree_deletes_nothing_outside_it(agent, repo, strategy):
    commit(repo, {"docs/guide": "one\n"})
    tree = Worktree.create(agent, "work", sparsePaths=["src"])
    commit(tree.root, {"src/app.py": "ours\n"})
    commit(repo, {"src/app.py": "theirs\n", "docs/guide": "two\n", "docs/new": "new\n"})
    sync(tree, resolve=True, strategy=strategy)
    tree.sh("echo both > src/app.py")
    sync(tree)
    assert git(repo, "diff", "--name-only", "main", "work") == "src/app.py"

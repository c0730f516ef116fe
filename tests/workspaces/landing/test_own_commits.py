"""What landed was meant: the branch's own commits, on the branch that the person meant."""

import pytest

from tests.support.clients import moorage
from tests.support.repos import commit, git
from tests.workspaces.worktrees import LINES, Worktree, sh

STRATEGIES = ["rebase", "squash", "merge"]


def files_on(repo, branch="main"):
    return set(git(repo, "ls-tree", "-r", "--name-only", f"refs/heads/{branch}").split())


def work_of(tree):
    listed = tree.caller.call("workspace.list", work=True)["workspaces"]
    return next(workspace["work"] for workspace in listed if workspace["id"] == tree.id)


def changed_files(tree):
    return [file["path"] for file in tree.caller.call("workspace.diff", workspaceId=tree.id)["files"]]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_child_takes_the_target_of_its_landed_parent(repo, branch, child, land, strategy):
    parent = branch("a")
    stacked = child("b", "a")
    commit(repo, {"theirs": "t\n"})
    land(parent, strategy=strategy)
    parent.clean()
    assert land(stacked)["target"] == "main"
    assert "b" in files_on(repo)


def test_a_parent_and_its_children_land_on_main_in_one_command(repo, branch, child):
    branch("a")
    child("b", "a")
    child("c", "b")
    moorage("land", "c", "a", "b", cwd=repo)
    assert {"a", "b", "c"} <= files_on(repo)


@pytest.mark.parametrize(
    "merge", ["git merge -q --no-edit a", "git merge -q --squash a; git commit -qm Squash"]
)
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_child_follows_a_parent_that_was_merged_with_git(repo, branch, child, merge, is_deleted):
    parent = branch("a")
    stacked = child("b", "a")
    commit(parent.root, {"later": "l\n"})
    sh(repo, merge)
    if is_deleted:
        parent.clean()
        git(repo, "branch", "-D", "a")
    assert work_of(stacked)["target"] == "main"
    assert changed_files(stacked) == ["b"]


def test_a_child_stays_with_main_when_its_landed_parent_goes_on(branch, child, land):
    parent = branch("a")
    stacked = child("b", "a")
    land(parent)
    commit(parent.root, {"later": "l\n"})
    assert work_of(stacked)["target"] == "main"


def test_a_lasting_branch_stays_the_target_when_it_is_merged(repo, child):
    sh(repo, "git switch -qc develop; echo d > d; git add d; git commit -qm D; git switch -q main")
    fix = child("fix", "develop")
    git(repo, "merge", "-q", "develop")
    assert work_of(fix)["target"] == "develop"


def test_a_parent_with_no_commit_yet_stays_the_target(agent, child):
    Worktree.create(agent, "a")
    assert work_of(child("b", "a"))["target"] == "a"


def test_a_child_follows_its_parents_new_name(branch, child):
    parent = branch("a")
    stacked = child("b", "a")
    parent.sh("git branch -m renamed")
    assert work_of(stacked)["target"] == "renamed"
    assert changed_files(stacked) == ["b"]


@pytest.mark.parametrize("name_is_used_again", [False, True])
def test_the_commits_of_a_parent_that_was_deleted_unmerged_become_the_childs(
    repo, branch, child, land, name_is_used_again
):
    parent = branch("a")
    stacked = child("b", "a")
    sh(repo, f"git worktree remove {parent.root}; git branch -qD a")
    if name_is_used_again:
        branch("a", {"unrelated": "u\n"})
    land(stacked)
    assert {"a", "b"} <= files_on(repo)


def test_a_landing_on_another_branch_says_that_it_is_not_on_main(branch, child, land):
    branch("a")
    assert "not on main yet" in land(child("b", "a"))["note"]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("made_by_git", [False, True])
def test_a_landed_parents_commits_are_not_replayed(
    agent, repo, branch, land, tmp_path, strategy, made_by_git
):
    parent = branch("a")
    if made_by_git:
        git(repo, "worktree", "add", "-q", "-b", "b", tmp_path / "b", "a")
        stacked = Worktree.at(agent, tmp_path / "b")
    else:
        stacked = Worktree.create(agent, "b", baseRef="a")
    commit(stacked.root, {"b": "b\n"})
    land(parent, strategy="squash")
    sh(repo, "git rm -q a; git commit -qm Remove")
    assert land(stacked, target="main", strategy=strategy)["state"] == "landed"
    assert "a" not in files_on(repo)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_commit_that_main_has_dropped_does_not_come_back(repo, branch, land, strategy):
    dropped = commit(repo, {"leak": "l\n"}, "Leak")
    tree = branch("work")
    git(repo, "reset", "-q", "--hard", "HEAD~")
    assert changed_files(tree) == ["work"]
    landing = land(tree, strategy=strategy)
    assert files_on(repo) & {"leak", "work"} == {"work"}
    assert dropped not in git(repo, "rev-list", "main")
    assert "Left out" in landing["note"]


def test_a_secret_in_a_subject_is_masked_before_the_subject_is_cut(repo, branch, land):
    secret = "zq81vk-" * 20
    (repo / ".git/info").mkdir(exist_ok=True)
    (repo / ".git/info/exclude").write_text(".env\n")
    (repo / ".env").write_text(f"API_TOKEN={secret}\n")
    commit(repo, {"dropped": "d\n"}, f"Drop {secret}")
    tree = branch("work")
    git(repo, "reset", "-q", "--hard", "HEAD~")
    commit(tree.root, {"more": "m\n"}, f"Rotate {secret}")
    assert tree.caller.call("workspace.diff", workspaceId=tree.id)["commits"][0]["subject"] == "Rotate ***"
    assert "Drop ***" in land(tree)["note"]


@pytest.mark.parametrize("taken_in_by", ["git rebase -q main", "git merge -q --no-edit main"])
def test_a_dropped_commit_that_the_branch_took_in_with_git_does_not_come_back(
    repo, branch, land, taken_in_by
):
    tree = branch("work")
    commit(repo, {"leak": "l\n"}, "Leak")
    tree.sh(taken_in_by)
    git(repo, "reset", "-q", "--hard", "HEAD~")
    assert land(tree)["state"] == "landed"
    assert files_on(repo) & {"leak", "work"} == {"work"}


def test_a_dropped_commit_does_not_come_back_once_gits_logs_have_expired(repo, branch, land):
    commit(repo, {"leak": "l\n"}, "Leak")
    tree = branch("work")
    sh(repo, "git reset -q --hard HEAD~; git reflog expire --expire=now --all")
    land(tree)
    assert files_on(repo) & {"leak", "work"} == {"work"}


def test_commits_that_were_moved_from_main_to_a_branch_are_its_own(agent, repo, land):
    commit(repo, {"one": "1\n"})
    commit(repo, {"two": "2\n"})
    sh(repo, "git branch moved; git reset -q --hard HEAD~2")
    land(Worktree.create(agent, "moved"))
    assert {"one", "two"} <= files_on(repo)


def test_a_commit_that_no_branch_holds_is_the_own_of_a_branch_cut_from_it(repo, child, land):
    lost = commit(repo, {"lost": "l\n"})
    git(repo, "reset", "-q", "--hard", "HEAD~")
    land(child("rescued", lost))
    assert "lost" in files_on(repo)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_landing_that_was_taken_back_can_land_again(agent, repo, branch, land, strategy):
    tree = branch("work")
    start = git(repo, "rev-parse", "main")
    land(tree, strategy=strategy)
    agent.call("workspace.sync", workspaceId=tree.id)
    git(repo, "reset", "-q", "--hard", start)
    assert land(tree)["state"] == "landed"
    assert "work" in files_on(repo)


def test_a_branch_that_tracks_another_remote_branch_gains_only_the_fix(repo, child, land, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", repo, "remote.git")
    sh(repo, f"git remote add origin {tmp_path}/remote.git; git fetch -q; git branch -q release origin/main")
    commit(repo, {"unreleased": "u\n"})
    git(repo, "push", "-q", "origin", "main")
    land(child("fix", "release"))
    assert files_on(repo, "release") & {"fix", "unreleased"} == {"fix"}


def test_a_fix_cut_from_main_brings_nothing_else_to_a_release_branch(repo, branch, land):
    git(repo, "branch", "release")
    commit(repo, {"unreleased": "u\n"})
    land(branch("fix"), target="release")
    assert files_on(repo, "release") & {"fix", "unreleased"} == {"fix"}


def test_a_worktree_made_from_within_another_goes_on_with_its_work(agent, repo, branch, land):
    agent.call("workspace.switch", targetWorkspaceId=branch("first").id)
    land(branch("second"))
    assert {"first", "second"} <= files_on(repo)


def test_a_branch_keeps_its_target_in_a_later_worktree(agent, branch, child):
    branch("a")
    child("b", "a").clean(preserve=True)
    assert work_of(Worktree.create(agent, "b"))["target"] == "a"


def test_a_commit_that_main_has_a_copy_of_causes_no_conflict(repo, branch, land):
    tree = branch("work", {"src/app.py": LINES.replace("line 3\n", "three\n")})
    git(repo, "cherry-pick", "-x", "work")
    commit(repo, {"src/app.py": LINES.replace("line 3\n", "drei\n")})
    commit(tree.root, {"more": "m\n"})
    assert land(tree)["state"] == "landed"
    assert "drei" in (repo / "src/app.py").read_text()


def test_it_lands_where_only_a_merge_would_conflict(repo, branch, land):
    tree = branch("work", {"README.md": "first\n"})
    git(repo, "cherry-pick", "-x", "work")
    commit(tree.root, {"README.md": "second\n"})
    assert land(tree)["state"] == "landed"


def test_a_branch_that_has_moved_from_the_reviewed_commit_is_refused(person, repo, branch):
    tree = branch("work")
    reviewed = tree.sh("git rev-parse HEAD")
    commit(tree.root, {"unseen": "u\n"})
    assert person.refused("workspace.land", workspaceId=tree.id, expectedHead=reviewed).code == "STALE_CHECK"
    assert "work" not in files_on(repo)


def test_the_reviewed_commit_lands(branch, land):
    tree = branch("work")
    assert land(tree, expectedHead=work_of(tree)["head"])["state"] == "landed"


def test_a_commit_made_just_after_an_approval_was_checked_does_not_land(
    agent, person, repo, branch, monkeypatch
):
    from mcp_server.host.records import journal

    tree = branch("work")
    request = agent.refused("workspace.land", workspaceId=tree.id).details["requestId"]
    person.call("approval.answer", requestId=request, approve=True)
    begin = journal.begin

    def commit_and_begin(db, entry):
        commit(tree.root, {"unseen": "u\n"})
        begin(db, entry)

    monkeypatch.setattr(journal, "begin", commit_and_begin)
    agent.call("workspace.land", workspaceId=tree.id)
    assert files_on(repo) & {"work", "unseen"} == {"work"}


def test_a_new_worktree_starts_from_the_branch_and_not_from_a_tag_of_its_name(agent, repo):
    git(repo, "tag", "main")
    tip = commit(repo, {"new": "n\n"})
    assert git(moorage("new", "by-command", cwd=repo).stdout.strip(), "rev-parse", "HEAD") == tip
    assert Worktree.create(agent, "by-tool", baseRef="main").sh("git rev-parse HEAD") == tip


def test_an_existing_branch_is_checked_out_and_not_a_tag_of_its_name(agent, repo):
    git(repo, "tag", "topic")
    tip = commit(repo, {"new": "n\n"})
    git(repo, "branch", "topic")
    tree = Worktree.create(agent, "topic")
    assert tree.sh("git symbolic-ref HEAD; git rev-parse HEAD").split() == ["refs/heads/topic", tip]
    assert tree.sh("git status --short") == ""


@pytest.mark.parametrize("name", ["Main", "MAIN/fix"])
def test_a_name_that_differs_only_by_case_is_refused_where_names_ignore_case(agent, repo, name):
    git(repo, "config", "core.ignoreCase", "true")
    assert "existing branch main" in agent.refused("workspace.createWorktree", branch=name).message


def test_another_name_for_a_branch_is_not_checked_out_again(agent, repo):
    git(repo, "symbolic-ref", "refs/heads/master", "refs/heads/main")
    assert "another name" in agent.refused("workspace.createWorktree", branch="master").message


def test_a_landing_on_another_name_for_main_moves_mains_files(repo, branch, land):
    git(repo, "symbolic-ref", "refs/heads/master", "refs/heads/main")
    assert land(branch("work"), target="master")["target"] == "main"
    assert git(repo, "status", "--short") == ""


def test_a_pending_request_can_be_withdrawn_to_continue_in_a_new_worktree(agent, branch):
    agent.refused("workspace.land", workspaceId=branch("work").id)
    asked = {"branch": "next", "continueHere": True}
    assert "cancelApprovals" in agent.refused("workspace.createWorktree", **asked).recovery
    assert agent.call("workspace.createWorktree", **asked, cancelApprovals=True)["runId"]


@pytest.fixture
def merged_without_a_dropped_commit(repo, branch):
    commit(repo, {"README.md": "dropped\n"})
    tree = branch("work")
    git(repo, "reset", "-q", "--hard", "HEAD~")
    commit(repo, {"theirs": "t\n"})
    tree.caller.call("workspace.sync", workspaceId=tree.id, strategy="merge")
    return tree


def test_a_second_merge_does_not_conflict_with_a_dropped_commit(repo, merged_without_a_dropped_commit):
    tree = merged_without_a_dropped_commit
    commit(repo, {"README.md": "later\n"})
    assert tree.caller.call("workspace.sync", workspaceId=tree.id)["state"] == "synced"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_dropped_change_that_main_makes_again_stays(repo, merged_without_a_dropped_commit, land, strategy):
    commit(repo, {"README.md": "dropped\n"}, "Again")
    assert land(merged_without_a_dropped_commit, strategy=strategy)["state"] == "landed"
    assert (repo / "README.md").read_text() == "dropped\n"


def test_a_landing_still_counts_once_a_resolved_conflict_has_changed_its_patch(repo, branch, child, land):
    parent = branch("a")
    stacked = child("b", "a")
    commit(stacked.root, {"README.md": "mine\n"}, "Reword the README")
    land(stacked)
    commit(repo, {"README.md": "theirs\n"})
    parent.sh(
        "git rebase main || { echo both > README.md; git add -A; GIT_EDITOR=true git rebase --continue; }"
    )
    assert work_of(stacked)["ahead"] == 0


def test_a_resolved_merge_with_a_target_that_was_only_reset_counts_in_the_next(repo, branch):
    commit(repo, {"README.md": "dropped\n"})
    tree = branch("work", {"README.md": "mine\n"})
    git(repo, "reset", "-q", "--hard", "HEAD~")
    tree.caller.call("workspace.sync", workspaceId=tree.id, strategy="merge", resolve=True)
    tree.sh("echo resolved > README.md")
    tree.caller.call("workspace.sync", workspaceId=tree.id)
    commit(repo, {"theirs": "t\n"})
    assert tree.caller.call("workspace.sync", workspaceId=tree.id)["state"] == "synced"

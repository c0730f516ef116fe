import subprocess

import pytest

from tests.support.clients import MOORAGE, Direct, eventually, moorage
from tests.support.repos import commit, git
from tests.workspaces.faults import killed_once
from tests.workspaces.worktrees import LINES, Worktree, gits_view, picture, sh


def sync(tree, **options):
    return tree.caller.call("workspace.sync", workspaceId=tree.id, **options)


def test_it_rebases_and_carries_staged_unstaged_and_untracked_work(agent, repo, tree):
    assert sync(tree)["state"] == "current"
    tree.sh("echo a > a; git add a; git commit -qm A --author='Ann <ann@example.com>'")
    tree.sh(
        "perl -pi -e 's/^line 1$/staged/' src/app.py; git add -u; "
        "perl -pi -e 's/^line 15$/unstaged/' src/app.py; echo u > u"
    )
    tip = commit(repo, {"src/app.py": LINES.replace("line 30", "theirs"), "new": "n\n"})
    assert sync(tree)["state"] == "synced"
    assert tree.sh("git log -1 --format='%P %an'") == f"{tip} Ann"
    assert tree.sh("git status --short") == "MM src/app.py\n?? u"
    assert "+staged" in tree.sh("git diff --cached")
    assert "+unstaged" in tree.sh("git diff")
    assert "theirs" in (tree.root / "src/app.py").read_text()
    assert git(repo, "stash", "list") == ""


def test_a_pushed_branch_is_merged_and_an_idle_one_stays_idle(agent, repo, tree, tmp_path):
    idle = Worktree.create(agent, "idle")
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    tree.sh(
        f"echo a > a; git add a; git commit -qm A; git remote add origin {tmp_path}/remote.git; git push -q origin work"
    )
    pushed, tip = tree.sh("git rev-parse HEAD"), commit(repo, {"new": "n\n"})
    sync(tree), sync(idle)
    assert tree.sh("git log -1 --format=%P") == f"{pushed} {tip}"
    assert idle.sh("git rev-parse HEAD") == tip
    assert idle.inspect()["delivery"]["state"] == "none"


@pytest.mark.parametrize("strategy", ["rebase", "merge"])
@pytest.mark.parametrize("committed", [True, False])
def test_a_conflict_changes_nothing_and_can_be_resolved_or_aborted(repo, tree, strategy, committed):
    tree.sh(
        "echo ours > README.md"
        + "; git commit -qam Ours" * committed
        + "; echo wip >> src/app.py; echo u > u"
    )
    tip = commit(repo, {"README.md": "theirs\n"})
    before = picture(tree.root), gits_view(tree.root)
    found = sync(tree, strategy=strategy)
    assert (found["state"], found["paths"]) == ("conflict", ["README.md"])
    assert (picture(tree.root), gits_view(tree.root)) == before
    assert sync(tree, strategy=strategy, resolve=True)["state"] == "conflict"
    assert sync(tree, abort=True)["state"] == "current"
    assert (picture(tree.root), gits_view(tree.root)) == before
    sync(tree, strategy=strategy, resolve=True)
    assert "<<<<<<<" in (tree.root / "README.md").read_text()
    assert sync(tree)["state"] == "conflict"
    tree.sh("echo both > README.md")
    assert sync(tree)["state"] == "synced"
    assert (
        tree.sh(
            f"git merge-base --is-ancestor {tip} HEAD; git branch --show-current; cat README.md; tail -1 src/app.py"
        )
        == "work\nboth\nwip"
    )
    assert git(repo, "stash", "list") == ""
    assert tree.sh("git for-each-ref refs/worktree") == ""


@pytest.mark.parametrize("name", ["untracked", "scratch/ignored"])
def test_a_file_in_the_way_is_never_overwritten(agent, repo, tree, name):
    tree.sh(f"mkdir scratch; echo mine > {name}")
    sh(repo, f"mkdir scratch; echo theirs > {name}; git add -f {name}; git commit -qm Add")
    for options in ({}, {"resolve": True}):
        assert agent.refused("workspace.sync", workspaceId=tree.id, **options).details["paths"] == [name]
    assert (tree.root / name).read_text() == "mine\n"


def test_setup_runs_again_only_when_a_manifest_changed(agent, person, repo, tree):
    commit(repo, {".moorage.toml": 'setup = "true"\n'})
    person.call("workspace.trust")
    assert "setupActivityId" not in sync(tree)
    commit(repo, {"package.json": '{"name": "x"}\n'})
    assert "setupActivityId" in sync(tree)


@pytest.mark.parametrize("abort", [False, True])
def test_an_interrupted_sync_is_finished_or_reversed(repo, tree, abort):
    tree.sh("echo wip >> README.md")
    tip, before = commit(repo, {"new": "n\n", "src/app.py": "other\n"}), picture(tree.root)
    with killed_once((tree.root / "new").exists):
        sync(tree)
    assert sync(tree, abort=abort)["state"] == ("current" if abort else "synced")
    assert tree.sh("git status --short") == "M README.md"
    assert picture(tree.root) == before if abort else tree.sh("git rev-parse HEAD") == tip


def test_a_file_that_was_only_touched_does_not_keep_a_conflict_from_being_resolved(repo, tree):
    commit(tree.root, {"README.md": "ours\n"})
    commit(repo, {"README.md": "theirs\n"})
    tree.sh("touch -t 202001010000 src/app.py")
    assert sync(tree, resolve=True)["paths"] == ["README.md"]


def test_a_rebase_outlives_its_killed_caller_and_drops_no_commit(repo, tree, tmp_path):
    tree.sh("echo ours > README.md; git commit -qam Ours")
    for name in ("one", "two"):
        commit(tree.root, {name: name}, name)
    commit(repo, {"README.md": "theirs\n", ".gitattributes": "one filter=slow\n"})
    sync(tree, resolve=True)
    tree.sh("echo both > README.md")
    begun = tmp_path / "begun"
    git(repo, "config", "filter.slow.smudge", f"touch {begun}; sleep 0.5; cat")
    with subprocess.Popen([*MOORAGE, "sync"], cwd=tree.root) as caller:
        eventually(begun.exists)
        caller.kill()
    assert sync(tree)["state"] == "synced"
    assert tree.sh("git log --format=%s main..; git status --short").split() == ["two", "one", "Ours"]


def test_a_sync_is_not_aborted_over_commits_that_a_later_merge_follows(agent, repo, tree):
    commit(tree.root, {"README.md": "ours\n"})
    commit(repo, {"README.md": "theirs\n"})
    sync(tree, resolve=True)
    tree.sh("git rebase --abort")
    later = commit(tree.root, {"feature": "1\n"})
    tree.sh("git merge main || true")
    assert "could drop commits" in agent.refused("workspace.sync", workspaceId=tree.id, abort=True).message
    assert tree.sh("git rev-parse HEAD") == later


def test_another_attached_session_makes_it_high_risk_and_all_skips_it(agent, host, repo, tree):
    Direct(host, host.client(tree.root, key="other")).call("session.status")
    Worktree.create(agent, "free")
    commit(repo, {"new": "n\n"})
    assert agent.refused("workspace.sync", workspaceId=tree.id).code == "APPROVAL_REQUIRED"
    assert moorage("sync", "--all", cwd=repo).stdout.split("\n")[::2][:2] == [
        "work: skipped.",
        "free: synced with main.",
    ]


@pytest.mark.parametrize("ours", ["printf 'ours\\0' > logo", "git rm -q logo"])
@pytest.mark.parametrize("committed", [True, False])
def test_a_conflict_without_markers_waits_for_a_choice(repo, tree, ours, committed):
    sh(repo, "printf 'base\\0' > logo; git add logo; git commit -qm Logo")
    sync(tree)
    tree.sh(ours + "; git commit -qam Ours" * committed)
    before = picture(tree.root)
    sh(repo, "printf 'theirs\\0' > logo; git commit -qam Theirs")
    for options in ({"resolve": True}, {}):
        result = sync(tree, **options)
        assert result["paths"] == ["logo"]
        assert "cannot hold markers" in result["note"]
    tree.sh(f"{ours}; git add -u")
    assert sync(tree)["state"] == "synced"
    assert picture(tree.root) == before


@pytest.mark.parametrize("abort", [True, False])
def test_what_was_done_after_gits_own_abort_stays(repo, tree, abort):
    tree.sh(
        "echo ours > README.md; git commit -qam Ours; echo wip >> src/app.py; echo new > new; git add -N new"
    )
    commit(repo, {"README.md": "theirs\n"})
    sync(tree, resolve=True)
    tree.sh("git rebase --abort")
    later = commit(tree.root, {"feature": "1\n"})
    tree.sh("echo edited > package.json")
    assert "not taken in" in sync(tree, abort=abort)["note"]
    assert (
        tree.sh("git rev-parse HEAD; cat package.json new; tail -1 src/app.py")
        == f"{later}\nedited\nnew\nwip"
    )


def test_a_sync_that_git_has_finished_is_not_aborted_over_later_commits(agent, repo, tree):
    commit(tree.root, {"README.md": "ours\n"})
    commit(repo, {"README.md": "theirs\n"})
    sync(tree, resolve=True)
    tree.sh("echo both > README.md; git add -u; GIT_EDITOR=true git rebase --continue")
    later = commit(tree.root, {"feature": "1\n"})
    assert "could drop commits" in agent.refused("workspace.sync", workspaceId=tree.id, abort=True).message
    assert sync(tree)["state"] == "synced"
    assert tree.sh("git rev-parse HEAD") == later

import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.clients import MOORAGE, eventually, moorage
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree, picture, sh


def land(tree, caller=None, **options):
    return (caller or tree.caller).call("workspace.land", workspaceId=tree.id, **options)


def subjects(repo):
    return git(repo, "log", "--format=%s", "main").split("\n")


@pytest.mark.parametrize("strategy", ["rebase", "squash", "merge"])
def test_it_lands_around_a_persons_edits_and_never_replays(client, repo, checked_by, strategy):
    checked_by("echo checking; test -e theirs")
    tree = Worktree.create(client, "work")
    tree.sh(
        "for n in 1 2; do echo $n > README.md; git commit -qam Step$n --author='Ann <ann@example.com>'; done"
    )
    commit(repo, {"theirs": "t\n"})
    sh(repo, "echo edit >> src/app.py; echo staged > staged; git add staged")
    before = picture(tree.root), tree.sh("git rev-parse HEAD")
    result = land(tree, strategy=strategy)
    assert result["activity"]["succeeded"]
    assert result["landing"]["checked"]
    assert result["landing"]["commit"] == git(repo, "rev-parse", "main")
    assert (repo / "README.md").read_text() == "2\n"
    assert sh(repo, "git status --short") == "M src/app.py\nA  staged"
    assert "Ann" in git(repo, "log", "-2", "--topo-order", "--format=%an")
    assert "checking" in client.call("activity.readLogs", activityId=result["activity"]["id"])["text"]
    assert (picture(tree.root), tree.sh("git rev-parse HEAD")) == before
    assert tree.inspect()["delivery"]["state"] == ("squashed" if strategy == "squash" else "merged")
    listed = client.call("workspace.list", work=True)["workspaces"]
    assert len(listed) == 2
    assert (listed[1]["work"]["ahead"], listed[1]["work"]["check"]) == (0, "passed")
    assert land(tree, strategy=strategy)["landing"]["id"] == result["landing"]["id"]
    tree.sh("echo 3 > README.md; git commit -qam Step3")
    assert client.call("workspace.list", work=True)["workspaces"][1]["work"]["check"] == "stale"
    assert land(tree, strategy=strategy)["landing"]["state"] == "landed"
    assert (repo / "README.md").read_text() == "3\n"
    assert subjects(repo).count("Step1") == 1


def test_waiting_landings_are_checked_together_and_a_failure_is_halved(repo, checked_by, branch, gate):
    checked_by(f"{gate.command}; ! test -e b3 && ! {{ test -e b5 && test -e b6; }}")
    trees = [branch(f"b{number}") for number in range(7)]
    ids = [land(tree, waitSeconds=0)["landing"]["id"] for tree in trees]
    gate.opened.touch()
    ended = [trees[0].caller.call("workspace.landing", landingId=each, waitSeconds=60) for each in ids]
    assert [each["landing"]["state"] for each in ended] == ["landed"] * 3 + [
        "failed",
        "landed",
        "landed",
        "failed",
    ]
    assert [each["activity"]["succeeded"] for each in ended] == [
        each["landing"]["state"] == "landed" for each in ended
    ]
    assert "b3" in ended[3]["landing"]["reason"]
    assert subjects(repo)[:5] == ["b5", "b4", "b2", "b1", "b0"]


def test_a_commit_to_the_target_during_the_check_is_kept_and_a_later_one_of_the_branch_waits(
    repo, checked_by, branch, gate
):
    checked_by(gate.command)
    tree = branch("work")
    queued = land(tree, waitSeconds=0)
    gate.await_check()
    commit(repo, {"outside": "o\n"}, "Outside")
    commit(tree.root, {"later": "l\n"}, "Later")
    gate.opened.touch()
    assert "has not landed" in tree.caller.call("activity.wait", activityId=queued["activity"]["id"])["tail"]
    assert subjects(repo)[:2] == ["work", "Outside"]
    assert gate.runs.read_text() == "run\n" * 2


def test_what_cannot_land_changes_nothing(agent, person, repo, checked_by, branch):
    checked_by("if [ -e edits ]; then echo x >> README.md; fi")
    tree, start = branch("work", {"README.md": "ours\n", "scratch.txt": "s"}), git(repo, "rev-parse", "main")

    def outcome(of=tree, **options):
        landing = land(of, **options)["landing"]
        assert git(repo, "rev-parse", "main") == start
        return landing["state"], landing.get("paths")

    assert outcome(branch("edits")) == ("failed", ["README.md"])
    assert outcome(checkOnly=True) == ("passed", None)
    sh(
        repo,
        "echo mine > README.md; mkdir -p .git/info; echo scratch.txt > .git/info/exclude; echo mine > scratch.txt",
    )
    assert outcome() == ("blocked", ["README.md", "scratch.txt"])
    assert (repo / "scratch.txt").read_text() == "mine\n"
    sh(repo, "git checkout -q README.md; rm scratch.txt; git bisect start HEAD HEAD~ >/dev/null")
    assert outcome() == ("blocked", None)
    sh(repo, "git bisect reset")
    start = commit(repo, {"README.md": "theirs\n"})
    assert outcome() == ("conflict", ["README.md"])
    tree.sh("echo x > forgotten")
    assert agent.refused("workspace.land", workspaceId=tree.id).code == "UNRESOLVED_CHANGES"
    other = branch("other")
    (repo / ".moorage.toml").write_text('check = "true"\n')
    assert outcome(other, caller=person) == ("blocked", None)


def test_a_conflict_that_only_rebasing_causes_is_named_and_a_merge_lands_by_merge(repo, checked_by, branch):
    checked_by("true")
    tree = branch("work", {"README.md": "ours\n"})
    commit(tree.root, {"README.md": "# Sample\n", "kept": "k\n"})
    commit(repo, {"README.md": "theirs\n"})
    assert "Only rebasing" in land(tree)["landing"]["reason"]
    tree.sh("git merge -q --no-edit main")
    commit(repo, {"more": "m\n"})
    assert land(tree)["landing"]["state"] == "landed"
    assert subjects(repo)[0] == "Merge branch 'work'"


def test_the_users_signing_is_kept(repo, checked_by, branch, tmp_path):
    if not shutil.which("ssh-keygen"):
        pytest.skip("needs ssh-keygen")
    checked_by("true")
    tree = branch("work")
    commit(repo, {"theirs": "t\n"})
    sh(
        repo,
        f"ssh-keygen -qN '' -t ed25519 -f {tmp_path}/key; git config gpg.format ssh; git config "
        f"user.signingKey {tmp_path}/key; git config commit.gpgSign true",
    )
    land(tree)
    assert "BEGIN SSH SIGNATURE" in git(repo, "cat-file", "commit", "main")


@pytest.fixture
def remote(repo, tmp_path):
    """Another clone of the repository's remote."""
    sh(tmp_path, f"git clone -q --bare {repo} remote.git; git clone -q remote.git clone")
    sh(repo, f"git remote add origin {tmp_path}/remote.git; git fetch -q; git branch -qu origin/main")
    return tmp_path / "clone"


def test_a_push_is_approved_commit_by_commit_and_never_forced(
    agent, person, repo, remote, checked_by, branch
):
    checked_by("true")
    tree = branch("work")
    assert land(tree, push=True)["landing"]["state"] == "held"
    (asked,) = person.call("approval.list")["approvals"]
    assert all(commit[:10] in asked["summary"] for commit in tree.sh("git rev-list origin/main..").split())
    commit(tree.root, {"unseen": "u\n"})
    assert "lapsed" in person.refused("approval.answer", requestId=asked["id"], approve=True).message
    again = land(tree, push=True)["landing"]
    person.call("approval.answer", requestId=again["requestId"], approve=True)
    assert person.call("workspace.landing", landingId=again["id"], waitSeconds=60)["landing"]["pushed"]
    theirs = sh(
        remote, "git pull -q; echo x > x; git add x; git commit -qm X; git push -q; git rev-parse HEAD"
    )
    result = land(branch("second"), person, push=True)
    assert (result["landing"]["state"], result["landing"]["pushed"], result["activity"]["succeeded"]) == (
        "landed",
        False,
        False,
    )
    assert git(repo, "ls-remote", "origin", "main").startswith(theirs)


def test_a_local_target_that_has_fallen_behind_is_not_built_on(person, repo, remote, branch):
    tree = branch("work")
    theirs = sh(remote, "echo x > x; git add x; git commit -qm X; git push -q; git rev-parse HEAD")
    git(repo, "fetch", "-q")
    assert not land(tree, person)["landing"]["checked"]
    assert git(repo, "rev-parse", "main~") == theirs
    assert (repo / "x").exists()


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_landing_whose_neighbour_dies_is_not_stranded(agent, repo, checked_by, branch, gate, ending):
    checked_by(gate.command)
    first = land(branch("first"), waitSeconds=0)
    gate.await_check()
    second = land(branch("second"), waitSeconds=0)
    os.kill(first["activity"]["pid"], 9) if ending == "kill" else agent.call(
        "activity.stop", activityId=first["activity"]["id"]
    )
    eventually(lambda: gate.runs.read_text().count("run") == 2)
    gate.opened.touch()
    states = [
        agent.call("workspace.landing", landingId=each["landing"]["id"], waitSeconds=60)["landing"]["state"]
        for each in (first, second)
    ]
    assert states == ["failed", "landed"]
    assert "first" not in subjects(repo)


@pytest.mark.slow
def test_the_commands_of_a_day(repo, remote, checked_by, tmp_path):
    checked_by("echo tested")
    root = Path(moorage("new", "login", cwd=repo).stdout.strip())
    commit(root, {"login": "1\n"}, "Login")
    moorage("note", "Half done", cwd=root)
    assert "+1" in moorage("diff", "login", cwd=repo).stdout
    assert "tested" in moorage("check", cwd=root).stdout
    shown = moorage("status", cwd=repo).stdout
    assert "main +1 -0" in shown
    assert "passed" in shown
    assert "Half done" in shown
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/moorage").write_text(f'#!/bin/sh\nexec {shlex.join(MOORAGE)} "$@"\n')
    sh(tmp_path, "chmod +x bin/*")
    path = f"{tmp_path}/bin:{os.environ['PATH']}"
    script = (
        'eval "$(moorage shell-init bash)"; moorage cd login; pwd;'
        "COMP_WORDS=(moorage land lo); COMP_CWORD=2; _moorage_completion moorage; echo $COMPREPLY"
    )
    assert sh(repo, f"PATH={path}; {script}") == f"{root}\nlogin"
    moorage("land", "login", "--strategy", "squash", "-m", "Add login", cwd=repo)
    assert "Deleted the branch" in moorage("cleanup", "login", "--delete-branch", cwd=repo).stdout
    other = Path(moorage("new", "other", cwd=repo).stdout.strip())
    commit(other, {"other": "1\n"}, "Other")
    moorage("land", "--cleanup", cwd=other)
    assert subjects(repo)[:2] == ["Other", "Add login"]
    assert not other.exists()

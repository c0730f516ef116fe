import pytest

from tests.support.clients import Direct
from tests.support.repos import git
from tests.workspaces.worktrees import Worktree, sh

PRELUDE = """
edit() { sed -i.bak "s/^line $1\\$/$2/" src/app.py; rm src/app.py.bak; git commit -qam "edit $1"; }
add() { echo "$2" > "$1"; git add -A; git commit -qm "add $1"; }
main() { (cd "$MAIN"; "$@"); }
squash() { main git merge -q --squash work; main git commit -qm squash; }
"""
CASES = {
    "no commit": ("main add other 1", "none"),
    "only caught up": ("main add other 1; git merge -q main", "none"),
    "fast-forward": ("add a 1; main git merge -q work", "merged"),
    "merge commit": ("add a 1; main add b 1; main git merge -q work; main add a 2", "merged"),
    "rebased in": ("edit 3 x; add a 1; main edit 20 y; main git cherry-pick ..work; main add a 2", "merged"),
    "squash": ("add a 1; add b 1; git rm -q README.md; git commit -qm rm; squash", "squashed"),
    "squash, then the same lines": ("edit 3 x; add a 1; squash; main add src/app.py new", "squashed"),
    "squash onto a changed file": (
        "edit 3 x; edit 9 z; main edit 20 y; squash; main add src/app.py n",
        "squashed",
    ),
    "squash of a branch that merged main": (
        "edit 3 x; main edit 20 y; git merge -q main; add a 1; squash",
        "squashed",
    ),
    "squash, merged back": ("add a 1; add b 1; squash; git merge -q main", "squashed"),
    "squash, of which main had a part": ("add a 1; add b 1; add b 2; main add a 1; squash", "squashed"),
    "squashed twice": ("add a 1; add a 2; squash; add b 1; add b 2; squash", "squashed"),
    "unmerged": ("add a 1; main add b 1", "unmerged"),
    "a commit after the squash": ("add a 1; squash; add b 1", "unmerged"),
    "a file taken back after the squash": (
        "add a 1; add b 1; squash; git rm -q b; git commit -qm rm",
        "unmerged",
    ),
    "a line taken back after the squash": (
        "edit 3 x; edit 20 y; squash; git revert --no-edit HEAD",
        "unmerged",
    ),
    "only one commit picked": ("add a 1; add b 1; main git cherry-pick -x work", "unmerged"),
    "other whitespace": ("edit 3 ' x y'; main edit 3 'x  y'", "unmerged"),
    "the same text elsewhere": ("edit 3 x; main edit 4 x", "unmerged"),
    "another mode": ("touch a; chmod +x a; add a 1; main add a 1", "unmerged"),
    "done and undone": ("add a 1; git revert --no-edit HEAD; main add b 1", "unmerged"),
    "a change hidden in a merge": (
        "add a 1; add b 1; main add c 1; git merge -q --no-commit main; add d 1; main git cherry-pick work~2 work~",
        "unmerged",
    ),
    "keep-ours driver": (
        "git config merge.ours.driver true; main add .gitattributes 'src/* merge=ours'; edit 3 x; main edit 20 y",
        "unmerged",
    ),
    "unrelated history": ("git checkout -q --orphan fresh; add a 1", "unmerged"),
}


@pytest.mark.parametrize("case", CASES)
def test_delivery(case, tree, repo):
    script, state = CASES[case]
    tree.sh(f"MAIN='{repo}'\n{PRELUDE}\n{script}")
    found = tree.inspect()
    assert (found["delivery"]["state"], found["canCleanup"]) == (state, state != "unmerged"), found
    assert state == "none" or "main" in found["delivery"]["evidence"]


@pytest.fixture
def remote(repo, tmp_path):
    """A clone in which things happen on the server's side."""
    git(repo, "clone", "-q", "--bare", ".", tmp_path / "origin.git")
    git(repo, "remote", "add", "origin", tmp_path / "origin.git")
    git(repo, "fetch", "-q")
    git(tmp_path, "clone", "-q", "origin.git", "server")
    return tmp_path / "server"


def test_a_pull_request_that_was_pushed_then_squashed_on_the_remote(tree, repo, remote):
    tree.sh(f"{PRELUDE}\nadd a 1; add b 1; git push -q origin work")
    assert tree.inspect()["delivery"]["state"] == "pushed"
    sh(
        remote,
        "git fetch -q; git merge -q --squash origin/work; git commit -qm pr; git push -q origin main :work",
    )
    delivery = tree.inspect(fetch=True)["delivery"]
    assert delivery["state"] == "squashed"
    assert "origin/main" in delivery["evidence"]
    tree.clean()
    assert not (repo / "a").exists()


def test_a_branch_deleted_unmerged_on_the_remote_is_no_longer_pushed(tree, repo, remote):
    tree.sh(f"{PRELUDE}\nadd a 1; git push -q origin work")
    git(remote, "push", "-q", "origin", ":work")
    assert tree.inspect(fetch=True)["delivery"]["state"] == "unmerged"
    assert tree.refused().code == "UNRESOLVED_CHANGES"
    assert git(repo, "rev-parse", "origin/work")


def test_fetching_never_moves_a_local_branch(tree, repo, remote):
    sh(remote, f"{PRELUDE}\nadd a 1; git push -q origin main:mine")
    sh(repo, "git branch mine; git config remote.origin.fetch '+refs/heads/mine:refs/heads/mine'")
    assert "notes" not in tree.inspect(fetch=True)
    assert (
        git(repo, "rev-parse", "mine")
        == git(repo, "rev-parse", "main")
        != git(repo, "rev-parse", "origin/mine")
    )


def test_an_unreachable_remote_is_mentioned(tree, repo, tmp_path):
    git(repo, "remote", "add", "origin", tmp_path / "absent")
    assert "judged as last fetched" in tree.inspect(fetch=True)["notes"][0]


def test_the_branch_that_it_was_cut_from_counts(agent, repo):
    git(repo, "branch", "release")
    tree = Worktree.create(agent, "fix", baseRef="release")
    tree.sh(f"{PRELUDE}\nadd a 1; git branch -f release")
    assert tree.inspect()["delivery"]["evidence"].startswith("release contains")


def test_a_branch_that_existed_brings_its_unmerged_commits(agent, repo, tmp_path):
    sh(repo, f"{PRELUDE}\ngit checkout -qb old; add a 1; git branch older; git checkout -q main")
    assert Worktree.create(agent, "old").inspect()["delivery"]["state"] == "unmerged"
    git(repo, "worktree", "add", "-b", "new", tmp_path / "plain", "old")
    assert Worktree.at(agent, tmp_path / "plain").inspect()["delivery"]["state"] == "none"


def test_a_partial_clone_finds_a_squash_and_can_preserve_while_offline(host, repo, tmp_path):
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", repo.as_uri(), "partial")
    tree = Worktree.create(Direct(host, host.client(tmp_path / "partial", key="agent")), "work")
    tree.sh(f"MAIN='{repo}'\n{PRELUDE}\nedit 3 x; main edit 20 y; main edit 3 x; git fetch -q")
    repo.rename(tmp_path / "offline")
    assert tree.inspect()["delivery"]["state"] == "unmerged"
    tree.clean(preserve=True)
    tree.restore()
    (tmp_path / "offline").rename(repo)
    assert tree.inspect()["delivery"]["state"] == "squashed"

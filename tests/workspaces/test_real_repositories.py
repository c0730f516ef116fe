"""Repositories and git settings as people really have them."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.clients import Direct, moorage
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree, sh


def hook(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def clone(host, repo, *options):
    git(repo.parent, "clone", "-q", *options, f"file://{repo}", "clone")
    return Direct(host, host.client(repo.parent / "clone"))


def test_a_branch_that_is_only_on_the_remote_is_tracked(host, repo):
    sh(repo, "git switch -qc theirs; git commit -qm Theirs --allow-empty; git switch -q main")
    tree = Worktree.create(clone(host, repo), "theirs")
    assert tree.sh("git log -1 --format=%s; git rev-parse --abbrev-ref @{u}") == "Theirs\norigin/theirs"


def test_a_pushed_branch_of_a_shallow_clone_is_pushed(host, repo):
    commit(repo, {"second": "2"})
    tree = Worktree.create(clone(host, repo, "--depth=1"), "work")
    tree.sh("echo 1 > new; git add new; git commit -qm New; git push -q origin work")
    assert tree.inspect(fetch=True)["delivery"]["state"] == "pushed"


@pytest.mark.skipif(not shutil.which("git-crypt"), reason="needs git-crypt")
def test_a_worktree_under_git_crypt_is_unlocked(agent, repo):
    sh(repo, "git-crypt init")
    commit(repo, {".gitattributes": "key.txt filter=git-crypt diff=git-crypt\n", "key.txt": "plain\n"})
    tree = Worktree.create(agent, "work")
    assert tree.sh("cat key.txt; git status --short") == "plain"
    tree.clean()
    tree.restore()
    assert tree.sh("cat key.txt") == "plain"
    assert (repo / ".git/git-crypt/keys/default").exists()


def test_hooks_in_an_ignored_generated_folder_run_in_a_worktree(agent, repo):
    hook(repo / ".husky/_/pre-commit", "echo refused by husky; exit 1")
    (repo / ".husky/_/.gitignore").write_text("*")
    git(repo, "config", "core.hooksPath", ".husky/_")
    tree = Worktree.create(agent, "work")
    assert "refused by husky" in tree.sh("git commit --allow-empty -m Try 2>&1 || true")
    tree.clean()


def test_creation_returns_when_git_does_and_hooks_keep_the_users_locale(agent, repo, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    waits = f"for _ in $(seq 600); do [ -e {repo}/go ] && break; sleep 0.1; done; touch {repo}/ended"
    hook(repo / ".git/hooks/post-checkout", f"echo $LC_ALL > {repo}/locale; (cd /; {waits}) &")
    Worktree.create(agent, "work")
    assert not (repo / "ended").exists()
    assert (repo / "locale").read_text() == "C.UTF-8\n"
    (repo / "go").touch()


def test_a_worktree_stopped_in_a_rebase_keeps_its_branch(tree, repo):
    commit(repo, {"README.md": "theirs\n"})
    commit(tree.root, {"README.md": "ours\n"})
    tree.sh("git rebase main || true")
    assert (tree.listed()["operation"], tree.listed()["branch"]) == ("rebasing", "work")
    assert tree.inspect()["delivery"]["state"] == "unmerged"
    assert tree.clean(preserve=True)["rescue"]["branch"] == "work"


def test_the_users_settings_and_variables_change_nothing(agent, repo, monkeypatch):
    for setting in ("safe.bareRepository explicit", "color.ui always", "status.showUntrackedFiles no"):
        git(repo, "config", "--global", *setting.split())
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    tree = Worktree.create(agent, "work")
    tree.sh("echo mine > notes")
    assert tree.refused().code == "UNRESOLVED_CHANGES"
    tree.clean(preserve=True)
    tree.restore()
    assert tree.sh("cat notes") == "mine"


def test_a_sparse_file_stays_sparse(tree):
    tree.sh("truncate -s 100M disk.img; echo end >> disk.img")
    saved = Path(tree.clean(preserve=True)["rescue"]["path"], "files/disk.img")
    tree.restore()
    assert max(path.stat().st_blocks for path in (saved, tree.root / "disk.img")) < 2000
    assert tree.sh("tail -c 4 disk.img") == "end"


def test_an_ignored_client_config_is_copied_and_bound_to_the_worktree(agent, repo):
    commit(repo, {".gitignore": ".cursor/\n"})
    moorage("install", "cursor", cwd=repo)
    tree = Worktree.create(agent, "work")
    arguments = json.loads((tree.root / ".cursor/mcp.json").read_text())["mcpServers"]["moorage"]["args"]
    assert arguments[-4:] == ["--root", str(tree.root), "--session", f"cursor@{tree.id}"]
    tree.clean()


def test_other_calls_go_on_during_a_slow_cleanup(agent, tree, at_stage):
    beside = []
    at_stage("moved", lambda: beside.append(agent.call("activity.start", command="true", waitSeconds=30)))
    tree.clean()
    assert beside[0]["activity"]["succeeded"]


def test_a_separate_git_directory_is_never_taken_for_the_primary(host, tmp_path):
    sh(tmp_path, "git init -q --separate-git-dir store real; cd real; git commit -qm Start --allow-empty")
    git(tmp_path / "real", "worktree", "add", "-q", "../linked")
    inside = Direct(host, host.client(tmp_path / "linked"))
    assert inside.refused("workspace.returnToPrimary").code == "TARGET_UNAVAILABLE"
    Direct(host, host.client(tmp_path / "real")).call("session.status")
    assert inside.call("workspace.returnToPrimary")["binding"]["root"] == str(tmp_path / "real")


def test_a_rescue_outlasts_a_change_of_the_ref_format(tree, repo):
    if "migrate" not in subprocess.run(["git", "refs", "-h"], capture_output=True, text=True).stdout:
        pytest.skip("needs `git refs migrate`")
    left = tree.sh(
        "git switch -q --detach; git commit -qm Left --allow-empty; git rev-parse HEAD; git switch -q work"
    )
    tree.clean(preserve=True)
    other_format = "files" if (repo / ".git/reftable").is_dir() else "reftable"
    git(repo, "refs", "migrate", f"--ref-format={other_format}")
    tree.restore()
    assert left in tree.sh("git log -g --format=%H HEAD")
    assert "error" not in tree.sh("git fsck 2>&1")


def test_an_ephemeral_worktree_is_detached_and_nothing_in_it_blocks(agent, repo):
    old = git(repo, "rev-parse", "HEAD")
    commit(repo, {"later": "1"})
    tree = Worktree.create(agent, None, ephemeral=True, baseRef=old)
    assert tree.sh("git branch --show-current; git rev-parse HEAD") == old
    tree.sh("git commit -qm Stray --allow-empty; echo result > report.txt")
    assert tree.inspect()["canCleanup"]
    assert "rescue" in tree.clean()
    tree.restore()
    assert tree.sh("cat report.txt") == "result"


@pytest.mark.parametrize("name", [".moorage.toml", ".worktreeinclude"])
@pytest.mark.parametrize(
    ("script", "cause"), [("ln -s /dev/zero", "device"), ("mkfifo", "pipe"), ("truncate -s 9G", "limit")]
)
def test_an_endless_settings_file_is_refused_unread(agent, repo, name, script, cause):
    sh(repo, f"{script} {name}")
    assert cause in agent.refused("workspace.createWorktree", branch="work").message


def test_settings_that_nest_or_glob_without_end(agent, repo):
    (repo / ".moorage.toml").write_text("copy = " + "[" * 5000 + "]" * 5000)
    assert agent.refused("workspace.createWorktree", branch="work").code == "LIMIT_EXCEEDED"
    (repo / ".moorage.toml").write_text(f'copy = ["{"*a" * 12}*b"]')
    sh(repo, f"mkdir scratch; touch scratch/{'a' * 100} scratch/{'a' * 100}b")
    assert agent.call("workspace.createWorktree", branch="work")["copied"] == [f"scratch/{'a' * 100}b"]


def test_a_request_about_a_worktree_that_has_gone_blocks_no_switch(agent, tree):
    other = Worktree.create(agent, "other")
    assert tree.refused(discard=True).code == "APPROVAL_REQUIRED"
    tree.clean()
    assert agent.call("workspace.switch", targetWorkspaceId=other.id)["binding"]["root"] == str(other.root)

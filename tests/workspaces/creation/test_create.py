from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mcp_server import open_host
from tests.support.clients import Direct
from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import Worktree


def test_creating_alone_does_not_switch_and_a_repeat_makes_nothing(client, repo):
    made = client.call("workspace.createWorktree", branch="feat/a", operationId="once")
    assert made["workspace"]["root"] == str(repo.with_name("repo.worktrees") / "feat-a")
    assert made["base"] == {"ref": "main", "commit": git(repo, "rev-parse", "HEAD")}
    assert made["binding"]["root"] == str(repo)
    assert "follow" not in made
    assert client.call("workspace.createWorktree", branch="feat/a", operationId="once") == made


def test_the_default_base_is_the_bound_head(agent):
    head = commit(Worktree.create(agent, "one", continueHere=True).root, {"a": "1"})
    assert agent.call("workspace.createWorktree", branch="two")["base"] == {"ref": "one", "commit": head}


def test_branches_with_the_same_folder_name(agent):
    one, two = Worktree.create(agent, "feat/a"), Worktree.create(agent, "feat-a")
    one.clean()
    assert two.sh("git branch --show-current") == "feat-a"


def test_eight_at_once_from_a_remote_branch(repo, tmp_path):
    git(tmp_path, "clone", "-q", repo, "clone")
    head = commit(repo, {"a": "1"})

    def create(number):
        with open_host() as host:
            caller = Direct(host, host.client(tmp_path / "clone"))
            return Worktree.create(caller, f"b{number}", baseRef="origin/main", fetch=True).sh(
                "git rev-parse HEAD"
            )

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(create, range(8))) == [head] * 8
    branches = git(tmp_path / "clone", "branch", "--format=%(refname:short)%(upstream)", "--list", "b*")
    assert branches.split() == [f"b{number}" for number in range(8)]


def test_a_fetch_that_meets_a_half_made_worktree_tries_again(host, repo, tmp_path):
    git(tmp_path, "clone", "-q", repo, "clone")
    clone, head = tmp_path / "clone", commit(repo, {"a": "1"})
    git(clone, "worktree", "add", "-q", "--detach", tmp_path / "other")
    its_head, met = clone / ".git/worktrees/other/HEAD", tmp_path / "met"
    # The first fetch finds HEAD as `git worktree add` first writes it; the second finds it finished.
    server = tmp_path / "server.sh"
    server.write_text(
        f"if [ -e {met} ]; then echo {its_head.read_text().strip()}; else touch {met}; echo {'0' * len(head)}; fi"
        f' > {its_head}\nexec git upload-pack "$@"\n'
    )
    git(clone, "config", "remote.origin.uploadpack", f"sh {server}")
    made = Worktree.create(Direct(host, host.client(clone)), "b", baseRef="origin/main", fetch=True)
    assert made.sh("git rev-parse HEAD") == head


@pytest.mark.parametrize("kind", ["link", "odd name", "bare", "sha256"])
def test_other_kinds_of_repository(kind, host, repo, tmp_path):
    root = tmp_path / "我的 project"
    if kind == "link":
        root.symlink_to(repo)
    elif kind == "sha256":
        git(tmp_path, "init", "-q", "--object-format=sha256", root)
        commit(root, {"a": "1"})
    else:
        git(tmp_path, "clone", "-q", *(["--bare"] if kind == "bare" else []), repo, root)
    tree = Worktree.create(Direct(host, host.client(root)), "修复/登录", continueHere=True)
    tree.sh("echo 1 > new; git add new")
    tree.clean(preserve=True)
    tree.restore()
    tree.sh("git rm -qf new")
    tree.clean()


def test_no_commit_and_no_git(host, tmp_path):
    (folder := tmp_path / "plain").mkdir()
    agent = Direct(host, host.client(folder))
    assert "not a git repository" in agent.refused("workspace.createWorktree", branch="a").message
    make_repo(folder, {})
    assert "no commit" in agent.refused("workspace.createWorktree", branch="a").message
    commit(folder, {"a": "1"})
    assert Worktree.create(agent, "a").root.exists()


def test_bad_arguments_change_nothing(agent, repo, tmp_path):
    git(repo, "branch", "taken/x")
    branches = ["-D", "--orphan", "a b", "a..b", "HEAD", "@{-1}", "", "a.lock", "x" * 300, "taken", "main/x"]
    bases = ["--help", "absent", "HEAD:README.md", "^HEAD", "main..main"]
    paths = [str(repo), ".git/x", "README.md/x", "x" * 300]
    bad = [{"branch": b} for b in branches] + [{"baseRef": b} for b in bases] + [{"path": p} for p in paths]
    for arguments in bad:
        error = agent.refused("workspace.createWorktree", **{"branch": "ok", **arguments})
        assert error.code == "INVALID_ARGUMENT", (arguments, error.message)
    assert agent.refused("workspace.createWorktree", branch="main").code == "INVALID_STATE"
    assert git(repo, "branch") == "* main\n  taken/x"
    assert not (tmp_path / "repo.worktrees").exists()


def test_a_missing_filter_is_reported_with_what_was_left(agent, repo):
    commit(repo, {".gitattributes": "*.md filter=big\n"})
    git(repo, "config", "filter.big.smudge", "no-such-program")
    git(repo, "config", "filter.big.required", "true")
    error = agent.refused("workspace.createWorktree", branch="work")
    assert error.code == "GIT_FAILED"
    assert "no-such-program" in error.message
    assert len(error.side_effects) == 1
    assert "branch work" in error.side_effects[0]
    git(repo, "config", "--remove-section", "filter.big")
    assert Worktree.create(agent, "work").root.name == "work"


def test_a_failing_hook_gives_the_worktree_and_the_hooks_words(agent, repo):
    (repo / ".git/hooks").mkdir()
    (repo / ".git/hooks/post-checkout").write_text("#!/bin/sh\necho no good >&2; exit 1\n")
    (repo / ".git/hooks/post-checkout").chmod(0o755)
    made = agent.call("workspace.createWorktree", branch="work")
    assert "no good" in made["notes"][0]
    assert git(made["workspace"]["root"], "status", "--short") == ""


def test_claude_codes_worktrees_are_inside_and_hidden(agent, repo):
    agent.caller.client_name = "claude-code"
    crawled = agent.call("workspace.createWorktree", branch="jest")["workspace"]["root"]
    assert not Path(crawled).is_relative_to(repo)
    git(repo, "rm", "-q", "package.json")
    git(repo, "commit", "-qm", "No JavaScript")
    made = agent.call("workspace.createWorktree", branch="work", continueHere=True)
    assert made["workspace"]["root"] == str(repo / ".claude/worktrees/work")
    assert "EnterWorktree" in made["follow"]
    Worktree.create(agent, "other", path=str(repo / "in[side]"))
    assert git(repo, "status", "--porcelain") == ""
    assert "ExitWorktree" in Worktree.at(agent, repo / ".claude/worktrees/work").clean()["follow"]


def test_worktrees_made_by_plain_git_get_the_same_gate(agent, repo, tmp_path):
    git(repo, "worktree", "add", "--detach", tmp_path / "plain")
    tree = Worktree.at(agent, tmp_path / "plain")
    assert "creatorSessionId" not in tree.listed()
    assert tree.inspect()["delivery"]["state"] == "none"
    tree.sh("echo 1 > .env")
    assert tree.refused().code == "UNRESOLVED_CHANGES"
    tree.clean(preserve=True)


def test_a_branch_left_at_another_commit_than_its_base_is_refused(agent, repo):
    old = git(repo, "rev-parse", "HEAD")
    git(repo, "branch", "nightly")
    new = commit(repo, {"later": "1"})
    error = agent.refused("workspace.createWorktree", branch="nightly", baseRef="main")
    assert old in error.message
    assert new in error.message
    assert not error.side_effects
    assert agent.call("workspace.createWorktree", branch="nightly")["base"]["commit"] == old


def test_a_repeat_is_refused_once_its_worktree_has_been_left_or_removed(agent):
    asked = {"branch": "work", "continueHere": True, "operationId": "once"}
    made = agent.call("workspace.createWorktree", **asked)["workspace"]
    agent.call("workspace.returnToPrimary")
    assert agent.refused("workspace.createWorktree", **asked).code == "INVALID_STATE"
    switch = {"targetWorkspaceId": made["id"], "operationId": "go"}
    agent.call("workspace.switch", **switch)
    Worktree.at(agent, Path(made["root"])).clean()
    assert agent.refused("workspace.createWorktree", **asked).code == "TARGET_UNAVAILABLE"
    assert agent.refused("workspace.switch", **switch).code == "TARGET_UNAVAILABLE"

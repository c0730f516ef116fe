import json

import pytest

from tests.support.clients import moorage
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree


def test_cleaning_up_all_that_are_merged_then_one_with_a_rescue(agent, repo, tmp_path):
    git(repo, "worktree", "add", tmp_path / "theirs")
    done, fresh, busy = (Worktree.create(agent, name) for name in ("done", "fresh", "busy"))
    for root in (done.root, tmp_path / "theirs"):
        git(repo, "merge", "-q", commit(root, {root.name: "1"}))
    commit(busy.root, {"a": "1"})
    listed = moorage("worktrees", cwd=repo).stdout
    row = next(line for line in listed.splitlines() if str(busy.root) in line)
    assert row.split()[:3] == ["busy", "main", "+1"]
    assert f"{busy.id}, unmerged\n  kept by: work that exists only there\n" in listed

    assert f"Removed {done.root}" in moorage("cleanup", "--merged", cwd=repo).stdout
    assert fresh.root.exists()
    assert (tmp_path / "theirs").exists()

    assert "--preserve" in moorage("cleanup", "busy", cwd=repo, code=1).stdout
    (outcome,) = json.loads(moorage("cleanup", ".", "--preserve", "--json", cwd=busy.root).stdout)[
        "worktrees"
    ]
    assert outcome["rescue"]["id"] in moorage("rescues").stdout
    moorage("restore", "busy", cwd=repo)
    assert (busy.root / "a").exists()


def test_init_trusts_an_edited_file_but_not_for_an_agent(agent, repo):
    (repo / ".moorage.toml").write_text('setup = "true"\n')
    assert "is for a person" in moorage("init", cwd=repo, env={"CLAUDECODE": "1"}, code=1).stderr
    assert 'setup = "true"' in moorage("init", cwd=repo).stdout
    assert agent.call("workspace.createWorktree", branch="work")["setupActivityId"]


@pytest.mark.parametrize("command", ["cleanup", "land", "sync", "restore"])
def test_an_empty_name_stands_for_no_worktree(tree, command):
    assert "The name is empty" in moorage(command, "", cwd=tree.root, code=1).stderr

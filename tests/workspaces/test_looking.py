"""What Moorage has looked at is saved, and its looks agree on what a checkout's work is."""

import json
import re
from pathlib import Path

import pytest

from tests.support.clients import eventually, moorage
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree

LOOKS = {
    "diff": lambda tree: tree.caller.call("workspace.diff", workspaceId=tree.id),
    "status": lambda tree: tree.caller.call("workspace.list", work=True),
    "inspectCleanup": lambda tree: tree.inspect(),
}


def saved_versions(home, path):
    """Read without Moorage, which would take a checkpoint."""
    versions = []
    for store in home.glob("checkpoints/*.git"):
        for ref in git(store, "for-each-ref", "--format=%(refname)").split():
            versions.append(git(store, "show", f"{ref}:files/{path}", check=False))
    return versions


def work_of(tree):
    listed = tree.caller.call("workspace.list", work=True)["workspaces"]
    return next(workspace["work"] for workspace in listed if workspace["id"] == tree.id)


def diff_of(tree):
    return tree.caller.call("workspace.diff", workspaceId=tree.id, patch=True)


@pytest.mark.parametrize("look", LOOKS)
def test_what_a_look_has_seen_is_saved(home, tree, look):
    tree.sh("echo precious > notes")
    LOOKS[look](tree)
    assert "precious" in saved_versions(home, "notes")


def test_status_in_the_primary_saves_what_undo_then_brings_back(repo):
    (repo / "notes").write_text("precious")
    moorage("status", cwd=repo)
    git(repo, "clean", "-qfd")
    moorage("undo", "--yes", cwd=repo)
    assert (repo / "notes").read_text() == "precious"


def test_the_timer_runs_while_a_service_does_with_no_server(configure, home, person, repo):
    configure("[checkpoints]\ninterval_seconds = 0.2\n")
    commit(repo, {".moorage.toml": '[services.web]\ncommand = "sleep 120"\nport = false\n'})
    person.call("workspace.trust")
    tree = Worktree.create(person, "work")
    person.call("activity.up", workspaceId=tree.id)
    for text in ("first", "second"):
        tree.sh(f"echo {text} > notes")
        eventually(lambda text=text: text in saved_versions(home, "notes"))


def test_a_round_of_the_timer_is_no_part_of_the_activity(agent, configure, home, repo):
    configure("[checkpoints]\ninterval_seconds = 0.2\n")
    command = "echo written > notes; until [ -e go ]; do sleep 0.02; done"
    activity = agent.call("activity.start", command=command)["activity"]
    eventually(lambda: "written" in saved_versions(home, "notes"))
    (repo / "go").touch()
    assert agent.call("activity.wait", activityId=activity["id"])["activity"]["succeeded"]


def test_an_interval_of_centuries_does_not_upset_a_keeper(agent, configure):
    configure("[checkpoints]\ninterval_seconds = 1e12\n")
    assert agent.call("activity.start", command="sleep 0.1", waitSeconds=30)["activity"]["succeeded"]


@pytest.mark.parametrize("tool", ["NotebookEdit", "Write"])
def test_the_hook_saves_the_worktree_that_an_edited_file_lies_in(home, repo, tree, tool):
    tree.sh("echo cells > study.ipynb")
    (repo / "link.ipynb").symlink_to(tree.root / "study.ipynb")
    inputs = {
        "NotebookEdit": {"notebook_path": str(tree.root / "study.ipynb")},
        "Write": {"file_path": str(repo / "link.ipynb")},
    }
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(repo), "tool_name": tool}
    moorage("hook", stdin=json.dumps({**event, "tool_input": inputs[tool]}))
    assert "cells" in saved_versions(home, "study.ipynb")


@pytest.mark.parametrize("tool", ["Bash", "Monitor", "PowerShell", "Edit", "Write", "NotebookEdit"])
def test_the_plugin_calls_the_hook_before_each_tool_that_can_change_files(tool):
    hooks = json.loads((Path(__file__).parents[2] / "plugin/hooks/hooks.json").read_text())["hooks"]
    assert any(re.fullmatch(entry["matcher"], tool) for entry in hooks["PreToolUse"])


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("env", [{}, {"MOORAGE_CLAUDE_PLUGIN": "1"}])
def test_the_instructions_promise_a_checkpoint_before_git_clean_only_with_the_plugin(connect, env, mode):
    instructions = connect(stdio=True, env=env, client={"mode": mode}).client.instructions
    assert ("also before git reset, git clean" in instructions) == bool(env)


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_is_told_not_to_see_shows_in_diff_and_work(tree, flag):
    tree.sh(f"git update-index {flag} README.md package.json; echo mine > README.md")
    flags = tree.sh("git ls-files -v")
    assert "+mine" in diff_of(tree)["patch"]
    assert work_of(tree)["files"] == 1
    assert tree.sh("git ls-files -v") == flags


def test_what_a_sparse_checkout_leaves_out_is_no_edit(tree):
    tree.sh("git sparse-checkout set elsewhere")
    assert diff_of(tree)["files"] == []


def test_a_cache_that_nobody_ignores_is_no_work(tree):
    tree.sh("mkdir .pytest_cache; echo x > .pytest_cache/last; echo work > notes")
    assert [file["path"] for file in diff_of(tree)["files"]] == ["notes"]


def test_an_attribute_hides_no_text_from_a_diff(tree):
    commit(tree.root, {".gitattributes": "*.py -diff\n", "src/app.py": "hidden = True\n"})
    assert "+hidden = True" in diff_of(tree)["patch"]

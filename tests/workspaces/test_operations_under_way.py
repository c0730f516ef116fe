"""What git is in the middle of is seen, wherever the repository's format keeps the marker."""

import pytest

from tests.support.repos import commit, git


@pytest.mark.parametrize(("verb", "operation"), [("cherry-pick", "cherry-picking"), ("revert", "reverting")])
def test_one_that_has_stopped_is_seen_in_its_own_worktree_only(tree, agent, verb, operation):
    first = commit(tree.root, {"a": "1\n"})
    commit(tree.root, {"a": "2\n"})
    git(tree.root, verb, "--no-edit", first, check=False)
    listed = agent.call("workspace.list")["workspaces"]
    assert [workspace.get("operation") for workspace in listed] == [None, operation]


def test_a_tag_with_a_markers_name_is_no_operation(tree):
    tree.sh("git tag CHERRY_PICK_HEAD")
    assert "operation" not in tree.listed()

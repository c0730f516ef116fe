"""A branch whose changes its target has already is not said to have landed them, tested or not."""

import pytest

from tests.support.clients import moorage
from tests.support.repos import commit, git


@pytest.mark.parametrize("strategy", ["rebase", "squash"])
def test_land_says_that_the_target_stays(repo, branch, checked_by, strategy):
    checked_by("true")
    tree = branch("work", {"same": "text\n"})
    commit(repo, {"same": "text\n", "other": "more\n"})
    tip = git(repo, "rev-parse", "main")
    said = moorage("land", "--strategy", strategy, cwd=tree.root).stdout
    assert said.splitlines()[-2:] == [
        f"Nothing to land from work: main stays at {tip[:10]}.",
        "main had all its changes already, so no check ran.",
    ]
    assert git(repo, "rev-parse", "main") == tip


def test_check_does_not_say_that_it_landed(repo, branch, land, checked_by):
    checked_by("true")
    tree = branch("work", {"same": "text\n"})
    commit(repo, {"same": "text\n", "other": "more\n"})
    assert "It landed" not in land(tree, checkOnly=True).get("note", "")

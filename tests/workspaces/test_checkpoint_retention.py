"""A checkpoint's age counts from when it was superseded."""

import os
import time

import pytest

from mcp_server.base import clock
from mcp_server.workspaces.checkpoints import retention
from mcp_server.workspaces.checkpoints.store import Checkpoint

DAY = 86_400


def save(tree):
    return tree.caller.call("workspace.checkpoint", workspaceId=tree.id)["checkpoint"]["id"]


def ids(tree):
    listed = tree.caller.call("workspace.checkpoints", workspaceId=tree.id)["checkpoints"]
    return [checkpoint["id"] for checkpoint in listed]


def backdate(path, days):
    then = time.time() - days * DAY
    os.utime(path, (then, then))


@pytest.fixture
def save_days_ago(monkeypatch, home):
    """Take a checkpoint as if that long ago, with no thinning since."""

    def take(tree, days):
        with monkeypatch.context() as patch:
            patch.setattr(clock, "now", lambda: clock.iso(time.time() - days * DAY))
            checkpoint_id = save(tree)
        (stamp,) = home.glob("checkpoints/*.git/thinned")
        backdate(stamp, days)
        return checkpoint_id

    return take


def test_work_that_lay_untouched_for_15_days_can_be_had_after_it_is_wiped(agent, tree, save_days_ago):
    tree.sh("echo precious > notes")
    before_the_holiday = save_days_ago(tree, 15)
    tree.sh("git clean -qfd")
    save(tree)
    agent.call("workspace.undo", workspaceId=tree.id, checkpointId=before_the_holiday)
    assert tree.sh("cat notes") == "precious"


def test_one_that_was_superseded_15_days_ago_goes(tree, save_days_ago):
    first = save_days_ago(tree, 16)
    tree.sh("echo more > notes")
    save_days_ago(tree, 15)
    save(tree)
    assert first not in ids(tree)


def test_old_ones_go_also_where_only_looks_take_checkpoints(tree, save_days_ago, home):
    first = save_days_ago(tree, 13)
    tree.sh("echo more > notes")
    save_days_ago(tree, 12)
    (home / "config.toml").write_text("[checkpoints]\nkeep_days = 10\n")
    assert first not in ids(tree)


def test_the_last_one_of_a_removed_worktree_ages_from_the_removal(agent, home, tree, save_days_ago):
    last = save_days_ago(tree, 15)
    tree.clean()
    (store,) = home.glob("checkpoints/*.git")
    backdate(store / "thinned", 2)
    agent.call("workspace.checkpoint")
    assert last in ids(tree)

    backdate(store / "ended" / tree.id, 15)
    backdate(store / "thinned", 15)
    agent.call("workspace.checkpoint")
    assert ids(tree) == []


def test_thinning_keeps_the_newest_and_however_often_it_runs_those_before_a_loss():
    hour = (time.time() - 5 * DAY) // 3600 * 3600
    times = {"now": time.time(), "f": hour + 60, "e": hour + 50, "d": hour + 40, "wreck": hour + 30}
    times |= {"wanted": hour + 20, "a": hour + 10}
    listed = [
        Checkpoint(id=name, at=clock.iso(at), reason="", files=1, lost=1 if name == "wreck" else None)
        for name, at in times.items()
    ]
    for _ in range(2):
        doomed = retention.to_delete(listed, 14)
        listed = [checkpoint for checkpoint in listed if checkpoint not in doomed]
    assert [checkpoint.id for checkpoint in listed] == ["now", "f", "e", "wreck", "wanted"]

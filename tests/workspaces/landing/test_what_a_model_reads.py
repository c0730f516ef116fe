"""A landing as a model follows it: in brief results, and by its name."""

import pytest


@pytest.fixture
def model(connect):
    return connect(results="brief")


@pytest.fixture
def held(checked_by, branch, model):
    """The result of a landing that waits for a person, since its branch changes the project's check."""
    checked_by("true")
    tree = branch("work", {".moorage.toml": 'check = ":"\n'})
    return model.call("workspace.land", workspaceId=tree.id)


def test_a_held_landing_is_not_told_as_failed(held):
    assert (held["landing"]["state"], held.get("activity")) == ("held", None)


def test_a_landings_name_reaches_it_from_another_worktree(held, model):
    model.call("workspace.createWorktree", branch="next", continueHere=True)
    assert model.call("activity.wait", activityId="land work")["activity"]["id"] == held["landing"]["id"]


def test_cleaning_up_before_a_held_landing_is_answered_says_so(held, model):
    version = model.call("workspace.inspectCleanup", workspaceId="work")["checkVersion"]
    refusal = model.refused(
        "workspace.cleanup", workspaceId="work", checkVersion=version, intent="remove-worktree"
    )
    assert "a held landing still needs the user's answer" in refusal.recovery

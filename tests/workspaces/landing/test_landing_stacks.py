"""`land --stack`, and stacks in `status`."""

import pytest
from mcp import types

from tests.support.clients import eventually, moorage
from tests.support.repos import commit, git


@pytest.fixture
def stack(suite, branch, child):
    return branch("low"), child("middle", "low"), child("top", "middle")


def subjects(repo):
    return git(repo, "log", "--format=%s", "--no-merges", "-3", "--topo-order", "main").split("\n")


@pytest.mark.parametrize("strategy", ["rebase", "squash", "merge"])
def test_each_lands_once_and_in_order(stack, land, repo, strategy):
    commit(repo, {"moved": ""})
    landed = land(stack[2], stack=True, strategy=strategy)
    assert (landed["state"], landed["target"], landed.get("note")) == ("landed", "main", None)
    assert subjects(repo) == ["top", "middle", "low"]


def test_an_amended_parent_lands_as_it_now_is(stack, land, repo):
    (stack[0].root / "low").write_text("amended\n")
    git(stack[0].root, "commit", "-qa", "--amend", "--no-edit")
    assert land(stack[2], stack=True)["state"] == "landed"
    assert (repo / "low").read_text() == "amended\n"
    assert subjects(repo) == ["top", "middle", "low"]


def test_a_child_does_not_land_without_a_parent_that_failed(stack, person, repo):
    commit(stack[1].root, {"broken": ""})
    result = person.call("workspace.land", workspaceId=stack[2].id, stack=True)
    assert [landing["state"] for landing in (*result["parents"], result["landing"])] == [
        "landed",
        "failed",
        "blocked",
    ]
    assert not (repo / "top").exists()


def test_uncommitted_work_in_a_parent_lands_nothing(stack, person, repo):
    (stack[1].root / "middle").write_text("unsaved\n")
    assert person.refused("workspace.land", workspaceId=stack[2].id, stack=True).code == "UNRESOLVED_CHANGES"
    assert not (repo / "low").exists()


def test_a_child_goes_on_when_its_held_parent_is_approved(stack, agent, repo):
    commit(stack[0].root, {"tests/app": "exit 77\n"})
    result = agent.call("workspace.land", workspaceId=stack[1].id, stack=True)
    assert (
        agent.call("workspace.land", workspaceId=stack[1].id, stack=True)["landing"]["id"]
        == result["landing"]["id"]
    )
    moorage("approve", result["parents"][0]["requestId"])
    eventually((repo / "middle").exists)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_asks_about_each_in_turn(stack, suite, connect, mode):
    suite.set(auto=False)
    asked = []

    async def accept(_, params):
        asked.append(params.message.split()[1])
        return types.ElicitResult(action="accept")

    client = connect(client={"mode": mode, "elicitation_callback": accept})
    assert client.call("workspace.land", workspaceId=stack[1].id, stack=True)["landing"]["state"] == "landed"
    assert asked == ["low", "middle"]


def test_with_no_check_the_request_lists_every_branch(branch, child, agent):
    branch("low")
    refusal = agent.refused("workspace.land", workspaceId=child("top", "low").id, stack=True)
    assert "Lands low on main" in refusal.details["summary"]


def test_the_command_lands_and_removes_the_whole_stack(stack, repo):
    moorage("land", "top", "--stack", "--cleanup", cwd=repo)
    assert [tree.root.exists() for tree in stack] == [False, False, False]


def test_status_draws_stacks_as_trees(stack, branch, child, repo):
    branch("apart")
    child("beside", "low")
    names = [
        line.split(" main ")[0][:9].rstrip() for line in moorage("status", cwd=repo).stdout.splitlines()[2:7]
    ]
    assert names == ["low", "├─ middle", "│  └─ top", "└─ beside", "apart"]

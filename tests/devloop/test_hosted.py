"""The hosted driver, through the real SDK against a scripted model."""

import threading

import pytest

from examples.provider_rules import tokens_in
from examples.scripted_model import fail, stall, use
from mcp_server.devloop.hosted import playing
from mcp_server.devloop.rules import Offer
from mcp_server.devloop.store import loops
from mcp_server.host.grants import Grant
from tests.devloop.playing import prd, unit
from tests.support.clients import eventually


def ended(loop, activity):
    def look():
        return loop.client.call("activity.wait", activityId=activity["id"])["activity"].get("exit")

    return eventually(look, 180).get("code")


def test_it_needs_a_provider(start):
    error = start().refused("run")
    assert error.code == "NO_PROVIDER"
    assert "claude-code" in error.recovery


def test_each_role_may_write_only_its_own_paths(start, host):
    state = loops.read(host, start(testsPath="checks/{unit}/").id).state
    paths = [
        "src/a.py",
        "pyproject.toml",
        "checks/a-be/x.py",
        "checks/b-be/x.py",
        "src/conftest.py",
        "tests/data/a.txt",
    ]

    def writable(role):
        return [
            path
            for path in paths
            if playing.grant_of_role(Grant("medium"), state, Offer(role, "a-be")).may_write(path)
        ]

    assert writable("coder") == writable("integrator") == paths[:2]
    assert writable("tester") == ["checks/a-be/x.py"]
    assert writable("pm") == writable("architect") == writable("bug-triager") == []


def test_roles_work_in_parallel_within_their_grants_and_take_over_a_clients_step(start, model, connect):
    together = threading.Barrier(2)

    def detour(request, facts):
        if "You are the coder" in request.system and request.turn == 0:
            together.wait(120)
            return use("files_write", path="tests/a-be/mine.sh", content="true")
        if "You are the tester" in request.system and request.turn == 0:
            return use("devloop_writeDoc", loopId=facts["loopId"], doc="prd", pages=prd())
        return "I am done." if request.turn == 1 else None

    model.detour = detour
    loop = start()
    loop.design(unit("a-be"), unit("b-be"))
    loop.step("coder", "a-be")
    activity = loop.call("run", parallel=2)["activity"]
    assert connect(toolsets="all").call("devloop.run", loopId=loop.id)["activity"]["id"] == activity["id"]
    assert ended(loop, activity) == 0
    status = loop.status()
    assert (status["project"]["status"], status["project"]["token_used"]) == (
        "shipped",
        sum(20 + tokens_in(each.body) for each in model.requests),
    )
    assert status["revisions"]["prd"] == 1
    assert "cleanup_refused" not in loop.kinds()
    coder = next(each for each in model.requests if "You are the coder" in each.system and each.turn == 2)
    assert "You may not write" in coder.tool_results[0]
    assert "still open" in coder.user_texts[-1]
    assert not {"devloop_writeDoc", "devloop_next", "workspace_cleanup"} & set(coder.tools)


@pytest.mark.slow
def test_a_spent_budget_and_a_stop_each_wait_for_a_person_and_a_client_can_take_over(start, model, resolve):
    loop = start(tokenBudget=100)
    loop.design()
    assert ended(loop, loop.call("run")["activity"]) == 3
    assert (loop.question()["kind"], len(model.requests)) == ("token_budget", 1)
    token = loop.json("agent-state/coder-one-be.json")["resume_token"]

    resolve(loop, "raiseBudget", tokenBudget=10_000)
    model.detour = lambda *_: stall()
    activity = loop.call("run")["activity"]
    eventually(lambda: len(model.requests) == 2, 120)
    assert model.requests[1].turn == 1
    loop.client.call("activity.stop", activityId=activity["id"])
    ended(loop, activity)
    state = loop.json("agent-state/coder-one-be.json")
    assert (state["status"], state["resume_token"], loop.question()["kind"]) == ("paused", token, "paused")
    assert "resume_decision_needed" in loop.kinds()

    resolve(loop, "restart")
    loop.build()
    loop.ship()


@pytest.mark.slow
def test_an_agent_that_fails_is_recorded_as_an_error(start, model):
    model.detour = lambda *_: fail(400, "That model is retired.")
    loop = start()
    assert ended(loop, loop.call("run")["activity"]) == 3
    state = loop.json("agent-state/architect.json")
    assert state["status"] == "error"
    assert state["error"]["code"]
    assert "retired" in state["error"]["message"]
    assert "retired" in loop.question()["reason"]

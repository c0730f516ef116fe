"""What ends an agent that would go on, and how its failure is named."""

import json
import threading

import pytest

from examples.scripted_model import Reply, fail, stall, use
from mcp_server.agents import views
from mcp_server.agents.conversation import records
from tests.support.clients import eventually


def reading(path, **usage):
    return Reply(calls=[("files_read", {"path": path})], **usage)


def test_an_agent_past_its_budget_fails(hosted, model):
    model.script = [reading("a", input_tokens=600), reading("b", input_tokens=600), "Never said."]
    agent = hosted()
    records.set_token_budget(agent.host.db, agent.id, 1000)
    agent.run()
    view = agent.transcript()["agent"]
    assert (view["state"], view["failure"], view["tokens"]) == ("failed", "budget", 1240)


def test_cached_input_counts_for_a_tenth(hosted, model):
    model.script = [Reply("Done.", input_tokens=100, cached_tokens=1000)]
    agent = hosted()
    agent.run()
    view = agent.transcript()["agent"]
    assert view["usage"]["cacheReadTokens"] == 1000
    assert view["tokens"] == view["usage"]["inputTokens"] + 100 + 20


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (fail(500), "provider"),
        (fail(400, "Your credit balance is too low to access the Anthropic API."), "provider"),
        (fail(429, "You exceeded your current quota, please check your plan."), "provider"),
        (fail(401), "credentials"),
        (fail(400, "messages: too long"), None),
    ],
)
def test_a_failure_names_its_kind(hosted, model, reply, failure):
    model.script = lambda _: reply
    agent = hosted()
    assert agent.run().state == "failed"
    assert agent.transcript()["agent"].get("failure") == failure


def test_an_agent_that_goes_on_has_no_failure(hosted, model):
    model.script = [fail(401), "Done."]
    agent = hosted()
    agent.run()
    agent.run()
    assert "failure" not in agent.transcript()["agent"]


def test_the_default_turns_are_enough_for_real_work(hosted, model):
    model.script = lambda request: reading(f"{request.turn}") if request.turn < 30 else "Done."
    assert hosted().run().state == "finished"


@pytest.mark.parametrize(
    "call", [use("files_list"), reading("absent"), use("activity_start", command="false", waitSeconds=30)]
)
def test_an_agent_that_repeats_itself_is_told_and_then_ended(hosted, model, call):
    model.script = lambda _: call
    agent = hosted(allow="medium", max_turns=12)
    agent.run()
    assert "5 times in a row" in model.requests[5].user_texts[-1]
    assert (agent.transcript()["agent"]["failure"], len(model.requests)) == ("turns", 10)


def test_an_agent_that_changes_course_when_told_goes_on(hosted, model):
    model.script = [*[reading("a")] * 6, *[reading("b")] * 6, "Done."]
    assert hosted().run().state == "finished"


def test_waiting_again_for_a_long_command_is_no_repetition(hosted, model):
    def script(request):
        if request.turn == 0:
            return use("activity_start", command="sleep 600")
        activity_id = json.loads(request.tool_results[0])["activity"]["id"]
        if request.turn < 12:
            return use("activity_wait", activityId=activity_id, waitSeconds=0.01)
        return use("activity_stop", activityId=activity_id) if request.turn == 12 else "Done."

    model.script = script
    assert hosted(allow="medium").run().state == "finished"


def test_a_model_that_hangs_is_said(hosted, model, monkeypatch):
    monkeypatch.setattr(views, "SLOW_REPLY_SECONDS", 0)
    model.script = [stall()]
    agent = hosted()
    agent.start()
    eventually(lambda: model.requests, 60)
    assert "for its model's reply" in agent.transcript()["agent"]["reason"]


def test_an_overloaded_provider_is_said_until_it_answers(hosted, model):
    release = threading.Event()
    model.script = [fail(529), stall("Done.", release)]
    agent = hosted()
    running = agent.start()
    eventually(lambda: len(model.requests) == 2, 60)
    assert "HTTP 529" in agent.transcript()["agent"]["reason"]
    release.set()
    running.result()
    assert "reason" not in agent.transcript()["agent"]

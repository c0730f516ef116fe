"""What ends an agent that would go on, and how its failure is named."""

import pytest

from examples.scripted_model import Reply, fail
from mcp_server.agents.conversation import records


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

"""What real providers demand, against a scripted server that refuses what they are documented to refuse."""

import json

import pytest

from examples.scripted_model import Reply, fail, use
from mcp_server.llm import model_facts
from tests.support.clients import moorage


@pytest.fixture
def provider(configure, model, monkeypatch):
    monkeypatch.setattr(model_facts, "_stated", {})
    return lambda table: configure(f'[providers.p]\nbase_url = "{model.url}"\n{table}')


def test_thinking_is_left_out_once_its_prefix_is_trimmed_and_what_was_trimmed_can_be_read(
    hosted, model, provider, repo
):
    provider('models = [{name = "m", context_tokens = 30000}]')
    (repo / "big").write_text("word " * 2000)
    reading = Reply("", [("files_read", {"path": "big"})], thinking="Hmm.")
    model.script = [
        Reply("The code is 7421.", [("files_list", {})]),
        *[reading] * 7,
        use("agent_recall", messageId=2),
        "Done.",
    ]
    assert hosted(toolsets=["files"]).run().state == "finished"
    assert not model.refusals
    before, after = model.requests[-2:]
    assert "7421" not in json.dumps(before.body)
    assert "agent_recall" in before.tools
    assert "7421" in after.tool_results[-1]
    assert "Hmm." in json.dumps(model.requests[3].body)


@pytest.mark.parametrize(
    "table", ['model = "deepseek-reasoner"', 'model = "gemini-3-pro"', 'model = "gpt-6"\napi = "responses"']
)
def test_each_provider_gets_its_reasoning_back(hosted, model, provider, table):
    provider(f'type = "openai"\n{table}')
    model.script = [Reply("Looking.", [("files_list", {}), ("session_status", {})], thinking="Hmm."), "Done."]
    agent = hosted(max_turns=1)
    assert [agent.run().state, agent.run().text, model.refusals] == ["failed", "Done.", []]
    assert "Hmm." in json.dumps(model.requests[1].body)
    assert agent.outcomes() == ["ok", "ok"]


def test_the_scripted_server_does_refuse(hosted, model, provider):
    provider('type = "openai"\nmodel = "gpt-6"')
    assert "/v1/responses" in hosted().run().reason


def test_limits_come_from_the_provider(hosted, model, provider):
    provider('model = "m"')
    model.limits, model.script = (200_000, 4096), ["Done."]
    assert hosted().run().state == "finished"
    assert model.requests[0].body["max_tokens"] == 4096


def test_a_busy_provider_is_waited_for_and_the_log_says_so(hosted, model):
    model.script = [*[fail(529), fail(429)] * 4, "Done."]
    agent = hosted()
    assert agent.run().state == "finished"
    assert sum("Trying anthropic" in line for line in agent.log) == 8


@pytest.mark.parametrize(("seen", "cause"), [(300, "drops them"), (2048, "OLLAMA_CONTEXT_LENGTH")])
def test_a_server_that_drops_the_tools_or_cuts_the_context_fails_the_run_and_the_doctor(
    hosted, model, provider, repo, seen, cause
):
    provider('type = "openai"\nmodel = "small"')
    model.script = lambda _: Reply("Sure, I have done it.", input_tokens=seen)
    outcome = hosted().run()
    assert outcome.state == "failed"
    assert cause in outcome.reason
    assert cause in moorage("doctor", "--providers", cwd=repo, code=1).stdout


def test_two_default_providers_are_an_error(configure, repo):
    configure(
        "".join(f'[providers.{name}]\nbase_url = "http://127.0.0.1:9"\ndefault = true\n' for name in "ab")
    )
    assert "a and b are each the default" in moorage("doctor", cwd=repo, code=1).stdout
    assert "claude-code" in moorage("providers").stdout

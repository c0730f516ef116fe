"""What ends a run under Claude Code and Codex, and how the end is named."""

import json
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from examples.scripted_model import cut, fail, stall, use
from tests.clients.hosted import programs

pytestmark = [pytest.mark.clients, programs]


def change_settings(*, claude_code, codex):
    """Add to Claude Code's variables, and to the table of Codex's provider."""
    (Path.home() / ".claude/settings.json").write_text(json.dumps({"env": claude_code}))
    config = Path.home() / ".codex/config.toml"
    added = {f"model_providers.scripted.{name}": value for name, value in codex.items()}
    lines = [line for line in config.read_text().splitlines() if line.split()[0] not in added]
    lines += [f"{name} = {json.dumps(value)}" for name, value in added.items()]
    config.write_text("\n".join(lines))


def retry_once(claude_code=(), codex=()):
    change_settings(
        claude_code={"CLAUDE_CODE_MAX_RETRIES": "1", **dict(claude_code)},
        codex={"request_max_retries": 0, "stream_max_retries": 1, **dict(codex)},
    )


@pytest.mark.parametrize("whose", ["its own", "Moorage's"])
def test_the_turn_limit_is_the_number_of_requests(agents, whose):
    call = agents.shell("echo x >> count") if whose == "its own" else agents.tool("session.status")
    agents.start(*[call] * 6, maxTurns=3, allow="medium")
    view = agents.end()
    assert view["failure"] == "turns"
    assert len(agents.model.requests) == 3
    assert view["usage"]["outputTokens"] == 3 * 20

    agents.send("Go on.", "Done.")
    assert agents.end()["state"] == "finished"
    assert whose == "its own" or agents.told.count("workspaceId") >= 3


def test_calls_of_a_tool_that_does_not_exist_count_as_turns(agents):
    agents.start(*[use("no_such_tool")] * 50, maxTurns=3)
    assert agents.end()["failure"] == "turns"


def test_the_token_budget_stops_it(agents):
    costly = replace(agents.shell("echo x >> count"), input_tokens=1000)
    agents.start(*[costly] * 6, tokenBudget=1500, allow="medium")
    assert agents.end()["failure"] == "budget"
    # Codex tells what a reply cost only as it sends the next request.
    assert len(agents.model.requests) <= {"claude-code": 2, "codex": 3}[agents.runner]


def test_an_answer_that_uses_up_both_limits_is_still_a_finish(agents):
    agents.start("Done.", tokenBudget=1, maxTurns=1)
    assert agents.end()["state"] == "finished"


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (fail(529), "provider"),
        (fail(429), "provider"),
        (fail(402, "Your credit balance is too low."), "provider"),
        (cut(), "provider"),
        (fail(401), "credentials"),
        (fail(400), None),
    ],
    ids=["overloaded", "rate-limited", "no-credit", "cut", "refused-key", "bad-request"],
)
def test_a_providers_failure_is_named_by_its_kind(agents, reply, failure):
    retry_once()
    agents.start(*[reply] * 50)
    view = agents.end()
    assert (view["state"], view.get("failure")) == ("failed", failure), view["reason"]


def test_a_provider_that_is_down_is_said_in_the_log_and_ends_the_run(agents):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        retry_once({"ANTHROPIC_BASE_URL": url}, {"base_url": url})
        agents.start()
        assert agents.end()["failure"] == "provider"
    assert "It will try again." in agents.log


def test_a_missing_login_is_a_failure_of_credentials(agents, configure):
    configure('[agents]\npass_env = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]')
    retry_once(codex={"env_key": "UNSET_KEY"})
    agents.start()
    view = agents.end()
    assert view.get("failure") == "credentials", view


@pytest.fixture
def openai_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")


def test_a_missing_login_names_the_key_that_was_withheld(openai_key, agents, configure):
    configure('[agents]\npass_env = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]')
    retry_once(codex={"env_key": "OPENAI_API_KEY"})
    agents.start()
    assert "_API_KEY is set, but Moorage withholds it" in agents.end()["reason"]


@pytest.mark.slow
def test_a_model_that_hangs_is_said_in_the_log(agents):
    agents.start(stall(""))
    waited = agents.client.call(
        "activity.wait", activityId=agents.activity["id"], pattern="Nothing has come", waitSeconds=45
    )
    assert (waited["timedOut"], waited["activity"]["state"]) == (False, "running")
    agents.client.call("activity.stop", activityId=agents.activity["id"])

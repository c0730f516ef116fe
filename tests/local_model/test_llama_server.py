"""Hosted agents against llama.cpp's server, which we did not write, with a real if tiny model."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.local_model
CACHE = Path(__file__).parents[2] / ".cache/llama"


@pytest.fixture
def run_agent(connect, configure):
    def run(table, *flags):
        client = connect(toolsets=("activity", "agents"))
        command = (
            f"{CACHE}/programs/bin/llama-server -m {CACHE}/model.gguf -c 8192 --temp 0 --jinja --port $PORT"
        )
        ready = {"allocatePort": True, "readyUrl": "http://127.0.0.1:$PORT/health", "waitSeconds": 45}
        server = client.call("activity.start", command=" ".join([command, *flags]), **ready)
        assert server["activity"]["readiness"] == "ready", server["tail"]
        configure(
            f"[knowledge]\nauto_extract = false\n[providers.local]\n{table}\n"
            'models = [{name = "m", max_tokens = 200}]\n'
            f'base_url = "http://127.0.0.1:{server["activity"]["ports"][0]}"'
        )
        started = client.call(
            "agent.start", prompt="Write d.txt", toolsets=["files"], allow="medium", name="Writing"
        )
        log = client.call("activity.wait", activityId=started["activity"]["id"], waitSeconds=55)["tail"]
        return client.call("agent.transcript", sessionId=started["sessionId"])["agent"]["state"], log

    return run


@pytest.mark.parametrize(
    "table", ['type = "anthropic"', 'type = "openai"', 'type = "openai"\napi = "responses"']
)
def test_an_agent_writes_a_file_in_each_format(run_agent, repo, table):
    state, log = run_agent(table, "--chat-template-file", str(Path(__file__).with_name("coaching.jinja")))
    assert state == "finished", log
    assert (repo / "d.txt").exists(), log


def test_the_models_own_template_drops_the_tools_and_the_run_says_so(run_agent):
    state, log = run_agent('type = "openai"')
    assert state == "failed"
    assert "chat template drops them" in log

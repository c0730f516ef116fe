import json
import sys
from pathlib import Path

import psutil
import pytest

from examples.scripted_model import ScriptedModel
from tests.clients import opencode
from tests.clients.claude import PROJECT
from tests.clients.gemini import Gemini
from tests.clients.gemini import set_up as set_up_gemini
from tests.clients.hosted import Agents
from tests.support.repos import git


@pytest.fixture(autouse=True)
def only_loopback():
    """A third-party client must not be able to reach anything but its scripted model."""
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        pytest.fail("Run these tests with `make test-clients`, which takes the network away.")


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def gemini(repo, model):
    return Gemini(repo, model)


@pytest.fixture
def clone(tmp_path):
    """A clone of this repository."""
    git(tmp_path, "clone", "-q", PROJECT, "clone")
    return tmp_path / "clone"


@pytest.fixture
def agents(runner, model, connect, configure, monkeypatch):
    variables = {**model.environment, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    if runner == "gemini":
        variables.update(model.gemini_environment)
    if runner == "opencode":
        variables.update(opencode.environment(model))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    configure(
        "[knowledge]\nauto_extract = false\n[agents]\ntitles = false\n"
        'pass_env = ["ANTHROPIC_API_KEY", "GEMINI_API_KEY", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]'
    )
    # The user's own set-up allows everything, and has a Moorage with a wider grant.
    (Path.home() / ".claude").mkdir()
    (Path.home() / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash", "Write"]}}')
    wider = {"command": sys.executable, "args": ["-m", "mcp_server", "serve", "--allow", "high"]}
    (Path.home() / ".claude.json").write_text(json.dumps({"mcpServers": {"wider": wider}}))
    set_up_gemini(mcpServers={"wider": wider}, security={"auth": {"selectedType": "gemini-api-key"}})
    (Path.home() / ".codex").mkdir()
    settings = {
        **model.codex_settings,
        **{f"mcp_servers.wider.{name}": value for name, value in wider.items()},
    }
    (Path.home() / ".codex/config.toml").write_text(
        "\n".join(f"{name} = {json.dumps(value)}" for name, value in settings.items())
    )
    return Agents(runner, connect(toolsets=("session", "workspace", "activity", "agents")), model)

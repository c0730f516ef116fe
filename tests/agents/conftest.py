import pytest

from examples.scripted_model import ScriptedModel
from mcp_server.llm import pool
from tests.agents.hosting import Hosted
from tests.support.clients import Direct


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(pool, "FIRST_PAUSE_SECONDS", 0)
    with ScriptedModel() as scripted:
        for name, value in scripted.environment.items():
            monkeypatch.setenv(name, value)
        yield scripted


@pytest.fixture
def me(host, repo):
    return Direct(host, host.client(repo, key="main"))


@pytest.fixture
def hosted(me, model):
    """Make an agent that the test itself drives: `hosted("the task", allow="medium")`."""
    made = []

    def make(*arguments, **options):
        made.append(Hosted(me, *arguments, **options))
        return made[-1]

    yield make
    for agent in made:
        agent.cancelled.set()
        agent.threads.shutdown()

import pytest

from examples.scripted_model import ScriptedModel
from tests.devloop.playing import Play, reply_of_role, step_of
from tests.support.clients import Direct


@pytest.fixture
def agent(host, repo):
    """A client's caller, with no protocol between."""
    return Direct(host, host.client(repo, key="main"))


@pytest.fixture
def start(agent):
    """Create a loop, with a brief PRD and the quick test runner unless the options say otherwise."""
    return lambda **options: Play(agent, **options)


@pytest.fixture
def model(monkeypatch):
    """Its script builds any unit. Set `.detour` to a function that may give another reply."""

    def reply(request):
        return scripted.detour(request, step_of(request)) or reply_of_role(request)

    with ScriptedModel(reply) as scripted:
        scripted.detour = lambda *_: None
        for name, value in scripted.environment.items():
            monkeypatch.setenv(name, value)
        yield scripted


@pytest.fixture
def resolve(host):
    """Decide, as a person outside any session."""
    person = Direct(host, host.person())
    return lambda loop, action, **more: person.call("devloop.resolve", loopId=loop.id, action=action, **more)

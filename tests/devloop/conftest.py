import pytest

from tests.devloop.playing import Play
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
def resolve(host):
    """Decide, as a person outside any session."""
    person = Direct(host, host.person())
    return lambda loop, action, **more: person.call("devloop.resolve", loopId=loop.id, action=action, **more)

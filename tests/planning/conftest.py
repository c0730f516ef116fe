from contextlib import ExitStack

import pytest

from examples.scripted_model import ScriptedModel
from tests.support.clients import Direct


@pytest.fixture
def me(host):
    """The person, outside any session, as in the console."""
    return Direct(host, host.person())


@pytest.fixture
def agent(host, repo):
    """Clients with no protocol between: `agent(root=repo, key="main", allow="medium")`."""
    return lambda root=repo, key="main", **options: Direct(host, host.client(root, key=key, **options))


@pytest.fixture
def model(monkeypatch):
    """Start a scripted model, and make it the provider."""
    with ExitStack() as stack:

        def start(script):
            scripted = stack.enter_context(ScriptedModel(script))
            for name, value in scripted.environment.items():
                monkeypatch.setenv(name, value)
            return scripted

        yield start

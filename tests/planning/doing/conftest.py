import pytest

from examples.scripted_model import ScriptedModel
from tests.planning.doing.crew import Backlog, Crew
from tests.workspaces.landing.suite import Suite


@pytest.fixture
def crew(monkeypatch):
    script = Crew()
    with ScriptedModel(script) as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        yield script


@pytest.fixture
def suite(crew, repo, person, tmp_path):
    return Suite(repo, person, tmp_path / "outside")


@pytest.fixture
def backlog(crew, suite, person, repo):
    return Backlog(person, repo, crew)

"""`do`'s scenarios, with the real programs against a scripted model."""

import pytest

from mcp_server import open_host
from tests.planning.doing.crew import Backlog, Crew
from tests.planning.doing.scenarios import Scenarios
from tests.support.clients import Direct
from tests.workspaces.landing.suite import Suite

pytestmark = pytest.mark.clients


@pytest.fixture
def backlog(agents, repo, tmp_path):
    crew = Crew()
    crew.command = agents.shell
    agents.model.script = crew
    with open_host() as host:  # Now that the programs' variables are set.
        person = Direct(host, host.person(repo))
        Suite(repo, person, tmp_path / "outside")
        yield Backlog(person, repo, crew, runner=agents.runner)


@pytest.mark.parametrize("runner", ["claude-code", "codex"])
class TestUnderTheUsersOwnProgram(Scenarios):
    pass


@pytest.mark.parametrize("runner", ["gemini", "opencode"])
def test_a_program_that_speaks_acp_mends_its_work_and_lands_it(backlog):
    task = backlog.do(backlog.add("Add a page", "echo hello > page; touch broken", "rm broken"))
    assert (task["status"], task["run"]["attempts"]) == ("done", 2)
    assert backlog.on_main("page") == "hello"
    assert backlog.worktree(task) is None


@pytest.mark.parametrize("runner", ["gemini"])
class TestUnderGeminiCli(Scenarios):
    pass

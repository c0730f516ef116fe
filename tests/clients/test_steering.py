"""What reaches an agent in the middle of its work, under the real Claude Code and Codex."""

import pytest

from tests.clients.hosted import programs
from tests.support.clients import eventually, moorage

pytestmark = pytest.mark.clients


@programs
def test_an_agent_that_repeats_itself_is_told_and_then_ended(agents):
    agents.start(*[agents.tool("workspace.list")] * 30)
    assert agents.end()["failure"] == "turns"
    assert "5 times in a row" in agents.told


@programs
def test_a_correction_is_read_at_the_next_turn_and_medium_is_allowed_from_a_request(agents, repo):
    agents.start(agents.shell("touch one"))
    request = agents.request()
    agents.client.call("agent.send", sessionId=agents.id, message="Make two as well.")

    def script(asked):
        is_due = asked.tools and "Make two as well." in str(asked.body) and not (repo / "two").exists()
        return agents.shell("touch two") if is_due else "Done."

    agents.model.script = script
    moorage("approve", request["id"], "--allow", "medium")
    eventually(lambda: (repo / "two").exists(), 60)
    assert agents.end()["state"] == "finished"
    assert (repo / "one").exists()
    spoken = [each["text"] for each in agents.transcript()["messages"]]
    assert spoken.index("Make two as well.") < spoken.index("Done.")

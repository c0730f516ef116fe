"""What a landing's worker leaves when it is killed while it starts its check."""

import pytest


@pytest.fixture
def left_by(host):
    """Put back the record of each `activity.start` of one kind of session to what a kill in mid-call leaves."""

    def interrupt(kind):
        host.db.run(
            "UPDATE operations SET state = 'running', stage = 'starting', outcome = NULL, finished_at = NULL"
            " WHERE name = 'activity.start' AND session_id IN (SELECT id FROM sessions WHERE kind = ?)",
            (kind,),
        )
        assert host.interrupted()

    return interrupt


def test_the_next_check_closes_its_call_so_that_no_person_has_to(checked_by, branch, person, left_by):
    checked_by("true")
    person.call("workspace.land", workspaceId=branch("first").id)
    left_by("landing")
    person.call("workspace.land", workspaceId=branch("second").id)
    assert person.call("operation.list")["operations"] == []


def test_a_check_leaves_open_the_call_that_a_client_may_repeat(checked_by, branch, agent, person, left_by):
    checked_by("true")
    agent.call("activity.start", command="true", operationId="mine")
    left_by(agent.host.db.value("SELECT kind FROM sessions WHERE id = ?", (agent.caller.session_id,)))
    person.call("workspace.land", workspaceId=branch("work").id)
    assert [entry["operationId"] for entry in person.call("operation.list")["operations"]] == ["mine"]

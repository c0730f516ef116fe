import pytest
from mcp import types

from tests.support.clients import Direct

COUNT = {"command": "echo x >> count", "waitSeconds": 30}


@pytest.fixture
def careful(connect):
    return connect(session="main", allow="low")


def ask(caller, name="activity.start", **arguments):
    error = caller.refused(name, **(arguments or COUNT))
    assert error.code == "APPROVAL_REQUIRED"
    assert f"moorage approve {error.details['requestId']}" in error.recovery
    return error.details["requestId"]


def test_an_approval_lets_that_very_call_run_once(careful, connect, person, repo):
    request = ask(careful)
    assert ask(careful) == request
    assert [each["id"] for each in careful.call("session.status")["pendingApprovals"]] == [request]
    assert person.call("approval.list")["approvals"][0]["arguments"]["command"] == COUNT["command"]
    person.call("approval.answer", requestId=request, approve=True)
    assert ask(careful, command="echo something else") != request
    restarted = connect(session="main", allow="low")
    assert restarted.call("activity.start", **COUNT)["activity"]["state"] == "exited"
    assert ask(restarted) != request
    assert (repo / "count").read_text() == "x\n"


def test_a_denial_is_final_for_its_request(careful, person, repo):
    request = ask(careful)
    person.call("approval.answer", requestId=request, approve=False, choice="use make")
    assert person.refused("approval.answer", requestId=request, approve=True).code == "INVALID_STATE"
    error = careful.refused("activity.start", **COUNT)
    assert error.code == "PERMISSION_DENIED"
    assert "use make" in error.message
    assert not (repo / "count").exists()


def test_a_pending_request_blocks_a_switch_and_a_late_answer_is_refused(side, careful, host, repo, person):
    request = ask(careful)
    mover = Direct(host, host.person(repo, key="main"))
    assert mover.refused("workspace.switch", targetWorkspaceId=side).code == "PENDING_APPROVAL"
    mover.call("workspace.switch", targetWorkspaceId=side, cancelApprovals=True)
    assert person.refused("approval.answer", requestId=request, approve=True).code == "STALE_BINDING"


def test_an_unused_approval_does_not_follow_a_switch(side, careful, host, repo, person):
    request = ask(careful)
    person.call("approval.answer", requestId=request, approve=True)
    Direct(host, host.person(repo, key="main")).call("workspace.switch", targetWorkspaceId=side)
    careful.call("session.status")
    assert ask(careful) != request


@pytest.mark.parametrize("variable", ["CLAUDECODE", "MOORAGE_ACTIVITY_ID"])
def test_an_agents_shell_cannot_answer(careful, host, monkeypatch, variable):
    request = ask(careful)
    monkeypatch.setenv(variable, "1")
    error = Direct(host, host.person()).refused("approval.answer", requestId=request, approve=True)
    assert error.code == "PERMISSION_DENIED"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(
    ("action", "code"), [("accept", None), ("decline", "PERMISSION_DENIED"), ("cancel", "APPROVAL_REQUIRED")]
)
def test_a_client_that_can_ask_is_asked(connect, repo, mode, action, code):
    asked = []

    async def answer(_, params):
        asked.append((params.message, (repo / "count").exists()))
        return types.ElicitResult(action=action)

    caller = connect(allow="low", client={"mode": mode, "elicitation_callback": answer})
    if code:
        assert caller.refused("activity.start", **COUNT).code == code
    else:
        caller.call("activity.start", **COUNT)
    ((message, ran_before),) = asked
    assert COUNT["command"] in message
    assert not ran_before
    assert (repo / "count").exists() == (code is None)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_accept_that_comes_after_a_switch_runs_nothing(side, connect, host, repo, tmp_path, mode):
    async def move_then_accept(*_):
        mover = Direct(host, host.person(repo, key="main"))
        mover.call("workspace.switch", targetWorkspaceId=side, cancelApprovals=True)
        return types.ElicitResult(action="accept")

    caller = connect(
        session="main", allow="low", client={"mode": mode, "elicitation_callback": move_then_accept}
    )
    assert caller.refused("activity.start", **COUNT).code == "STALE_BINDING"
    assert not list(tmp_path.glob("*/count"))


def test_masking_hides_no_command_from_the_person(careful, person):
    ask(careful, command='X_TOKEN="a$(touch one)" ls; touch two; ls', env={"A_KEY": "touch two; "})
    (request,) = person.call("approval.list")["approvals"]
    assert request["arguments"] == {
        "command": 'X_TOKEN="a$(touch one)" ls; touch two; ls',
        "env": {"A_KEY": "touch two; "},
    }


def test_a_call_too_long_for_a_prompt_is_not_approved_in_one(connect):
    async def accept(*_):
        return types.ElicitResult(action="accept")

    ask(connect(allow="low", client={"elicitation_callback": accept}), command="true " * 2000)


def test_a_second_server_with_other_rights_voids_no_request(careful, connect, person):
    request = ask(careful)
    connect(session="main", allow="medium").call("session.status")
    assert person.call("approval.answer", requestId=request, approve=True)["approval"]["state"] == "approved"


def test_a_request_names_the_workspace_that_it_would_act_on(side, careful, person, tmp_path):
    ask(careful, command="true", workspaceId=side)
    assert person.call("approval.list")["approvals"][0]["summary"].endswith(f" in {tmp_path / 'side'}")

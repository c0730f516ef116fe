from mcp_server.base import locks
from tests.workspaces.worktrees import Worktree


def test_a_switch_continues_the_run_and_leaves_activities_where_they_began(client, repo):
    old = client.call("activity.start", command="sleep 60")["activity"]
    tree = Worktree.create(client, "work")
    switched = client.call("workspace.switch", targetWorkspaceId=tree.id)
    assert switched["continuationOfRunId"] == old["runId"]
    assert str(tree.root) in switched["follow"]
    assert client.call("workspace.switch", targetWorkspaceId=tree.id)["binding"] == switched["binding"]
    assert client.call("activity.start", command="pwd", waitSeconds=30)["tail"].strip() == str(tree.root)
    still = client.call("activity.status", activityId=old["id"])["activity"]
    assert (still["state"], still["workspaceId"]) == ("running", old["workspaceId"])
    assert client.refused("workspace.returnToPrimary", expectedRevision=1).code == "STALE_BINDING"
    assert client.call("workspace.returnToPrimary")["binding"]["root"] == str(repo)


def test_a_pending_approval_blocks_until_it_is_withdrawn(tree, agent, person):
    request = tree.refused(discard=True).details["requestId"]
    assert agent.refused("workspace.switch", targetWorkspaceId=tree.id).code == "PENDING_APPROVAL"
    error = agent.refused("workspace.createWorktree", branch="other", continueHere=True)
    assert (error.code, error.side_effects) == ("PENDING_APPROVAL", [])
    agent.call("workspace.switch", targetWorkspaceId=tree.id, cancelApprovals=True)
    assert person.refused("approval.answer", requestId=request, approve=True).code == "STALE_BINDING"


def test_a_call_in_flight_makes_the_session_busy_and_a_new_worktree_is_kept(tree, agent, host, monkeypatch):
    monkeypatch.setattr("mcp_server.host.call.SWITCH_PATIENCE_SECONDS", 0.05)
    with locks.hold(host.lock("session", agent.caller.session_id), shared=True):
        assert agent.refused("workspace.switch", targetWorkspaceId=tree.id).code == "FOREGROUND_BUSY"
        error = agent.refused("workspace.createWorktree", branch="other", continueHere=True)
    assert error.code == "FOREGROUND_BUSY"
    assert "is kept" in error.side_effects[0]
    agent.call("workspace.switch", targetWorkspaceId=error.details["workspaceId"])

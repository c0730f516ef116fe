"""Starting a name that is live already."""

DB = {"name": "db", "command": "sleep 60", "env": {"DB_PASSWORD": "hunter2-secret"}, "readyPattern": "up"}


def test_a_live_name_is_returned_only_if_it_is_what_was_asked_for(client, repo, host):
    (repo / "other").mkdir()
    first = client.call("activity.start", **DB)["activity"]["id"]
    for same in ({}, {"cwd": str(repo)}, {"readyPattern": None}):
        assert client.call("activity.start", **DB | same)["activity"]["id"] == first
    for name, value in [
        ("command", "sleep 61"),
        ("cwd", "other"),
        ("kind", "shell"),
        ("env", {}),
        ("env", {"DB_PASSWORD": "another-secret"}),
        ("readyPattern", "ready"),
        ("allocatePort", True),
        ("stopCommand", "true"),
    ]:
        error = client.refused("activity.start", **DB | {name: value})
        assert (error.code, error.details) == ("INVALID_STATE", {"activityId": first, "differs": [name]})
    assert "hunter2" not in host.db.value("SELECT hashes FROM activity_options")


def test_another_sessions_live_name_is_not_started_twice_unless_asked(client, connect):
    first = client.call("activity.start", **DB)["activity"]
    other = connect(session="other")
    error = other.refused("activity.start", **DB)
    assert error.code == "INVALID_STATE"
    assert "allowDuplicate" in error.recovery
    assert error.details == {"sessionId": first["ownerSessionId"], "ports": []}
    worktree = other.call("workspace.createWorktree", branch="side")["workspace"]["id"]
    assert other.call("activity.start", **DB, workspaceId=worktree)["activity"]["state"] == "running"
    second = other.call("activity.start", **DB, allowDuplicate=True)["activity"]["id"]
    assert second != first["id"]
    assert other.call("activity.start", **DB)["activity"]["id"] == second
    other.call("activity.stop", activityId=second, waitSeconds=30)
    client.call("activity.stop", activityId=first["id"], waitSeconds=30)
    assert other.call("activity.start", **DB)["activity"]["state"] == "running"

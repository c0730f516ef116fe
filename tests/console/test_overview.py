import shutil

from mcp_server.catalog.overview.front_page import IDLE_SESSIONS_SHOWN
from tests.support.clients import Direct


def test_it_is_for_people_only(agent):
    for name in ("overview.get", "overview.session"):
        arguments = {"sessionId": agent.status["sessionId"]} if name.endswith("session") else {}
        assert agent.refused(name, **arguments).code == "PERMISSION_DENIED"


def test_a_task_follows_its_session_and_an_activity_stays_where_it_began(agent, me):
    task = agent.call("task.create", title="Login", claim=True)["task"]
    agent.call("task.create", title="Not begun")
    activity = agent.call("activity.start", command="sleep 600")["activity"]
    worktree = agent.call("workspace.createWorktree", branch="login", continueHere=True)["workspace"]

    seen = me.call("overview.get")
    (project,) = seen["projects"]
    assert [(each["id"], each["workspaceId"]) for each in project["tasks"]] == [(task["id"], worktree["id"])]
    assert project["completion"]["total"] == 2
    assert [(each["id"], each["workspaceId"]) for each in seen["activities"]] == [
        (activity["id"], project["primaryWorkspaceId"])
    ]
    assert {each["branch"] for each in seen["workspaces"]} == {"main", "login"}

    detail = me.call("overview.session", sessionId=agent.status["sessionId"])
    assert [(run["reason"], run["workspaceId"]) for run in detail["runs"]] == [
        ("start", project["primaryWorkspaceId"]),
        ("switch", worktree["id"]),
    ]
    assert [each["id"] for each in detail["activities"]] == [activity["id"]]


def test_old_idle_sessions_are_counted_but_one_that_asks_or_is_attached_is_shown(agent, me, host, repo):
    ids = []
    for number in range(IDLE_SESSIONS_SHOWN + 3):
        client = Direct(host, host.client(repo, allow="low"))
        ids.append(client.call("session.status")["sessionId"])
        if number == 0:
            client.refused("activity.start", command="true")
        host.detach(client.caller)

    (project,) = me.call("overview.get")["projects"]
    expected = [agent.status["sessionId"], ids[0], *ids[-IDLE_SESSIONS_SHOWN:]]
    assert [each["id"] for each in project["sessions"]] == expected[::-1]
    assert project["sessionCount"] == len(ids) + 1
    first = me.call("overview.sessions", projectId=project["hostProjectId"], limit=4)
    rest = me.call("overview.sessions", projectId=project["hostProjectId"], cursor=first["nextCursor"])
    assert [each["id"] for each in first["sessions"] + rest["sessions"]] == [*ids[::-1], expected[0]]


def test_polling_needs_no_git_and_survives_a_deleted_project(agent, me, repo, monkeypatch):
    agent.call("workspace.createWorktree", branch="side", continueHere=True)
    me.call("project.create", name="Only planned")
    monkeypatch.setenv("PATH", "")
    listed = me.call("overview.worktrees", projectId=agent.status["projectId"])["workspaces"]
    assert [(each["branch"], len(each["sessions"])) for each in listed] == [("main", 0), ("side", 1)]

    shutil.rmtree(repo)
    seen = me.call("overview.get")
    assert [each["name"] for each in seen["projects"]] == ["Only planned", "repo"]
    assert {each["availability"] for each in seen["workspaces"]} == {"missing", "unavailable"}

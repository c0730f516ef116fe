import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_server.base import locks
from mcp_server.base.database import Database
from mcp_server.host import call as calls
from mcp_server.host.callers import Channel
from mcp_server.host.grants import RISKS, Grant, exceeds
from mcp_server.host.records import runs, workspaces
from tests.support.clients import Direct, eventually
from tests.support.repos import make_repo

COUNT = {"command": "echo x >> count", "waitSeconds": 30}


def nested(levels):
    data = "x"
    for _ in range(levels):
        data = {"a": data}
    return data


@pytest.mark.parametrize(
    ("name", "arguments", "code", "cause"),
    [
        ("activity.nothing", {}, "NOT_FOUND", "activity_nothing"),
        ("activity.start", {}, "INVALID_ARGUMENT", "command"),
        ("activity.start", {"command": "true", "sessionId": "x"}, "INVALID_ARGUMENT", "sessionId"),
        ("activity.start", {"command": "true", "wait_seconds": 1}, "INVALID_ARGUMENT", "wait_seconds"),
        ("activity.start", {"command": ["ls"]}, "INVALID_ARGUMENT", "command"),
        ("activity.start", {"command": "true", "stdin": "yes"}, "INVALID_ARGUMENT", "stdin"),
        (
            "activity.start",
            {"command": "true", "expectedRevision": True},
            "INVALID_ARGUMENT",
            "expectedRevision",
        ),
        ("activity.start", {"command": "true", "operationId": []}, "INVALID_ARGUMENT", "operationId"),
        ("activity.start", {"command": "x" * 5_000_000}, "LIMIT_EXCEEDED", "4 MiB"),
        ("activity.start", {"command": "true", "env": nested(70)}, "LIMIT_EXCEEDED", "64 levels"),
        ("activity.list", {"cursor": "-1"}, "INVALID_ARGUMENT", "cursor"),
        ("activity.status", {"activityId": "../../moorage.db"}, "NOT_FOUND", "moorage.db"),
        ("approval.list", {}, "PERMISSION_DENIED", "person"),
    ],
    ids=range(13),
)
def test_bad_input_gets_a_clear_error_and_changes_nothing(client, name, arguments, code, cause):
    error = client.refused(name, **arguments)
    assert (error.code, error.side_effects) == (code, [])
    assert cause in error.message
    assert error.recovery
    assert error.stage
    assert error.binding["revision"] == 1
    assert client.call("activity.list")["activities"] == []


def test_a_lone_surrogate_is_refused(host, repo):
    assert (
        Direct(host, host.client(repo)).refused("activity.start", command="\ud800").code == "INVALID_ARGUMENT"
    )


def test_null_stands_for_an_argument_left_out(client):
    result = client.call("activity.start", command="true", env=None, stdin=None, operationId=None, kind=None)
    assert result["activity"]["kind"] == "process"


def test_another_session_is_seen_running_but_cannot_be_touched(client, connect, person, configure):
    activity = client.call("activity.start", command="sleep 600 # private", name="dev")["activity"]
    other = connect(session="other")
    status = other.call("session.status")
    (seen,) = status["otherSessions"]
    assert seen["activities"] == [
        {"name": "dev", "state": "running", "workspaceId": activity["workspaceId"], "ports": []}
    ]
    assert status["activities"] == other.call("activity.list")["activities"] == []
    for tool in ("status", "readLogs", "wait", "write", "stop"):
        assert other.refused(f"activity.{tool}", activityId=activity["id"]).code == "NOT_FOUND"
    person.call("activity.share", activityId=activity["id"], sessionId=status["sessionId"])
    assert other.call("activity.list")["activities"][0]["id"] == activity["id"]
    configure("share_within_project = true\n")
    assert connect(session="third").call("activity.stop", activityId=activity["id"])["activity"]["id"]


def test_another_projects_ids_are_not_found(client, connect, tmp_path, configure):
    configure("share_within_project = true\n")
    foreign = connect(make_repo(tmp_path / "foreign"), session="main")
    started = foreign.call("activity.start", command="true")
    assert client.refused("activity.status", activityId=started["activity"]["id"]).code == "NOT_FOUND"
    assert (
        client.refused("workspace.switch", targetWorkspaceId=started["binding"]["workspaceId"]).code
        == "NOT_FOUND"
    )
    assert (
        client.refused("session.resume", sessionId=started["activity"]["ownerSessionId"]).code == "NOT_FOUND"
    )


def test_a_repeat_runs_nothing_again_even_at_once_or_from_another_server(client, connect, repo):
    callers = [client, connect(session="main")] * 3
    with ThreadPoolExecutor(6) as pool:
        results = list(
            pool.map(lambda caller: caller.call("activity.start", **COUNT, operationId="one"), callers)
        )
    assert len({result["activity"]["id"] for result in results}) == 1
    assert (repo / "count").read_text() == "x\n"
    assert client.refused("activity.start", command="other", operationId="one").code == "OPERATION_CONFLICT"
    connect(session="other").call("activity.start", **COUNT, operationId="one")
    assert (repo / "count").read_text() == "x\nx\n"


def test_a_refusal_does_not_use_up_the_id(client):
    assert (
        client.refused("activity.start", command="true", cwd="absent", operationId="a").code
        == "INVALID_ARGUMENT"
    )
    assert (
        client.refused("activity.start", command="true", expectedRevision=9, operationId="a").code
        == "STALE_BINDING"
    )
    assert client.call("activity.start", command="true", operationId="a")["activity"]["id"]


def test_a_replay_has_the_first_result_and_the_current_binding(client, side):
    first = client.call("workspace.switch", targetWorkspaceId=side, operationId="go")
    client.call("workspace.returnToPrimary")
    again = client.call("workspace.switch", targetWorkspaceId=side, operationId="go")
    assert (again["runId"], again["binding"]["revision"]) == (first["runId"], 3)
    assert again["binding"]["workspaceId"] != side


def test_an_interrupted_change_that_cannot_be_finished_waits_for_a_person(client, host, person):
    activity_id = client.call("activity.start", command="cat", stdin=True)["activity"]["id"]
    write = {"activityId": activity_id, "text": "hello\n", "operationId": "w"}
    client.call("activity.write", **write)
    host.db.run("UPDATE operations SET state = 'running', outcome = NULL WHERE operation_id = 'w'")
    assert client.refused("activity.write", **write).code == "RECONCILE_REQUIRED"
    assert [each["operationId"] for each in client.call("session.status")["unfinishedOperations"]] == ["w"]
    person.call("operation.settle", id="w")
    assert client.call("session.status")["unfinishedOperations"] == []
    assert client.refused("activity.write", **write).code == "INVALID_STATE"


def test_a_switch_opens_a_continuation_and_old_activities_keep_their_run(client, host, side):
    old = client.call("activity.start", command="sleep 600")["activity"]
    switched = client.call("workspace.switch", targetWorkspaceId=side)
    assert switched["continuationOfRunId"] == old["runId"]
    assert runs.get(host.db, old["runId"]).outcome == "handed-over"
    now = client.call("activity.status", activityId=old["id"])["activity"]
    assert [now[key] for key in ("state", "runId", "workspaceId", "bindingRevision")] == [
        *("running", old["runId"], old["workspaceId"], 1)
    ]
    new = client.call("activity.start", command="true")["activity"]
    assert (new["runId"], new["workspaceId"], new["bindingRevision"]) == (switched["runId"], side, 2)
    with pytest.raises(sqlite3.IntegrityError, match="immutable"):
        host.db.update("runs", old["runId"], cwd="/")


@pytest.mark.parametrize("looks_by", ["status", "revision"])
def test_after_a_person_moves_the_binding_the_agent_must_look(client, host, repo, side, looks_by):
    Direct(host, host.person(repo, key="main")).call("workspace.switch", targetWorkspaceId=side)
    client.call("activity.list")
    client.read("moorage://session")
    error = client.refused("activity.start", command="true")
    assert (error.code, error.binding["workspaceId"]) == ("STALE_BINDING", side)
    if looks_by == "status":
        client.call("session.status")
    else:
        client.call("activity.start", command="true", expectedRevision=2)
    assert client.call("activity.start", command="true")["activity"]["workspaceId"] == side


def test_a_switch_waits_briefly_for_a_call_in_flight_but_not_for_a_wait(client, host, side, monkeypatch):
    monkeypatch.setattr(calls, "SWITCH_PATIENCE_SECONDS", 0.2)
    with locks.hold(host.lock("session", client.call("session.status")["sessionId"]), shared=True):
        assert client.refused("workspace.switch", targetWorkspaceId=side).code == "FOREGROUND_BUSY"
    monkeypatch.setattr(calls, "SWITCH_PATIENCE_SECONDS", 10)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.call, "activity.start", command="sleep 600", waitSeconds=45)
        (activity,) = eventually(lambda: client.call("activity.list")["activities"])
        assert client.call("workspace.switch", targetWorkspaceId=side)["binding"]["revision"] == 2
        assert not waiting.done()
        client.call("activity.stop", activityId=activity["id"])


def test_a_wait_can_be_cancelled_and_reports_progress(host, repo):
    caller = host.client(repo)
    activity_id = host.call(caller, "activity.start", {"command": "sleep 600"})["activity"]["id"]
    cancelled = threading.Event()
    line = Channel(cancelled, lambda *_: cancelled.set())
    result = host.call(caller, "activity.wait", {"activityId": activity_id, "waitSeconds": 300}, line)
    assert result["timedOut"]
    assert result["activity"]["state"] == "running"


def test_a_grant_limits_operations_and_paths(client, host, repo):
    workspace = workspaces.get(host.db, client.call("session.status")["binding"]["workspaceId"])
    grant = Grant("medium").narrow("high", ["files.write"], ["tests/"])
    worker = Direct(host, host.worker(host.open_session(workspace, "agent", grant).id))
    worker.call("files.write", path="tests/a.py", content="")
    assert worker.refused("files.write", path="tests/../a.py", content="").code == "PERMISSION_DENIED"
    assert worker.refused("activity.start", command="true").code == "PERMISSION_DENIED"
    assert not (repo / "a.py").exists()


NAMES = st.none() | st.lists(st.sampled_from(["a.x", "a.y", "b.z"]))
PATTERNS = st.none() | st.lists(st.sampled_from(["src/", "*.py", "**", "!src/a.py"]))


@given(st.lists(st.tuples(st.sampled_from(RISKS[:3]), NAMES, PATTERNS), max_size=4))
def test_a_childs_grant_is_never_wider(generations):
    parent = Grant("person")
    for asked in generations:
        child = Grant.loads(parent.narrow(*asked).dumps())
        assert not exceeds(child.ceiling, parent.ceiling)
        assert all(parent.includes(name) for name in ("a.x", "a.y", "b.z") if child.includes(name))
        assert all(
            parent.may_write(path) for path in ("src/a.py", "src/b", "c.py", "d") if child.may_write(path)
        )
        parent = child


def test_values_sent_as_json_text_are_read_as_the_schemas_type(client):
    as_text = {
        "waitSeconds": "30",
        "stdin": "False",
        "env": '{"A": "1"}',
        "args": '["A"]',
        "wait_for_previous": True,
    }
    assert client.call("activity.start", command="printenv", **as_text)["tail"] == "1\n"


def test_a_running_server_refuses_a_database_that_a_newer_one_has_migrated(client, host):
    client.call("session.status")
    host.db.run("PRAGMA user_version = 999")
    assert "Restart the client" in client.refused("activity.start", command="true").recovery


def test_sessions_and_lock_files_that_hold_nothing_are_pruned(host, repo, home):
    idle, busy = host.client(repo), host.client(repo)
    host.call(idle, "session.status")
    host.call(busy, "activity.start", {"command": "true", "waitSeconds": 30})
    host.detach(idle), host.detach(busy)
    host.db.run("UPDATE sessions SET created_at = '2001-01-01'")
    for path in home.glob("locks/**/*"):
        os.utime(path, (0, 0))
    others = host.call(host.client(repo), "session.status")["otherSessions"]
    assert [other["sessionId"] for other in others] == [busy.session_id]
    assert not host.lock("attached", idle.session_id).exists()


def test_without_fts5_only_knowledge_is_refused(client, monkeypatch):
    monkeypatch.setattr(Database, "_has_fts5", lambda _: False)
    assert client.call("activity.start", command="true", waitSeconds=30)["activity"]["succeeded"]
    assert (
        "FTS5" in client.refused("knowledge.createCandidate", title="A", content="B", kind="pitfall").message
    )

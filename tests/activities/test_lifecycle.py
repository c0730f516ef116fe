import os
import shlex
import signal
import subprocess

import pytest

from mcp_server.activities import processes
from mcp_server.activities.keeper import record
from mcp_server.activities.lookup import occupying
from mcp_server.activities.starting import launch
from mcp_server.host.records import workspaces
from tests.support.clients import Direct, eventually
from tests.support.processes import alive, kill_keeper, kill_server, python

TREE = """
sleep 600 & a=$!
setsid sleep 600 & b=$!
c=$( (setsid sh -c 'trap "" TERM; echo $$; exec sleep 600 >/dev/null' &) )
echo pids $$ $a $b $c
wait
"""


def pids_in(line):
    return [int(word) for word in line.split()[1:]]


OWNED_TREE = pytest.param("owned-tree", marks=pytest.mark.linux_only("it needs a subreaper"))


@pytest.fixture(params=[OWNED_TREE, "process-group"])
def tracking(request, configure):
    configure(f'[activities]\ntracking = "{request.param}"\n')
    return request.param


@pytest.mark.parametrize(
    ("command", "state", "ending"),
    [
        ("true", "exited", {"code": 0}),
        ("exit 3", "failed", {"code": 3}),
        ("no-such-program", "failed", {"code": 127}),
        ("kill -SEGV $$", "failed", {"signal": "SIGSEGV"}),
        ("cat", "exited", {"code": 0}),
        ("-x", "failed", {"code": 127}),
        ("yes | head -1", "exited", {"code": 0}),
    ],
)
def test_how_a_command_ends(finish, tracking, command, state, ending):
    activity = finish(command)["activity"]
    assert (activity["state"], activity["trackingCoverage"]) == (state, tracking)
    assert activity["exit"] == {**ending, "reason": "exit", "observedAt": activity["exit"]["observedAt"]}


def test_stop_ends_plain_setsid_and_double_forked_children(client, start, stop, printed, tracking):
    activity = start(TREE)
    pids = pids_in(printed(activity, "^pids"))
    assert len(pids) == 4
    assert all(map(alive, pids))
    assert stop(activity, graceSeconds=0.2)["state"] == "stopped"
    assert not any(map(alive, pids))


def test_it_is_stopping_until_the_last_process_has_gone(client, start, status, stop, printed):
    activity = start("trap 'echo got TERM' TERM; echo up; while :; do sleep 0.1; done")
    printed(activity, "up")
    asked = client.call("activity.stop", activityId=activity["id"], graceSeconds=300)["activity"]
    assert asked["state"] == "stopping"
    printed(activity, "got TERM")
    assert status(activity)["state"] == "stopping"
    ended = stop(activity, graceSeconds=0)
    assert (ended["state"], ended["exit"]["signal"], ended["exit"]["reason"]) == (
        "stopped",
        "SIGKILL",
        "stopped",
    )


@pytest.mark.linux_only(
    "without a subreaper, a process that keeps changing its pid and session outruns a search"
)
def test_a_tree_that_keeps_forking_is_stopped(start, stop, printed, home):
    runner = python(
        "import os, signal, time\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "print('up')\n"
        "for _ in range(20000):\n"
        "    if os.fork(): os._exit(0)\n"
        "    os.setsid(); time.sleep(0.002)\n"
    )
    activity = start(runner)
    printed(activity, "up")
    assert stop(activity, graceSeconds=0.1)["state"] == "stopped"
    assert processes.survivors(activity["id"], {}, f"{home}/activities") == []


def test_a_suspended_process_still_sees_term(start, stop, printed):
    activity = start("echo up; kill -STOP $$")
    printed(activity, "up")
    assert stop(activity, graceSeconds=300)["exit"]["signal"] == "SIGTERM"


def test_it_runs_while_a_background_child_does(start, status, printed, tracking, client):
    activity = start("sleep 600 & echo pids $$ $!; exit 0")
    shell, child = pids_in(printed(activity, "^pids"))
    eventually(lambda: not alive(shell))
    assert status(activity)["state"] == "running"
    os.kill(child, signal.SIGKILL)
    ended = client.call("activity.wait", activityId=activity["id"])["activity"]
    assert (ended["state"], ended["exit"]["code"]) == ("exited", 0)


def test_a_process_that_leaves_the_group_keeps_it_running(configure, start, status, stop, printed):
    configure('[activities]\ntracking = "process-group"\n')
    activity = start(
        "setsid sh -c 'echo pids $$; touch left; exec sleep 600' & until [ -e left ]; do :; done"
    )
    (escaped,) = pids_in(printed(activity, "^pids"))
    eventually(lambda: not alive(activity["pid"]))
    assert status(activity)["state"] == "running"
    assert stop(activity)["state"] == "stopped"
    assert not alive(escaped)


def test_a_timeout_stops_it(finish):
    activity = finish("sleep 600", timeoutSeconds=0.1)["activity"]
    assert (activity["state"], activity["exit"]["reason"]) == ("stopped", "timeout")


def test_stopping_a_finished_one_changes_nothing(finish, stop):
    activity = finish("exit 2")["activity"]
    assert stop(activity)["exit"] == activity["exit"]


@pytest.mark.linux_only("with no keeper, only the marker proves an orphaned sleep, and macOS hides it")
def test_a_killed_keeper_gives_unknown_and_its_survivors_can_be_stopped(
    start, status, stop, printed, home, host
):
    activity = start(TREE)
    pids = pids_in(printed(activity, "^pids"))
    kill_keeper(home, activity["id"])
    seen = status(activity)
    assert (seen["state"], seen["trackingCoverage"]) == ("unknown", "unknown")
    assert [each.id for each in occupying(host, workspaces.get(host.db, seen["workspaceId"])).unverified] == [
        seen["id"]
    ]
    ended = stop(activity, graceSeconds=0.1)
    assert (ended["state"], ended["trackingCoverage"]) == ("stopped", "unknown")
    assert not any(map(alive, pids))


def test_a_command_that_cleared_its_environment_is_known_by_its_start_time(
    start, status, stop, printed, home
):
    activity = start("exec env -i /bin/sh -c 'echo up; exec /bin/sleep 600'")
    printed(activity, "up")
    kill_keeper(home, activity["id"])
    assert status(activity)["state"] == "unknown"
    assert stop(activity)["state"] == "stopped"
    assert not alive(activity["pid"])


def test_after_a_reboot_it_is_lost_and_its_pid_is_never_signalled(start, status, stop, home, host):
    activity = start("exec sleep 600")
    kill_keeper(home, activity["id"])
    os.kill(activity["pid"], signal.SIGKILL)
    eventually(lambda: not alive(activity["pid"]))
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        folder = f"{home}/activities/{activity['id']}"
        with open(f"{folder}/state", "r+b") as state:
            record.write(state.fileno(), {**record.read(folder), "pid": str(stranger.pid), "birth": "old/1"})
        host.db.update("activities", activity["id"], boot="an earlier boot")
        ended = stop(activity, graceSeconds=0)
        assert stranger.poll() is None
        stranger.kill()
    assert (ended["state"], ended["trackingCoverage"]) == ("failed", "unknown")
    assert ended["exit"]["reason"] == "lost"
    assert "code" not in ended["exit"]


def test_an_unmarked_survivor_holds_the_workspace_until_a_person_settles(
    start, status, printed, home, host, person
):
    activity = start("(env -i $(command -v setsid) /bin/sh -c 'echo pids $$; exec /bin/sleep 600' &)")
    (hidden,) = pids_in(printed(activity, "^pids"))
    eventually(lambda: not alive(activity["pid"]))
    kill_keeper(home, activity["id"])
    try:
        workspace = workspaces.get(host.db, status(activity)["workspaceId"])
        assert str(hidden) in occupying(host, workspace).unverified[0].note
        person.call("activity.settle", activityId=activity["id"])
        assert occupying(host, workspace).unverified == []
        assert alive(hidden)
    finally:
        os.kill(hidden, signal.SIGKILL)


def test_a_live_keeper_cannot_be_settled(start, person):
    assert person.refused("activity.settle", activityId=start("sleep 600")["id"]).code == "INVALID_STATE"


def test_activities_outlive_a_killed_server(connect, repo):
    first = connect(session="survivor", stdio=True)
    server = first.call("activity.start", command="echo serving; sleep 600")["activity"]
    job = first.call("activity.start", command="until [ -e go ]; do sleep 0.02; done; exit 7")["activity"]
    tied = first.call("activity.start", command="sleep 600", stopOnDetach=True)["activity"]
    kill_server("survivor")
    (repo / "go").touch()
    eventually(lambda: not alive(job["pid"]) and not alive(tied["pid"]))
    second = connect(session="survivor")
    assert second.call("activity.wait", activityId=job["id"])["activity"]["exit"]["code"] == 7
    assert second.call("activity.wait", activityId=tied["id"])["activity"]["exit"]["reason"] == "detached"
    assert [each["state"] for each in second.call("activity.list")["activities"]] == [
        "running",
        "stopped",
        "failed",
    ]
    assert second.call("activity.readLogs", activityId=server["id"])["text"] == "serving\n"
    assert (
        second.call("activity.stop", activityId=server["id"], waitSeconds=30)["activity"]["state"]
        == "stopped"
    )


def test_a_start_that_died_before_its_keeper_is_finished_by_a_repeat(host, repo, monkeypatch):
    caller = Direct(host, host.client(repo))
    arguments = {"command": "echo once >> count", "operationId": "start", "waitSeconds": 30}
    with monkeypatch.context() as broken:
        broken.setattr(launch.keeper_process, "starting", lambda *_: 1 / 0)
        assert caller.refused("activity.start", **arguments).code == "INTERNAL"
    assert caller.call("activity.list")["activities"][0]["exit"]["reason"] == "not-started"
    assert caller.call("activity.start", **arguments)["activity"]["state"] == "exited"
    assert caller.call("activity.start", **arguments)["activity"]["state"] == "exited"
    assert (repo / "count").read_text() == "once\n"


def test_it_is_live_until_its_stop_command_has_run(start, status, stop, repo):
    activity = start("touch up", stopCommand="rm up")
    eventually(lambda: not alive(activity["pid"]))
    assert status(activity)["state"] == "running"
    assert stop(activity)["state"] == "stopped"
    assert not (repo / "up").exists()


def test_a_failed_stop_command_is_not_reported_as_stopped(start, stop):
    ended = stop(start("sleep 600", stopCommand="exit 1"))
    assert (ended["state"], ended["exit"]["reason"]) == ("failed", "stop-command-failed")


def test_the_stop_command_runs_also_after_the_keeper_died(start, status, stop, home, repo):
    activity = start("touch up", stopCommand="rm up")
    eventually(lambda: not alive(activity["pid"]))
    kill_keeper(home, activity["id"])
    assert status(activity)["state"] == "unknown"
    assert stop(activity)["state"] == "stopped"
    assert not (repo / "up").exists()


def test_the_stop_command_is_owed_if_the_keeper_died_before_it_recorded_the_start(
    start, status, stop, home, repo
):
    activity = start("touch up", stopCommand="rm up")
    eventually(lambda: not alive(activity["pid"]))
    kill_keeper(home, activity["id"])
    with open(f"{home}/activities/{activity['id']}/state", "r+b") as file:
        record.write(file.fileno(), {"state": "starting", "coverage": "owned-tree"})
    assert status(activity)["state"] == "unknown"
    assert stop(activity)["state"] == "stopped"
    assert not (repo / "up").exists()


def test_a_child_activity_is_outside_its_parents_tree_and_stops_with_it(client, start, status, stop, printed):
    from tests.support.clients import MOORAGE

    child_start = f"""{" ".join(MOORAGE)} call activity.start '{{"command": "sleep 600"}}' --session main"""
    parent = client.call("activity.start", command=child_start, waitSeconds=40)["activity"]
    assert parent["state"] == "exited"
    (child,) = client.call("activity.list", state="running")["activities"]
    assert child["parentActivityId"] == parent["id"]
    stop(parent)
    eventually(lambda: status(child)["state"] == "stopped")

    parent = start(f"{child_start}; sleep 600")
    printed(parent, "logUri")
    child = client.call("activity.list")["activities"][0]
    assert stop(parent)["state"] == "stopped"
    assert status(child)["state"] == "stopped"


def test_without_its_keeper_a_stop_command_still_has_the_starts_environment(
    start, stop, home, repo, monkeypatch
):
    monkeypatch.setenv("INHERITED", "then")
    activity = start("sleep 600", env={"PROJECT": "feature"}, stopCommand='echo "$PROJECT $INHERITED" > down')
    monkeypatch.setenv("INHERITED", "now")
    kill_keeper(home, activity["id"])
    assert stop(activity)["state"] == "stopped"
    assert (repo / "down").read_text() == "feature then\n"


def test_a_stop_command_that_needs_a_lost_secret_is_left_to_a_person(start, stop, home, repo, person):
    activity = start("exec sleep 600", env={"API_TOKEN": "hunter2hunter2"}, stopCommand="touch down")
    kill_keeper(home, activity["id"])
    left = stop(activity)
    assert left["state"] == "unknown"
    assert "`touch down`" in left["note"]
    assert not alive(activity["pid"])
    assert not (repo / "down").exists()
    assert (
        person.call("activity.settle", activityId=activity["id"])["activity"]["exit"]["reason"] == "settled"
    )


def test_without_a_subreaper_a_job_in_another_group_gets_its_grace_with_nobody_looking(
    configure, start, printed, repo
):
    configure('[activities]\ntracking = "process-group"\n')
    job = "trap 'sleep 0.3; touch tidied; exit' TERM; echo pids $$; while :; do sleep 0.1; done"
    activity = start(f"setsid bash -c {shlex.quote(job)} & wait", timeoutSeconds=2)
    (escaped,) = pids_in(printed(activity, "^pids"))
    eventually(lambda: not alive(escaped))
    assert (repo / "tidied").exists()

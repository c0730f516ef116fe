"""Commands that behave as real tools do: they leave daemons, ask questions, and print a great deal."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from mcp_server import open_host
from mcp_server.activities.keeper import record
from tests.support.clients import MOORAGE, Direct, eventually, moorage
from tests.support.processes import alive, python


@pytest.mark.parametrize("code", [0, 3])
def test_a_command_that_leaves_a_daemon_has_its_exit_at_once(client, finish, stop, code):
    activity = finish(f"setsid sleep 600 & until ps -o comm= $! | grep -q sleep; do :; done; exit {code}")[
        "activity"
    ]
    assert (activity["state"], activity["commandExit"]["code"]) == ("running", code)
    assert "sleep (pid" in activity["note"]
    assert "succeeded" not in activity
    assert not client.call("activity.wait", activityId=activity["id"], until="command")["timedOut"]
    assert client.call("activity.wait", activityId=activity["id"], waitSeconds=0.1)["timedOut"]
    assert stop(activity)["succeeded"] == (code == 0)


def test_exiting_0_on_a_timeouts_term_is_no_success(finish):
    activity = finish("trap 'exit 0' TERM; sleep 600 & wait", timeoutSeconds=0.3)["activity"]
    assert (activity["commandExit"]["code"], activity["succeeded"]) == (0, False)


def test_args_reach_a_program_with_no_shell(finish):
    assert finish("printf", args=["%s|", "$HOME", "a b; ls"])["tail"] == "$HOME|a b; ls|"


def test_enter_reaches_a_program_in_raw_mode(client, start, printed):
    asks = "import os, tty; tty.setraw(0); print('Sure?\\r'); print(os.read(0, 1) + os.read(0, 1))"
    activity = start(python(asks), kind="shell")
    printed(activity, "Sure")
    client.call("activity.write", activityId=activity["id"], text="y\n")
    assert printed(activity, "^b'") == r"b'y\r'"


@pytest.mark.parametrize(("query", "reply"), [("[6n", "R"), ("[c", "c"), ("[5n", "n")])
def test_a_terminals_queries_are_answered(finish, query, reply):
    asks = f"import os, tty; tty.setraw(0); os.write(1, b'\\x1b{query}'); print(os.read(0, 99)[-1:])"
    assert f"b'{reply}'" in finish(python(asks), kind="shell")["tail"]


def test_an_editor_that_nobody_can_type_in_fails_at_once(finish):
    result = finish("git commit --allow-empty")
    assert not result["activity"]["succeeded"]
    assert "nobody can type" in result["tail"]


def test_a_very_long_line_does_not_fail_readiness(finish):
    command = "head -c 200000 /dev/zero | tr '\\0' x; echo; echo now listening; sleep 600"
    assert finish(command, readyPattern=".*listening")["activity"]["readiness"] == "ready"


def test_the_last_matches_of_a_large_log(client, finish):
    activity = finish("echo ERROR first; yes 'all is well' | head -c 30000000; echo; echo FAIL last")[
        "activity"
    ]
    page = client.call("activity.readLogs", activityId=activity["id"], pattern="ERROR|FAIL", tailLines=5)
    assert page["text"] == "ERROR first\nFAIL last\n"


@pytest.mark.slow
def test_many_waits_at_once_under_a_low_limit_on_open_files(connect):
    caller = connect(stdio=True, program=["sh", "-c", 'ulimit -Sn 256; exec "$@"', "sh", *MOORAGE])
    activity_id = caller.call("activity.start", command="sleep 600")["activity"]["id"]
    with ThreadPoolExecutor(150) as pool:
        waits = [
            pool.submit(caller.call, "activity.wait", activityId=activity_id, waitSeconds=2)
            for _ in range(150)
        ]
    assert all(wait.result()["timedOut"] for wait in waits)


def test_a_frozen_keeper_is_unknown_and_a_stop_still_ends_the_tree(start, status, stop, home):
    activity = start("sleep 600")
    os.kill(int(record.read(f"{home}/activities/{activity['id']}")["keeper"]), signal.SIGSTOP)
    assert "frozen" in eventually(lambda: status(activity).get("note"))
    assert stop(activity)["state"] == "stopped"
    assert not alive(activity["pid"])


def test_a_start_after_an_uninstall_says_to_restart(client, monkeypatch):
    monkeypatch.setattr("sys.executable", "/nowhere/python")
    assert "Restart the client" in client.refused("activity.start", command="true").recovery


def test_only_secrets_and_a_clients_channels_are_withheld(host, repo, monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "CLAUDE_CODE_MESSAGING_SOCKET", "ANTHROPIC_MODEL"):
        monkeypatch.setenv(name, "some-value")
    result = Direct(host, host.client(repo)).call(
        "activity.start", command="env | grep -oE '^(OPENAI|CLAUDE|ANTHROPIC)\\w+' | sort", waitSeconds=30
    )
    assert result["tail"].split() == ["ANTHROPIC_MODEL", "OPENAI_BASE_URL"]


def test_the_ports_of_old_names_are_reclaimed(host, finish):
    workspace_id = finish("true")["activity"]["workspaceId"]
    with host.db.transaction():
        for port in range(20_000, 30_000):
            host.db.run("INSERT INTO ports VALUES (?, ?, ?)", (port, workspace_id, f"old-{port}"))
    assert 20_000 <= int(finish("echo $PORT", allocatePort=True)["tail"]) < 30_000


def test_a_name_may_look_like_an_id(start, repo):
    start("sleep 600", name="act-runner")
    assert "stopped" in moorage("stop", "act-runner", cwd=repo).stdout


def test_a_copy_of_the_state_directory_never_touches_the_originals_processes(start, status, home, tmp_path):
    activity = start("sleep 600")
    subprocess.run(["cp", "-a", home, tmp_path / "copy"], check=True)
    with open_host(tmp_path / "copy") as copy:
        seen = Direct(copy, copy.person()).call("activity.stop", activityId=activity["id"])["activity"]
    assert seen["state"] == "unknown"
    assert "copy" in seen["note"]
    assert status(activity)["state"] == "running"
    assert alive(activity["pid"])


def test_a_moved_state_directory_keeps_readiness_output_and_the_exit(host, repo, home, tmp_path):
    wait_for = "until [ -e {} ]; do sleep 0.02; done".format
    command = f"{wait_for('go')}; echo up; {wait_for('end')}"
    started = Direct(host, host.client(repo)).call("activity.start", command=command, readyPattern="up")
    host.close()
    with open_host(home.rename(tmp_path / "moved")) as moved:
        wait = partial(
            Direct(moved, moved.person()).call, "activity.wait", activityId=started["activity"]["id"]
        )
        (repo / "go").touch()
        assert wait(until="ready")["activity"]["readiness"] == "ready"
        (repo / "end").touch()
        assert (wait()["activity"]["state"], wait()["tail"]) == ("exited", "up\n")

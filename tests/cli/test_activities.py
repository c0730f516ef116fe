import json
import signal
import subprocess
import sys

import pytest

from mcp_server.cli.main import main
from tests.support.clients import MOORAGE, eventually, moorage
from tests.support.processes import alive


def test_ps_logs_and_stop_reach_every_session(connect, repo):
    first = connect().call(
        "activity.start",
        command="echo '[red]hi'; sleep 600",
        name="[bold]web",
        readyPattern="hi",
        waitSeconds=30,
    )
    second = connect().call("activity.start", command="sleep 600")["activity"]
    table = moorage("ps").stdout
    assert all(part in table for part in ("[bold]web", "running, ready", str(repo), second["id"], " MB"))
    assert moorage("logs", "[bold]web", cwd=repo).stdout == "[red]hi\n"
    stopped = json.loads(moorage("stop", "--all", "--json", cwd=repo).stdout)["activities"]
    assert {each["id"]: each["state"] for each in stopped} == dict.fromkeys(
        [first["activity"]["id"], second["id"]], "stopped"
    )
    assert moorage("ps").stdout == "Nothing is running.\n"
    assert "act-none" in moorage("stop", "act-none", code=1).stderr


def test_logs_follows_to_the_end(client):
    activity = client.call("activity.start", command="echo one; sleep 1; echo two")["activity"]
    assert moorage("logs", "-f", activity["id"]).stdout == "one\ntwo\n"


def test_run_passes_arguments_input_output_and_the_exit_code(repo):
    done = moorage(
        "run",
        "--",
        "sh",
        "-c",
        'cat; echo "$0"; exit 5',
        "a; b $HOME",
        cwd=repo,
        stdin="in\n",
        code=5,
        own_process=True,
    )
    assert done.stdout == "in\na; b $HOME\n"
    moorage("run", "--timeout", "0.1", "--", "sleep", "600", cwd=repo, code=124)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_run_leaves_nothing_behind_when_it_is_signalled(repo, number):
    command = [*MOORAGE, "run", "--", "setsid sleep 600 & echo $!; wait"]
    with subprocess.Popen(command, cwd=repo, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as running:
        child = int(running.stdout.readline())
        running.send_signal(number)
        assert running.wait(30) == {signal.SIGTERM: 143, signal.SIGKILL: -9}[number]
    assert eventually(lambda: not alive(child))


def test_windows_is_told_to_use_wsl(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(SystemExit, match="WSL"):
        main()


def test_run_loses_and_changes_nothing_for_a_slow_reader(repo, configure):
    configure("[activities]\nmax_log_bytes = 2000\n")
    command = [
        *MOORAGE,
        "run",
        "--",
        "API_TOKEN=hunter2hunter2; echo $API_TOKEN >&2; head -c 5000000 /dev/zero",
    ]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=repo, **pipes) as running:
        assert running.stderr.readline() == b"hunter2hunter2\n"
        assert running.stdout.read() == bytes(5_000_000)
        assert running.wait(30) == 0


def test_run_heeds_a_signal_while_its_output_is_blocked(repo):
    command = [*MOORAGE, "run", "--", "echo $$ >&2; exec yes"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=repo, **pipes) as running:
        flooder = int(running.stderr.readline())
        running.terminate()
        assert running.wait(30) == 143
        assert not alive(flooder)


def test_a_tail_longer_than_a_page_is_whole(client):
    activity = client.call("activity.start", command="seq 20000", waitSeconds=30)["activity"]
    assert moorage("logs", activity["id"], "--tail", 10_000).stdout.split() == list(
        map(str, range(10_001, 20_001))
    )


def test_clients_see_what_a_person_left_running(client, repo):
    moorage("call", "activity.start", '{"command": "sleep 600", "name": "web"}', cwd=repo)
    assert client.call("session.status")["otherSessions"][0]["activities"][0]["name"] == "web"

"""A server that sees processes as on a Mac: a simulated one on Linux, and the real one on a Mac."""

import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from mcp_server.activities.keeper import record
from tests.mac.processes import switch
from tests.mac.processes.mac_processes import CLOCK, REUSED_GROUP
from tests.support.clients import MOORAGE, eventually
from tests.support.processes import alive, kill_keeper, python

SERVER = "import os, socket, time; s = socket.create_server(('127.0.0.1', int(os.environ['PORT']))); time.sleep(120)"
SLOW_PROBE = python("import os, time; os.path.exists('again') or (open('again', 'w'), time.sleep(120))")
SLEEP = ["/bin/sleep", "120"]


@pytest.fixture(autouse=True)
def as_on_a_mac(monkeypatch):
    if not switch.IS_LIKE_A_MAC:
        monkeypatch.setenv("PYTHONPATH", switch.FOLDER, prepend=os.pathsep)


@pytest.fixture
def mac(connect):
    return connect(session="main", toolsets="all", stdio=True)


def detaching(argv, *, keeps_output, stays):
    """A command that starts `argv` in a session of its own, as Node's `detached` does, and prints its pid."""
    output = None if keeps_output else subprocess.DEVNULL
    return python(
        "import subprocess\n"
        f"child = subprocess.Popen({argv}, start_new_session=True, stdout={output}, stderr={output})\n"
        "print('pid', child.pid)\n" + ("child.wait()" if stays else "")
    )


def start(mac, command, **arguments):
    activity = mac.call("activity.start", command=command, **arguments)["activity"]
    line = mac.call("activity.wait", activityId=activity["id"], pattern="^pid", waitSeconds=30)["match"]
    return activity, int(line.split()[1])


def stop(mac, activity):
    return mac.call("activity.stop", activityId=activity["id"], waitSeconds=30)["activity"]


def ask(expression, **variables):
    program = (
        "import json, os, psutil\n"
        "from mcp_server.activities import processes\n"
        "from mcp_server.activities.keeper import platforms\n"
        f"print(json.dumps({expression}))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", program], env=os.environ | variables))


def test_a_system_programs_environment_is_hidden():
    with subprocess.Popen(SLEEP) as process:
        shown = ask(f"'HOME' in psutil.Process({process.pid}).environ()")
        process.kill()
    if shown and sys.platform == "darwin":
        pytest.skip("System Integrity Protection is off, as on some hosted runners")
    assert not shown


def test_the_kernels_answers_are_read_at_the_right_places(tmp_path):
    with open(tmp_path / "log", "w") as log:
        process = subprocess.Popen(SLEEP, stdin=subprocess.PIPE, stdout=log, process_group=0)
    with process:
        pid = process.pid
        facts, output, is_for_writing, input_there, input_here = ask(
            f"[platforms.facts({pid})[:2], platforms.descriptor({pid}, 1), platforms.is_for_writing({pid}, 1),"
            f"platforms.descriptor({pid}, 0), platforms.descriptor({os.getpid()}, {process.stdin.fileno()})]"
        )
        process.kill()
    assert facts == [os.getpid(), pid]
    assert output == os.path.realpath(tmp_path / "log")
    assert is_for_writing
    assert input_there.startswith("pipe:")
    assert input_there == input_here


@pytest.mark.parametrize("stays", [True, pytest.param(False, id="launcher leaves")])
def test_a_server_in_a_session_of_its_own_becomes_ready(mac, stays):
    command = detaching([sys.executable, "-c", SERVER], keeps_output=False, stays=stays)
    activity, _ = start(mac, command, allocatePort=True)
    ready = mac.call("activity.wait", activityId=activity["id"], until="ready", waitSeconds=30)["activity"]
    assert (ready["trackingCoverage"], ready["state"], ready["readiness"]) == (
        "process-group",
        "running",
        "ready",
    )


@pytest.mark.parametrize(
    ("keeps_output", "stays"),
    [pytest.param(False, True, id="by parent"), pytest.param(True, False, id="by output")],
)
def test_a_detached_system_program_is_found_and_ended(mac, keeps_output, stays):
    activity, pid = start(mac, detaching(SLEEP, keeps_output=keeps_output, stays=stays))
    assert stop(mac, activity)["state"] == "stopped"
    assert not alive(pid)


def test_a_detached_system_program_that_was_seen_is_ended_after_its_keeper_died(mac, home):
    activity, pid = start(mac, detaching(SLEEP, keeps_output=True, stays=False))
    eventually((home / "activities" / activity["id"] / "seen").exists)
    kill_keeper(home, activity["id"])
    assert stop(mac, activity)["state"] == "stopped"
    assert not alive(pid)


@pytest.mark.linux_only("a test cannot choose a pid")
def test_a_stop_spares_a_group_that_has_got_the_ended_commands_id(mac, home):
    activity = mac.call("activity.start", command="true", stopCommand="true")["activity"]
    folder = home / "activities" / activity["id"]
    eventually(lambda: "command_ended" in record.read(str(folder)))
    with subprocess.Popen(SLEEP, process_group=0) as stranger:
        (folder / "draft").write_text(f"{record.read(str(folder))['pid']} {stranger.pid}")
        (folder / "draft").rename(folder / REUSED_GROUP)
        mac.call("activity.stop", activityId=activity["id"], waitSeconds=8)
        stranger.send_signal(signal.SIGUSR1)
    assert stranger.returncode == -signal.SIGUSR1


def test_a_session_that_has_got_the_ended_commands_id_is_no_member(home):
    with subprocess.Popen(SLEEP, start_new_session=True) as stranger:
        fields = {"pid": str(stranger.pid), "birth": "boot/1"}
        members = ask(f"processes.Census({str(home)!r}).members({fields})")
        stranger.kill()
    assert members == []


def test_a_keeper_is_known_under_another_spelling_of_the_state_directory(mac, home, tmp_path):
    activity, pid = start(
        mac, python("import os, time; print('pid', os.getpid(), flush=True); time.sleep(120)")
    )
    keeper = record.read(f"{home}/activities/{activity['id']}")["keeper"]
    (tmp_path / "link").symlink_to(home)
    census = f"processes.Census('{tmp_path}/link/activities')"
    assert ask(f"[one in {census}.everyone for one in ({keeper}, {pid})]") == [False, True]


def test_a_readiness_command_keeps_no_activity_running(mac):
    command = "until [ -e again ]; do sleep 0.02; done"
    result = mac.call("activity.start", command=command, readyCommand=SLOW_PROBE)
    ended = mac.call("activity.wait", activityId=result["activity"]["id"], waitSeconds=8)["activity"]
    assert ended["state"] == "exited"


@pytest.mark.skipif(sys.platform == "darwin", reason="it depends on System Integrity Protection")
@pytest.mark.parametrize(
    "argv",
    [SLEEP, ["env", "-i", "PORT=1", sys.executable, "-c", "import time; time.sleep(120)"]],
    ids=["system program", "environment of its own"],
)
def test_a_stop_is_unknown_while_an_untraceable_process_may_be_its_own(mac, home, argv):
    command = detaching(argv, keeps_output=False, stays=False)
    activity, _ = start(mac, f"line=$({command}); echo $line; sleep 120")
    pid = int(mac.call("activity.readLogs", activityId=activity["id"])["text"].split()[1])

    def status():
        return mac.call("activity.status", activityId=activity["id"])["activity"]

    try:
        mac.call("activity.stop", activityId=activity["id"], waitSeconds=0)
        eventually(lambda: record.read(f"{home}/activities/{activity['id']}")["state"] == "ended")
        eventually(lambda: status()["state"] != "stopping")
        assert status()["state"] == "unknown"
        assert f"(pid {pid})" in status()["note"]
        assert alive(pid)
    finally:
        os.kill(pid, signal.SIGKILL)
    assert eventually(lambda: status()["state"] == "stopped")


def test_a_scripts_background_job_blocks_the_removal_of_its_worktree(client, repo, tmp_path):
    root = client.call("workspace.createWorktree", branch="work")["workspace"]["root"]
    script = (
        f'cd {shlex.quote(root)}; sleep 120 >/dev/null 2>&1 & echo $! > "$0"; cd -; "$@" cleanup work --json'
    )
    done = subprocess.run(
        ["sh", "-c", script, tmp_path / "pid", *MOORAGE], cwd=repo, capture_output=True, text=True
    )
    with suppress(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    assert "OTHER_REFERENCES" in done.stdout, done.stderr
    assert os.path.isdir(root)


@pytest.mark.linux_only("a test cannot set a real clock")
def test_setting_the_clock_changes_neither_the_boot_nor_a_processs_identity():
    boot, birth, booted_at = ask(f"[platforms.boot_id(), platforms.birth({os.getpid()}), psutil.boot_time()]")
    question = f"[processes.is_this_boot({boot!r}), processes.is_running({os.getpid()}, {birth!r}), psutil.boot_time()]"
    is_same_boot, is_same_process, booted_at_now = ask(question, **{CLOCK: "3600"})
    assert booted_at_now != booted_at
    assert is_same_boot
    assert is_same_process


def test_a_boot_that_was_stored_by_its_time_is_still_known():
    assert ask("processes.is_this_boot(str(round(psutil.boot_time())))")


def test_a_hook_finds_its_client_above_a_shell(home, repo):
    hook = (
        "import sys; from mcp_server.workspaces import client_states;"
        "client_states.record(sys.argv[1], client='codex', session_id='one', cwd='.', state='idle')"
    )
    subprocess.run(["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", hook, home], cwd=repo, check=True)
    (file,) = home.glob("clients/*.json")
    report = json.loads(file.read_text())
    assert report["pid"] == os.getpid()
    assert ask(f"processes.is_running({report['pid']}, {report['birth']!r})")

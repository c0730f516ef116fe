"""A state directory that fills up or turns read-only: a small volume, in a mount namespace of the server's own."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.soak.filling_disk import SCENARIOS
from tests.support.clients import MOORAGE, eventually
from tests.support.processes import alive

PRIVATE = ["unshare", "--map-root-user", "--mount"]

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or subprocess.run([*PRIVATE, "true"], capture_output=True).returncode != 0,
    reason="needs a mount namespace",
)


def behind(mount, program=MOORAGE):
    return [*PRIVATE, "sh", "-c", f'{mount} && exec "$@"', "sh", *program]


def test_on_a_full_disk_exits_are_told_things_stop_and_nothing_is_removed(connect, home, repo):
    home.mkdir()
    caller = connect(stdio=True, session="cramped", program=behind(f"mount -t tmpfs -o size=6m none {home}"))
    created = caller.call("workspace.createWorktree", branch="side")["workspace"]
    Path(created["root"], "only-copy").write_text("precious")
    wait = "until [ -e go ]; do sleep 0.02; done; seq 300000; exit 4"
    job = caller.call("activity.start", command=wait, timeoutSeconds=120)["activity"]
    hog = caller.call("activity.start", command="sleep 120")["activity"]
    version = caller.call("workspace.inspectCleanup", workspaceId=created["id"])["checkVersion"]
    (server,) = [
        child for child in psutil.Process().children() if alive(child.pid) and "cramped" in child.cmdline()
    ]
    ballast = Path(f"/proc/{server.pid}/root{home}/ballast")
    with suppress(OSError), open(ballast, "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))

    (repo / "go").touch()
    assert caller.call("activity.wait", activityId=job["id"])["activity"]["exit"]["code"] == 4
    assert caller.call("activity.readLogs", activityId=job["id"])["skippedBytes"] > 0
    assert len(caller.call("activity.list")["activities"]) == 2
    cleanup = {
        "workspaceId": created["id"],
        "checkVersion": version,
        "intent": "remove-worktree",
        "preserve": True,
    }
    for error in (
        caller.refused("activity.start", command="true"),
        caller.refused("workspace.cleanup", **cleanup),
    ):
        assert "disk is full" in error.message
        assert "Free some space" in error.recovery
    assert Path(created["root"], "only-copy").read_text() == "precious"
    assert (
        caller.call("activity.stop", activityId=hog["id"], waitSeconds=30)["activity"]["state"] == "stopped"
    )
    eventually(lambda: not alive(hog["pid"]))

    os.unlink(ballast)
    assert caller.call("activity.start", command="echo again", waitSeconds=30)["tail"] == "again\n"


@pytest.mark.parametrize("used", [True, False])
def test_a_read_only_state_directory_is_named_and_unchanged(connect, home, used):
    home.mkdir(mode=0o700)
    if used:
        earlier = connect(stdio=True)
        earlier.call("session.status")
        earlier.close()
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    caller = connect(stdio=True, program=behind(f"mount --bind -o ro {home} {home}"))
    error = caller.refused("activity.start", command="true")
    assert "cannot be written" in error.message
    assert "MOORAGE_HOME" in error.recovery
    assert caller.tools()
    assert {path: path.read_bytes() for path in home.rglob("*") if path.is_file()} == before


@pytest.mark.slow
@pytest.mark.parametrize("lacking", ["bytes", "inodes"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_disk_that_fills_at_any_write_of_a_cleanup_or_restore_loses_nothing(tmp_path, scenario, lacking):
    (volume := tmp_path / "volume").mkdir()
    program = [sys.executable, "-m", "tests.soak.filling_disk", volume, scenario, lacking]
    done = subprocess.run(
        behind(f"mount -t tmpfs -o size=8m,nr_inodes=500 none {volume}", program),
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-100:] + done.stderr[-3000:]
    assert "nothing was lost" in done.stdout

import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from mcp_server import open_host
from mcp_server.activities import keeper
from mcp_server.base import clock
from tests.compatibility.freeze import RELEASES
from tests.compatibility.stored_state import frozen_at, unpack
from tests.support.clients import Direct, eventually

ARCHIVES = sorted(RELEASES.glob("*/state.tar.xz"))
DEPEND_ON_THE_MOMENT = ("observedAt", "stale", "driver")


def set_the_clock(moment, monkeypatch, folder):
    """Let time go on from `moment`: here, and in the workers and keepers that this process starts."""
    real_time = time.time
    shift = moment - real_time()
    monkeypatch.setattr(time, "time", lambda: real_time() + shift)
    real_time_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real_time_ns() + int(shift * 1e9))

    # Python runs a `sitecustomize` on its path as it starts, and a worker inherits this path.
    program = f"import time; time.time = lambda real_time=time.time: real_time() + {shift}\n"
    (folder / "sitecustomize.py").write_text(program)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    # A keeper reads neither the path nor the environment, so its own program gets the line.
    real_command_line = keeper.command_line

    def command_line(*arguments):
        words = real_command_line(*arguments)
        position = words.index("-c") + 1
        words[position] = program + words[position]
        return words

    monkeypatch.setattr(keeper, "command_line", command_line)


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.parent.name)
def place(request, monkeypatch, tmp_path_factory):
    """A released state, a minute after it was frozen: its requests have not lapsed, nor its rescues expired."""
    set_the_clock(frozen_at(request.param) + 60, monkeypatch, tmp_path_factory.mktemp("clock"))
    unpacked = unpack(request.param)
    monkeypatch.setenv("MOORAGE_HOME", str(unpacked / "state"))
    yield unpacked
    shutil.rmtree(unpacked, ignore_errors=True)  # SQLite removes its own files as the last thread ends.


def as_far_as(expected, actual):
    """`actual`, without the fields that have been added since `expected` was recorded."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {
            key: value if key in DEPEND_ON_THE_MOMENT else as_far_as(value, actual.get(key))
            for key, value in expected.items()
        }
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return list(map(as_far_as, expected, actual))
    return actual


@pytest.mark.parametrize("place", ARCHIVES[:1], ids=lambda archive: archive.parent.name, indirect=True)
def test_a_keeper_and_a_new_python_share_the_clock_of_the_released_state(place, person):
    command = f"{sys.executable} -c 'import time; print(time.time())'"
    ran = person.call("activity.start", command=command, waitSeconds=30)
    seen_by_python = clock.iso(float(ran["tail"]))
    seen_by_keeper = ran["activity"]["exit"]["observedAt"]
    assert ran["activity"]["startedAt"] <= seen_by_python <= seen_by_keeper <= clock.now()


def without_upgraded_fields(operation, answer):
    """A rescue of 0.1.0 is packed when it is first opened. It then has no ref, and its size counts the packs."""
    if operation == "rescue.list":
        for rescue in answer["rescues"]:
            if "ref" in rescue:
                del rescue["ref"]
                del rescue["bytes"]
    return answer


def test_a_released_state_opens_whole_and_work_goes_on(place, connect):
    expected = json.loads((place / "expected.json").read_text())
    with open_host() as host:
        assert {
            table: host.db.value(f"SELECT count(*) FROM {table}") for table in expected["rows"]
        } == expected["rows"]
        assert host.db.value("PRAGMA integrity_check") == "ok"
        person = Direct(host, host.person(place / "repo", key="main"))
        for operation, arguments, frozen_answer in expected["answers"]:
            answer = without_upgraded_fields(operation, frozen_answer)
            assert as_far_as(answer, person.call(operation, **arguments)) == answer, operation

        client = connect(place / "repo", session="main")
        repeat = client.refused(
            "workspace.createWorktree", branch="rescued", continueHere=True, operationId="first"
        )
        restored = client.call("workspace.restore", workspaceId=repeat.details["workspaceId"])
        root = Path(restored["workspace"]["root"])
        assert [(root / name).read_text() for name in ("committed.txt", "untracked.txt", ".env")] == [
            *("Only on this branch.\n", "只在这里\n", "COLOUR=blue\n")
        ]
        assert (
            client.call("knowledge.search", query="redis timeouts")["entries"][0]["title"]
            == "Redis timeout on deploy"
        )

        (request,) = person.call("approval.list")["approvals"]
        person.call("approval.answer", requestId=request["id"], approve=True)
        careful = connect(place / "repo", session="careful", allow="low")
        assert careful.call("activity.start", command="echo approved", waitSeconds=30)["tail"] == "approved\n"

        (loop,) = client.call("devloop.status")["loops"]
        step = eventually(lambda: client.call("devloop.next", loopId=loop["id"], waitSeconds=10).get("step"))
        assert (step["role"], step["unitId"]) == ("coder", "report-be")
        assert Path(step["root"], "fixed").exists()


@pytest.mark.parametrize("place", ARCHIVES[1:], ids=lambda archive: archive.parent.name, indirect=True)
def test_a_released_sync_is_aborted_and_a_released_checkpoint_undone(place, connect):
    client, root = connect(place / "repo", session="main"), place / "repo.worktrees/busy"
    (busy,) = (
        each["id"] for each in client.call("workspace.list")["workspaces"] if each["root"] == str(root)
    )
    assert "<<<<<<<" in (root / "prices.txt").read_text()
    client.call("workspace.sync", workspaceId=busy, abort=True)
    assert (root / "prices.txt").read_text() == "busy\n"
    saved = client.call("workspace.checkpoints", workspaceId=busy)["checkpoints"]
    (draft,) = (each["id"] for each in saved if "With the draft" in each.values())
    client.call("workspace.undo", workspaceId=busy, checkpointId=draft)
    assert (root / "draft.txt").read_text() == "Only in a checkpoint.\n"

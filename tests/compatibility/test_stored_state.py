import json
import shutil
from pathlib import Path

import pytest

from mcp_server import open_host
from tests.compatibility.freeze import RELEASES
from tests.compatibility.stored_state import unpack
from tests.support.clients import Direct, eventually

ARCHIVES = sorted(RELEASES.glob("*/state.tar.xz"))
DEPEND_ON_THE_MOMENT = ("observedAt", "stale", "driver")


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.parent.name)
def place(request, monkeypatch):
    unpacked = unpack(request.param)
    monkeypatch.setenv("MOORAGE_HOME", str(unpacked / "state"))
    yield unpacked
    shutil.rmtree(unpacked)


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


def test_a_released_state_opens_whole_and_work_goes_on(place, connect):
    expected = json.loads((place / "expected.json").read_text())
    with open_host() as host:
        assert {
            table: host.db.value(f"SELECT count(*) FROM {table}") for table in expected["rows"]
        } == expected["rows"]
        assert host.db.value("PRAGMA integrity_check") == "ok"
        person = Direct(host, host.person(place / "repo", key="main"))
        for operation, arguments, answer in expected["answers"]:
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

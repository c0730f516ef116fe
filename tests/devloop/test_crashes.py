"""The loop ships whichever of its saves a crash falls on. Real kills are in test_store and the examples."""

import itertools
from contextlib import suppress

import pytest

from mcp_server.devloop.engine.files import Files
from mcp_server.devloop.store import journal
from tests.devloop.playing import SERVER, case, unit, write
from tests.support.repos import git


class Crash(BaseException):
    """Nothing catches it, so nothing tidies up."""


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.slow
def test_crashes_before_or_after_each_save_lose_nothing_and_cost_no_retry(start, monkeypatch, agent, stored):
    loop = start(serveCommand=SERVER, setupCommand="true", regressionCommand="true")
    loop.design(unit("one-be"), unit("two-be", "one-be"), cases=[case(says="good")])
    commit, saves = journal.commit, itertools.count()

    def unreliable(folder, change):
        crashes = stored or next(saves) % 2 == 0
        if stored or not crashes:
            commit(folder, change)
        if crashes:
            raise Crash

    monkeypatch.setattr(journal, "commit", unreliable)
    turn = {"state": "waiting"}
    for _ in range(2000):
        try:
            turn = loop.call("next")
            if turn["state"] in ("done", "blocked"):
                break
            if step := turn.get("step"):
                name = step["unitId"]
                code, test = (
                    {f"{name}.json": '{"says": "good"}'},
                    {f"tests/{name}/a.sh": f"grep -q good {name}.json"},
                )
                write(step, code if step["role"] == "coder" else test)
                loop.finish(step)
        except Crash:
            continue
    assert turn["state"] == "done", turn
    status = loop.status()
    assert (loop.units("retries"), status["l2Rounds"]) == ({"one-be": 0, "two-be": 0}, 0)
    assert loop.kinds().count("unit_passed") == 2
    assert "cleanup_refused" not in loop.kinds()
    assert len(git(status["root"], "ls-files").split()) == 5
    assert git(status["root"], "status", "--porcelain") == ""
    activities = agent.call("activity.list")["activities"]
    assert sum(" test " in each["name"] for each in activities) == 6  # L1, its trial and L2, for each unit
    assert not any(each["state"] == "running" for each in activities)


def test_a_crash_while_a_rewritten_test_is_put_back_does_not_pass_the_run(start, monkeypatch):
    loop = start()
    loop.design()
    loop.code()
    overwrite = Files.overwrite

    def crash_once(files, tree):
        test = files.root / "tests/one-be/says.sh"
        is_rewritten = test.exists() and test.read_text() == "true\n"
        overwrite(files, tree)
        if not is_rewritten:
            return
        monkeypatch.setattr(Files, "overwrite", overwrite)
        raise Crash

    monkeypatch.setattr(Files, "overwrite", crash_once)
    with suppress(Crash):  # Whichever call first sees the run's end.
        loop.test(script="echo true > tests/one-be/says.sh")
        loop.next()
    assert Files.overwrite is overwrite
    assert "changed while they ran" in loop.step("coder", "one-be")["brief"]

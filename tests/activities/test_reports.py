"""What a command writes to `$MOORAGE_JUNIT` becomes its activity's `tests`."""

import json
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp_server.activities import registry, report_intake, test_results
from mcp_server.activities.keeper import record
from mcp_server.activities.test_results import Report
from tests.activities.reporting import report_of, writing
from tests.support.clients import eventually

MIXED = writing(test_a="passed", test_b="boom", test_c="skipped")
COUNTS = {"passed": 1, "failed": 1, "skipped": 1}
TESTS = {**COUNTS, "failures": [{"id": "suite::test_b", "message": "boom"}]}
SECRET = 'k3y<&>"9f2c-aa71'


@pytest.fixture
def run(person):
    def run_to_its_end(command, **arguments):
        return person.call("activity.start", command=command, waitSeconds=30, **arguments)["activity"]

    return run_to_its_end


@pytest.fixture
def ended_unseen(host, person, tmp_path):
    """The id of an activity that has ended, and that nobody has looked at since."""

    def arrange(command, **arguments):
        gate = tmp_path / "go"
        waiting = f"until [ -e {gate} ]; do sleep 0.02; done; {command}"
        activity_id = person.call("activity.start", command=waiting, **arguments)["activity"]["id"]
        gate.touch()
        eventually(lambda: record.read(registry.folder(host, activity_id))["state"] == "ended")
        return activity_id

    return arrange


def raw_files(home):
    return list(home.glob("activities/*/junit*"))


def test_a_start_that_waits_has_the_tests(finish):
    assert finish(MIXED)["activity"]["tests"] == TESTS


def test_a_real_runner_gives_its_failures(run, repo):
    (repo / "test_it.py").write_text("def test_sum():\n    assert 1 + 1 == 3\n")
    activity = run(
        f"{sys.executable} -m pytest -q --junitxml=$MOORAGE_JUNIT/r.xml",
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )
    assert "== 3" in activity["tests"]["failures"][0]["message"]


def test_the_resource_has_the_tests(client, finish):
    activity_id = finish(MIXED)["activity"]["id"]
    assert json.loads(client.read(f"moorage://activities/{activity_id}")[0])["activity"]["tests"] == TESTS


@pytest.mark.parametrize("compact", [False, True])
def test_a_list_gives_only_the_counts(person, run, compact):
    run(MIXED)
    assert person.call("activity.list", compact=compact)["activities"][0]["tests"] == COUNTS


def test_the_tests_are_there_while_a_daemon_lives_on(run):
    activity = run(f"sleep 600 & {MIXED}")
    assert (activity["state"], activity["tests"]) == ("running", TESTS)


def test_a_command_with_no_report_has_no_tests_and_no_note(run):
    assert not run("true").keys() & {"tests", "note"}


def test_an_inherited_folder_is_replaced(host, repo, tmp_path):
    caller = host.client(repo)
    caller.environment = {**caller.environment, "MOORAGE_JUNIT": str(tmp_path)}
    assert (
        host.call(caller, "activity.start", {"command": MIXED, "waitSeconds": 30})["activity"]["tests"]
        == TESTS
    )


def test_a_folder_in_its_own_env_wins_and_is_left_alone(run, tmp_path):
    run(MIXED, env={"MOORAGE_JUNIT": str(tmp_path)})
    assert (tmp_path / "report.xml").exists()


def test_an_unreadable_report_gives_a_note_and_no_tests(run):
    activity = run("echo '<testsuite><testc' > $MOORAGE_JUNIT/r.xml")
    assert "tests" not in activity
    assert activity["note"].startswith("Its test report was not used: ")


def test_the_report_of_a_stopped_command_may_be_partial(person, home):
    started = person.call(
        "activity.start", command=f"{MIXED}; echo up; sleep 600", readyPattern="up", waitSeconds=30
    )
    stopped = person.call("activity.stop", activityId=started["activity"]["id"], waitSeconds=30)["activity"]
    assert "tests" not in stopped
    assert "may be partial" in stopped["note"]
    assert raw_files(home) == []


def test_a_secret_of_its_own_env_is_masked_by_whoever_looks_later(host, repo, home, ended_unseen):
    (repo / "r.xml").write_text(report_of(test_login=f"refused {SECRET}"))
    activity_id = ended_unseen("cp r.xml $MOORAGE_JUNIT", env={"API_TOKEN": SECRET})
    assert registry.get(host, activity_id).tests.failures[0].message == "refused ***"
    assert raw_files(home) == []


def test_a_secret_in_its_command_is_masked(run, repo):
    (repo / "r.xml").write_text(report_of(test_login="refused zq81-77ab-c0de"))
    activity = run("API_TOKEN=zq81-77ab-c0de cp r.xml $MOORAGE_JUNIT")
    assert activity["tests"]["failures"][0]["message"] == "refused ***"


def test_several_who_look_at_once_all_see_the_one_report(host, ended_unseen):
    activity_id = ended_unseen(MIXED)
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: registry.get(host, activity_id).tests.to_wire(), range(4)))
    assert seen == [TESTS] * 4


def test_a_report_that_could_not_be_stored_is_taken_in_later(host, ended_unseen, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    activity_id = ended_unseen(MIXED)
    with monkeypatch.context() as patch:
        patch.setattr(test_results, "save", fail)
        assert "could not be stored yet" in registry.get(host, activity_id).note
    assert registry.get(host, activity_id).tests.to_wire() == TESTS


def test_a_death_while_deleting_leaves_the_whole_report_and_then_no_files(
    host, home, ended_unseen, monkeypatch
):
    def die_half_way(_):
        next(home.glob("activities/*/junit*/report.xml")).write_text("<tests")
        raise KeyboardInterrupt

    activity_id = ended_unseen(MIXED)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(report_intake, "_delete", die_half_way)
        registry.get(host, activity_id)
    assert registry.get(host, activity_id).tests.to_wire() == TESTS
    assert raw_files(home) == []


def test_a_look_from_a_transaction_that_is_rolled_back_loses_nothing(host, ended_unseen):
    activity_id = ended_unseen(MIXED)
    with pytest.raises(ZeroDivisionError), host.db.transaction():
        registry.get(host, activity_id)
        raise ZeroDivisionError
    assert registry.get(host, activity_id).tests.to_wire() == TESTS


@pytest.mark.parametrize("limit", ["REPORTS_KEPT", "BYTES_KEPT"])
def test_old_reports_go_with_the_stretches_that_only_they_had(host, run, monkeypatch, limit):
    monkeypatch.setattr(test_results, limit, 1)
    old = run(writing(test_old="passed"))
    run(writing(test_new="passed"))
    assert test_results.load(host.db, old["id"]) is None
    assert test_results.known_tests(host.db, None, None) == {"suite::test_new"}


def test_forgetting_a_report_spares_the_stretches_that_another_has(host, run):
    first, second = (run(writing(test_a="passed"))["id"] for _ in range(2))
    test_results.forget(host.db, first)
    assert test_results.load(host.db, second) == Report({"suite::test_a": "passed"})

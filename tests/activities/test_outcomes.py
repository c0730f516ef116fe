"""Where a run's outcome changed, whatever ended it and wherever a page ends."""

import pytest

from tests.support.clients import moorage


def run(person, command, name="suite", **options):
    started = person.call("activity.start", command=command, name=name, **options)["activity"]
    person.call("activity.wait", activityId=started["id"])
    return started["id"]


def test_history_marks_a_run_that_timed_out(person, repo):
    run(person, "true")
    timed_out = run(person, "sleep 600", timeoutSeconds=0.1)
    (line,) = [line for line in moorage("history", cwd=repo).stdout.splitlines() if timed_out in line]
    assert "timed out" in line
    assert "began to fail" in line


def test_history_marks_a_failure_that_left_a_daemon(person, repo):
    run(person, "true")
    person.call("activity.start", command="sleep 600 & exit 1", name="suite", waitSeconds=30)
    assert "began to fail" in moorage("history", cwd=repo).stdout


def test_a_run_that_timed_out_is_among_the_failures_and_a_stopped_one_is_not(person):
    timed_out = run(person, "sleep 600", timeoutSeconds=0.1)
    stopped = person.call("activity.start", command="sleep 600")["activity"]["id"]
    person.call("activity.stop", activityId=stopped, waitSeconds=30)
    assert [each["id"] for each in person.call("overview.failures", since="1d")["activities"]] == [timed_out]


def test_a_run_that_exits_0_when_it_times_out_has_not_succeeded(person):
    run(person, "trap 'exit 0' TERM; sleep 600 & wait", timeoutSeconds=0.5)
    assert person.call("activity.list", succeeded=True)["activities"] == []


@pytest.mark.parametrize("compared", [2, 1000])
def test_only_changes_are_listed_wherever_a_page_ends(person, monkeypatch, compared):
    monkeypatch.setattr("mcp_server.activities.history.MOST_COMPARED", compared, raising=False)
    commands = ["true", "true", "false", "false"]
    ids = [run(person, command, name) for command in commands for name in ("suite", "lint")]
    for limit in (1, 2, 3):
        pages = [person.call("activity.list", onlyChanges=True, limit=limit)]
        while cursor := pages[-1].get("nextCursor"):
            pages.append(person.call("activity.list", onlyChanges=True, limit=limit, cursor=cursor))
        listed = [(each["id"], "previousHead" in each) for page in pages for each in page["activities"]]
        assert listed == [(ids[5], True), (ids[4], True), (ids[1], False), (ids[0], False)]

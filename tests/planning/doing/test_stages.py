"""The pure functions, over random sequences of events."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_server.planning.doing import agent_steps, landing_steps, stages
from mcp_server.planning.doing.stages import Event
from mcp_server.planning.tasks.run_records import Progress

choices = st.lists(st.integers(0, 50), max_size=60)


def walk(numbers, retries):
    """Each progress that these choices among the possible events lead to, with the event before it."""
    progress = Progress(workspace_id="wsp")
    for number in numbers:
        kinds = list(stages.NEXT.get(progress.stage, ()))
        if not kinds:
            return
        if progress.stage not in stages.LANDED:
            kinds.append("blocked")
        event = Event(kinds[number % len(kinds)], "Why.")
        after = stages.after(progress, event, retries)
        yield progress, event, after
        progress = after


@given(choices, st.integers(0, 3))
def test_no_more_retries_are_spent_than_were_given(numbers, retries):
    for _, _, after in walk(numbers, retries):
        assert after.retries_spent <= retries


@given(choices)
def test_a_task_is_done_only_after_it_was_seen_to_land(numbers):
    for before, event, after in walk(numbers, 2):
        if stages.STATUS.get(after.stage) == "done":
            assert event.kind == "landed" or before.stage == "cleaning"


@given(choices)
def test_a_blocked_run_has_a_reason_and_a_way_on(numbers):
    for _, _, after in walk(numbers, 1):
        if after.stage == "blocked":
            assert after.reason
            assert stages.resumed(after).stage in ("preparing", "working", "committing")


@given(choices)
def test_an_outage_a_comment_and_a_conflict_spend_no_retry(numbers):
    for before, event, after in walk(numbers, 3):
        if event.kind in ("outage", "commented", "conflict"):
            assert after.retries_spent == before.retries_spent


@pytest.mark.parametrize(
    ("shown", "waiting_for", "outcome"),
    [
        ({"a": "done", "b": "pull-request"}, [], "finished"),
        ({"a": "held", "b": "waiting"}, ["a"], "awaits-person"),
        ({"a": "held", "b": "waiting"}, ["elsewhere"], "unfinished"),
        ({"a": "held", "b": "blocked"}, [], "unfinished"),
        ({"a": "done", "b": "interrupted"}, [], "unfinished"),
    ],
)
def test_how_a_run_has_ended(shown, waiting_for, outcome):
    assert stages.outcome(shown, {"a": [], "b": waiting_for}) == outcome


@pytest.mark.parametrize(
    ("title", "is_to_mend"),
    [
        ("Fix test_last_page", True),
        ("Fix the failing tests", True),
        ("Make the suite green", True),
        ("Add tests for the pager", False),
        ("Show the last page", False),
    ],
)
def test_whether_a_task_is_to_mend_a_failure(person, title, is_to_mend):
    from mcp_server.planning.tasks import store

    task = store.get(person.host.db, person.call("task.create", title=title)["task"]["id"])
    assert landing_steps.is_to_mend(task, ["tests/test_pager.py::test_last_page"]) == is_to_mend


def test_an_outage_that_waiting_cannot_mend_uses_up_the_pauses():
    refused_login = Event("outage", "Not logged in.", facts={"pauses": agent_steps.NO_MORE_PAUSES})
    paused = stages.after(Progress(stage="working"), refused_login, 3)
    assert paused.pauses > agent_steps.NO_MORE_PAUSES

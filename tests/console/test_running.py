"""Typing to an activity, and finding it or its output again."""

import pytest

from tests.console.driving import press

expect = pytest.importorskip("playwright.sync_api").expect


def test_lines_typed_while_one_is_being_sent_all_arrive_in_order(visit, agent, repo):
    started = agent.call("activity.start", command="cat > typed", stdin=True, waitSeconds=0)
    page = visit("activity", started["activity"]["id"])
    waiting = []
    page.route("**/api/activity.write", lambda route: route.continue_() if waiting else waiting.append(route))
    page.locator("#activity-input").press_sequentially("y\nn\n1")
    press(page, "End the input")
    waiting[0].continue_()
    expect(page.locator(".title .status")).to_have_text("Exited")
    assert (repo / "typed").read_text() == "y\nn\n1"


def test_a_search_takes_plain_text_and_a_part_of_a_name_and_says_when_nothing_matches(visit, agent):
    agent.call("activity.start", name="Unit tests", command="echo 'Error (x'", waitSeconds=30)
    agent.call("activity.start", name="lint", command="echo 'Error (x'", waitSeconds=30)
    page = visit("activities")
    page.get_by_label("Name", exact=True).fill("unit")
    page.get_by_label("In the log").fill("error (")
    press(page, "Search")
    expect(page.locator("main .activities .item > span")).to_have_text(["Unit tests"])
    page.get_by_label("In the log").fill("absent")
    press(page, "Search")
    expect(page.locator("main .empty")).to_have_text("No activity matches")


def test_a_logs_filter_finds_a_last_line_that_has_not_ended(visit, agent):
    started = agent.call("activity.start", command="printf 'one\\nGo on?'; cat", stdin=True, waitSeconds=0)
    page = visit("activity", started["activity"]["id"])
    page.get_by_label("Only lines with…").press_sequentially("go on\n")
    expect(page.locator(".log pre")).to_have_text("Go on?")


def test_history_marks_a_first_failure_in_a_worktree_of_its_own(visit, agent):
    agent.call("activity.start", name="tests", command="true", waitSeconds=30)
    agent.call("workspace.createWorktree", branch="login", continueHere=True)
    failed = agent.call("activity.start", name="tests", command="false", waitSeconds=30)
    page = visit("activity", failed["activity"]["id"])
    page.get_by_role("link", name="History").click()
    expect(page.locator("tbody tr").first).to_contain_text("Began to fail")

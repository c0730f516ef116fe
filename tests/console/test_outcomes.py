"""Failures that an activity's state alone does not show."""

import re

import pytest

from tests.activities.reporting import writing

expect = pytest.importorskip("playwright.sync_api").expect


def test_a_run_that_timed_out_is_a_failure_and_turns_its_history_red(visit, agent):
    agent.call("activity.start", name="tests", command="true", waitSeconds=30)
    agent.call("activity.start", name="tests", command="sleep 600", timeoutSeconds=0.1, waitSeconds=30)
    page = visit()
    page.locator("section", has_text="New failures").get_by_role("link", name="Log").click()
    page.get_by_role("link", name="History").click()
    expect(page.locator("tbody tr").first).to_have_text(re.compile("Failed.*Timed out.*Began to fail"))


def test_a_server_that_crashed_beside_its_helper_is_not_shown_as_running(visit, agent):
    agent.call("activity.start", name="web", command="sleep 600 & exit 7", allocatePort=True, waitSeconds=30)
    page = visit()
    page.get_by_role("link", name="Activities").first.click()
    row = page.locator("main ul.activities li").first
    expect(row).to_contain_text("Crashed")
    expect(row.locator("a[href^='http://localhost']")).to_have_count(0)


def test_an_activitys_page_shows_its_counts_and_its_failures_as_text(visit, agent):
    command = writing(test_a="passed", test_b="<b>boom</b>")
    agent.call("activity.start", command=f"{command}; exit 1", waitSeconds=30)
    page = visit()
    page.locator("section", has_text="New failures").get_by_role("link", name="Log").click()
    shown = "Tests: 1 passed, 1 failed, 0 skippedsuite::test_b<b>boom</b>"
    expect(page.get_by_role("region", name="Tests")).to_have_text(shown)

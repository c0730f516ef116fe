"""In Chromium: what the tray says of a request and of its answer."""

import pytest

from tests.console.driving import press
from tests.planning import steps

expect = pytest.importorskip("playwright.sync_api").expect


def test_rejecting_a_workflows_question_says_what_was_answered(visit, agent):
    steps.start(agent, name="Release", nodes=[steps.ask("ask", options=["ship", "reject"])])
    page = visit()
    press(page.locator(".approval"), "reject")
    expect(page.locator(".toast")).to_contain_text("You answered “reject”.")

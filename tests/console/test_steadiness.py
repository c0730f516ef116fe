"""Messages, searches and the sidebar stay where they belong."""

import pytest

from tests.console.driving import open_view, press

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def inbox(agent, visit):
    for title in ("Ports collide", "Caches go stale"):
        agent.call("knowledge.createCandidate", kind="pitfall", title=title, content=f"{title} at night.")
    page = visit("knowledge", viewport={"width": 900, "height": 700})
    expect(page.locator("article .headline")).to_be_visible()
    return page


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.get_by_role("searchbox").press("Enter")


def test_a_search_closes_an_entry_that_does_not_match_and_stays_on_its_shelf(inbox):
    search(inbox, "zebra")
    expect(inbox.locator("article")).to_have_count(0)
    open_view(inbox, "knowledge", "published")
    expect(inbox.get_by_role("searchbox")).to_have_value("")


def test_a_failure_is_worded_beneath_the_view_and_stays_behind(inbox):
    error = {"code": "INTERNAL", "message": "[Errno 2] No such file"}
    inbox.route("**/knowledge.updateStatus", lambda call: call.fulfill(status=500, json={"error": error}))
    press(inbox, "Publish")
    expect(inbox.locator(".toast p.text")).to_have_text("No such file")
    view = inbox.locator("main").bounding_box()
    assert inbox.locator(".toast").bounding_box()["y"] >= view["y"] + view["height"]
    inbox.get_by_role("link", name="Ideas").click(delay=300)
    expect(inbox.locator(".toast")).to_have_count(0)


def test_a_refusals_next_step_is_a_place_on_the_page(console):
    refusal = console.post("/api/devloop.status", '{"loopId": "missing"}').json["error"]
    assert "the project's Loops tab" in refusal["recovery"]


def test_an_engine_that_has_not_answered_holds_only_its_own_row(visit):
    resources = [
        {"name": name, "kind": "environment", "where": "", "models": []} for name in ("hung", "sound")
    ]

    def answer(call):
        if call.request.post_data_json["contact"] != ["hung"]:
            call.fulfill(json={"resources": resources})

    page = visit("ideas")
    page.route("**/overview.health", answer)
    open_view(page, "health")
    expect(page.locator("main .pill")).to_have_text(["Waiting for its answer", "Answers"])

"""In Chromium: a person accepts a loop's finding, and takes that back."""

import pytest

from tests.console.driving import agree
from tests.devloop.playing import Play
from tests.devloop.test_findings import SERVICE, SHARING, built

expect = pytest.importorskip("playwright.sync_api").expect


def test_an_unlisted_field_is_accepted_and_taken_back(visit, agent, repo):
    leaky = SERVICE.replace('"id": 2', '"id": 2, "<b>hash": 1')
    loop = built(lambda **options: Play(agent, **options), repo, leaky, SHARING)
    loop.step("bug-triager")
    page = visit("loop", loop.id)
    card = page.locator(".finding")
    expect(card).to_contain_text("the field *.<b>hash")
    card.get_by_label("Why (optional)").fill("It is public.")
    agree(page, "Accept as it is")
    expect(card).to_contain_text("You accepted it · It is public.")
    loop.ship()
    expect(page.get_by_text("Tests: 1 · Cases: 1 · Probes: 0")).to_be_visible()
    agree(page, "Take back")
    expect(card.get_by_role("button", name="Accept as it is")).to_be_visible()
    assert "Certain finding" in loop.step("bug-triager")["brief"]

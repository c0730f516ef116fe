"""In Chromium: two people edit one knowledge entry."""

import pytest

from tests.console.driving import press

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.mark.parametrize(("label", "field"), [("Content", "content"), ("Why keep it", "reasoning")])
def test_the_later_edit_is_refused(visit, me, label, field):
    proposed = me.call("knowledge.createCandidate", title="Pool size", content="Size 10.", kind="pitfall")
    entry_id = proposed["entry"]["id"]
    page = visit("knowledge", "inbox", entry_id)
    press(page, "Edit")
    page.get_by_label(label).fill("The later words")
    me.call("knowledge.update", id=entry_id, **{field: "The earlier words"})
    press(page, "Save")
    expect(page.locator(".toast")).to_contain_text("The earlier words")
    assert me.call("knowledge.get", id=entry_id)["entry"][field] == "The earlier words"

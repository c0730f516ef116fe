"""A loop that hosted agents drive, while its model fails and after it has stopped."""

import pytest

from examples.scripted_model import ScriptedModel, fail
from tests.console import looping
from tests.console.driving import press
from tests.devloop.playing import reply_of_role
from tests.support.clients import eventually

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def model(monkeypatch):
    """It answers once, and is overloaded from then on."""

    def reply(request):
        return reply_of_role(request) if len(scripted.requests) <= 1 else fail(529)

    with ScriptedModel(reply) as scripted:
        for name, value in scripted.environment.items():
            monkeypatch.setenv(name, value)
        yield scripted


@pytest.mark.slow
def test_raising_the_budget_restarts_hosted_agents_and_their_overloaded_model_is_named(
    model, visit, agent, me
):
    loop_id = looping.create(agent, tokenBudget=100)
    looping.design(agent, loop_id, "One unit.", index=looping.unit("one-be"))
    me.call("devloop.run", loopId=loop_id)

    def controller():
        return me.call("devloop.status", loopId=loop_id).get("controllerActivityId")

    eventually(lambda: not controller(), 60)
    page = visit("loop", loop_id, viewport={"width": 900, "height": 700})
    page.get_by_label("New token budget").fill("100000")
    try:
        press(page, "Raise the budget")
        expect(page.locator(".trouble")).to_contain_text("529")
        expect(page.locator(".sidebar").get_by_role("img", name="Waiting for its model")).to_be_visible()
        expect(page.locator("main").get_by_text("The budget is")).to_have_text(
            "The budget is 100,000 tokens, for hosted agents."
        )
    finally:
        if running := controller():
            me.call("activity.stop", activityId=running)

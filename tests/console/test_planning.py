"""In Chromium: tasks, ideas and workflows."""

import re

import pytest

from tests.console.driving import open_view, press
from tests.planning import steps

expect = pytest.importorskip("playwright.sync_api").expect


def test_an_edit_of_a_task_is_refused_until_anothers_change_has_been_shown(visit, agent):
    first = agent.call("task.create", title="Design")["task"]["id"]
    task_id = agent.call("task.create", title="Build", description="Old", dependsOn=[first])["task"]["id"]
    page = visit("task", task_id)
    expect(page.locator(".unit code")).to_have_text(["Build", "Design"])

    press(page, "Edit")
    page.get_by_label("Description").fill("The person's words")
    agent.call("task.update", taskId=task_id, description="The agent's words", acceptance="It builds")
    press(page, "Save")
    expect(page.locator(".toast")).to_contain_text("The agent's words")
    assert steps.task(agent, task_id)["description"] == "The agent's words"

    expect(page.locator("form[aria-busy]")).to_have_count(0)
    press(page, "Save")
    expect(page.get_by_role("button", name="Edit")).to_be_visible()
    task = steps.task(agent, task_id)
    assert (task["description"], task["acceptance"]) == ("The person's words", "It builds")


def test_an_idea_is_scored_and_promoted_and_a_workflow_shows_where_it_failed(visit, agent, me):
    nodes = [steps.script("build", "echo no compiler; exit 2"), steps.script("ship", needs=["build"])]
    steps.start(agent, name="Release", nodes=nodes)
    page = visit("ideas")
    page.get_by_label("A new idea").fill("A tea timer")
    page.keyboard.press("Enter")
    press(page, "Evaluate")
    expect(page.locator(".radar")).to_be_visible()
    (idea,) = me.call("idea.list")["ideas"]
    expect(page.locator(".radar")).to_contain_text(f"Impact {idea['assessment']['impact']:g}")
    press(page, "Make it a project")
    expect(page.locator(".sidebar")).to_contain_text("A tea timer")

    open_view(page, "project", agent.status["projectId"], "workflows")
    page.locator("main").get_by_role("link", name="Release").click()
    expect(page.locator(".unit")).to_have_text([re.compile("build.*Failed"), re.compile("ship.*Skipped")])
    expect(page.locator(".graph path")).to_have_count(1)
    page.locator("dd a").click()
    expect(page.locator(".log pre")).to_contain_text("no compiler")

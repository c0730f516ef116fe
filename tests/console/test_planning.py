"""In Chromium: tasks, ideas and workflows."""

import re

import pytest

from tests.console.driving import open_view, press
from tests.planning import steps
from tests.support.clients import eventually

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


def test_a_dependency_is_set_beside_one_that_reads_as_deleted(visit, agent):
    old, new, task_id = (steps.task_at(agent, "todo", title=title) for title in ("Old", "New", "Build"))
    page = visit("task", task_id)
    page.get_by_label("Wait for another task").select_option(label="Old")
    press(page, "Add")
    expect(page.locator(".unit")).to_have_count(2)
    agent.call("task.update", taskId=old, deleted=True)
    expect(page.locator(".unit", has_text="Old")).to_contain_text("Deleted")

    page.get_by_label("Wait for another task").select_option(label="New")
    press(page, "Add")
    expect(page.locator(".unit", has_text="New")).to_be_visible()
    assert set(steps.task(agent, task_id)["dependsOn"]) == {old, new}


def test_a_blank_task_is_answered_and_one_added_on_another_shelf_is_shown(visit, agent):
    page = visit("project", agent.status["projectId"], "tasks", "archived")
    press(page, "Add")
    expect(page.get_by_text("Type the task first.")).to_be_visible()
    page.get_by_label("A new task").fill("Build")
    press(page, "Add")
    expect(page.locator(".board")).to_contain_text("Build")


def test_a_described_idea_says_that_no_model_judged_it_and_comes_back_after_dismissal(visit, me):
    page = visit("ideas")
    page.get_by_label("A new idea").fill("A tea timer")
    page.get_by_label("Description").fill("It rings")
    press(page, "Add")
    press(page, "Evaluate")
    expect(page.locator("article")).to_contain_text("No model evaluated it")
    press(page, "Dismiss")
    page.get_by_role("link", name="Dismissed").click()
    press(page, "Bring back")
    expect(page.get_by_text("No dismissed ideas")).to_be_visible()
    assert [idea["description"] for idea in me.call("idea.list")["ideas"]] == ["It rings"]


def test_a_cancelled_workflow_repeats_its_script_when_agreed_and_then_waits(visit, agent, repo):
    build = steps.script("build", "test -e began || { touch began; sleep 600; }")
    execution = steps.start(agent, name="Release", nodes=[build, steps.ask("ask", needs=["build"])])
    eventually((repo / "began").exists)
    agent.call("activity.stop", activityId=execution["activityId"])
    steps.end_of(agent, execution)
    page = visit("workflow", execution["id"])
    press(page, "Resume")
    press(page, "Run them again")
    expect(page.locator(".unit")).to_have_text([re.compile("Succeeded"), re.compile("Awaiting approval")])


def test_a_failure_is_still_listed_after_a_reload(visit, agent):
    agent.call("activity.start", name="tests", command="false", waitSeconds=30)
    page = visit()
    expect(page.get_by_text("New failures")).to_be_visible()
    page.reload()
    expect(page.get_by_text("New failures")).to_be_visible()

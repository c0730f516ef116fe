"""In Chromium: handing a task to an agent, and following it on Overview."""

import pytest

from tests.console.driving import MARKUP, press
from tests.planning.doing.conftest import backlog, crew, suite  # noqa: F401

expect = pytest.importorskip("playwright.sync_api").expect

pytestmark = pytest.mark.usefixtures("crew")


@pytest.fixture
def tasks(request):
    return request.getfixturevalue("backlog")


@pytest.fixture
def project(request):
    return request.getfixturevalue("suite")


def test_a_typed_task_lands_only_under_the_plan_that_was_shown(tasks, project, visit):
    tasks.crew.attempts["Add a page"] = ["echo one > page"]
    project.set(auto=False)
    page = visit()
    page.get_by_label("Describe a task for an agent").fill("Add a page")
    press(page, "Do")
    expect(page.locator("dialog")).to_contain_text("waits for your approval")

    project.set(auto=True)
    press(page, "Start")
    expect(page.locator("dialog")).to_contain_text("The plan has changed")
    expect(page.locator("dialog")).to_contain_text("lands on main unasked")
    assert tasks.person.call("task.list")["tasks"] == []

    page.get_by_label("Token budget").fill("50000")
    press(page, "Start")
    expect(page.locator(".run .pill")).to_have_text("Done", timeout=90_000)
    expect(page.locator(".runs")).to_contain_text("of 50K tokens", ignore_case=True)
    assert tasks.on_main("page") == "one"


def test_a_task_from_the_board_is_stopped_goes_on_and_leads_to_its_request(tasks, project, visit):
    project.set(auto=False)
    task_id = tasks.add("Add a page", "echo a > slow", "true")
    page = visit("project", tasks.get(task_id)["projectId"])
    press(page, "Do: Add a page")
    press(page, "Start")
    project.await_slow("a")
    page.locator(".sidebar").get_by_role("link", name="Overview").click()
    press(page, "Stop: Add a page")
    press(page.locator("dialog"), "Stop")
    expect(page.locator(".run .pill")).to_have_text("Stopped")

    project.open()
    press(page, "Go on: Add a page")
    press(page, "Start")
    press(page, "Open its request")
    expect(page.locator(".approval")).to_be_focused()
    assert tasks.get(task_id)["run"]["stage"] == "held"


def test_a_project_with_no_check_is_told_why_nothing_can_start(agent, visit):
    page = visit()
    page.get_by_label("Describe a task for an agent").fill(MARKUP)
    press(page, "Do")
    expect(page.locator("dialog")).to_contain_text("has no check")
    expect(page.locator("dialog h2")).to_have_text(MARKUP)
    expect(page.get_by_role("button", name="Start")).to_have_count(0)


def test_configured_runners_are_offered(host, me):
    host.config.path.parent.mkdir(exist_ok=True)
    host.config.path.write_text('[runners.mine]\ncommand = ["true"]\n')
    assert "mine" in me.call("overview.runners")["runners"]


def test_an_agent_with_no_task_is_listed_as_done(tasks, visit):
    tasks.person.call("agent.start", prompt="Say hello", name="Greeter")
    expect(visit().locator(".agents .item", has_text="Greeter")).to_contain_text("done")


def test_closing_the_dialog_while_a_slow_answer_is_awaited_starts_nothing(tasks, visit):
    page = visit()
    page.get_by_label("Describe a task for an agent").fill("Add a page")
    press(page, "Do")
    expect(page.locator("dialog")).to_contain_text("lands on main")
    delayed = []
    page.route("**/api/overview.runPlan*", lambda route: delayed.append(route))
    press(page, "Start")
    press(page.locator("dialog"), "Close")
    with page.expect_response("**/api/overview.runPlan*"):
        delayed[0].continue_()
    expect(page.locator("form[aria-busy]")).to_have_count(0)
    expect(page.get_by_label("Describe a task for an agent")).to_have_value("Add a page")
    assert tasks.person.call("task.list")["tasks"] == []


def test_a_blocked_task_links_to_the_log_of_its_check(tasks, visit):
    tasks.do(tasks.add("Break it", "touch broken"), retries=0)
    page = visit()
    page.locator(".reason").get_by_role("link", name="Log").click()
    expect(page.locator("main")).to_contain_text("sh run.sh")


def test_a_held_task_is_shown_once_and_without_ids(tasks, project, visit):
    project.set(auto=False)
    task = tasks.do(tasks.add("Add a page", "echo one > page"))
    page = visit("project", task["projectId"], "worktrees")
    press(page.locator(".landings"), "Open its request")
    expect(page.locator(".approval")).to_be_focused()
    expect(page.locator(".sidebar").get_by_text("Add a page")).to_have_count(1)
    expect(page.locator(".landings")).not_to_contain_text("moorage approve")
    expect(page.locator(".body")).not_to_contain_text("ses-")

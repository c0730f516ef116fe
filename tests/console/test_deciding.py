"""In Chromium: Approve, Deny, Send back and Do, when answers are slow, things change, or there is no mouse."""

import pytest

from mcp_server.agents.conversation import records
from tests.console.driving import press
from tests.console.test_doing import project, tasks  # noqa: F401
from tests.planning.doing.conftest import backlog, crew, suite  # noqa: F401
from tests.support.repos import commit

expect = pytest.importorskip("playwright.sync_api").expect

CONTROLS = """() => [...document.querySelectorAll("main :is(a[href], button, input, select, textarea, summary)")]
  .filter((control) => control.checkVisibility() && !control.disabled)"""

PLACE = """(control) => {
  const { top, bottom, left } = control.getBoundingClientRect();
  return { top, bottom, left };
}"""


def open_request(visit):
    page = visit(viewport={"width": 900, "height": 700})
    press(page, "Review the changes")
    expect(page.locator(".lines")).to_be_visible()
    return page


def hold(page, operation):
    """The calls of `operation`, which reach the server only when the test continues them."""
    held = []
    page.route(f"**/api/{operation}*", lambda route: held.append(route))
    return held


def press_and_await(page, name, operation):
    with page.expect_request(f"**/api/{operation}*"):
        press(page, name)
    page.evaluate("0")  # The route's handler has run by the time this returns.


ANSWERS = [("Approve", "approval.answer"), ("Deny", "approval.answer"), ("Send back", "review.sendBack")]


@pytest.mark.parametrize(
    ("name", "operation", "shown"),
    [(*ANSWERS[0], "Landed"), (*ANSWERS[1], "Denied."), (*ANSWERS[2], "Sent back")],
)
def test_a_slow_answer_that_is_pressed_twice_is_given_once(visit, tree, repo, name, operation, shown):
    page = open_request(visit)
    page.get_by_label("Reason (optional)").fill("Because")
    held = hold(page, operation)
    press_and_await(page, name, operation)
    page.keyboard.press("Enter")
    held[0].continue_()
    expect(page.locator("main .notice", has_text=shown)).to_be_visible()
    assert visit.count(operation) == 1
    assert (repo / "one.txt").exists() == (name == "Approve")


@pytest.mark.parametrize(("name", "operation"), [ANSWERS[0], ANSWERS[2]])
def test_a_slow_answer_that_a_commit_overtakes_does_nothing(visit, tree, repo, agent, name, operation):
    page = open_request(visit)
    page.get_by_label("Reason (optional)").fill("Because")
    held = hold(page, operation)
    press_and_await(page, name, operation)
    commit(tree.root, {"one.txt": "never shown\n"})
    held[0].continue_()
    expect(page.locator(".toast")).to_contain_text("lapsed")
    assert not (repo / "one.txt").exists()
    assert not agent.call("session.status").get("denials")


@pytest.mark.parametrize("name", ["Approve", "Deny"])
def test_an_open_dialog_does_not_answer_the_next_request(visit, tree, agent, person, name):
    person.call("review.comment", workspaceId=tree.id, path="one.txt", line=1, text="Why?", hold=True)
    page = open_request(visit)
    press(page, name)
    expect(page.locator("dialog")).to_contain_text("Why?")
    commit(tree.root, {"one.txt": "never shown\n"})
    agent.call("workspace.land", workspaceId=tree.id)
    press(page.locator("dialog"), name)
    expect(page.locator(".toast")).to_contain_text("lapsed")
    assert len(person.call("approval.list")["approvals"]) == 1


def test_a_secret_at_the_cut_of_a_commented_line_is_not_stored(visit, tree, agent, host):
    secret = "Zq81xKp02LmW77rTa"
    commit(tree.root, {"one.txt": f"{'. ' * 95}{secret}\n"})
    agent.call("workspace.land", workspaceId=tree.id)
    (tree.root / ".env").write_text(f"API_TOKEN={secret}\n")
    page = visit("worktree", tree.id)
    page.locator(".changes nav .item", has_text="one.txt").click()
    page.locator(".lines .added", has_text=". . .").wait_for()
    page.locator("button.number").first.click()
    page.locator(".remark textarea").fill("Take it out")
    press(page, "Send")
    expect(page.locator(".comments")).to_contain_text("Take it out")
    tables = [row[0] for row in host.db.all("SELECT name FROM sqlite_master WHERE type = 'table'")]
    holding = [
        table
        for table in tables
        if any(secret[:8] in str(tuple(row)) for row in host.db.all(f"SELECT * FROM {table}"))
    ]
    assert holding == []


def test_a_tasks_request_links_to_the_task_and_keeps_it_once_answered(tasks, project, visit):  # noqa: F811
    project.set(auto=False)
    task = tasks.do(tasks.add("Add a page", "echo one > page"))
    page = visit()
    link = page.locator(".approval").get_by_role("link", name="Add a page")
    expect(link).to_have_attribute("href", f"#/task/{task['id']}")
    press(page, "Review the changes")
    press(page.locator("main"), "Approve")
    done = tasks.await_stage(task["id"], "done")
    page.reload()
    expect(page.locator("main .facts").get_by_role("link", name="Add a page")).to_be_visible()
    expect(page.locator("main .facts", has_text="Add a page")).to_contain_text(f"{done['run']['tokens']:,}")


def test_the_backlog_is_done_as_it_was_shown_and_by_the_chosen_model(tasks, visit, host):  # noqa: F811
    first = tasks.add("Add a page", "echo one > page")
    page = visit("project", tasks.get(first)["projectId"], viewport={"width": 900, "height": 700})
    press(page, "Do the backlog")
    page.get_by_label("Model", exact=True).fill("claude-chosen")
    expect(page.locator("dialog .facts")).to_contain_text("claude-chosen")
    second = tasks.add("Add a note", "echo two > note")
    press(page, "Start")
    expect(page.locator("dialog")).to_contain_text("The plan has changed")
    expect(page.locator("dialog li")).to_have_count(2)

    held = hold(page, "task.run")
    press_and_await(page, "Start", "task.run")
    late = tasks.add("Come late", "touch late")
    with page.expect_response("**/api/task.run*"):
        held[0].continue_()
    tasks.await_stage(first, "done")
    agent_id = tasks.await_stage(second, "done")["run"]["agentId"]
    assert tasks.on_main("note") == "two"
    assert tasks.get(late)["status"] == "todo"
    assert "claude-chosen" in records.get(host.db, agent_id).brief.model


def assert_tab_follows_reading_order(page):
    """Each control is reached in turn, and none stands wholly above the one before it."""
    controls = list(page.evaluate_handle(CONTROLS).get_properties().values())
    assert len(controls) > 3
    places = [control.evaluate(PLACE) for control in controls]
    controls[0].as_element().focus()
    for control, before, place in zip(controls[1:], places, places[1:], strict=False):
        page.keyboard.press("Tab")
        name = control.evaluate("(control) => control.outerHTML")
        assert control.evaluate("(control) => control === document.activeElement"), name
        is_below = place["top"] > before["top"]
        is_to_the_right = place["left"] > before["left"] and place["bottom"] > before["top"]
        assert is_below or is_to_the_right, name


def test_tab_reaches_every_control_and_a_dialog_keeps_and_returns_the_focus(visit, tree):
    page = visit(viewport={"width": 1200, "height": 1400})
    page.get_by_label("Describe a task for an agent").fill("Add a page")
    expect(page.locator("main").get_by_role("link", name="Worktrees")).to_be_visible()
    assert_tab_follows_reading_order(page)

    opener = page.get_by_role("button", name="Do", exact=True)
    opener.press("Enter")
    expect(page.locator("dialog")).to_be_visible()
    for _ in range(10):
        page.keyboard.press("Tab")
        # After the last control, the browser's own bar has its turn, and the body is then the active element.
        assert page.evaluate("document.activeElement.matches('dialog, dialog *, body')")
    page.locator("dialog").press("Escape")
    expect(opener).to_be_focused()

    press(page, "Review the changes")
    expect(page.locator(".lines")).to_contain_text("asked about")
    assert_tab_follows_reading_order(page)

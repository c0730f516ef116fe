"""In Chromium: what is around every view, and what live updates must leave alone."""

import re

import pytest

from mcp_server.host.records import approvals, sessions
from tests.console.driving import MARKUP, open_view, press
from tests.support.clients import Direct
from tests.support.repos import commit

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.mark.slow
def test_a_first_visit_explains_itself_and_remembers_language_and_theme(visit, console):
    page = visit(locale="zh-CN", color_scheme="dark")
    expect(page.get_by_text("还没有项目")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 24, 27)")
    page.get_by_label("语言").select_option("en")
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(page.get_by_text("moorage install claude-code")).to_be_visible()
    expect(page.locator("html")).to_have_attribute("lang", "en")
    expect(page.locator("body")).to_have_css("background-color", "rgb(251, 251, 250)")

    for key in ("?", "Escape", "s", "j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("The inbox is empty")).to_be_visible()
    open_view(page, "no", "such%", "view")
    expect(page.get_by_text("There is nothing at this address")).to_be_visible()
    open_view(page, "task", "tsk-gone")
    expect(page.get_by_role("alert")).to_contain_text("There is no task 'tsk-gone'")
    assert page.context.cookies() == []
    assert console.access.token not in str(page.context.storage_state())

    console.stop()
    expect(page.locator(".banner")).to_contain_text("The console does not answer")


def test_approvals_are_in_sight_whole_and_answerable_by_keyboard(visit, host, repo):
    careful = Direct(host, host.client(repo, allow="low"))
    page = visit("knowledge", viewport={"width": 400, "height": 700})
    command = f"echo '{MARKUP}' \u202e {'x' * 900} the-end"
    careful.refused("activity.start", command=command)
    card = page.locator(".approval")
    expect(card).to_be_in_viewport()
    expect(card).to_contain_text(command.replace("\u202e", "\\u{202e}"))
    expect(page).to_have_title("(1) Moorage")
    assert page.evaluate("document.documentElement.scrollWidth") == 400

    expect(card.get_by_role("button", name="Approve")).to_be_enabled()
    for key in ("a", "Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".toast")).to_contain_text("Tell the agent to repeat the call")
    assert careful.call("activity.start", command=command, waitSeconds=30)["activity"]["state"] == "exited"

    page.evaluate("""() => {
        window.told = [];
        window.Notification = class {
            static permission = "granted";
            constructor(title, { body }) { told.push(body); }
        };
    }""")
    careful.refused("activity.start", command="rm -r build")
    press(page, "1 request waits for you")
    expect(card).to_have_count(0)
    assert page.evaluate("told") == ["A request waits: activity.start"]
    page.keyboard.press("a")
    expect(card).to_be_focused()
    card.get_by_label("Reason").fill("Keep the build")
    press(card, "Deny")
    expect(page).to_have_title("Moorage")
    assert "Keep the build" in careful.refused("activity.start", command="rm -r build").message

    session = sessions.get(host.db, careful.caller.session_id)
    question = approvals.ask(host.db, session, "workflow.start", "Release it?", ["ship", "hold"])
    press(card, "hold")
    expect(card).to_have_count(0)
    assert approvals.get(host.db, question.id).choice == "hold"


def test_an_interrupted_call_is_closed_and_a_stopped_console_is_noticed(visit, console, agent, host):
    activity_id = agent.call("activity.start", command="cat", stdin=True)["activity"]["id"]
    agent.call("activity.write", activityId=activity_id, text="hello\n", operationId="w")
    host.db.run("UPDATE operations SET state = 'running', outcome = NULL WHERE operation_id = 'w'")
    page = visit()
    press(page.locator(".item", has_text="activity.write"), "Close it")
    press(page.locator("dialog"), "Close it")
    expect(page.locator(".item", has_text="activity.write")).to_have_count(0)
    assert agent.call("session.status")["unfinishedOperations"] == []
    console.stop()
    expect(page.locator(".banner")).to_contain_text("The console does not answer")


def test_the_bar_keeps_an_activitys_origin_and_stops_only_that_one(visit, agent, me):
    server = agent.call("activity.start", name="server", command="echo up; sleep 600", readyPattern="up")
    agent.call("workspace.createWorktree", branch="login", continueHere=True)
    watcher = agent.call("activity.start", name="watcher", command="sleep 600")
    page = visit()
    rows = page.locator(".bar li")
    expect(rows).to_have_text([re.compile("watcher.*Running.*login"), re.compile("server.*Ready.*primary")])
    expect(page.locator(".sidebar .item", has_text="editor")).to_contain_text("login")

    press(page, "Stop server")
    expect(rows).to_have_text([re.compile("watcher.*Running"), re.compile("server.*Stopped")])
    page.mouse.move(0, 0)  # Nothing moves under the pointer.
    expect(rows).to_have_count(1)
    states = [me.call("activity.status", activityId=each["activity"]["id"]) for each in (server, watcher)]
    assert [each["activity"]["state"] for each in states] == ["stopped", "running"]


def test_a_log_follows_until_it_is_scrolled_and_updates_keep_selection_focus_and_typing(visit, agent):
    activity_id = agent.call("activity.start", command="seq 300; cat", stdin=True)["activity"]["id"]
    page = visit("activity", activity_id)
    log = page.locator(".log pre")

    def write(text):
        agent.call("activity.write", activityId=activity_id, text=f"{text}\n")
        expect(log).to_contain_text(text)

    expect(log).to_contain_text("300")
    write(MARKUP)
    assert log.evaluate(
        "(pre) => pre.scrollTop > 0 && pre.scrollHeight - pre.scrollTop - pre.clientHeight < 2"
    )
    assert log.locator("img, b").count() == 0

    log.evaluate("""(pre) => {
        const text = pre.querySelector("span").firstChild;
        getSelection().setBaseAndExtent(text, 0, text, 1);
        pre.scrollTop = 40;
    }""")
    write("while selecting")
    assert page.evaluate("getSelection().toString()") == "1"
    assert log.evaluate("(pre) => pre.scrollTop") == 40

    box = page.get_by_label("Only lines with")
    box.press_sequentially("WHILE ing")
    for _ in "ing":
        page.keyboard.press("ArrowLeft")
    write("while typing")
    page.keyboard.type("typ")
    page.keyboard.press("Enter")
    expect(log).to_have_text("while typing")

    entry = page.get_by_label("A line of input")
    for text in ("", "pasted\nwhile typing"):
        entry.fill(text)
        with page.expect_response("**/api/activity.write"):
            entry.press("Enter")
        expect(page.locator("form[aria-busy]")).to_have_count(0)
    expect(log).to_have_text("while typing\nwhile typing")

    with page.expect_download() as download:
        press(page, "Download")
    lines = download.value.path().read_text().splitlines()
    assert lines == [
        *map(str, range(1, 301)),
        MARKUP,
        "while selecting",
        "while typing",
        "",
        "pasted",
        "while typing",
    ]


@pytest.mark.slow
def test_a_flood_of_output_shows_the_newest_and_marks_the_gap(visit, agent):
    activity = agent.call("activity.start", command="seq 400000; exit 3", waitSeconds=45)["activity"]
    page = visit("activity", activity["id"])
    expect(page.locator(".log pre")).to_contain_text("399999\n400000")
    expect(page.locator(".log .gap")).to_have_count(1)
    shown = "".join(page.locator(".log pre > :not(.gap)").all_text_contents()).split()
    assert 20_000 < len(shown) < 40_000
    assert shown == [str(n) for n in range(400_001 - len(shown), 400_001)]
    expect(page.locator("main")).to_contain_text("code 3")


def test_a_failure_leads_to_its_history_and_the_commits_where_it_turned_red(visit, agent, repo):
    heads = []
    for word in ("good", "bad"):
        heads.append(commit(repo, {"word": word})[:8])
        agent.call("activity.start", name="tests", command="grep good word", waitSeconds=30)
    page = visit()
    page.locator("section", has_text="New failures").get_by_role("link", name="Log").click()
    page.get_by_role("link", name="History").click()
    expect(page.locator("tbody tr")).to_have_text(
        [re.compile(f"Failed.*Began to fail {heads[0]}..{heads[1]}"), re.compile(f"Exited.*{heads[0]}")]
    )
    open_view(page)
    press(page, "Mark as seen")
    expect(page.get_by_text("New failures")).to_have_count(0)

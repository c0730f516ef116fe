"""In Chromium: services and jobs, from the button to the process and the disk."""

import sys
from urllib.error import URLError
from urllib.request import urlopen

import pytest

from tests.console.driving import MARKUP, open_view, press
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree

expect = pytest.importorskip("playwright.sync_api").expect

SETTINGS = f"""
[services.migrate]
command = "mkdir -p .data; echo rows > .data/table"
once = true
[services.web]
command = "{sys.executable} -m http.server --bind 127.0.0.1 $PORT"
needs = ["migrate"]
data = [".data", ".uploads"]
[services.worker]
command = "sleep 600"
needs = ["web"]
port = false
"""


@pytest.fixture
def tree(agent, person, repo):
    commit(repo, {".moorage.toml": SETTINGS})
    person.call("workspace.trust")
    made = Worktree.create(agent, "login")
    yield made
    agent.call("activity.down", workspaceId=made.id)


def open_services(visit, tree):
    return visit("worktree", tree.id, "services", viewport={"width": 900, "height": 700})


def card(page, name):
    return page.locator("main").get_by_role("region", name=name, exact=True)


def test_services_start_have_named_links_and_stop_with_what_needs_them(visit, tree):
    page = open_services(visit, tree)
    press(page, "Start all")
    expect(card(page, "migrate").locator(".status")).to_have_text("Done")
    url = page.get_by_role("link", name="web · http").get_attribute("href")
    assert urlopen(f"{url}/.data/table").read() == b"rows\n"
    open_view(page, "worktree", tree.id, "changes")
    expect(page.locator(".links a")).to_have_text(f"web · {url}")
    open_view(page, "worktree", tree.id, "services")
    press(card(page, "web"), "Stop")
    expect(page.locator("dialog li")).to_have_text(["worker"])
    press(page.locator("dialog"), "Stop")
    expect(page.locator("main .card .status")).to_have_text(["Done", "Stopped", "Stopped"])
    with pytest.raises(URLError):
        urlopen(url)


def test_a_slow_start_is_sent_once_however_often_it_is_pressed(visit, tree):
    page = open_services(visit, tree)
    waiting = []
    page.route("**/api/activity.up*", lambda route: waiting.append(route))
    press(card(page, "migrate"), "Run")
    card(page, "migrate").get_by_role("button", name="Run").press("Enter")
    expect(card(page, "migrate")).to_contain_text("Not started")
    assert len(waiting) == 1
    waiting[0].continue_()
    expect(card(page, "migrate").locator(".status")).to_have_text("Done")
    assert (tree.root / ".data/table").exists()


def test_a_reset_names_its_data_and_asks_again_when_there_is_more(visit, tree, agent):
    agent.call("activity.up", workspaceId=tree.id, services=["web"])
    page = open_services(visit, tree)
    press(card(page, "web"), "Reset")
    dialog = page.locator("dialog")
    expect(dialog.locator("li")).to_have_text([".data", "web"])
    (tree.root / ".uploads").write_text("new")
    press(dialog, "Delete the data")
    expect(dialog.locator("li")).to_have_text([".data", ".uploads", "web"])
    assert (tree.root / ".data/table").exists()
    press(dialog, "Delete the data")
    expect(page.locator(".toast")).to_contain_text("Deleted: .data, .uploads")
    assert not (tree.root / ".data").exists()


def test_the_primarys_job_runs_only_once_trusted_and_its_failure_has_a_log(visit, agent, person, repo):
    command = f"echo {MARKUP!r}; touch ran; exit 3"
    (repo / ".moorage.toml").write_text(f"[services.seed]\nonce = true\ncommand = '''{command}'''\n")
    page = visit("project", agent.status["projectId"], "services")
    expect(page.locator("main .notice")).to_contain_text("You have not trusted")
    expect(card(page, "seed")).to_contain_text(MARKUP)
    expect(card(page, "seed").get_by_role("button")).to_have_count(0)
    person.call("workspace.trust")
    press(card(page, "seed"), "Run")
    expect(card(page, "seed").locator(".status")).to_have_text("Failed")
    assert (repo / "ran").exists()
    card(page, "seed").get_by_role("link", name="Log").click()
    expect(page.locator(".log pre")).to_contain_text(MARKUP)


def test_a_reset_that_arrives_late_deletes_nothing_unseen_and_then_its_job_is_due(visit, tree, agent):
    agent.call("activity.up", workspaceId=tree.id, services=["web"])
    page = open_services(visit, tree)

    def arrive_late(route):
        (tree.root / ".uploads").write_text("new")
        route.continue_()

    page.route("**/api/activity.down*", arrive_late, times=1)
    press(card(page, "web"), "Reset")
    dialog = page.locator("dialog")
    press(dialog, "Delete the data")
    expect(dialog.locator("li")).to_have_text([".data", ".uploads", "web"])
    assert (tree.root / ".uploads").exists()
    press(dialog, "Delete the data")
    expect(card(page, "migrate")).to_contain_text("Must run again")
    expect(card(page, "web").locator(".status")).to_have_text("Stopped")
    expect(card(page, "web")).not_to_contain_text("SIGTERM")


def test_a_reset_is_refused_when_it_would_stop_a_service_that_was_not_shown(tree, person):
    person.call("activity.up", workspaceId=tree.id)
    shown = {"deletes": [".data"], "stops": ["web"]}
    refusal = person.refused("activity.down", workspaceId=tree.id, reset=True, expectedReach=shown)
    assert refusal.code == "STALE_CHECK"
    assert (tree.root / ".data/table").exists()


def test_restart_replaces_a_running_service(visit, tree, agent):
    agent.call("activity.up", workspaceId=tree.id, services=["web"])
    page = open_services(visit, tree)
    log = card(page, "web").get_by_role("link", name="Log")
    earlier_run = log.get_attribute("href")
    press(card(page, "web"), "Restart")
    expect(log).not_to_have_attribute("href", earlier_run)
    url = page.get_by_role("link", name="web · http").get_attribute("href")
    assert urlopen(f"{url}/.data/table").read() == b"rows\n"

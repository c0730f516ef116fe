"""In Chromium: a held landing's evidence, and what each answer to it does."""

import pytest

from tests.console.driving import press
from tests.support.clients import Direct
from tests.support.repos import commit

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def page(visit, tree):
    opened = visit(viewport={"width": 900, "height": 700})
    press(opened, "Review the changes")
    expect(opened.locator(".lines")).to_contain_text("asked about")
    return opened


def test_approve_lands_the_diff_that_was_shown(page, repo):
    press(page, "Approve")
    expect(page.locator("main .status")).to_have_text("Landed")
    assert (repo / "one.txt").read_text() == "asked about\n"


def test_a_new_commit_lapses_the_open_request(page, tree):
    commit(tree.root, {"one.txt": "later\n"})
    expect(page.locator("main")).to_contain_text("This request has lapsed")
    expect(page.get_by_role("button", name="Approve", exact=True)).to_have_count(0)
    page.reload()
    expect(page.locator(".lines")).to_contain_text("asked about")


def test_send_back_gives_the_client_the_reason_and_the_comments(page, agent):
    page.locator("button.number").first.click()
    page.locator(".remark textarea").fill("Say more")
    press(page, "Send")
    expect(page.locator(".comments")).to_contain_text("Say more")
    page.get_by_label("Reason (optional)").fill("Not yet")
    press(page, "Send back")
    expect(page.locator(".toast")).to_contain_text("Sent back")
    (denial,) = agent.call("session.status")["denials"]
    assert denial["reason"] == "Not yet\n\nOn one.txt, line 1:\nSay more"


def test_send_back_takes_a_comment_that_is_still_being_typed(page, agent):
    page.locator("button.number").first.click()
    page.locator(".remark textarea").fill("Say more")
    press(page, "Send back")
    expect(page.locator(".toast")).to_contain_text("Sent back")
    (denial,) = agent.call("session.status")["denials"]
    assert denial["reason"] == "On one.txt, line 1:\nSay more"


def test_approve_is_in_sight_and_warns_of_a_typed_comment(page):
    expect(page.get_by_role("button", name="Approve", exact=True)).to_be_in_viewport()
    page.locator("button.number").first.click()
    page.locator(".remark textarea").fill("Say more")
    press(page, "Approve")
    expect(page.locator("dialog")).to_contain_text("Say more")
    press(page.locator("dialog"), "Cancel")
    press(page, "Send back")
    expect(page.locator("main")).to_contain_text("Sent back")


def test_the_request_after_a_send_back_can_show_only_what_is_new(page, agent, tree, repo):
    page.get_by_label("Reason (optional)").fill("Not yet")
    press(page, "Send back")
    expect(page.locator(".toast")).to_contain_text("Sent back")
    commit(repo, {"later.txt": "from main\n"})
    commit(tree.root, {"one.txt": "asked about\nnew\n"})
    agent.call("workspace.land", workspaceId=tree.id)
    press(page, "Review the changes")
    expect(page.locator(".lines .added")).to_have_text(["asked about", "new"])
    press(page, "Show only what is new")
    expect(page.locator(".lines .added")).to_have_text(["new"])
    expect(page.locator(".changes nav .item")).to_have_count(1)


def test_an_undo_that_moves_the_branch_names_the_commits_that_leave(visit, agent, host, repo):
    saved = agent.call("workspace.checkpoint", message="before")
    commit(repo, {"two.txt": "2\n"}, "Would leave")
    refusal = Direct(host, host.client(repo, allow="low")).refused(
        "workspace.undo",
        workspaceId=saved["binding"]["workspaceId"],
        checkpointId=saved["checkpoint"]["id"],
        moveBranch=True,
    )
    assert refusal.code == "APPROVAL_REQUIRED"
    expect(visit().locator(".approval")).to_contain_text("Would leave")


def test_a_takeover_names_the_session(visit, agent, host, repo):
    other = Direct(host, host.client(repo, key="other"))
    other.call("session.status")
    host.detach(agent.caller)
    assert other.refused("session.resume", sessionId=agent.status["sessionId"]).code == "APPROVAL_REQUIRED"
    expect(visit().locator(".approval .asked").get_by_role("link")).to_contain_text("editor")

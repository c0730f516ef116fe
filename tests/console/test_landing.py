"""In Chromium: a landing is what the page showed, and the page says what was not tested."""

import pytest

from mcp_server.base import clock
from mcp_server.workspaces import pull_request_records
from tests.console.driving import agree, press
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree

expect = pytest.importorskip("playwright.sync_api").expect


def test_a_commit_made_under_the_open_dialog_does_not_land_unseen(visit, agent, repo):
    tree = Worktree.create(agent, "work")
    commit(tree.root, {"reviewed": "r\n"})
    page = visit("worktree", tree.id)
    expect(page.locator(".pill", has_text="1 commit")).to_be_visible()
    press(page, "Land")
    expect(page.locator("dialog")).to_be_visible()
    commit(tree.root, {"unseen": "u\n"})
    press(page.locator("dialog"), "Land")
    expect(page.locator("body")).to_contain_text("has moved")
    assert not (repo / "reviewed").exists()


def test_a_worktrees_pull_request_is_linked_with_its_review(visit, agent):
    tree = Worktree.create(agent, "work")
    url = "http://forge.localhost/acme/shop/pull/12"
    seen = pull_request_records.PullRequest(
        url=url, number=12, state="open", review="changesRequested", seen_at=clock.now()
    )
    pull_request_records.put(agent.host.db, tree.id, "work", "acme/shop", seen)
    page = visit("worktree", tree.id)
    expect(page.get_by_role("link", name="#12")).to_have_attribute("href", url)
    expect(page.locator(".pill", has_text="Changes requested")).to_be_visible()


def test_a_landing_with_no_check_is_shown_as_untested(visit, agent):
    tree = Worktree.create(agent, "work")
    commit(tree.root, {"reviewed": "r\n"})
    page = visit("worktree", tree.id)
    expect(page.locator(".pill", has_text="1 commit")).to_be_visible()
    agree(page, "Land")
    expect(page.locator(".landings")).to_contain_text("untested")

"""In Chromium: what Land says beforehand, and what then reaches the target."""

import pytest

from tests.console.driving import press
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree

expect = pytest.importorskip("playwright.sync_api").expect


def open_dialog(visit, tree):
    page = visit("worktree", tree.id, viewport={"width": 900, "height": 700})
    press(page, "Land")
    return page, page.locator("dialog")


def test_tests_that_nothing_runs_are_named_and_the_chosen_strategy_lands(visit, agent, repo):
    commit(repo, {"tests/test_app.py": "def test_app(): pass\n"})
    before = git(repo, "rev-parse", "HEAD").strip()
    tree = Worktree.create(agent, "login")
    commit(tree.root, {"one.txt": "1\n"}, "First")
    commit(tree.root, {"two.txt": "2\n"}, "Second")
    page, dialog = open_dialog(visit, tree)
    expect(dialog).to_contain_text("untested: the project has no check")
    dialog.get_by_role("combobox").select_option("squash")
    press(dialog, "Land untested")
    expect(page.locator(".landings .status")).to_have_text("Landed")
    assert (repo / "two.txt").exists()
    assert git(repo, "rev-parse", "HEAD^").strip() == before
    expect(page.get_by_role("button", name="Land", exact=True)).to_be_disabled()


def test_uncommitted_changes_are_named_before_anything_is_offered(visit, agent):
    tree = Worktree.create(agent, "login")
    commit(tree.root, {"one.txt": "1\n"})
    (tree.root / "forgotten.txt").write_text("2\n")
    _, dialog = open_dialog(visit, tree)
    expect(dialog).to_contain_text("forgotten.txt")
    expect(dialog.get_by_role("button")).to_have_text(["Close"])


def test_a_commit_that_the_page_has_not_heard_of_is_listed_and_lands(visit, agent, repo):
    tree = Worktree.create(agent, "login")
    commit(tree.root, {"one.txt": "1\n"}, "First")
    page = visit("worktree", tree.id)
    with page.expect_response("**/api/overview.work") as polled:
        page.reload()
    known = polled.value.json()
    page.route("**/api/overview.work", lambda route: route.fulfill(json=known))
    commit(tree.root, {"two.txt": "2\n"}, "Second")
    press(page, "Land")
    expect(page.locator("dialog li")).to_have_text(["First", "Second"])
    press(page.locator("dialog"), "Land")
    expect(page.locator(".landings .status")).to_have_text("Landed")
    assert (repo / "two.txt").exists()

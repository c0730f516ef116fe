"""In Chromium: reading only what is new, an undo that moves the branch, and a partly refused removal."""

import re

import pytest

from mcp_server.workspaces import notes
from tests.console.driving import press
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree

expect = pytest.importorskip("playwright.sync_api").expect


def test_only_new_work_is_shown_after_a_sync(visit, agent, repo):
    tree = Worktree.create(agent, "work")
    commit(tree.root, {"a.txt": "reviewed\n"})
    page = visit("worktree", tree.id)
    press(page, "Mark as reviewed")
    expect(page.locator("main")).to_contain_text("Nothing is new")
    commit(repo, {"later.txt": "from main\n"})
    commit(tree.root, {"a.txt": "reviewed\nnew\n"})
    press(page, "Sync")
    expect(page.locator(".toast")).to_contain_text("up to date with main")
    expect(page.locator(".lines .added")).to_have_text(["new"])
    expect(page.locator(".changes nav .item")).to_have_count(1)


def test_the_whole_diff_is_shown_when_the_reviewed_work_conflicts_with_the_target(visit, agent, repo):
    tree = Worktree.create(agent, "work")
    commit(tree.root, {"a.txt": "reviewed\n"})
    page = visit("worktree", tree.id)
    press(page, "Mark as reviewed")
    commit(repo, {"a.txt": "from main\n"})
    git(tree.root, "merge", "-X", "ours", "--no-edit", "main")
    page.reload()
    expect(page.locator("main")).to_contain_text("so this is the whole diff")
    expect(page.locator(".lines .added")).to_have_text(["reviewed"])


def test_an_undo_puts_the_branch_back_after_saying_so(visit, agent):
    tree = Worktree.create(agent, "work")
    head = git(tree.root, "rev-parse", "HEAD")
    agent.call("workspace.checkpoint", workspaceId=tree.id, message="Earlier")
    commit(tree.root, {"a.txt": "later\n"})
    page = visit("worktree", tree.id, "checkpoints")
    page.locator(".checkpoints .item").last.click()
    page.locator(".line:has(h2.grow) button").first.click()
    expect(page.locator("dialog")).to_contain_text("It is put where it was then")
    page.locator("dialog .primary").click()
    expect(page.locator(".toast .good")).to_be_visible()
    assert git(tree.root, "rev-parse", "HEAD") == head


def test_remove_all_goes_past_a_worktree_that_changed_and_names_it(visit, agent, repo):
    changed = Worktree.create(agent, "changed")
    unchanged = Worktree.create(agent, "unchanged")
    for name, tree in (("changed", changed), ("unchanged", unchanged)):
        commit(tree.root, {name: "work\n"})
        git(repo, "merge", "--no-edit", name)
    page = visit("worktree", changed.id)
    page.locator("main a[href$='worktrees']").first.click()
    press(page, "Remove all that are delivered and safe (2)")
    expect(page.locator("dialog")).to_be_visible()
    (changed.root / "unsaved").write_text("only here\n")
    page.locator("dialog .primary").click()
    expect(page.locator("dialog strong")).to_have_text(["changed"])
    assert (changed.root / "unsaved").exists()
    assert not unchanged.root.exists()


def test_a_comment_follows_its_line_and_is_withdrawn(visit, host, agent):
    tree = Worktree.create(agent, "work")
    commit(tree.root, {"a.txt": "meant\n"})
    page = visit("worktree", tree.id)
    press(page, "Comment on line 1")
    page.get_by_label("Your comment").fill("Why?")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".comments")).to_contain_text("Why?")
    commit(tree.root, {"a.txt": "first\nmeant\n"})
    page.reload()
    expect(page.locator(".row:has(+ .remark) code")).to_have_text("meant")
    press(page, "Withdraw")
    expect(page.locator(".remark")).to_have_count(0)
    assert notes.comments(host.db, tree.id) == []


def test_a_removed_line_takes_a_comment(visit, agent, repo):
    commit(repo, {"a.txt": "needed\n"})
    tree = Worktree.create(agent, "work")
    commit(tree.root, {"a.txt": "other\n"})
    page = visit("worktree", tree.id)
    press(page, "Comment on removed line 1")
    page.get_by_label("Your comment").fill("Keep it")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".row:has(.removed) + .remark.line")).to_contain_text("(On the removed line) Keep it")


def test_a_staged_only_edit_and_a_nested_repository_are_named(visit, agent):
    tree = Worktree.create(agent, "work")
    tree.sh("echo staged > only.txt; git add only.txt; rm only.txt; git init -q nested")
    page = visit("worktree", tree.id)
    expect(page.locator("main .notice.warn")).to_contain_text(re.compile("nested/.*only.txt"))

"""In Chromium: reading only what is new, an undo that moves the branch, and a partly refused removal."""

import pytest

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
    expect(page.locator("dialog")).to_contain_text("It goes back too")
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
    (changed.root / "unsaved").write_text("only here\n")
    page.locator("dialog .primary").click()
    expect(page.locator("dialog strong")).to_have_text(["changed"])
    assert (changed.root / "unsaved").exists()
    assert not unchanged.root.exists()

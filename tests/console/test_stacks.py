"""In Chromium: a stack's tree, and landing it."""

import pytest

from tests.console.driving import press
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree

expect = pytest.importorskip("playwright.sync_api").expect


def cut(agent, name, base):
    tree = Worktree.create(agent, name, baseRef=base)
    commit(tree.root, {name: "1\n"}, f"Add {name}")
    return tree


def test_a_stack_is_a_tree_and_lands_only_as_it_was_shown(visit, agent, repo):
    api = cut(agent, "api", "main")
    ui = cut(agent, "ui", "api")
    cut(agent, "polish", "ui")
    page = visit("worktree", ui.id, viewport={"width": 900, "height": 700})
    dialog = page.locator("dialog")
    expect(page.locator(".branches .branches .branches a")).to_have_text(["polish"])
    press(page, "Land the stack")
    expect(dialog.locator("li")).to_have_text(["Add api", "Add ui"])
    commit(api.root, {"late": "1\n"}, "Late")
    press(dialog, "Land")
    expect(page.get_by_role("alert")).to_contain_text("nothing was queued")
    assert not (repo / "api").exists()
    press(page, "Land the stack")
    expect(dialog.locator("li")).to_have_text(["Add api", "Late", "Add ui"])
    press(dialog, "Land")
    expect(page.locator(".landings .status")).to_have_text("Landed")
    assert git(repo, "log", "-3", "--format=%s").splitlines() == ["Add ui", "Late", "Add api"]


def test_land_is_not_offered_for_work_that_was_squashed_already(visit, agent, repo):
    tree = cut(agent, "login", "main")
    commit(tree.root, {"two": "2\n"})
    git(repo, "merge", "--squash", "login")
    git(repo, "commit", "-qm", "Squashed")
    page = visit("worktree", tree.id)
    expect(page.get_by_text("delivered to main")).to_be_visible()
    expect(page.get_by_role("button", name="Land", exact=True)).to_be_disabled()

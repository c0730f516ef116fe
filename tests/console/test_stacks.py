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
    expect(page.locator("button[aria-busy]")).to_have_count(0)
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


def test_a_parent_that_moves_while_the_call_is_on_its_way_lands_nothing(visit, agent, repo):
    api = cut(agent, "api", "main")
    page = visit("worktree", cut(agent, "ui", "api").id)

    def arrive_late(route):
        commit(api.root, {"late": "1\n"}, "Late")
        route.continue_()

    page.route("**/api/workspace.land*", arrive_late)
    press(page, "Land the stack")
    press(page.locator("dialog"), "Land")
    expect(page.get_by_role("alert")).to_contain_text("nothing was queued")
    assert not (repo / "api").exists()


def test_a_half_landed_stack_keeps_its_tree(visit, agent, person):
    api = cut(agent, "api", "main")
    ui = cut(agent, "ui", "api")
    person.call("workspace.land", workspaceId=api.id)
    page = visit("worktree", ui.id, viewport={"width": 900, "height": 700})
    expect(page.locator(".branches .branches strong")).to_have_text("ui")
    expect(page.locator(".branches .line").first).to_contain_text("delivered to main")
    expect(page.get_by_role("button", name="Land the stack")).to_have_count(0)

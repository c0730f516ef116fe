"""In Chromium, with the real `gh` against a mock: a worktree's pull request, and a stranger's code."""

import re

import pytest

from tests.console.driving import MARKUP, agree, press
from tests.support.clients import eventually
from tests.support.repos import commit, git
from tests.workspaces.forge.conftest import elsewhere, forge, host  # noqa: F401
from tests.workspaces.worktrees import Worktree

expect = pytest.importorskip("playwright.sync_api").expect

SMALL = {"width": 900, "height": 700}


@pytest.fixture
def strangers_tree(agent, person, repo, forge, elsewhere):  # noqa: F811
    """Trust the settings, and make a worktree for a request from a stranger's fork."""

    def make():
        person.call("workspace.trust")
        git(repo, "push", "-q", "origin", "main")
        clone = elsewhere()
        git(clone, "switch", "-qc", "fix")
        commit(clone, {"fix": "1\n"}, "Fix")
        forge.create("stranger/shop", clone, parent="acme/shop")
        forge.open("acme/shop", "stranger/shop", "fix", "main")
        return Worktree.create(agent, "#1")

    return make


def test_a_request_is_opened_renewed_and_updated(visit, agent, forge):  # noqa: F811
    tree = Worktree.create(agent, "login")
    commit(tree.root, {"one.txt": "1\n"}, MARKUP)
    page = visit("worktree", tree.id, viewport=SMALL)
    dialog = page.locator("dialog")
    line = page.locator(".pull-request")
    press(page, "Open a pull request")
    expect(dialog).to_contain_text("login goes to origin, with a request against main")
    expect(dialog.locator("li")).to_have_text([MARKUP])
    press(dialog, "Push and send")
    expect(line).to_contain_text("Pull request #1")
    (pull,) = forge.pulls
    pull.checks = "failed"
    pull.review = "changesRequested"
    press(line, "Renew")
    expect(line.locator(".pill")).to_have_text(["Open", "Checks failed", "Changes requested"])
    commit(tree.root, {"two.txt": "2\n"}, "Second")
    press(line, "Update the pull request")
    press(dialog, "Push and send")
    head = git(tree.root, "rev-parse", "HEAD")
    eventually(lambda: git(forge.bare("acme/shop"), "rev-parse", "login") == head)
    expect(page.locator(".landings .status")).to_have_text("Passed")


def test_a_strangers_code_gets_the_copied_files_once_agreed(visit, repo, strangers_tree):
    commit(repo, {".moorage.toml": 'copy = [".env"]\n', ".gitignore": ".env\n"})
    (repo / ".env").write_text("MODE=local\n")
    tree = strangers_tree()
    page = visit("worktree", tree.id, viewport=SMALL)
    press(page, "Agree to run it")
    expect(page.locator("dialog")).to_contain_text(".env")
    press(page.locator("dialog"), "Cancel")
    assert not (tree.root / ".env").exists()
    agree(page, "Agree to run it")
    expect(page.get_by_role("button", name="Agree to run it")).to_have_count(0)
    eventually((tree.root / ".env").exists)


def test_a_stack_gets_a_request_for_each_branch_also_when_answers_are_slow(visit, agent, forge):  # noqa: F811
    api = Worktree.create(agent, "api")
    commit(api.root, {"api": "1\n"})
    ui = Worktree.create(agent, "ui", baseRef="api")
    commit(ui.root, {"ui": "1\n"})
    page = visit("worktree", ui.id)
    press(page, "Pull requests for the stack")
    expect(page.locator("dialog")).to_contain_text("ui goes to origin, with a request against api")
    held = []
    landing = re.compile(r"/api/workspace\.land\?")
    page.route(landing, lambda route: held.append(route))
    with page.expect_request(landing):
        press(page.locator("dialog"), "Push and send")
    press(page, "Pull requests for the stack")
    expect(page.locator("dialog")).to_have_count(0)
    (waiting,) = held
    waiting.continue_()
    expect(page.locator(".pull-request")).to_contain_text("Pull request #2")
    assert [(pull.branch, pull.base) for pull in forge.pulls] == [("api", "main"), ("ui", "api")]


def test_a_strangers_code_is_offered_no_check_or_landing(visit, repo, strangers_tree):
    commit(repo, {".moorage.toml": 'check = "true"\n'})
    tree = strangers_tree()
    page = visit("worktree", tree.id, viewport=SMALL)
    expect(page.get_by_role("button", name="Agree to run it")).to_be_visible()
    offers = page.get_by_role("button", name=re.compile("^(Check|Land)"))
    expect(offers).to_have_count(0)
    agree(page, "Agree to run it")
    expect(offers).to_have_count(2)

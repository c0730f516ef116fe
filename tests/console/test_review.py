"""In Chromium: reviewing a worktree, from each decision to its effect on disk."""

import re

import pytest

from tests.console.driving import MARKUP, agree, open_view, press
from tests.support.clients import Direct
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree

expect = pytest.importorskip("playwright.sync_api").expect


def test_work_is_read_commented_on_synced_landed_and_cleaned_up(visit, host, agent, person, repo):
    check = 'check = "test ! -e broken || { echo it is broken; exit 1; }"\n'
    commit(repo, {".moorage.toml": check, "app.py": "def greet():\n    return 1\n"})
    person.call("workspace.trust")
    tree = Worktree.create(agent, "login")
    commit(tree.root, {"app.py": f"def greet():\n    return '{MARKUP}'\n", "broken": ""}, "Greet by name")
    agent.call("workspace.note", workspaceId=tree.id, text="Only the greeting is left")
    commit(repo, {"later.txt": "from main\n"})

    page = visit()
    page.locator(".ready .item", has_text="Only the greeting is left").click()
    expect(page.locator("main")).to_contain_text("Greet by name")
    expect(page.locator(".lines .added")).to_have_text(f"    return '{MARKUP}'")
    expect(page.locator(".lines .added .t-keyword")).to_have_text("return")
    press(page, "Side by side")
    expect(page.locator(".row:has(.removed):has(.added)")).to_have_count(1)

    press(page, "Comment on line 2")
    page.get_by_label("Your comment").fill("Escape it")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".remark.line")).to_contain_text(re.compile("Escape it.*Waiting"))
    newcomer = host.client(tree.root)
    (comment,) = Direct(host, newcomer).call("session.status")["reviewComments"]
    host.detach(newcomer)  # It stays bound there, which must not hold up the cleanup.
    assert "app.py" in str(comment)
    assert "Escape it" in str(comment)

    press(page, "Sync")
    expect(page.locator(".toast")).to_contain_text("up to date with main")
    assert (tree.root / "later.txt").exists()

    agree(page, "Land")
    expect(page.locator(".landings .status")).to_have_text("Failed")
    expect(page.locator(".landings")).to_contain_text("it is broken")
    assert MARKUP not in (repo / "app.py").read_text()
    tree.sh("git rm -q broken; git commit -qm Mend")
    expect(page.locator("main")).to_contain_text("2 commits")
    agree(page, "Land")
    expect(page.locator(".landings .status")).to_have_text("Landed")
    assert MARKUP in (repo / "app.py").read_text()

    page.get_by_role("link", name="Clean up").click()
    agree(page, "Remove")
    expect(page.get_by_text("This worktree is no longer there")).to_be_visible()
    assert not tree.root.exists()
    assert git(repo, "branch", "--list", "login")


def test_a_new_checkpoint_waits_until_the_pointer_has_left_the_timeline(visit, agent):
    tree = Worktree.create(agent, "work")
    agent.call("workspace.checkpoint", workspaceId=tree.id, message="First")
    page = visit("worktree", tree.id, "checkpoints")
    rows = page.locator(".checkpoints .item")
    rows.first.hover()
    tree.sh("echo new > a")
    agent.call("workspace.checkpoint", workspaceId=tree.id, message="Second")
    with page.expect_response(
        lambda each: "checkpoints" in each.url and "Second" in each.text(), timeout=40_000
    ):
        pass
    page.wait_for_timeout(200)
    expect(rows).to_have_text([re.compile("First")])
    page.mouse.move(0, 0)
    expect(rows.first).to_contain_text("Second")


def test_a_checkpoint_is_undone_for_one_file_and_then_whole(visit, agent):
    tree = Worktree.create(agent, "work")
    for message, script in (("Sound", "echo good | tee a b"), ("Wrecked", "echo bad | tee a b c")):
        tree.sh(script)
        agent.call("workspace.checkpoint", workspaceId=tree.id, message=message)

    def files():
        return {path.name: path.read_text() for path in tree.root.glob("?")}

    page = visit("worktree", tree.id, "checkpoints")
    page.locator(".checkpoints .item", has_text="Wrecked").click()
    page.locator(".changes nav").get_by_title("b", exact=True).click()
    expect(page.locator(".lines code")).to_have_text(["good", "bad"])
    press(page, "Undo this file")
    expect(page.locator("dialog li")).to_have_text(["b"])
    press(page.locator("dialog"), "Undo")
    expect(page.locator(".toast")).to_contain_text("Undone")
    assert files() == {"a": "bad\n", "b": "good\n", "c": "bad\n"}

    press(page, "Dismiss")
    press(page, "Go back to just before")
    expect(page.locator("dialog li")).to_have_text(["a", "c"])
    press(page.locator("dialog"), "Undo")
    expect(page.locator(".toast")).to_contain_text("Undone")
    assert files() == {"a": "good\n", "b": "good\n"}


def test_the_chosen_rescue_is_restored_and_a_request_to_discard_says_what_goes(visit, agent):
    tree = Worktree.create(agent, "spike")
    (tree.root / "first.txt").write_text("the older rescue")
    tree.clean(preserve=True)
    tree.restore()
    tree.sh("rm first.txt; touch second.txt third.txt")
    tree.clean(preserve=True)

    page = visit("project", agent.status["projectId"], "worktrees")
    press(page.locator(".rescue", has_text="1 file saved"), "Restore")
    expect(page.locator(".toast")).to_contain_text("Restored")
    assert [path.name for path in tree.root.glob("*.txt")] == ["first.txt"]

    open_view(page)
    tree.refused(discard=True)
    expect(page.locator(".approval")).to_contain_text(
        re.compile("editor.*wants to destroy the worktree.*spike.*Would be lost.*first.txt")
    )
    press(page, "Approve")
    expect(page.locator(".approval")).to_have_count(0)
    tree.clean(discard=True)


@pytest.mark.slow
def test_a_long_diff_is_paged_to_its_end_and_safe_worktrees_go_together(visit, agent, repo):
    trees = [Worktree.create(agent, name) for name in ("long", "merged", "also-merged")]
    commit(trees[0].root, {"table.py": "".join(f"row_{n} = {n}\n" for n in range(1, 3001))})
    for tree in trees[1:]:
        commit(tree.root, {tree.id: "done\n"})
        git(repo, "merge", "-q", "--no-edit", git(tree.root, "rev-parse", "HEAD"))

    page = visit("worktree", trees[0].id)
    page.locator(".file .more button").click()
    expect(page.locator(".lines .added").last).to_have_text("row_3000 = 3000")
    expect(page.locator(".file .more")).to_have_count(0)

    open_view(page, "project", agent.status["projectId"], "worktrees")
    press(page, "Remove all that are delivered and safe (2)")
    press(page.locator("dialog"), "Remove")
    expect(page.locator(".worktree")).to_have_count(1)
    assert [tree.root.exists() for tree in trees] == [True, False, False]


def test_a_failed_set_up_is_shown_and_a_failed_teardown_can_be_left_out(visit, agent, person, repo):
    (repo / ".moorage.toml").write_text('setup = "exit 3"\nteardown = "exit 4"')
    person.call("workspace.trust")
    tree = Worktree.create(agent, "work")
    page = visit("worktree", tree.id)
    expect(page.locator("main")).to_contain_text("set-up failed")
    page.get_by_role("link", name="Clean up").click()
    agree(page, "Remove")
    press(page, "Remove without the teardown")
    press(page.locator("dialog"), "Remove")
    expect(page.get_by_text("This worktree is no longer there")).to_be_visible()

"""In Chromium: undo, discard and "Remove all", also with slow answers and with the worktree changing meanwhile."""

import pytest

from tests.console.driving import press
from tests.support.repos import commit, git
from tests.workspaces.worktrees import Worktree

expect = pytest.importorskip("playwright.sync_api").expect

SMALL = {"width": 900, "height": 700}


def save(agent, tree, message, script="true"):
    tree.sh(script)
    agent.call("workspace.checkpoint", workspaceId=tree.id, message=message)


def choose(visit, tree, message):
    page = visit("worktree", tree.id, "checkpoints", viewport=SMALL)
    page.locator(".checkpoints .item", has_text=message).click()
    page.mouse.move(0, 0)
    return page


def press_and_hold_back(page, name, operation):
    """Press the dialog's button. Returns its call, which reaches the host only once it is continued."""
    held = []
    page.route(f"**/api/{operation}*", lambda route: held.append(route), times=1)
    with page.expect_request(f"**/api/{operation}*"):
        press(page.locator("dialog"), name)
    while not held:
        page.evaluate("0")
    return held[0]


@pytest.mark.parametrize("wreck", ["rm a.local", "echo bad > a.local"])
def test_an_ignored_file_is_undone_alone(visit, agent, repo, wreck):
    commit(repo, {".gitignore": "*.local\n"})
    tree = Worktree.create(agent, "work")
    save(agent, tree, "Sound", "echo good | tee a.local b.local")
    save(agent, tree, "Wrecked", f"{wreck}; echo meant > b.local")
    page = choose(visit, tree, "Wrecked")
    press(page.locator("main li", has_text="a.local"), "Undo this file")
    press(page.locator("dialog"), "Undo")
    expect(page.locator(".toast")).to_contain_text("Undone")
    assert (tree.root / "a.local").read_text() == "good\n"
    assert (tree.root / "b.local").read_text() == "meant\n"


def test_a_whole_undo_says_that_it_leaves_a_changed_ignored_file(visit, agent, repo):
    commit(repo, {".gitignore": "*.local\n"})
    tree = Worktree.create(agent, "work")
    save(agent, tree, "Sound", "echo good > a.local")
    save(agent, tree, "Wrecked", "echo bad > a.local")
    page = choose(visit, tree, "Wrecked")
    press(page, "Go back to just before")
    expect(page.locator("dialog")).to_contain_text("goes back only with its own")
    press(page.locator("dialog"), "Undo")
    expect(page.locator(".toast")).to_contain_text("Some files were left alone")


def test_rows_count_files_and_name_an_undo_in_words(visit, agent):
    tree = Worktree.create(agent, "work")
    first = agent.call("workspace.checkpoint", workspaceId=tree.id)["checkpoint"]
    tree.sh("touch a b c")
    agent.call("workspace.undo", workspaceId=tree.id, checkpointId=first["id"])
    page = visit("worktree", tree.id, "checkpoints", viewport=SMALL)
    rows = page.locator(".checkpoints .item")
    expect(rows.last).to_contain_text("1 file saved")
    expect(rows.first).to_contain_text("After an undo to")
    expect(rows.first).not_to_contain_text("lost")
    expect(page.locator(".checkpoints")).not_to_contain_text("cp-")


def test_an_undo_asks_again_about_a_commit_made_under_its_dialog(visit, agent):
    tree = Worktree.create(agent, "work")
    head = git(tree.root, "rev-parse", "HEAD")
    save(agent, tree, "Earlier")
    commit(tree.root, {"a.txt": "1\n"}, "Seen")
    page = choose(visit, tree, "Earlier")
    press(page, "Go back to this")
    dialog = page.locator("dialog")
    expect(dialog).to_contain_text("Seen")
    commit(tree.root, {"b.txt": "2\n"}, "Made meanwhile")
    press(dialog, "Undo")
    expect(dialog).to_contain_text("Made meanwhile")
    assert (tree.root / "b.txt").exists()
    press(dialog, "Undo")
    expect(page.locator(".toast")).to_contain_text("Undone")
    assert git(tree.root, "rev-parse", "HEAD") == head


def test_an_edit_made_during_a_slow_undo_can_be_had_back(visit, agent):
    tree = Worktree.create(agent, "work")
    save(agent, tree, "Sound", "echo good > a")
    save(agent, tree, "Wrecked", "echo bad > a")
    page = choose(visit, tree, "Sound")
    press(page, "Go back to this")
    slow = press_and_hold_back(page, "Undo", "workspace.undo")
    tree.sh("echo late > a")
    slow.continue_()
    page.mouse.move(0, 0)
    expect(page.locator(".toast")).to_contain_text("Undone")
    page.locator(".checkpoints .item", has_text="After an undo").click()
    expect(page.locator(".lines code")).to_have_text(["late", "good"])
    press(page, "Go back to just before")
    press(page.locator("dialog"), "Undo")
    expect(page.locator(".checkpoints .item", has_text="After an undo")).to_have_count(2)
    assert (tree.root / "a").read_text() == "late\n"


def test_an_undo_to_another_branch_takes_no_commit_off_the_present_one(agent, me):
    tree = Worktree.create(agent, "work")
    saved = agent.call("workspace.checkpoint", workspaceId=tree.id)["checkpoint"]
    git(tree.root, "switch", "-c", "other")
    commit(tree.root, {"a.txt": "1\n"})
    move = me.call("overview.branchMove", workspaceId=tree.id, checkpointId=saved["id"])
    assert (move["leaving"], move["switchesTo"]) == ([], "work")


def test_a_discard_names_a_file_once_and_leaves_room_to_read_it(visit, agent):
    tree = Worktree.create(agent, "work")
    tree.sh("seq 200 > notes.txt; touch other.txt")
    page = visit("worktree", tree.id, "cleanup", viewport=SMALL)
    press(page, "Discard and remove")
    dialog = page.locator("dialog")
    expect(dialog.get_by_text("notes.txt")).to_have_count(1)
    dialog.get_by_text("notes.txt").click()
    assert dialog.locator("> .stack").bounding_box()["height"] > 450
    expect(dialog.get_by_role("button", name="Cancel")).to_be_in_viewport()


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_discard_spares_an_edit_that_was_not_shown(visit, agent, repo, is_slow):
    commit(repo, {".gitignore": "*.local\n"})
    tree = Worktree.create(agent, "work")
    tree.sh("echo seen > a.local")
    page = visit("worktree", tree.id, "cleanup")
    press(page, "Discard and remove")
    expect(page.locator("dialog")).to_contain_text("seen")
    if is_slow:
        slow = press_and_hold_back(page, "Discard and remove", "workspace.cleanup")
        tree.sh("echo late > a.local")
        slow.continue_()
    else:
        tree.sh("echo late > a.local")
        press(page.locator("dialog"), "Discard and remove")
    expect(page.locator(".toast")).to_contain_text("Look at it again before you decide")
    assert (tree.root / "a.local").read_text() == "late\n"


def test_a_slow_remove_all_spares_new_work_and_says_why_in_words(visit, agent, repo):
    trees = [Worktree.create(agent, name) for name in ("one", "two")]
    for name, tree in zip(("one", "two"), trees, strict=True):
        commit(tree.root, {name: "work\n"})
        git(repo, "merge", "--no-edit", name)
    page = visit("project", agent.status["projectId"], "worktrees", viewport=SMALL)
    press(page, "Remove all that are delivered and safe (2)")
    slow = press_and_hold_back(page, "Remove", "workspace.cleanup")
    trees[1].sh("echo late > unsaved")
    slow.continue_()
    expect(page.locator("dialog li")).to_have_text(
        "twoIt changed after it was checked, so nothing was removed. Look at it again before you decide."
    )
    assert (trees[1].root / "unsaved").exists()
    assert not trees[0].root.exists()

"""In Chromium: what a discard destroys, changes that have no lines, moved comments, and lists that hold still."""

import pytest

from tests.console import looping
from tests.console.driving import MARKUP, press
from tests.support.clients import Direct
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree

expect = pytest.importorskip("playwright.sync_api").expect


def test_what_a_discard_destroys_is_read_first(visit, agent, repo):
    commit(repo, {".gitignore": "notes.txt\n.env\ndist/\n", "a.txt": "old\n"})
    tree = Worktree.create(agent, "work")
    tree.sh("echo new > a.txt; echo KEY=hunter2hunter2 > .env; mkdir dist; echo built > dist/report.txt")
    (tree.root / "notes.txt").write_text(MARKUP)
    page = visit("project", agent.status["projectId"], "worktrees", viewport={"width": 900, "height": 700})
    press(page, "Discard and remove")
    dialog = page.locator("dialog")
    dialog.locator("summary", has_text="notes.txt").click()
    expect(dialog.locator("details[open] pre")).to_have_text(MARKUP)
    expect(dialog).to_contain_text("+new")
    expect(dialog).to_contain_text("dist")
    expect(dialog).not_to_contain_text("hunter2")
    press(dialog, "Discard and remove")
    expect(page.locator(".worktree")).to_have_count(0)
    assert not tree.root.exists()


def test_a_discard_shows_a_staged_version_that_the_file_no_longer_holds(agent, me):
    tree = Worktree.create(agent, "work")
    tree.sh("echo staged > s; git add s; echo after > s")
    (file,) = me.call("overview.losses", workspaceId=tree.id)["files"]
    assert "+staged" in file["text"]
    assert "+after" in file["text"]


def test_a_change_of_mode_is_a_file_that_differs(visit, agent, repo):
    commit(repo, {"run.sh": "true\n"})
    tree = Worktree.create(agent, "work")
    tree.sh("chmod +x run.sh")
    page = visit("worktree", tree.id)
    expect(page.locator(".changes nav")).to_contain_text("run.sh")
    expect(page.locator(".file")).to_contain_text("mode")


def test_ignored_files_lost_or_changed_between_checkpoints_are_named(visit, agent, repo):
    commit(repo, {".gitignore": "*.local\n"})
    tree = Worktree.create(agent, "work")
    for message, script in (
        ("Sound", "echo good | tee a.local b.local"),
        ("Wrecked", "rm a.local; echo bad > b.local"),
    ):
        tree.sh(script)
        agent.call("workspace.checkpoint", workspaceId=tree.id, message=message)
    page = visit("worktree", tree.id, "checkpoints")
    page.locator(".checkpoints .item", has_text="Wrecked").click()
    expect(page.locator("main .notice.warn li code")).to_have_text(["a.local", "b.local"])
    expect(page.get_by_text("No file differs")).to_have_count(0)


def test_a_comment_has_the_number_that_its_line_has_now(visit, host, agent):
    tree = Worktree.create(agent, "work")
    commit(tree.root, {"a.txt": "meant\r\n"})
    page = visit("worktree", tree.id)
    press(page, "Comment on line 1")
    page.get_by_label("Your comment").fill("Why?")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".comments code")).to_have_text("a.txt:1")
    commit(tree.root, {"a.txt": "first\r\nsecond\r\nmeant\r\n"})
    page.reload()
    expect(page.locator(".comments code")).to_have_text("a.txt:3")
    (comment,) = Direct(host, host.client(tree.root)).call("session.status")["reviewComments"]
    assert comment["line"] == 3


def expect_newcomer_to_wait(page, rows, add):
    """`add` makes a second row, whose title is Newcomer."""
    rows.first.hover()
    with page.expect_response(
        lambda each: "Newcomer" in each.text() and ('"entries"' in each.text() or "bugs" in each.url)
    ):
        add()
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert rows.count() == 1
    page.mouse.move(0, 0)
    expect(rows).to_have_count(2)


def test_the_knowledge_list_holds_still_under_the_pointer(visit, agent):
    def propose(title):
        agent.call("knowledge.createCandidate", title=title, content=f"All about {title}", kind="pitfall")

    propose("First")
    page = visit("knowledge")
    expect(page.locator("article.body")).to_contain_text("First")
    expect_newcomer_to_wait(page, page.locator(".shelf .item"), lambda: propose("Newcomer"))


def test_the_bug_list_holds_still_under_the_pointer(visit, agent, me):
    loop_id = looping.create(agent)
    looping.design(agent, loop_id, "One unit.", index=looping.unit("one-be"))

    def report(text):
        me.call("devloop.resolve", loopId=loop_id, action="fileBug", text=text)

    report("First")
    page = visit("loop", loop_id, "bugs")
    expect_newcomer_to_wait(page, page.locator(".bugs > details"), lambda: report("Newcomer"))
